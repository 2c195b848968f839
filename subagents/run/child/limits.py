"""Watches one run's turns and time, and tells the child to wrap up before they run out."""

import math
from collections.abc import Sequence
from contextlib import ExitStack

from coordinator import AgentSession, Entry, Event
from coordinator.aio import PausableTimeout
from coordinator.session.loop import limit_in
from coordinator.transcript.messages import is_fragment
from subagents.state.children import Limits

_WRAP_UP_AT = 0.8


class LimitWatcher:
    def __init__(self, limits: Limits, default_turns: int, entries: Sequence[Entry]) -> None:
        self._max_turns = limits.get("maxTurns", default_turns)
        self._timeout = limits.get("timeout", math.inf)
        self.timed_out = f"the time limit of {self._timeout:g} s is reached"
        self.earlier_limit = limit_in(entries)
        """The limit that the run had already met when it was interrupted."""
        self.clock = PausableTimeout(self._timeout)
        replies = (entry["message"] for entry in entries if "message" in entry)
        self._turns = sum(m["role"] == "assistant" and not is_fragment(m) for m in replies)

    def on_event(self, event: Event) -> None:
        if event["type"] != "turn_end" or is_fragment(event["message"]):
            return
        self._turns += 1

    def before_turn(self, session: AgentSession) -> None:
        has_turn_left = self._turns < self._max_turns
        if self.earlier_limit:
            kind, reason = self.earlier_limit
            session.wrap_up(reason, kind=kind, closing_turn=has_turn_left)
        elif self._turns and self._turns >= self._max_turns - 1:
            reason = f"the turn limit of {self._max_turns} is reached"
            session.wrap_up(reason, kind="turn_limit", closing_turn=has_turn_left)
        elif self.clock.left < self._timeout * (1 - _WRAP_UP_AT):
            session.wrap_up(self.timed_out, kind="time_limit")


class OutageWatcher:
    """Lets a batch's member wait out a provider's outage, and pauses its time limit meanwhile."""

    def __init__(self, session: AgentSession, clock: PausableTimeout) -> None:
        self.blocked: str | None = None
        """The failure that it ended with, if the rest of its batch would meet that too."""
        self._clock = clock
        self._pause = ExitStack()
        session.requester.waits_out_outages = True
        session.subscribe(self._on_event, deltas=False)

    def _on_event(self, event: Event) -> None:
        if event["type"] == "rate_limit_wait":
            self._pause.close()
            if event["waiting"]:
                self._pause.enter_context(self._clock.paused())
        elif event["type"] == "turn_end" and event["message"].get("blocking"):
            self.blocked = event["message"]["errorMessage"]
