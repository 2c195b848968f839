"""What a finding is, and how the findings of two runs are compared."""

import re
from collections import Counter
from functools import lru_cache
from typing import Any, NamedTuple

from coordinator.text import one_line

# The parts of a message that differ between two runs although the problem is the same.
_VARYING = re.compile(
    r"""
      /(?:tmp|var/tmp|var/folders|private)/[^\s'"]*     # a temporary path
    | \b0x[0-9a-fA-F]{5,}                               # an address
    | \b(?:[Ll]ines?|column|col)\ \d+(?:[-:]\d+)?       # "already defined on line 12"
    | (?<=[A-Za-z])(?::\d+){1,2}\b                      # "declared at a.go:12:3"
    | \b\d+(?:\.\d+)?\ ?(?:[nµum]?s|seconds?)\b         # a duration
    """,
    re.VERBOSE,
)


@lru_cache(maxsize=20_000)  # each check of a job repeats nearly all messages of the one before
def _without_varying_parts(message: str) -> str:
    return _VARYING.sub("#", message)


class Finding(NamedTuple):
    """One problem in a command's output."""

    path: str
    """Relative to the folder in which the command ran. For a test, its file. Empty if unknown."""
    line: int
    """0 if unknown."""
    rule: str
    """The rule's code or the test's name. Empty if the tool gives none."""
    message: str
    files: tuple[str, ...] = ()
    """Every project file that it names. The likeliest cause comes first."""
    is_test: bool = False
    fatal: bool = False
    """It is a syntax, import or fatal error, which hides other findings."""

    @property
    def key(self) -> tuple[str, str, str]:
        """What identifies this finding in another run, where its line may have moved.

        A test is identified by its name alone, since its message can hold any value at all.
        """
        if self.is_test and not self.fatal:
            return self.path, self.rule, ""
        return self.path, self.rule, _without_varying_parts(self.message)

    def describe(self) -> str:
        """The finding as one line, such as `a.py:3: F401: os is imported but unused`."""
        place = f"{self.path}:{self.line}" if self.path and self.line else self.path
        return one_line(": ".join(filter(None, [place, self.rule, self.message])), 500)


class Findings(NamedTuple):
    """All the findings from one run of a command."""

    items: list[Finding]
    complete: bool = True
    """False if the tool crashed, timed out or stopped early. There may then be more findings."""
    capped: bool = False
    """The tool cut its list short, so fixing one finding can bring others into view."""


def added(new: Findings, old: Findings) -> list[Finding]:
    """The findings that are in `new` but not in `old`.

    Duplicates count: if a finding was there twice and is now there three times, one was added.
    """
    unmatched = Counter(finding.key for finding in old.items)
    unmoved = Counter((finding.key, finding.line) for finding in old.items)
    # Match those on the same line first, so that of several copies the new one is returned.
    others = []
    for finding in new.items:
        key = finding.key
        if unmoved[key, finding.line]:
            unmoved[key, finding.line] -= 1
            unmatched[key] -= 1
        else:
            others.append((key, finding))
    result = []
    for key, finding in others:
        if unmatched[key]:
            unmatched[key] -= 1
        else:
            result.append(finding)
    return result


def to_json(findings: Findings) -> dict[str, Any]:
    """The findings as compact JSON data, in which each distinct text appears once."""
    numbers: dict[str, int] = {}

    def number_of(text: str) -> int:
        return numbers.setdefault(text, len(numbers))

    rows = []
    for item in findings.items:
        texts = (item.path, item.rule, item.message, *item.files)
        rows.append([item.line, int(item.is_test), int(item.fatal), *map(number_of, texts)])
    return {
        "texts": list(numbers),
        "rows": rows,
        "complete": findings.complete,
        "capped": findings.capped,
    }


def from_json(data: dict[str, Any]) -> Findings:
    """Rebuild the findings from the data that `to_json` returned."""
    items = []
    for line, is_test, fatal, *numbers in data["rows"]:
        path, rule, message, *files = (data["texts"][number] for number in numbers)
        items.append(Finding(path, line, rule, message, tuple(files), bool(is_test), bool(fatal)))
    return Findings(items, data["complete"], data["capped"])
