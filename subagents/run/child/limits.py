"""Watches one run's turns, time and repeated failures, and has it wrap up in time."""

import math
from collections.abc import Sequence
from contextlib import ExitStack

from coordinator import AgentSession, Entry, Event, custom_message
from coordinator.aio import PausableTimeout
from coordinator.session.loop import limit_in
from coordinator.transcript.codec import dumps
from coordinator.transcript.messages import is_fragment, tool_calls
from subagents.run import prompts
from subagents.state.children import Limits
from subagents.state.entries import NOTICE

_WRAP_UP_AT = 0.8
_WARN_AFTER = 3
_END_AFTER = 5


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
        self._failing, self._repeats = b"", 0

    def on_event(self, event: Event) -> None:
        if event["type"] != "turn_end" or is_fragment(event["message"]):
            return
        self._turns += 1
        failing, results = b"", event["toolResults"]
        if results and all(result["isError"] for result in results):
            failing = dumps([(c["name"], c["arguments"]) for c in tool_calls(event["message"])])
        self._repeats = self._repeats + 1 if failing and failing == self._failing else 1
        self._failing = failing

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
        elif self._repeats >= _END_AFTER:
            reason = f"the same call failed {self._repeats} times in a row"
            session.wrap_up(reason, kind="repeat_limit")
        elif self._repeats == _WARN_AFTER:
            warning = prompts.REPEATING.format(count=self._repeats)
            session.add_message(custom_message(NOTICE, warning))


class OutageWatcher:
    """A batch's member waits for a provider that fails, and its time limit waits with it."""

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
