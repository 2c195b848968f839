"""Print mode: run the prompts in turn, and write the last answer to stdout."""

import sys
from collections.abc import Sequence

from coordinator.host import Host
from coordinator.modes.process import fail, write_out
from coordinator.modes.prompts import UserPrompt
from coordinator.modes.spending import limit_spending
from coordinator.session.agent import AgentSession
from coordinator.session.loop import Outcome
from coordinator.transcript.codec import dumps
from coordinator.transcript.messages import ImageContent, Json


async def run_prompts(
    host: Host, session: AgentSession, prompts: Sequence[UserPrompt], schema: Json | None = None
) -> Outcome:
    """Stops at the first prompt that does not end with an answer.

    With a schema, the outcome's text is JSON that matches it if the status is `done`.
    """
    limit_spending(host, session)
    outcome = None
    for prompt in prompts:
        if text := await host.expand(session, prompt.text):
            host.models.require_key(session.require_model())
            if schema and prompt is prompts[-1]:
                outcome = await _ask_for_json(host, session, text, prompt.images, schema)
            else:
                outcome = await session.prompt(text, prompt.images)
            if outcome.status != "done":
                return outcome
        elif schema and prompt is prompts[-1]:
            return Outcome("failed", error="--schema needs an answer, and a command gives none")
    if outcome is None:
        return Outcome("done")
    if session.budget.reached:
        return Outcome("limited", outcome.text, session.budget.limit_text, "cost_limit")
    if not outcome.text.strip():
        return Outcome("failed", error="The model ended without an answer")
    for reason in await host.extensions.run(lambda api: api.on_before_exit, session):
        if reason:
            return Outcome("failed", outcome.text, reason)
    return outcome


async def _ask_for_json(
    host: Host, session: AgentSession, text: str, images: list[ImageContent], schema: Json
) -> Outcome:
    """Send a prompt, and send back each answer that does not match the schema."""
    from coordinator.schemas import answers

    parser, text = answers.AnswerParser(host), f"{text}\n\n{answers.request_for(schema)}"
    for _ in range(1 + answers.RETRIES):
        outcome = await session.prompt(text, images)
        if outcome.status != "done":
            return outcome
        try:
            return Outcome("done", dumps(await parser.parse(outcome.text, schema)).decode())
        except ValueError as error:
            problem = f"The answer does not match the schema: {error}"
        text, images = f"{problem}. Reply with only the JSON.", []
    return Outcome("failed", error=problem)


def exit_code(outcome: Outcome) -> int:
    if outcome.status == "done":
        return 0
    return fail(f"Stopped: {outcome.error}" if outcome.status == "limited" else outcome.error)


async def run_print(
    host: Host, session: AgentSession, prompts: Sequence[UserPrompt], schema: Json | None = None
) -> int:
    if sys.stderr.isatty():
        from coordinator.modes.progress import show_progress

        with show_progress(host, session):
            outcome = await run_prompts(host, session, prompts, schema)
    else:
        outcome = await run_prompts(host, session, prompts, schema)
    if outcome.text and (outcome.status == "done" or not schema):
        write_out(outcome.text)
    code = exit_code(outcome)
    if session.budget.reached and session.budget.default_limit:
        host.ui.notify(
            "To continue, run the command again with -c. To change the limit, add --max-cost."
        )
    return code
