"""Works out a job's report from its transcripts and its ledger. No model is asked."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from coordinator import Host, Spending
from coordinator.modes.background.records import JobFiles
from coordinator.text import one_line
from coordinator.transcript.usage import format_cost, format_dollars, sum_usage
from subagents.items.templates import item_name
from subagents.merging.standing import Standing
from subagents.reports.cards import progress_of
from subagents.review.checks import last_checks
from subagents.review.diffs import Diffs, landed_works_of, works_of
from subagents.review.edits import parse_diff
from subagents.review.grouping import ItemChanges, group_items
from subagents.review.model import Group, Item, JobReport
from subagents.review.waiting import delivery_notes
from subagents.run.batches import notes_on
from subagents.state.children import Batch, Child, Subagent, Workflow, children_of
from subagents.state.entries import read_report
from subagents.state.roster import Roster


async def build_report(
    host: Host,
    roster: Roster,
    ledger: Standing,
    subjects: Sequence[Subagent],
    diffs: Diffs | None = None,
) -> JobReport:
    """The report on `subjects`, which are batches, workflows or single children of one session."""
    redact, diffs = host.secrets.redact, diffs or Diffs(host)
    children = [child for subject in subjects for child in children_of(subject)]
    works = {child: works_of(ledger, child.id) for child in children}
    await diffs.read(ledger, (work for own in works.values() for work in own))

    entries = []
    for child, own in works.items():
        diff = diffs.of(own)
        parsed = parse_diff(diff)
        name = one_line(redact(item_name(child.whole_item) or child.label))
        paths = list(dict.fromkeys(path for work in own for path in work.paths))
        if not child.spec.isolation and not child.spec.readonly and child.status == "done":
            paths = read_report(child.run)["evidence"].get("changed", [])
        landed = landed_works_of(ledger, child.id)
        item = Item(child, name, diff, parsed.added, parsed.removed, bool(landed), diffs.of(landed))
        entries.append(ItemChanges(item, parsed, paths))

    checks, needs_check = last_checks(ledger, {e.id for e in (*subjects, *children)}, redact)
    has_merged_work = any(entry.item.has_landed for entry in entries)
    waiting = [note for subject in subjects for note in delivery_notes(ledger, subject)]
    groups = group_items(entries, ledger, redact)
    notes = waiting + [note for subject in subjects for note in _notes_for(subject, groups)]
    only = subjects[0] if len(subjects) == 1 else None
    return JobReport(
        id=only.short_id if only else roster.transcript.id,
        title=one_line(only.label if only else f"Session {roster.transcript.id[:8]}", 40),
        task=redact(only.runs[0].template) if only and not isinstance(only, Workflow) else "",
        progress=_progress(only, children),
        cost=_cost(host, roster, subjects),
        checks=checks if has_merged_work else [],
        needs_check=needs_check and has_merged_work,
        notes=[one_line(redact(note), 1000) for note in notes],
        groups=groups,
        is_running=any(subject.run.unfinished for subject in subjects),
        awaits_delivery=bool(waiting),
    )


def _progress(only: Subagent | None, children: Sequence[Child]) -> str:
    states = Counter(child.merge for child in children)
    branches = {child.spec.branch for child in children if child.merge == "merged"}
    parts = []
    if states["merged"]:
        where = "merged"
        if len(branches) == 1:
            branch = branches.pop()
            where = f"landed on branch {one_line(branch)}" if branch else "merged into your files"
        parts.append(f"{states['merged']:,} of {len(children):,} {where}")
    elif isinstance(only, Batch) and only.run.settled:
        parts.append(progress_of(only))
    else:
        done = sum(child.status == "done" for child in children)
        parts.append(f"{done:,} of {len(children):,} done")
    if states["landed"]:
        parts.append(f"{states['landed']:,} landed but not delivered")
    return ", ".join(parts)


def _cost(host: Host, roster: Roster, subjects: Sequence[Subagent]) -> str:
    if len(subjects) < len(roster.started):
        return format_cost(sum_usage(subject.usage for subject in subjects))
    cost = format_cost(Spending(roster.transcript.usage, roster.usage).combined)
    with suppress(OSError):  # a job also runs where its record cannot be kept
        record = JobFiles(host.home, roster.transcript.id).read()
        if record and record["maxCost"]:
            return f"{cost} of {format_dollars(record['maxCost'])}"
    return cost


def _notes_for(subject: Subagent, groups: Sequence[Group]) -> list[str]:
    if not isinstance(subject, Batch):
        return []
    notes = notes_on(subject)
    if subject.run.reason == "stopped_early":
        notes.insert(0, _why_it_stopped(read_report(subject.run).get("error", ""), groups))
    return notes


def _why_it_stopped(error: str, groups: Sequence[Group]) -> str:
    """The batch's error. The cause at its end is left out if the report shows it elsewhere."""
    error = one_line(error, 1000)
    for group in groups:
        if group.section == "failed" and error.endswith(group.title):
            return f'{error.removesuffix(group.title).rstrip(":. ")}. See "Failed" below.'
    return error
