"""A batch's result, made from its members' reports."""

from collections import Counter, defaultdict

import anyio

from coordinator import Json
from coordinator.files import write_private
from coordinator.text import counted, one_line
from coordinator.transcript.codec import dumps
from coordinator.transcript.usage import format_cost, format_dollars, known_cost
from subagents.checks.holds import describe_holds
from subagents.checks.outcome import verdict_of
from subagents.reports.cards import progress_of
from subagents.state.children import (
    Batch,
    Child,
    Ending,
    Evidence,
    RunResult,
    Workflow,
)
from subagents.state.entries import RESULTS, read_report

_LISTED_FAILURES = 20
_MOST_SHOWN = 50
_NAMED = 3


def result_line(member: Child) -> Json:
    """An item's line in a results file."""
    line: Json = {
        "item": member.whole_item,
        "id": member.id,
        "status": member.status,
        "report": None,
    }
    evidence = Evidence()
    if member.run.settled:
        report = read_report(member.run)
        evidence = report["evidence"]
        line["report"] = report["value"] if "value" in report else report["text"]
        if "error" in report:
            line["error"] = report["error"]
    if member.spec.review:
        line["review_cost"] = round(member.review_cost, 10)
    if member.spec.runner:
        line["cost_text"] = format_cost(member.usage)
    return line | {
        "cost": (cost := known_cost(member.usage)) and round(cost, 10),
        "check": verdict_of(member.run.check),
        "files": evidence.get("changed", []),
        "commands_failed": evidence.get("failed", []),
        **merge_fields(member),
    }


def merge_fields(member: Child) -> Json:
    """The fields of a result line that come from the ledger, and so can change later."""
    return {"merged": member.merge == "merged", "held": [hold.text for hold in member.holds]}


def remarks_on(batch: Batch) -> list[str]:
    """What its counts do not tell: claims that the commands do not back, and each model's part."""
    doubted = [m for m in batch.members if m.status == "done" and m.run.left_failing]
    lines = [f"{counted(len(doubted), 'item')} done with a command left failing:"] * bool(doubted)
    lines += [f"{_named(m)}: {m.run.left_failing[-1]}" for m in doubted[:_LISTED_FAILURES]]
    held = [member for member in batch.members if member.holds and member.status == "done"]
    if held:
        lines.append(f"{counted(len(held), 'item')} held for a person to look at:")
        lines += [f"{_named(m)}: {describe_holds(m.holds)}" for m in held[:_LISTED_FAILURES]]
    return lines + notes_on(batch)


def notes_on(batch: Batch) -> list[str]:
    """The cost of its reviews and of each model, and what no merge has brought."""
    lines = []
    if batch.spec.review:
        reviews = format_dollars(sum(member.review_cost for member in batch.members))
        lines.append(f"Reviews by {batch.spec.review}: {reviews} of the cost")

    lines += _not_brought(batch)
    if batch.spec.escalate:
        tried, done, cost = Counter[str](), Counter[str](), defaultdict[str, float](float)
        for member in batch.members:
            if moved := member.escalation:
                tried[moved["first"]] += 1
                cost[moved["first"]] += moved["spent"]
            tried[member.model] += 1
            done[member.model] += member.status == "done"
            cost[member.model] += (
                member.cost - member.review_cost - (moved["spent"] if moved else 0)
            )
        lines += [
            f"{m}: {done[m]} of {n} done, {format_dollars(cost[m])}" for m, n in tried.items()
        ]
    return lines


def _not_brought(batch: Batch) -> list[str]:
    """What stayed in private copies that nobody asked for, and the way to do without those."""
    done = [m for m in batch.members if m.status == "done" and batch.spec.merges_itself]
    with_leftovers = [member for member in done if member.run.left_in_copy]
    unmerged = [member for member in done if member.merge == "unmerged" and not member.holds]
    sentences = []
    if with_leftovers:
        count, names = counted(len(with_leftovers), "item"), _first_names(with_leftovers)
        sentences.append(
            f"No merge brings ignored files or installed packages. {count} left some: {names}."
        )
    if unmerged:
        count, names = counted(len(unmerged), "item"), _first_names(unmerged)
        sentences.append(
            f"The changes of {count} are still in private copies: {names}. "
            "A merge applies them, unless they need your consent."
        )
    if not sentences:
        return []
    return [" ".join([*sentences, "With --isolation none, children work in your folder."])]


def _first_names(members: list[Child]) -> str:
    names = ", ".join(map(_named, members[:_NAMED]))
    return f"{names} and others" if len(members) > _NAMED else names


async def result_of(batch: Batch, blocked: str | None, room: int) -> RunResult | None:
    """None if some member was left interrupted, which leaves the batch so."""
    statuses = {member.status for member in batch.members} - {"done"}
    if "interrupted" in statuses:
        return None
    if blocked and statuses:
        return RunResult(
            "failed",
            await summarize(batch, room),
            f"The batch stopped early: {blocked}",
            reason="stopped_early",
        )
    status: Ending = "limited" if "limited" in statuses else "failed" if statuses else "done"
    text = await summarize(batch, room)
    return RunResult(status, text, reason="items_not_done" if statuses else None)


async def summarize(batch: Batch, room: int = 0) -> str:
    """Write its results file, and return the text of its report.

    That shows the items' own reports as far as they fit in `room` characters.
    """
    path, failures, reports = batch.folder / RESULTS, [], list[str]()

    def line_of(member: Child) -> str:
        line = result_line(member)
        if member.status != "done":
            failures.append(f"{_named(member)}: {member.status}. {one_line(line.get('error', ''))}")
        elif len(batch.members) <= _MOST_SHOWN:
            reports.append(_shown(member, line))
        return f"{dumps(line).decode()}\n"

    await anyio.to_thread.run_sync(write_private, path, map(line_of, batch.members))
    lines = [progress_of(batch), *remarks_on(batch), *failures[:_LISTED_FAILURES]]
    if failures:
        lines.append(f"resume on this batch retries the {len(failures)} that are not done.")
    is_merged = batch.spec.merges_itself or batch.spec.is_job
    if batch.spec.isolation and not batch.spec.readonly and not is_merged:
        lines.append("The changes are in private copies; merge applies those of the done items.")
    where = f"Each item's report is a line of {path}"
    fitting = _fitting(reports, room - len("\n".join([*lines, where])))
    return "\n".join([*lines, *fitting, where])


def close_workflow(workflow: Workflow, result: RunResult) -> RunResult:
    """One that did not reach its last expression says how far it came, and how to go on."""
    if result.status == "done":
        return result
    failed = [m for m in workflow.members if m.status == "failed"][-_LISTED_FAILURES:]
    lines = [
        f"{m.short_id} failed: {one_line(read_report(m.run).get('error', ''))}" for m in failed
    ]
    return result._replace(text="\n".join([progress_of(workflow), *lines]))


def _named(member: Child) -> str:
    return f"{member.short_id} {one_line(member.item or '', 100)}"


def _shown(member: Child, line: Json) -> str:
    """Indented, so that no report can pass for another item's line."""
    text = line["report"] if isinstance(line["report"], str) else dumps(line["report"]).decode()
    facts = ["done", "check passed"] if line["check"] else ["done"]
    if line["held"]:
        facts.append("held")
    if line["files"]:
        facts.append(f"changed {one_line(', '.join(line['files']), 300)}")
    return "\n    ".join([f"{_named(member)}: {', '.join(facts)}", *text.splitlines()])


def _fitting(reports: list[str], room: int) -> list[str]:
    """In their order. The shortest are chosen first, so that one long report displaces no other."""
    chosen = {text for text in sorted(reports, key=len) if (room := room - len(text) - 1) >= 0}
    return [text for text in reports if text in chosen]
