"""Judges whether work has made progress, by comparing a command's findings before and after it.

Progress means fewer findings, both in the item's own file and in the whole project. Some findings
may remain, and new ones may appear. That is because a correct change often leaves errors that come
from other files, or exposes errors that were hidden.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from coordinator.text import counted
from subagents.checks.findings.model import Finding, Findings, added


class Setback(NamedTuple):
    """The reason why a child's work does not count as progress."""

    reason: str
    """One line. The part before its colon is the same for all setbacks of a kind."""
    findings: list[Finding]
    """The findings that the child should look at."""


def setback_of(
    before: Findings, after: Findings, files: Collection[str], changed: Collection[str]
) -> Setback | None:
    """Why work on the items `files` is not progress, or None if it is.

    `after` comes from a run that failed. `changed` are the files that the work changes.
    """
    new = added(after, before)
    # Compilers report one phase at a time, so removing a fatal error brings others into view.
    has_unblocked = any(finding.fatal for finding in added(before, after))
    saw_only_part = before.capped or not before.complete
    may_expose = has_unblocked or saw_only_part

    broken = [each for each in new if each.fatal and (each.path in changed or not may_expose)]
    if broken:
        return Setback("the change adds a syntax, import or fatal error", broken)
    if not after.items or (before.complete and not after.complete):
        return Setback("the command now crashes or stops early", new)

    old_in, new_in = by_file(before.items), by_file(after.items)
    stalled = [file for file in files if not _has_improved(old_in[file], new_in[file])]
    if stalled:
        counts = (_change(file, len(old_in[file]), len(new_in[file])) for file in stalled)
        left = [finding for file in stalled for finding in new_in[file]]
        return Setback(f"no fewer findings in its file: {', '.join(counts)}", left)

    old_total, new_total = len(before.items), len(after.items)
    must_fall = any(old_in[file] for file in files)
    if not may_expose and (new_total > old_total or (must_fall and new_total == old_total)):
        return Setback(f"no fewer findings in all: {_change('it', old_total, new_total)}", new)
    return None


def _has_improved(old: list[Finding], new: list[Finding]) -> bool:
    if not old:  # other work has fixed the file, so it must only stay that way
        return not new
    return len(new) < len(old) or sum(f.fatal for f in new) < sum(f.fatal for f in old)


def _change(what: str, old: int, new: int) -> str:
    return f"{what} had {old:,} and has {new:,}"


def by_file(findings: Iterable[Finding]) -> defaultdict[str, list[Finding]]:
    grouped = defaultdict[str, list[Finding]](list)
    for finding in findings:
        grouped[finding.path].append(finding)
    return grouped


def list_findings(findings: Collection[Finding], most: int) -> str:
    """List up to `most` findings, one on each line, and then say how many more there are."""
    lines = [finding.describe() for finding in list(findings)[:most]]
    if len(findings) > most:
        lines.append(f"… and {len(findings) - most:,} more")
    return "\n".join(lines)


def count_by_rule(findings: Iterable[Finding], most: int = 15) -> list[str]:
    """A line for each rule, the commonest first, such as `12 arg-type: a.py (9), b.py (3)`."""
    files_of = defaultdict[str, Counter[str]](Counter)
    for finding in findings:
        rule = "failing tests" if finding.is_test else finding.rule or "no rule"
        files_of[rule][finding.path or "no file"] += 1
    rules = sorted(files_of, key=lambda rule: -files_of[rule].total())
    lines = []
    for rule in rules[:most]:
        files = files_of[rule]
        places = [f"{path} ({count:,})" for path, count in files.most_common(3)]
        if len(files) > 3:
            places.append(counted(len(files) - 3, "more file"))
        lines.append(f"{files.total():>6,} {rule}: {', '.join(places)}")
    if len(rules) > most:
        rest = sum(files_of[rule].total() for rule in rules[most:])
        lines.append(f"{rest:>6,} of {counted(len(rules) - most, 'other rule')}")
    return lines
