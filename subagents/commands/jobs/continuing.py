"""What a job and a workflow both need for `-c`: a clean end, and finding their session again."""

import shlex
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import anyio

from coordinator import AgentSession, Host, UsageError
from coordinator.transcript.usage import format_cost


async def close_interrupted(host: Host, session: AgentSession) -> None:
    """Only a closed session has saved its last reports, and counted what was cut off."""
    with anyio.CancelScope(shield=True):
        await host.close_session(session)


def tell_of_interruption(host: Host, session: AgentSession, cure: str) -> None:
    with suppress(OSError):  # the terminal, or the pipe's other end, may be gone
        host.ui.notify(f"Interrupted. Cost: {format_cost(session.spending.combined)}. {cure}")


def sessions_of(host: Host, program: str) -> list[Path]:
    """In this folder, the newest first."""
    summaries = host.directory.summaries()
    return [s.path for s in summaries if s.program == program and s.cwd == str(host.cwd)]


def require_extensions(what: str, before: Sequence[str], now: Sequence[str]) -> None:
    """One may be a guard. It is not loaded unasked, since a child may have changed its file."""
    if before and not now:
        flags = shlex.join(word for path in before for word in ("-e", path))
        raise UsageError(f"{what} ran with {flags}; give that to -c too")
