"""A job's report for a terminal. A typical one fits 80 columns by 24 lines."""

import textwrap
from collections.abc import Sequence

from coordinator.text import counted, end_of_path
from subagents.review.grouping import SAME_EDIT
from subagents.review.model import HEADINGS, ROUTINE, Group, Item, JobReport

_GAP = "   "
_NAMES_COLUMN = 50
_COUNT_WIDTH = 6


def as_text(report: JobReport, width: int = 80) -> str:
    lines = _fill([report.title, report.progress, report.cost_phrase, *report.verdicts], width)
    for note in report.notes:
        lines += _wrap(note, width)
    for section in report.sections:
        if section not in ROUTINE:
            lines.append(f"{HEADINGS[section]} {report.count(section):,}")
            for group in report.groups_in(section):
                lines += _group_lines(group, width)
    last = [routine_line(report)]
    if report.is_running or any(group.section != "unchanged" for group in report.groups):
        last.append(f"Next: subagents review {report.id}")
    return "\n".join(lines + _fill(last, width))


def routine_line(report: JobReport) -> str:
    """One sentence about the items that need no attention. Empty if it would add nothing."""
    alike = [g for g in report.groups_in("changed") if g.title.startswith(SAME_EDIT)]
    in_groups = sum(len(group.items) for group in alike)
    others, unchanged = report.count("changed") - in_groups, report.count("unchanged")
    parts = []
    if len(alike) == 1:
        parts.append((in_groups, "made the same edit"))
    elif alike:
        parts.append((in_groups, f"made the same edit as others, in {len(alike):,} groups"))
    if others:
        parts.append((others, "made other changes" if alike else "made changes"))
    if unchanged and report.sections != ["unchanged"]:
        parts.append((unchanged, "changed nothing"))
    if not parts:
        return ""
    noun = "item" if report.sections[0] in ROUTINE else "other item"
    (count, what), *rest = parts
    clauses = [f"{counted(count, noun)} {what}", *(f"{n:,} {words}" for n, words in rest)]
    return ", ".join(clauses) + "."


def _wrap(text: str, width: int) -> list[str]:
    return textwrap.wrap(text, width, break_on_hyphens=False, break_long_words=False)


def _fill(parts: Sequence[str], width: int) -> list[str]:
    """Put the parts side by side, on as few lines as they fit."""
    lines: list[str] = []
    for part in filter(None, parts):
        if lines and len(lines[-1] + _GAP + part) <= width:
            lines[-1] += _GAP + part
        else:
            lines += _wrap(part, width)
    return lines


def _group_lines(group: Group, width: int) -> list[str]:
    """A group's size, its whole title, and as many item names as fit beside or below them."""
    indent = " " * (_COUNT_WIDTH + 2)
    first, *more = _wrap(group.title, width - len(indent)) or [""]
    lines = [f"{len(group.items):>{_COUNT_WIDTH},}  {first}", *(indent + line for line in more)]
    start = f"{lines[-1]}  ".ljust(_NAMES_COLUMN)
    file_name = group.items[0].name.rpartition("/")[2]
    if len(start + file_name) + len("…/, …") <= width:
        lines[-1] = start + _names(group.items, width - len(start))
    else:
        lines.append(f"{indent}  {_names(group.items, width - len(indent) - 2)}")
    return lines


def _names(items: Sequence[Item], room: int) -> str:
    more = ", …" if len(items) > 1 else ""
    shown = end_of_path(items[0].name, room - len(more))
    for position, item in enumerate(items[1:], 2):
        after = more if position < len(items) else ""
        if len(f"{shown}, {item.name}{after}") > room:
            return shown + more
        shown += f", {item.name}"
    return shown
