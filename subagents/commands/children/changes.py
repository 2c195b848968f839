"""Carries out `diff`, `merge`, `discard`, `undo` and `retry`, and updates the job's output file."""

import argparse
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from pathlib import Path
from typing import NamedTuple

from coordinator import UI, Host, UsageError, custom_message
from coordinator.modes.process import write_out
from coordinator.text import one_line
from coordinator.transcript.usage import format_cost
from subagents.commands import host_for_folder
from subagents.commands.children.printing import in_states
from subagents.commands.finding import Found, UnknownId, find_ids
from subagents.commands.jobs.job import Job, Silent, claim_output, load_job
from subagents.commands.jobs.output import ResultsFile
from subagents.flags import options_in
from subagents.isolation.projects import Projects
from subagents.merging.notices import listed
from subagents.options import FOR_RETRY
from subagents.run.request import MergeRequest
from subagents.settings import SubagentSettings
from subagents.state.children import Batch, Child, Subagent, children_of, is_isolated
from subagents.state.entries import NOTICE, read_report
from subagents.state.roster import Roster
from subagents.tool.client import ProgramClient

_STATES_TO_ACT_ON = {
    "merge": ["unmerged"],
    "discard": ["unmerged"],
    "undo": ["merged", "landed"],
    "retry": ["failed", "stopped", "limited", "interrupted"],
}


class _Outcome(NamedTuple):
    text: str
    succeeded: bool


async def diff(args: argparse.Namespace) -> int:
    """Print children's changes. It does not open the session, so it works while the job runs."""
    async with host_for_folder(args) as host:
        projects = Projects(host, host.settings_files.read(SubagentSettings, "subagents"))
        sessions = find_ids(host, args.ids, args.session)
        for found in sessions:
            roster, ledger = await found.read(host)
            named = found.subagents(roster)
            labels = one_line(listed([each.label for each in named])) if named else "That session"
            if named and not any(map(is_isolated, named)):
                raise UsageError(f"Subagent {labels} worked in your folder; see `git diff`")
            copies = await projects.copies(roster.transcript.header["cwd"])
            children = in_states(found.children(roster), args.state)
            alone = len(sessions) == 1 and len(named) == 1 and isinstance(named[0], Child)
            text = await copies.saved_work(ledger).diff_of(children, alone=alone, with_merged=True)
            if text:
                write_out(host.secrets.redact(text).removesuffix("\n"))
            else:
                host.ui.notify(f"No changes to show: {labels}.")
    return 0


async def change(args: argparse.Namespace) -> int:
    if args.command == "merge" and not args.ids and not args.held:
        raise UsageError("Give the ID of what to merge, or --held")
    async with host_for_folder(args, Silent()) as host:  # each session's own host gives warnings
        if args.command == "retry":
            _take_message_from_ids(host, args)
        sessions = find_ids(host, args.ids, args.session)
    succeeded = [await _change_session(args, found) for found in sessions]
    return 0 if all(succeeded) else 1


def _take_message_from_ids(host: Host, args: argparse.Namespace) -> None:
    """In `retry ID... MESSAGE`, take the last argument as the message unless it is a known ID."""
    last = args.ids[-1]
    # After several IDs, a single word is more likely a mistyped ID than a message.
    may_be_message = len(args.ids) == 2 or (len(args.ids) > 2 and len(last.split()) > 1)
    if may_be_message and args.message is None:
        try:
            find_ids(host, [last], args.session)
        except UnknownId:
            args.message = args.ids.pop()


async def _change_session(args: argparse.Namespace, found: Found) -> bool:
    """Act on what was named in one session. Returns whether all of it succeeded."""
    own = args
    if args.command == "retry":  # these name what the retried child gets, and not the session
        own = argparse.Namespace(**(vars(args) | {"model": None, "thinking": None}))
    runs_code = args.command in ("merge", "retry")
    async with open_for_changes(own, found.session, runs_code=runs_code) as (client, job):
        outcomes = await _act(args, client, found, job)
        tell_parent(client, args.command, "\n".join(outcome.text for outcome in outcomes))
    return all(outcome.succeeded for outcome in outcomes)


@asynccontextmanager
async def open_for_changes(
    args: argparse.Namespace, path: Path, ui: UI | None = None, *, runs_code: bool
) -> AsyncIterator[tuple[ProgramClient, Job]]:
    """Open a session to act on its work, and update its output file afterwards.

    Extensions and servers that the job ran without are not loaded. Pass `runs_code` if a check or a
    child may run.
    """
    job = load_job(path) or Job({}, session=path)
    async with job.make_host(args, ui) as host, AsyncExitStack() as stack:
        if out := job.results:
            stack.enter_context(claim_output(host, out))
            host.checkpoints.own_files.add(out)
        if runs_code:
            job.require_extensions(args.extension)
        client = await job.open(host)
        session = client.team.session
        if (cwd := session.transcript.header["cwd"]) != session.workspace.root:
            raise UsageError(f"That session worked in {cwd}; run this command in that folder")
        roster = client.team.roster
        batch = next(iter(roster), None)
        if out and out.parent.is_dir() and isinstance(batch, Batch):
            try:
                stack.callback(ResultsFile(host.home, out, children_of(batch)).finish)
            except UsageError:  # such as when a later job has been given the same file
                host.warn(f"{out} has lines that this job did not write, so it is left as it is")
        yield client, job


def tell_parent(client: ProgramClient, command: str, text: str) -> None:
    """If the session has a parent agent, tell that agent what the user has done."""
    session = client.team.session
    if "program" not in session.transcript.header:
        notice = f"[System notice] The user ran `subagents {command}`:\n{text}"
        session.add_message(custom_message(NOTICE, notice), at_boundary=True)


def _chosen(args: argparse.Namespace, roster: Roster, found: Found) -> list[Subagent]:
    """The subagents to act on. A session's ID means all of its subagents that the command fits."""
    if not args.ids:
        return [_with_held_work(roster)]
    named = found.subagents(roster)
    if found.ids or len(named) == 1:
        return named
    states = _STATES_TO_ACT_ON[args.command]
    if args.command == "merge":
        named = [each for each in named if isinstance(each, Batch) or each.status == "done"]
        states = ["held"] if args.held else states
    fitting = [each for each in named if in_states(children_of(each), states)]
    if not fitting:
        raise UsageError(f"That session has nothing to {args.command}")
    return fitting[::-1] if args.command == "undo" else fitting


def _with_held_work(roster: Roster) -> Subagent:
    """The latest job, batch or child that has held work to merge."""
    for started in reversed(roster.started):
        if any(child.holds and child.unmerged for child in children_of(started)):
            return started
    raise UsageError("This session has no held work; give --session for another one")


async def _act(
    args: argparse.Namespace, client: ProgramClient, found: Found, job: Job
) -> list[_Outcome]:
    if args.command == "undo" and not args.ids:
        return [_told(await client.undo(None))]
    chosen = _chosen(args, client.team.roster, found)
    if args.command == "merge":
        return await _merge_all(args, client, chosen, _merge_request(args, job, found))
    outcomes: list[_Outcome] = []
    retried = []
    for subagent in chosen:
        with _refusal_told(args, chosen, [subagent], outcomes):
            if args.command == "undo":
                outcomes.append(_told(await client.undo(subagent)))
            elif args.command == "discard":
                outcomes.append(_told(await client.discard(subagent)))
            else:
                await client.resume(subagent, args.message, **options_in(args, FOR_RETRY))
                retried.append(subagent)
    return outcomes + [await _await_retry(client, subagent) for subagent in retried]


async def _merge_all(
    args: argparse.Namespace, client: ProgramClient, chosen: list[Subagent], request: MergeRequest
) -> list[_Outcome]:
    """Merge the subagents' work. Work with the same target and checks is tested as one group."""
    outcomes: list[_Outcome] = []
    groups = [[subagent] for subagent in chosen]
    if len(chosen) > 1 and not args.held:
        allowed = []
        for subagent in chosen:
            with _refusal_told(args, chosen, [subagent], outcomes):
                await client.require_mergeable(subagent, request)
                allowed.append(subagent)
        groups = client.team.merger.in_groups(allowed)
    for group in groups:
        with _refusal_told(args, chosen, group, outcomes):
            result = await client.merge(group[0], request._replace(together_with=group[1:]))
            outcomes.append(_Outcome(result.text, not result.refused))
    return outcomes


@contextmanager
def _refusal_told(
    args: argparse.Namespace, chosen: list[Subagent], some: list[Subagent], outcomes: list[_Outcome]
) -> Iterator[None]:
    """Record a refusal of `some` in `outcomes`, so that the other subagents are still handled.

    If there are no others, the refusal is raised instead.
    """
    try:
        yield
    except UsageError as error:
        if len(chosen) == 1 and len(args.ids) <= 1:
            raise
        labels = one_line(listed([each.label for each in some]))
        outcomes.append(_told(f"{labels}: {error}", succeeded=False))


def _told(text: str, *, succeeded: bool = True) -> _Outcome:
    write_out(text)
    return _Outcome(text, succeeded)


def _merge_request(args: argparse.Namespace, job: Job, found: Found) -> MergeRequest:
    check = args.merge_check or job.merge_check
    tolerant = args.no_new_failures or bool(job.flags.get("no_new_failures"))
    request = MergeRequest(check, resolve=True, tell=write_out, no_new_failures=tolerant)
    request = request._replace(no_verify=args.no_verify)
    if args.held:
        return request._replace(held="all")
    return request if found.ids else request._replace(held="none")


async def _await_retry(client: ProgramClient, subagent: Subagent) -> _Outcome:
    await client.wait(subagent)
    report = read_report(subagent.run)
    cost = format_cost(client.team.session.spending.combined)
    lines = [report.get("error"), report["text"]]
    lines.append(f"{one_line(subagent.label)} is {subagent.status}. The session's cost: {cost}.")
    if any(child.unmerged and child.status == "done" for child in children_of(subagent)):
        lines.append(f"`subagents merge {subagent.short_id}` applies its changes.")
    return _told("\n".join(filter(None, lines)), succeeded=subagent.status == "done")
