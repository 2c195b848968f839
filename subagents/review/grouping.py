"""Sorts a job's items into groups, so that a person can judge similar items together."""

import os
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from coordinator.text import counted, one_line
from subagents.items.templates import item_path
from subagents.merging.entries import Held, Refused
from subagents.merging.standing import Standing
from subagents.reports.causes import by_cause, cause_of, error_line
from subagents.review.edits import ParsedDiff, describe_edit, shapes_of
from subagents.review.model import HEADINGS, Group, Item, Section
from subagents.state.children import Child
from subagents.state.entries import read_report

SAME_EDIT = "the same edit: "
"""The start of the title of a group whose items made the same edit."""
_FEWEST_TO_COMPARE = 5
"""With fewer changes than this, none of them can be called unusual."""
_LARGE_TIMES, _LARGE_MARGIN = 5, 30
"""A change is large if it has `_LARGE_TIMES` times the usual number of lines.

It must also have at least `_LARGE_MARGIN` lines more than usual.
"""
_OBSTACLES = {
    "conflict": "conflicts with other changes",
    "markers": "has conflict markers left",
    "check": "fails the merge check",
    "no_verdict": "its check fails or cannot run, through no fault of any item",
    "ignored": "files that git ignores are in its way",
    "forbidden": "changes files that a merge never writes",
    "filtered": "changes files that git passes through a filter",
    "unseen": "changes files that a branch cannot take",
    "secret": "adds one of your secrets",
    "configuration": "changes hooks, agent configuration or a denied path",
    "uncommitted": "deletes or reverts your uncommitted work",
}


class ItemChanges(NamedTuple):
    """An item, with the facts about its changes that only the grouping needs."""

    item: Item
    diff: ParsedDiff
    paths: list[str]
    """The files that it changed, from the top of the repository."""


def group_items(
    entries: Sequence[ItemChanges], ledger: Standing, redact: Callable[[str], str]
) -> list[Group]:
    """The groups in the order of their sections, and in each section the largest first."""
    obstacles = last_obstacles(ledger)
    reasons: dict[Section, list[tuple[Child, str]]] = defaultdict(list)
    changes = []
    is_partly_merged = any(entry.item.child.merge in ("merged", "landed") for entry in entries)
    for entry in entries:
        child = entry.item.child
        problem = _problem_of(child, ledger, obstacles.get(child.id))
        if problem:
            reasons[problem[0]].append((child, problem[1]))
        elif is_partly_merged and child.merge in ("unmerged", "refused"):
            reasons["not_merged"].append((child, "is done, and waits for a merge"))
        elif child.run.left_failing:
            reason = f"done with a command left failing: {child.run.left_failing[-1]}"
            reasons["look"].append((child, reason))
        elif entry.paths:
            changes.append(entry)
        elif child.run.needs_no_change:
            reasons["unchanged"].append((child, "needed no change"))
        else:
            reasons["unchanged"].append((child, "changed no file"))

    items = {entry.item.child: entry.item for entry in entries}
    groups = []
    for section, found in reasons.items():
        redacted = {text: redact(text) for text in {text for _, text in found}}
        for cause in by_cause((child, redacted[text]) for child, text in found).values():
            groups.append(Group(section, cause.text, [items[child] for child in cause.children]))
    for section, title, members in _group_changes(changes):
        groups.append(Group(section, one_line(redact(title)), [each.item for each in members]))
    order = list(HEADINGS)
    return sorted(groups, key=lambda group: (order.index(group.section), -len(group.items)))


def last_obstacles(ledger: Standing) -> dict[str, Refused | Held]:
    """For each child, what last kept its work from landing."""
    found: dict[str, Refused | Held] = {}
    for entry in ledger.entries:
        if isinstance(entry, Refused | Held):
            saved = ledger.last_saved(entry.child)
            if not saved or saved.time <= entry.time:
                found[entry.child] = entry
    return found


def _problem_of(
    child: Child, ledger: Standing, obstacle: Refused | Held | None
) -> tuple[Section, str] | None:
    """The section and the reason for an item that is not done, or is kept from merging."""
    run = child.run
    if run.reason == "not_started" or (child.status == "interrupted" and not child.begun):
        return "unfinished", "not started"
    if not run.settled:
        return "unfinished", child.status
    if child.merge == "discarded":
        return "rejected", "discarded"
    if child.unmerged and ledger.held.is_rejected(child.id):
        return "rejected", "stays out until it is merged by name"
    if child.status != "done":
        section: Section = "unfinished" if child.status == "stopped" else "failed"
        error = "" if run.ending_check else read_report(run).get("error", "")
        return section, cause_of(child, error)
    holds = ledger.held.of(child.id)
    if child.unmerged and holds:
        return "held", "; ".join(dict.fromkeys(hold.title for hold in holds))
    built_on = [work for work in ledger.pending(child.id) if work.child != child.id]
    if child.unmerged and any(ledger.held.is_rejected(work.child) for work in built_on):
        return "not_merged", "builds on rejected work"
    if child.unmerged and any(ledger.held.of(work.child) for work in ledger.off_tip(built_on)):
        return "not_merged", "builds on held work"
    if child.merge in ("unmerged", "refused") and obstacle:
        kind = obstacle.cause if isinstance(obstacle, Refused) else obstacle.reason
        if kind in ("check", "no_verdict"):
            return "not_merged", f"{_OBSTACLES[kind]}: {error_line(obstacle.detail)}"
        if kind in _OBSTACLES:
            return "not_merged", _OBSTACLES[kind]
    return None


def _group_changes(
    changes: Sequence[ItemChanges],
) -> Iterator[tuple[Section, str, list[ItemChanges]]]:
    """First the changes that are unlike most others, and then the rest by the edit they make."""
    unusual: set[Child] = set()
    if len(changes) >= _FEWEST_TO_COMPARE:
        for find in (_much_larger, _in_other_files):
            for title, members in find([e for e in changes if e.item.child not in unusual]):
                unusual.update(entry.item.child for entry in members)
                yield "look", title, members

    rest = [entry for entry in changes if entry.item.child not in unusual]
    with_diff = [entry for entry in rest if entry.item.diff]
    stems = [PurePosixPath(item_path(e.item.child.whole_item) or "").stem for e in with_diff]
    alike = defaultdict(list)
    for entry, shape in zip(with_diff, shapes_of([e.diff for e in with_diff], stems), strict=True):
        alike[shape].append(entry)
    for members in alike.values():
        if len(members) > 1:
            yield "changed", f"{SAME_EDIT}{describe_edit(members[0].diff)}", members
    singles = [members[0] for members in alike.values() if len(members) == 1]
    if singles:
        yield "changed", "each with an edit of its own", singles
    if len(with_diff) < len(rest):
        yield "changed", "no diff is saved", [entry for entry in rest if not entry.item.diff]


def _size(entry: ItemChanges) -> int:
    return max(entry.item.added, entry.item.removed)


def _much_larger(changes: Sequence[ItemChanges]) -> Iterator[tuple[str, list[ItemChanges]]]:
    usual = statistics.median_low(map(_size, changes))
    large = [e for e in changes if _size(e) >= max(usual * _LARGE_TIMES, usual + _LARGE_MARGIN)]
    if large:
        least, most = min(map(_size, large)), max(map(_size, large))
        size = counted(most, "line") if least == most else f"{least:,} to {most:,} lines"
        yield f"{size}, where most changed {usual:,}", large


def _in_other_files(changes: Sequence[ItemChanges]) -> Iterator[tuple[str, list[ItemChanges]]]:
    """The items that changed other files, if most items changed only their own."""
    by_other_files: dict[tuple[str, ...], list[ItemChanges]] = defaultdict(list)
    for entry in changes:
        own = os.path.normpath(item_path(entry.item.child.whole_item) or "")
        # An item is relative to the job's folder, which may lie below the repository's top.
        others = (path for path in entry.paths if f"/{own}/" not in f"/{path}/")
        by_other_files[tuple(sorted(others))].append(entry)
    if len(by_other_files.pop((), [])) * 2 <= len(changes):
        return
    shared = {paths: members for paths, members in by_other_files.items() if len(members) > 1}
    singles = {paths: members for paths, members in by_other_files.items() if len(members) == 1}
    if len(singles) > 3:
        yield "also changed other files", [members[0] for members in singles.values()]
    else:
        shared |= singles
    for paths, members in shared.items():
        yield f"also changed {', '.join(paths)}", members
