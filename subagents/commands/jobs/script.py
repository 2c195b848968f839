"""Runs a workflow from the command line, and prints its report."""

import argparse
import shlex
from functools import partial
from pathlib import Path

import anyio

from coordinator import Host, Transcript, UsageError
from coordinator.modes.background.tracking import TrackedWork, WorkEnd
from coordinator.modes.process import write_out
from coordinator.text import one_line
from subagents.commands.jobs.interrupting import close_interrupted, tell_of_interruption
from subagents.commands.jobs.job import Job, saved_jobs
from subagents.commands.jobs.waiting import count_items, tell_of_waits
from subagents.commands.reporting import tell_report
from subagents.flags import options_in
from subagents.options import FOR_WORKFLOW
from subagents.reports.cards import progress_of
from subagents.run.request import limits_of
from subagents.state.children import Run, Workflow
from subagents.state.entries import read_report
from subagents.state.roster import saved_roster
from subagents.tool.client import ProgramClient
from subagents.workflows.library import Source, find_source, read_source
from subagents.workflows.starting import WorkflowRequest

PROGRAM = "subagents workflow"


async def run_workflow(args: argparse.Namespace) -> int:
    """The exit code: 0 if the script reached its last expression."""
    file = args.file and (str(Path(args.file).resolve()) if _is_path(args.file) else args.file)
    job = Job.from_command(args, {"file": file, "args": args.args} | options_in(args, FOR_WORKFLOW))
    saved = None if args.new else await _find(args, job)
    if args.again:
        if not saved:
            raise UsageError(
                f"No such workflow was started in {Path.cwd()}; leave -c out to start it"
            )
        job = saved.continued_by(job)
    elif saved and saved.flags.get("args") == job.flags.get("args"):
        _refuse_repeat(saved)
    async with job.make_host(args) as host:
        return await _run(host, job)


async def _run(host: Host, job: Job) -> int:
    source, script_args = _source(host, job.flags["file"]), job.flags.get("args", [])
    client = await job.open(host, PROGRAM)
    session, earlier = client.team.session, next(iter(client.team.roster), None)
    if not earlier and not client.team.settings.runners:  # runners need no key
        host.models.require_key(session.require_model())
    job.save(session.transcript)
    request = WorkflowRequest(source, script_args, limits_of(job.flags))
    workflow = await client.workflow(request, earlier)
    if not earlier:
        session.set_name(f"Workflow {workflow.label}")
    title = shlex.join([workflow.label, *script_args])
    work = TrackedWork(host, session, "workflow", title, progress=partial(count_items, workflow))
    return await work.run(partial(_finish, host, client, workflow))


def _is_path(given: str) -> bool:
    return "/" in given or "." in given


def _source(host: Host, file: str) -> Source:
    if not _is_path(file) and file.split() == [file]:
        return find_source(host, file, str(host.cwd))
    return read_source(Path(file))


async def _find(args: argparse.Namespace, command: Job) -> Job | None:
    """Find this folder's newest run of that script, preferring one with the same arguments."""
    newest = None
    for job in await saved_jobs(args, PROGRAM):
        if command.flags.get("file") in (None, job.flags["file"]):
            if command.flags.get("args") in (None, job.flags.get("args")):
                return job
            newest = newest or job
    return newest


def _refuse_repeat(saved: Job) -> None:
    """Refuse to start the same workflow again if `-c` could reuse work that is already paid for."""
    assert saved.session
    workflow = next(iter(saved_roster(Transcript.load(saved.session))), None)
    if isinstance(workflow, Workflow) and workflow.status != "done" and _has_begun(workflow):
        how = "See `subagents jobs`" if workflow.run.unfinished else "Add -c to go on with it"
        raise UsageError(
            "The last run of this workflow in this folder has not finished: its status is "
            f"{workflow.status}. {progress_of(workflow)}. {how}, or add --new to start over and "
            "pay for every child again"
        )


def _has_begun(workflow: Workflow) -> bool:
    """Whether the workflow has done any work. Work counts even if its model was free."""
    done = any(member.status == "done" for member in workflow.members)
    return done or workflow.cost > 0 or workflow.run.unfinished


async def _finish(host: Host, client: ProgramClient, workflow: Workflow) -> WorkEnd:
    session, notify = client.team.session, host.ui.notify
    shown = workflow.progress

    def show_progress(run: Run) -> None:
        nonlocal shown
        if run.subagent is workflow and workflow.progress is not shown:
            shown = workflow.progress
            for line in shown[-1:]:
                notify(line)

    client.team.roster.on_change.append(show_progress)
    try:
        with tell_of_waits(host, client.team.roster, workflow):
            await client.wait(workflow)
    except anyio.get_cancelled_exc_class():
        await close_interrupted(host, session)
        tell_of_interruption(host, session, "Add -c to go on.")
        raise
    report = read_report(workflow.run)
    text = host.secrets.redact(report["text"])
    if report["status"] == "done":
        write_out(text)
        for flag in report["evidence"].get("flags", ()):
            notify(flag[0].upper() + flag[1:], "warning")
        await tell_report(client.team, workflow)
        return WorkEnd("done", one_line(text, 1000), 0)
    error = host.secrets.redact(report.get("error", ""))
    capped = session.budget.reached and session.budget.cap
    how = "-c and a higher --max-cost" if capped else "-c"
    for line in error.splitlines():
        notify(line)
    await tell_report(client.team, workflow)
    notify(f"Add {how} to go on, also after an edit: finished calls are kept.")
    return WorkEnd("limited" if report["status"] == "limited" else "failed", error)
