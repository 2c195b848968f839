"""JSON mode: the session's header, one line for each event, and then the result."""

from collections.abc import Sequence

import anyio

from coordinator.errors import describe
from coordinator.host import ExtensionAPI, Host
from coordinator.modes.outbox import Outbox
from coordinator.modes.print import exit_code, run_prompts
from coordinator.modes.prompts import UserPrompt
from coordinator.session.agent import AgentSession
from coordinator.session.loop import Outcome
from coordinator.transcript.codec import dumps, loads
from coordinator.transcript.messages import Json
from coordinator.transcript.usage import format_cost, known_cost


async def run_json(
    host: Host,
    session: AgentSession,
    prompts: Sequence[UserPrompt],
    sink: int,
    schema: Json | None = None,
) -> int:
    def pause_for_reader(api: ExtensionAPI) -> None:
        api.hook_timeout = None
        api.on_turn_boundary(lambda _: outbox.wait_for_reader())

    # With nobody reading, going on would only spend money.
    async with Outbox(sink, on_lost=session.activity.cancel) as outbox:
        host.add_extension(pause_for_reader, "JSON mode")
        outbox.send_line(dumps(session.transcript.header))
        session.subscribe(lambda event: outbox.send_line(dumps(event)))
        outcome = Outcome("aborted", error="Interrupted")
        try:
            outcome = await run_prompts(host, session, prompts, schema)
        except Exception as error:
            outcome = Outcome("failed", error=describe(error))
            raise
        finally:
            with anyio.CancelScope(shield=True):
                await host.close_session(session)  # this settles the requests that were cut off
            outbox.send_line(dumps(_result(session, outcome, has_schema=bool(schema))))
    return exit_code(outcome)


def _result(session: AgentSession, outcome: Outcome, *, has_schema: bool) -> Json:
    """The last line. Its cost is that of the whole session, with all its children."""
    spent = session.spending.combined
    result: Json = {"type": "result", "status": outcome.status, "text": outcome.text}
    if outcome.error:
        result["errorMessage"] = outcome.error
    if has_schema and outcome.status == "done":
        result["value"] = loads(outcome.text)
    return result | {"cost": known_cost(spent), "costText": format_cost(spent), "usage": spent}
