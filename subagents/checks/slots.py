"""Limits how many checks run at once, and lets a check run alone when it needs to."""

import re
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

import anyio

from subagents.checks.outcome import CheckOutcome

_TAKEN = re.compile(
    r"EADDRINUSE|\b(address|port|socket|is)( \S+)? (is )?already (in use|used|allocated)"
    r"|\bport( \S+)? is (in use|taken|busy)|database is locked"
    r"|(could not|cannot|couldn't|unable to|failed to) (acquire|get|obtain|take)( \S+){0,2} lock\b"
    r"|lock\b.{0,80}(is held|held by|in use by)|locked by another|waiting to lock"
    r"|another .{0,40}(is already running|is running)",
    re.IGNORECASE,
)


def met_another_check(outcome: CheckOutcome) -> bool:
    """Whether a check's output says that a port or a lock was taken."""
    return outcome["status"] == "failed" and bool(_TAKEN.search(outcome.get("output", "")))


class CheckSlots:
    def __init__(self, count: int) -> None:
        self._count = count
        self._free = anyio.Semaphore(count)
        self._queue = anyio.Lock()
        """Held while waiting, so that no check overtakes one that is collecting all the slots."""

    @asynccontextmanager
    async def take(self, *, alone: bool) -> AsyncIterator[None]:
        async with AsyncExitStack() as taken:
            async with self._queue:
                for _ in range(self._count if alone else 1):
                    await taken.enter_async_context(self._free)
            yield
