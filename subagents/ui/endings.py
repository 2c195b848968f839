"""How runs ended. Their reports are on disk, so a screen reads a few of them for each frame."""

import time
from collections.abc import Iterable
from typing import NamedTuple

from subagents.reports.causes import Cause, by_cause, cause_of
from subagents.state.children import Child, Run
from subagents.state.entries import read_report

_SECONDS_PER_FRAME = 0.015


class EndingText(NamedTuple):
    error: str
    words: str
    """The error and the report, in lower case."""
    cause: str


class Endings:
    def __init__(self) -> None:
        self.behind = False
        """Some were left unread in this frame."""
        self._known: dict[Run, EndingText] = {}
        self._spent = 0.0

    def begin_frame(self) -> None:
        self.behind, self._spent = False, 0.0

    def of(self, run: Run) -> EndingText | None:
        if run.settled and run not in self._known:
            if self._spent > _SECONDS_PER_FRAME:
                self.behind = True
                return None
            began, report = time.monotonic(), read_report(run)
            error = report.get("error", "")
            cause = cause_of(run.subagent, error) if isinstance(run.subagent, Child) else error
            self._known[run] = EndingText(error, f"{error}\n{report['text']}".lower(), cause)
            self._spent += time.monotonic() - began
        return self._known.get(run)


def causes_among(children: Iterable[Child], endings: Endings) -> dict[str, Cause]:
    """Group those of these children whose reports have been read by now."""
    known = ((child, endings.of(child.run)) for child in children)
    return by_cause((child, ending.cause) for child, ending in known if ending)
