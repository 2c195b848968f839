"""Ends a job or a workflow that was interrupted, so that `-c` can go on with it."""

from contextlib import suppress

import anyio

from coordinator import AgentSession, Host
from coordinator.transcript.usage import format_cost


async def close_interrupted(host: Host, session: AgentSession) -> None:
    """Close the session, so that the cost that is then shown is complete.

    Closing saves the last reports, and counts the requests that were interrupted.
    """
    with anyio.CancelScope(shield=True):
        await host.close_session(session)


def tell_of_interruption(host: Host, session: AgentSession, cure: str) -> None:
    with suppress(OSError):  # the terminal, or the pipe's other end, may be gone
        host.ui.notify(f"Interrupted. Cost: {format_cost(session.spending.combined)}. {cure}")
