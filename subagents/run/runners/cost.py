"""Saves what a runner says that it has spent. Until it has said so, the cost is unknown."""

import math

from coordinator import Transcript, Usage
from coordinator.transcript.usage import add_usage, empty_usage
from subagents.run.runners.calls import dig
from subagents.state.spec import RUNNER

_TOKENS = {
    "input": "inputTokens",
    "output": "outputTokens",
    "cacheRead": "cachedReadTokens",
    "cacheWrite": "cachedWriteTokens",
}


class CostLog:
    """Records a runner's costs.

    A prompt's cost is saved as unreported before it is sent, so a crash cannot make it look free.
    """

    def __init__(self, transcript: Transcript, name: str, session: str, flat_rate: bool) -> None:
        self._transcript = transcript
        self._who = {"kind": "runner", "provider": RUNNER, "model": name, "session": session}
        self._flat_rate = flat_rate
        self._total = 0.0
        self._answered = self._reported = False

    def continue_total(self) -> None:
        """Start from the session's last saved total, so that its cost is not counted again."""
        earlier = (dict(entry) for entry in reversed(self._transcript.entries))
        session = self._who["session"]
        totals = (dig(entry, "sessionCost") for entry in earlier if entry.get("session") == session)
        self._total = next((total for total in totals if isinstance(total, float)), 0.0)

    def prompting(self) -> None:
        self._answered = self._reported = False
        self._save(empty_usage() | {"unreported": 1})

    def report(self, total: float) -> None:
        """`total` is for its whole session, but some agents begin again at 0 after a load."""
        if not 0 < total < math.inf or total == self._total:
            return
        dollars = total - self._total if total > self._total else total
        usage = empty_usage()
        usage["cost"]["total"] = usage["cost"]["reported"] = dollars
        if self._flat_rate:
            usage["cost"]["flatRate"] = dollars
        if self._answered and not self._reported:
            usage["unreported"] = -1
        self._total, self._reported = total, True
        self._save(usage)

    def answered(self, tokens: object) -> None:
        usage, self._answered = empty_usage(), True
        add_usage(usage, {ours: dig(tokens, theirs) for ours, theirs in _TOKENS.items()})
        if self._reported:
            usage["unreported"] = -1
        self._save(usage)

    def _save(self, usage: Usage) -> None:
        self._transcript.append(
            "usage", lazy=False, usage=usage, sessionCost=self._total, **self._who
        )
