"""Says in one line why an item failed, so that items with the same cause can be shown together."""

import re
from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import NamedTuple

from coordinator.text import last_state, one_line
from subagents.checks.outcome import CheckOutcome, headline_of
from subagents.items.templates import item_path
from subagents.state.children import Child

_LONGEST_CAUSE = 300
_SHORTEST_STEM = 4
_ID_SIZE_OR_TIME = re.compile(
    r"""\b(?:
        \d[\w.,-]{2,}\w                                 # an exit code or an HTTP status is shorter
        | (?=[a-f]*\d)[a-f\d]{7,}\b(?:-\w+)*            # a hash, a UUID or a child's ID
        | [a-z]+[_-](?=[A-Za-z]*\d)[A-Za-z\d]{10,}      # a provider's ID of a request
        | tmp\w{6,} | pytest-\d+                        # a temporary folder
    )""",
    re.VERBOSE,
)
"""Other words with digits, such as `boto3`, `int64` or `F401`, tell one cause from another."""
_HINTS = re.compile(r"(?:\n\[.*\])+\Z")
_VETO_WORD = re.compile(r"^[#>*_` ]*VETO\b[*_`.:,\- ]*", re.MULTILINE)
_PLACE = re.compile(r"(?<=\{item\})(?::\d+)+")
_ERROR_WORD = re.compile(r"(?i:\berror\b|\bfatal\b|\bpanic)|\w(?:Error|Exception)\b")


class Cause(NamedTuple):
    text: str
    children: list[Child]


def cause_of(child: Child, error: str) -> str:
    """Why a child is not done. `error` is that of its last report."""
    check = child.run.ending_check
    if check:
        return cause_of_check(check, child.spec.check or "")
    headline = error.strip().partition("\n")[0]
    if child.run.reason == "hook_refused":  # its headline has only the exit code
        output = _HINTS.sub("", error.strip()).removeprefix(headline)
        return f"{headline} {error_line(output)}".strip()
    if child.run.reason == "review_vetoed":  # its headline is the same for every veto
        reason = _VETO_WORD.sub("", error.strip().removeprefix(headline))
        return one_line(f"{headline} {reason.strip() or 'it gave no reason'}", _LONGEST_CAUSE)
    return headline or child.status


def cause_of_check(check: CheckOutcome, command: str) -> str:
    """The error line of a check that did not pass, or else how `command` ended."""
    has_ended_itself = check["status"] == "failed" and not check.get("timedOut")
    line = error_line(check.get("output", "")) if has_ended_itself else ""
    return line or headline_of(check, command)


def error_line(output: str) -> str:
    """The line of a command's output that best says what went wrong. Empty if it printed none."""
    from subagents.checks.findings.reading import read_findings

    output = last_state(output)
    findings = [finding for finding in read_findings(output, "/").items if finding.message]
    if findings:
        first = next((finding for finding in findings if finding.fatal), findings[0])
        # A test's name differs from item to item, even where the cause is the same.
        return first.message if first.is_test else f"{first.rule}: {first.message}".lstrip(": ")
    lines = [line.strip() for line in output.splitlines() if line.strip()]
    errors = [line for line in lines if _ERROR_WORD.search(line)]
    return (errors or lines or [""])[-1]


def by_cause(failures: Iterable[tuple[Child, str]]) -> dict[str, Cause]:
    """Group children by their causes, the commonest first.

    Causes that differ only in the item, an ID, a size or a time count as one.
    """
    causes: dict[str, Cause] = {}
    for child, text in failures:
        own = one_line(text, _LONGEST_CAUSE)
        general = one_line(_without_item(text, child), _LONGEST_CAUSE)
        key = _ID_SIZE_OR_TIME.sub("#", general)
        cause = causes.get(key, Cause(own, []))
        cause.children.append(child)
        causes[key] = cause if cause.text == own else cause._replace(text=general)
    return dict(sorted(causes.items(), key=lambda pair: -len(pair[1].children)))


def _without_item(text: str, child: Child) -> str:
    """Put `{item}` wherever the text names the item, its file, or that file's stem."""
    path = PurePosixPath(item_path(child.whole_item) or "")
    short_names = [name for name in (path.name, path.stem) if len(name) >= _SHORTEST_STEM]
    for name in (child.item, str(path) if path.name else "", *short_names):
        if name and not name.isdecimal():
            text = _replace_word(text, name, "{item}")
    return _PLACE.sub("", text)


def _replace_word(text: str, word: str, replacement: str) -> str:
    # A regular expression for each of thousands of items would be slow to compile.
    result, *rest = text.split(word)
    for part in rest:
        is_inside_a_word = result[-1:].isalnum() or part[:1].isalnum()
        is_a_placeholder = result.endswith("{") and part.startswith("}")
        result += (word if is_inside_a_word or is_a_placeholder else replacement) + part
    return result
