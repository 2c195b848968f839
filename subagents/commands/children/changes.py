"""Acts on one child's work from a shell. A job's output file follows."""

import argparse
import os
from contextlib import ExitStack
from dataclasses import replace

from coordinator import Host, Transcript, UsageError, custom_message
from coordinator.modes.arguments import options_from
from coordinator.modes.process import write_out
from coordinator.text import one_line
from coordinator.transcript.usage import format_cost
from subagents.commands import host_for_folder, session_path
from subagents.commands.flags import options_in
from subagents.commands.jobs.job import Job, claim_output, load_job
from subagents.commands.jobs.output import ResultsFile
from subagents.isolation.projects import Projects
from subagents.migration.opening import read_session
from subagents.options import FOR_RETRY
from subagents.run.request import MergeRequest
from subagents.settings import SubagentSettings
from subagents.state.children import Batch, Subagent, children_of, is_isolated
from subagents.state.entries import NOTICE, read_report
from subagents.state.roster import Roster, saved_roster
from subagents.tool.client import ProgramClient, with_subagent_tool


async def diff(args: argparse.Namespace) -> int:
    """It does not open the session, so it works while that runs."""
    async with host_for_folder(args) as host:
        transcript = Transcript.load(session_path(host, args.session))
        roster = saved_roster(transcript)
        subagent = roster.find(args.id)
        if not is_isolated(subagent):
            raise UsageError(f"Subagent {subagent.label} worked in your folder; see `git diff`")
        ledger = await read_session(host, roster)
        projects = Projects(host, host.settings_files.read(SubagentSettings, "subagents"))
        copies = await projects.copies(transcript.header["cwd"])
        text = host.secrets.redact(await copies.saved_work(ledger).diff(subagent))
        if text:
            write_out(text.removesuffix("\n"))
        else:
            host.ui.notify(f"{one_line(subagent.label)} has no unmerged changes.")
    return 0


async def change(args: argparse.Namespace) -> int:
    if args.command == "merge" and not args.id and not args.held:
        raise UsageError("Give the ID of what to merge, or --held")
    options = options_from(args, os.environ)
    # Here they name what the retried child gets, and not the session's own model.
    own = replace(options, model=None, thinking=None) if args.command == "retry" else options
    async with Host(with_subagent_tool(own)) as host:
        path = session_path(host, args.session)
        with ExitStack() as stack:
            job = load_job(path) or Job({}, session=path)
            if out := job.results:
                stack.enter_context(claim_output(host, out))
                host.checkpoints.own_files.add(out)
            if args.command in ("merge", "retry"):  # both can run commands and children
                job.require_extensions(args.extension)
            client = await job.open(host)
            session = client.team.session
            if (cwd := session.transcript.header["cwd"]) != session.workspace.root:
                raise UsageError(f"That session worked in {cwd}; run this there")
            roster = client.team.roster
            subagent = roster.find(args.id) if args.id else None
            if args.command == "merge" and not subagent:
                subagent = _with_held_work(roster)
            batch = next(iter(roster), None)
            keeps_output = out and out.parent.is_dir() and isinstance(batch, Batch)
            output = None
            if out and batch and keeps_output:
                output = ResultsFile(host.home, out, children_of(batch))
            try:
                text, succeeded = await _act(args, client, subagent, job)
            finally:
                if output:
                    output.finish()
            if "program" not in session.transcript.header:
                notice = f"[System notice] The user ran `subagents {args.command}`:\n{text}"
                session.add_message(custom_message(NOTICE, notice), at_boundary=True)
    return 0 if succeeded else 1


def _with_held_work(roster: Roster) -> Subagent:
    """The latest job, batch or child that has held work to merge."""
    for started in reversed(roster.started):
        if any(child.holds and child.unmerged for child in children_of(started)):
            return started
    raise UsageError("This session has no held work; give --session for another one")


async def _act(
    args: argparse.Namespace, client: ProgramClient, subagent: Subagent | None, job: Job | None
) -> tuple[str, bool]:
    if subagent is None or args.command == "undo":
        text, succeeded = await client.undo(subagent), True
    elif args.command == "discard":
        text, succeeded = await client.discard(subagent), True
    elif args.command == "retry":
        text, succeeded = await _retry(args, client, subagent)
    else:
        check = args.merge_check or (job.merge_check if job else None)
        tolerant = args.no_new_failures or bool(job and job.flags.get("no_new_failures"))
        request = MergeRequest(check, resolve=True, tell=write_out, no_new_failures=tolerant)
        if args.held:
            request = request._replace(held="all")
        result = await client.merge(subagent, request)
        return result.text, not result.refused
    write_out(text)
    return text, succeeded


async def _retry(
    args: argparse.Namespace, client: ProgramClient, subagent: Subagent
) -> tuple[str, bool]:
    await client.resume(subagent, args.message, **options_in(args, FOR_RETRY))
    await client.wait(subagent)
    report = read_report(subagent.run)
    cost = format_cost(client.team.session.spending.combined)
    lines = [report.get("error"), report["text"]]
    lines.append(f"{one_line(subagent.label)} is {subagent.status}. The session's cost: {cost}.")
    if any(child.unmerged and child.status == "done" for child in children_of(subagent)):
        lines.append(f"`subagents merge {subagent.short_id}` applies its changes.")
    return "\n".join(filter(None, lines)), subagent.status == "done"
