"""What is shown of a run. A model gets it as a tag, and the app from an entry's details."""

from collections import Counter
from collections.abc import Sequence
from typing import TypedDict, Unpack, cast

from coordinator.text import counted, one_line
from coordinator.transcript.usage import format_cost, format_dollars
from subagents.checks.holds import describe_holds
from subagents.reports.unmerged import merge_of
from subagents.state.children import Batch, Child, Evidence, Run, Subagent, Workflow
from subagents.state.entries import read_report

_LISTED = 20
_GO_ON = (
    "To go on, call workflow with this id, and with the whole script if it needs a change. "
    "Finished calls are not run again."
)


class Facts(TypedDict, total=False):
    """The keys are the names of the tag's attributes."""

    run: int
    turns: int
    task: str
    cost: str
    check: str
    check_command: str
    held: str
    review_cost: str
    files_changed: str
    diffstat: str
    changes: str
    commands_run: int
    commands_failed: str
    left_failing: str
    background_jobs_ended: int
    user_told_it: str
    messages_unread: int
    warning: str
    report: str
    model: str
    transcript: str


class Card(Facts, total=False):
    id: str
    name: str
    status: str
    body: str


def card(of: Run, body: str = "", /, **facts: Unpack[Facts]) -> Card:
    """Facts that are empty or zero are left out."""
    fields = {"id": of.subagent.short_id, "name": of.subagent.name, "status": of.status, **facts}
    shown = {k: one_line(v, 4000) if isinstance(v, str) else v for k, v in fields.items() if v}
    return cast(Card, shown | {"body": body})


def report_card(run: Run, limit: int) -> Card:
    """A settled run's report, with a body of about `limit` characters at most."""
    report = read_report(run)
    evidence, usage = report["evidence"], report["usage"]
    cost = usage["cost"] | {"total": max(0.0, usage["cost"]["total"] - run.spent_before)}
    parts = [report.get("error"), report["text"]]
    if earlier := report.get("earlier"):
        parts.append(f"[Earlier in this run it wrote, not as its answer:]\n{earlier}")
    if isinstance(run.subagent, Workflow) and run.status != "done":
        parts.append(_GO_ON)
    return card(
        run,
        _capped(run, "\n\n".join(filter(None, parts)), limit),
        run=run.number if run.number > 1 else 0,
        turns=evidence.get("turns", 0),
        cost=format_cost({**usage, "cost": cost}),
        check=run.check["status"] if run.check else "",
        check_command=one_line(run.check["command"], 200) if run.check else "",
        held=describe_holds(run.subagent.holds) if isinstance(run.subagent, Child) else "",
        review_cost=format_dollars(report["reviewCost"]) if "reviewCost" in report else "",
        left_failing=_listed(run.left_failing, " ; "),
        files_changed=_listed(_changed(evidence)),
        diffstat=evidence.get("diffstat", ""),
        commands_run=evidence.get("commands", 0),
        commands_failed=_listed(evidence.get("failed", ()), " ; "),
        background_jobs_ended=evidence.get("backgroundJobs", 0),
        model=report["escalation"]["model"] if "escalation" in report else "",
        user_told_it=_listed(evidence.get("told", ()), " | "),
        messages_unread=len(report.get("pending", ())),
        warning=_listed(evidence.get("flags", ()), " ; "),
    )


def _changed(evidence: Evidence) -> list[str]:
    unsure = dict.fromkeys(evidence.get("overlapping", ()))
    sure = [name for name in evidence.get("changed", ()) if name not in unsure]
    return [*sure, *(f"{name} (or by another agent)" for name in unsure)]


def _listed(values: Sequence[str], separator: str = ", ") -> str:
    more = [f"and {len(values) - _LISTED} more"] if len(values) > _LISTED else []
    return separator.join([*values[:_LISTED], *more])


def _capped(run: Run, body: str, limit: int) -> str:
    if len(body) <= limit:
        return body
    path = run.subagent.path.with_suffix(f".report-{run.number}.md")
    try:
        path.touch(0o600)
        path.write_text(body, encoding="utf-8", errors="replace")
    except OSError:
        path = run.subagent.path
    head, tail = limit * 2 // 3, max(1, limit // 3)
    note = f"[… {len(body) - head - tail:,} characters left out; the whole report is in {path} …]"
    return f"{body[:head]}\n{note}\n{body[-tail:]}"


def progress_of(batch: Batch) -> str:
    statuses = Counter(
        "needed no change" if member.run.needs_no_change else member.status
        for member in batch.members
    )
    counts = ", ".join(f"{count} {status}" for status, count in statuses.items())
    if isinstance(batch, Workflow):
        return f"Its children: {counts or 'none'}"
    return f"{counted(len(batch.members), 'item')}: {counts}"


def status_card(subagent: Subagent, *, full: bool = False) -> Card:
    """Its state, without its report."""
    run = subagent.run
    doing = run.activity if run.unfinished else ""
    if run.question and not run.settled:
        doing = f"asks: {run.question}"
    return card(
        run,
        progress_of(subagent) if isinstance(subagent, Batch) else one_line(doing, 1000),
        task=one_line(subagent.task, 120),
        cost=format_cost(subagent.usage),
        changes=merge_of(subagent),
        report="unread" if any(earlier.unread for earlier in subagent.runs) else "",
        model=subagent.model if full else "",
        transcript=str(subagent.path) if full else "",
    )


def status_cards(subagents: Sequence[Subagent], most: int = 50) -> list[Card | str]:
    more = [f"… and {len(subagents) - most} more"] if len(subagents) > most else []
    return [*map(status_card, subagents[:most]), *more]
