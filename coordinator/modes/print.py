"""Print mode: run the prompts in turn, and write the last answer to stdout."""

import sys
from collections.abc import Sequence

from coordinator.host import Host
from coordinator.modes.process import fail, write_out
from coordinator.modes.prompts import UserPrompt
from coordinator.modes.spending import limit_spending
from coordinator.session.agent import AgentSession
from coordinator.session.loop import Outcome


async def run_prompts(host: Host, session: AgentSession, prompts: Sequence[UserPrompt]) -> Outcome:
    """Stops at the first prompt that does not end with an answer."""
    limit_spending(host, session)
    outcome = None
    for prompt in prompts:
        if text := await host.expand(session, prompt.text):
            host.models.require_key(session.require_model())
            outcome = await session.prompt(text, prompt.images)
            if outcome.status != "done":
                return outcome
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


def exit_code(outcome: Outcome) -> int:
    if outcome.status == "done":
        return 0
    return fail(f"Stopped: {outcome.error}" if outcome.status == "limited" else outcome.error)


async def run_print(host: Host, session: AgentSession, prompts: Sequence[UserPrompt]) -> int:
    if sys.stderr.isatty():
        from coordinator.modes.progress import show_progress

        with show_progress(host, session):
            outcome = await run_prompts(host, session, prompts)
    else:
        outcome = await run_prompts(host, session, prompts)
    if outcome.text:
        write_out(outcome.text)
    code = exit_code(outcome)
    if session.budget.reached and session.budget.default_limit:
        host.ui.notify("Run it again with -c to go on. --max-cost sets another limit.")
    return code
