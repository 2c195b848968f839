"""A job's report as the body of a pull request.

Text from items, models and files appears only inside code spans and fenced blocks. There it can
add no link, image or HTML, mention nobody, and close no issue.
"""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from coordinator.text import printable
from subagents.review.model import HEADINGS, Group, JobReport

GITHUB_LIMIT = 65_536
_CUT = "\n\nThe rest does not fit. `subagents report` shows all of it."
_LONG_BACKTICKS = re.compile(r"(`{20})`+")
"""GitHub takes no more than 80 backticks as a code span's fence, so longer runs are cut."""


class _Detail(NamedTuple):
    """How much is shown of each group."""

    names: int
    diff_lines: int


_DETAILS = (_Detail(500, 40), _Detail(20, 40), _Detail(5, 12), _Detail(3, 0), _Detail(0, 0))
"""The levels of detail, fullest first. The first one that fits is used.

So names and diffs are dropped before any group is.
"""


def as_markdown(report: JobReport, redact: Callable[[str], str]) -> str:
    for detail in _DETAILS:
        blocks = list(_blocks(report, detail, redact))
        if _size("\n\n".join(blocks)) < GITHUB_LIMIT:
            return "\n\n".join(blocks)
    kept, room = [], GITHUB_LIMIT - _size(_CUT)
    for block in blocks:
        room -= _size(block) + 2
        if room <= 0:
            break
        kept.append(block)
    return "\n\n".join(kept) + _CUT


def _size(text: str) -> int:
    """The text's size in bytes.

    However GitHub counts characters, it cannot count more than this.
    """
    return len(text.encode())


def _blocks(report: JobReport, detail: _Detail, redact: Callable[[str], str]) -> Iterator[str]:
    if report.task:
        yield _fenced(report.task, "text", 30)
    facts = [f"Result: {_code(report.progress)}", f"Cost: {_code(report.cost)}"]
    facts += [f"Check: {_code(verdict)}" for verdict in report.verdicts]
    facts += [_code(note) for note in report.notes]
    yield "\n".join(f"- {fact}" for fact in facts)
    for section in report.sections:
        left_out = section in ("held", "not_merged", "failed", "unfinished", "rejected")
        yield f"## {HEADINGS[section]}: {report.count(section):,}"
        for group in report.groups_in(section):
            yield _group_line(group, detail.names)
            if not detail.diff_lines:
                continue
            if left_out:  # an earlier round of a fix may have landed all the same
                for item in [each for each in group.items if each.landed_diff][: detail.names]:
                    diff = _fenced(redact(item.landed_diff), "diff", detail.diff_lines)
                    yield _folded("What landed earlier", f"{_code(item.name)}\n\n{diff}")
            elif group.items[0].diff:
                diff = _fenced(redact(group.items[0].diff), "diff", detail.diff_lines)
                yield _folded("The first one's diff", diff)


def _folded(summary: str, body: str) -> str:
    return f"<details><summary>{summary}</summary>\n\n{body}\n\n</details>"


def _group_line(group: Group, most_names: int) -> str:
    line = f"**{len(group.items):,}** {_code(group.title)}"
    names = [_code(item.name) for item in group.items[:most_names]]
    if not names:
        return line
    if len(names) < len(group.items):
        names.append(f"and {len(group.items) - len(names):,} more")
    if len(names) > 10:
        return f"{line}\n\n{_folded('Items', ', '.join(names))}"
    return f"{line}: {', '.join(names)}"


def _fence_for(text: str, shortest: int) -> str:
    longest = max(map(len, re.findall("`+", text)), default=0)
    return "`" * max(shortest, longest + 1)


def _code(line: str) -> str:
    line = _LONG_BACKTICKS.sub(r"\1…", line)
    fence = _fence_for(line, 1)
    return f"{fence} {line} {fence}" if "`" in line or not line else f"`{line}`"


def _fenced(text: str, language: str, most_lines: int) -> str:
    lines = printable(text).rstrip("\n").split("\n")
    shown = [line if len(line) <= 400 else f"{line[:400]}…" for line in lines[:most_lines]]
    if len(lines) > most_lines:
        shown.append(f"… {len(lines) - most_lines:,} more lines")
    body = _LONG_BACKTICKS.sub(r"\1…", "\n".join(shown))
    fence = _fence_for(body, 3)
    return f"{fence}{language}\n{body}\n{fence}"
