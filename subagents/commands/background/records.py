"""Lists the jobs and detached sessions, and finds the one that the user has named."""

import os
import shlex
import time
from contextlib import suppress
from pathlib import Path

from coordinator import Host, Options, SessionError, Spending, UsageError
from coordinator.modes.background.records import JobRecord, list_jobs
from coordinator.modes.process import write_out
from coordinator.text import counted, format_duration, one_line, table
from coordinator.transcript.codec import dumps
from coordinator.transcript.store import folder_of
from coordinator.transcript.usage import format_cost, format_dollars, known_cost
from subagents.commands.finding import UnknownId, find_ids
from subagents.commands.jobs.job import load_job
from subagents.state.roster import load_roster


async def find_by_any_id(home: Path, reference: str | None) -> JobRecord:
    """Like `find`, but also accepts the ID of a job's batch or child, or one of its items."""
    try:
        return find(home, reference)
    except SessionError:
        if reference:
            async with Host(Options(cwd=Path.cwd(), env=os.environ)) as host:
                with suppress(UnknownId):
                    return find(home, str(find_ids(host, [reference])[0].session))
        raise


def find(home: Path, reference: str | None) -> JobRecord:
    """Find the job that `reference` names.

    With no reference, take this folder's newest running job, or else its newest job.
    """
    records = list_jobs(home)
    if reference is None:
        found = [record for record in records if record["cwd"] == str(Path.cwd().resolve())]
    else:
        path = str(Path(reference).resolve())
        found = [record for record in records if path in (record["output"], record["session"])]
        if not found and len(found := [r for r in records if r["id"].startswith(reference)]) > 1:
            raise UsageError(f"{len(found)} jobs match {reference!r}; give more of the ID")
    if not found:
        what = f"matches {reference!r}" if reference else f"was started in {Path.cwd()}"
        raise SessionError(f"No job or detached session {what}; `subagents jobs` lists them")
    return min(found, key=lambda record: record["ended"] is not None)


def print_jobs(home: Path, *, as_json: bool) -> int:
    records = [recounted(record) for record in list_jobs(home)]
    if as_json:
        write_out(dumps(records).decode())
        return 0
    head = ["ID", "STATE", "PROGRESS", "COST", "TIME", "LEFT", "FOLDER", "OUTPUT", "TASK"]
    write_out(table([head, *map(_row, records)]) if records else "No jobs.")
    for record in records:
        if record["state"] in ("died", "asking", "stuck"):
            cure = "" if record["state"] == "stuck" else f" {how_to_go_on(record)}"
            write_out(f"{record['id'][:8]}: {one_line(record['text'])}{cure}")
        elif record["state"] == "running" and record["total"] and record["text"]:
            write_out(f"{record['id'][:8]}: {one_line(record['text'])}")
    return 0


def recounted(record: JobRecord) -> JobRecord:
    """If the job has died, count its progress and cost again.

    Its record lacks whatever happened just before it died, including the requests that were lost.
    """
    if record["state"] == "died":
        with suppress(SessionError):
            roster = load_roster(Path(record["session"]))
            spent = Spending(roster.transcript.usage, roster.usage).combined
            record["cost"], record["costText"] = known_cost(spent), format_cost(spent)
            if record["total"]:
                record["done"] = sum(child.status == "done" for child in roster.children)
    return record


def how_to_go_on(record: JobRecord) -> str:
    if record["kind"] == "session":
        by_id = Path(record["session"]).parents[1] == Options().home / "sessions"
        words = ["coordinator", "--session", record["id"] if by_id else record["session"]]
    else:
        words = _command_to_continue(record)
    if not words:
        return "Add -c to its command to go on."
    words += [word for path in record["extensions"] for word in ("-e", path)]
    here = record["cwd"] == str(Path.cwd().resolve())
    change = "" if here else f"cd {shlex.quote(record['cwd'])} && "
    return f"To go on: {change}{shlex.join(words)}"


def _command_to_continue(record: JobRecord) -> list[str]:
    """The command that continues a `run` or a `fix`. Empty for a workflow or an unreadable job."""
    job = None
    if record["kind"] == "job" and record["output"]:
        with suppress(SessionError):
            job = load_job(Path(record["session"]))
    if job is None:
        return []
    words = ["subagents", "fix" if job.fix else "run", "-c"]
    if job.out:
        return [*words, "--out", str(job.out)]
    return [*words, job.fix or job.flags["task"]]


def state_text(record: JobRecord) -> str:
    """The job's state, worded for a person.

    Programs see a job as `failed` if any item is left, which would mislead a person.
    """
    if record["state"] == "failed" and record["kind"] == "job" and record["done"]:
        return "partly done"
    return record["state"]


def progress_text(record: JobRecord) -> str:
    if record["total"] is None:
        return counted(record["running"], "subagent") if record["running"] else "-"
    failed = f", {record['failed']:,} not done" if record["failed"] else ""
    return f"{record['done']:,}/{record['total']:,}{failed}"


def cost_text(record: JobRecord) -> str:
    cap = f" of {format_dollars(record['maxCost'])}" if record["maxCost"] else ""
    return record["costText"] + cap


def _row(record: JobRecord) -> list[str]:
    left, output, cwd = record["secondsLeft"], record["output"], record["cwd"]
    if output and Path(output).parent == folder_of(Path(record["session"])):
        output = None  # the user did not choose it, and its long path would crowd the table
    return [
        one_line(record["id"][:8]),
        state_text(record),
        progress_text(record),
        cost_text(record),
        format_duration((record["ended"] or time.time()) - record["started"]),
        "-" if left is None else format_duration(left),
        one_line(cwd),
        one_line(output.removeprefix(f"{cwd}/")) if output else "-",
        one_line(record["title"], 50),
    ]
