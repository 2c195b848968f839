"""How runs ended. Their reports are on disk, so a screen reads a few of them for each frame."""

import re
import time
from collections.abc import Iterable
from typing import NamedTuple

from coordinator.text import one_line
from subagents.checks.outcome import headline_of
from subagents.state.children import Child, Run
from subagents.state.entries import read_report

_SECONDS_PER_FRAME = 0.015
_PARTICULAR = re.compile(r"\b(?=[\w.,-]{0,40}\d)\w[\w.,-]{2,}\w")
"""An ID, a size or a time. An exit code and an HTTP status are shorter."""


class EndingText(NamedTuple):
    error: str
    words: str
    """The error and the report, in lower case."""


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
            self._known[run] = EndingText(error, f"{error}\n{report['text']}".lower())
            self._spent += time.monotonic() - began
        return self._known.get(run)


class Cause(NamedTuple):
    text: str
    children: list[Child]


def by_cause(children: Iterable[Child], endings: Endings) -> dict[str, Cause]:
    """The commonest cause first. Errors that differ only in the item or an ID have one cause."""
    causes: dict[str, Cause] = {}
    for child in children:
        if ending := endings.of(child.run):
            text = _cause_of(child, ending.error)
            causes.setdefault(_PARTICULAR.sub("#", text), Cause(text, [])).children.append(child)
    return dict(sorted(causes.items(), key=lambda pair: -len(pair[1].children)))


def _cause_of(child: Child, error: str) -> str:
    check = child.run.ending_check
    if check:  # the command as it was given is the same for all items
        text = headline_of(check, child.spec.check or "")
    else:
        text = error.strip().partition("\n")[0] or child.status
    if child.item and not child.item.isdecimal():
        before, *after = text.split(child.item)
        for part in after:
            inside_a_word = before[-1:].isalnum() or part[:1].isalnum()
            before += (child.item if inside_a_word else "{item}") + part
        text = before
    return one_line(text, 300)
