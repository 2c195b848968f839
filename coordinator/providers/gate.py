"""One provider's rate gate: it learns how many requests may run at once, for all sessions."""

import asyncio
import heapq
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, field

import anyio

from coordinator.providers.failures import Failure

MAX_STRIKES = 70
"""Refusals in a row, with nothing else in flight, after which the waiting requests fail."""
_FEWEST_STRIKES, _OUTAGE_SECONDS = 8, 70
"""Fewer are enough once their pauses have outlasted a provider's per-minute window."""
MAX_WAIT_SECONDS = 600
_FIRST_PATIENCE, _MAX_PATIENCE = 2, 128


@dataclass(slots=True, order=True)
class Ticket:
    """One request's place in line, which it keeps when it is refused."""

    background: bool
    number: int
    outages: int = field(compare=False)
    on_wait: Callable[[bool], None] | None = field(compare=False)
    not_before: float = field(default=0.0, compare=False)
    admitted: bool = field(default=False, compare=False)
    woken: anyio.Event | None = field(default=None, compare=False)


class RateGate:
    """Open until the first refusal. From then on, the limit is what was in flight at the last one.

    A `retry-after` holds back the refused request, and all others until some request succeeds,
    which shows that the provider has room for one more. The limit is raised again after a number
    of rounds of successes that grows each time a raise is refused.
    """

    def __init__(self) -> None:
        self.limit = math.inf
        self._active = 0
        self._line: list[Ticket] = []
        self._numbers = itertools.count()
        self._paused_until = 0.0
        self._timer: asyncio.TimerHandle | None = None
        self._strikes, self._waited = 0, 0.0
        self._outages: int = 0
        self._last_refusal: Failure | None = None
        self._proven = math.inf
        self._patience = _FIRST_PATIENCE
        self._successes = self._raises = 0

    def ticket(self, foreground: bool, on_wait: Callable[[bool], None] | None) -> Ticket:
        return Ticket(not foreground, next(self._numbers), self._outages, on_wait)

    async def enter(self, ticket: Ticket) -> None:
        """Wait for a slot, or raise Failure. Call `leave` afterwards, however this ends."""
        if not (ticket.not_before or self._line) and self._has_room():
            self._admit(ticket)
            return
        if ticket.on_wait:
            ticket.on_wait(True)
        try:
            if ticket.outages == self._outages:
                await anyio.sleep_until(ticket.not_before)
            if ticket.outages == self._outages:
                ticket.woken = anyio.Event()
                heapq.heappush(self._line, ticket)
                self._advance()
                await ticket.woken.wait()
        finally:
            ticket.woken = None  # a cancelled ticket stays in the heap, and is skipped there
            if ticket.on_wait:
                ticket.on_wait(False)
        if not ticket.admitted:
            message = f"The provider keeps refusing requests: {self._last_refusal}"
            delay = self._last_refusal.retry_after if self._last_refusal else None
            raise Failure(message, "transient", refused=True, retry_after=delay)

    def leave(self, ticket: Ticket, *, succeeded: bool = False) -> None:
        if not ticket.admitted:
            return
        ticket.admitted = False
        self._active -= 1
        if succeeded:
            self._strikes, self._waited, self._paused_until = 0, 0.0, 0.0
            if self._line:
                self._probe()
        self._advance()

    def refuse(self, ticket: Ticket, refusal: Failure) -> None:
        """Learn from a 429 or an overload. The request may then enter again."""
        delay = refusal.retry_after
        if delay is not None and delay > MAX_WAIT_SECONDS:
            message = f"{refusal} (the provider asks to wait {math.ceil(delay / 60)} minutes)"
            raise Failure(message, "fatal", refused=True)
        others = self._active - 1
        if others < self._proven:
            self._patience = _FIRST_PATIENCE
        elif self._raises:
            self._patience = min(self._patience * 4, _MAX_PATIENCE)
        self.limit = self._proven = max(1, min(self.limit, others))
        self._successes = self._raises = 0
        self._strikes += not others
        delay = min(0.25 * 2**self._strikes, 15) if delay is None else max(delay, 0.01)
        ticket.not_before = anyio.current_time() + delay
        self._paused_until = max(self._paused_until, ticket.not_before)
        self._waited += 0 if others else delay
        if self._strikes >= (_FEWEST_STRIKES if self._waited >= _OUTAGE_SECONDS else MAX_STRIKES):
            self._give_up(refusal)
        self.leave(ticket)

    def _give_up(self, refusal: Failure) -> None:
        """Fail everyone now, or each waiting request would sit through the same outage in turn."""
        self._strikes, self._waited, self._last_refusal = 0, 0.0, refusal
        self._outages += 1
        for ticket in self._line:
            if ticket.woken:
                ticket.woken.set()
        self._line.clear()

    def _probe(self) -> None:
        self._successes += 1
        if self._successes >= self.limit * (1 if self._raises else self._patience):
            # Raises that hold come faster and larger, so a passing outage is soon forgotten.
            self._proven = self.limit
            self.limit += 2 ** max(self._raises - 1, 0)
            self._raises += 1
            self._successes = 0

    def _has_room(self) -> bool:
        paused = self._paused_until and anyio.current_time() < self._paused_until
        return self._active < self.limit and not paused

    def _admit(self, ticket: Ticket) -> None:
        ticket.admitted = True
        self._active += 1

    def _advance(self) -> None:
        while self._line and self._has_room():
            ticket = heapq.heappop(self._line)
            if ticket.woken:
                self._admit(ticket)
                ticket.woken.set()
        if self._timer:
            self._timer.cancel()
            self._timer = None
        if self._line and self._active < self.limit:
            self._timer = asyncio.get_running_loop().call_at(self._paused_until, self._advance)
