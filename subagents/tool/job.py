"""The tool's `job` action: `subagents fix` or `subagents run`, inside this session."""

import argparse
import shlex
from typing import NoReturn

from coordinator import Call, Json, UsageError
from coordinator.modes.arguments import Parser, dollars
from coordinator.session.callers import ModelCaller
from coordinator.text import printable
from coordinator.tools.schema import parse_arguments
from subagents.flags import add_option_flags, options_in
from subagents.options import OPTIONS, By, StartRequest, set_by
from subagents.run.fix_rounds import as_fix
from subagents.run.job_preview import describe_job, first_tasks
from subagents.run.request import merge_commands
from subagents.run.service import TOOL
from subagents.run.session_jobs import PreparedJob, prepare_job
from subagents.run.team import Team
from subagents.state.children import Subagent
from subagents.tool.arguments import Arguments

GUIDE = """\
A job runs one child for each item, tests the work together, and lands it as it finishes. Give its \
command line in args, one word for each element, with no shell quoting.

fix CMD [TASK]
  Runs CMD (a compiler, linter or test run), starts a child for each file with findings, and \
repeats until CMD passes. Each child gets its own findings, so do not run CMD or list files first. \
TASK is extra guidance. With --branch, children start from HEAD and see no uncommitted edit. So \
give a stricter option as a flag in CMD, and then put it into the configuration with run --onto.
run TASK --items FILE
  One child for each item, as {item} or {field} in TASK. The tool's items field can give them \
instead. Add --check CMD for each item, and --merge or --branch.

--merge-check CMD   must pass on all the work together, such as the tests; repeatable
--no-new-failures   if it fails already: land work that adds no failure
--branch NAME       commit to a new branch; --onto NAME adds to one
--merge             put the work into the user's files at the end; the default of fix
--max-cost USD      the job's cap
--dry-run           show the items and the baseline, and spend nothing
--check CMD         for fix: a quicker command for each child, with {item}
--after FIELD       for run: that field of an item lists the items that must land first
Also: --protect GLOB, --review, --agent, --model, --thinking, --escalate, --max-turns, --timeout.

Example: ["fix", "mypy --strict src", "--merge-check", "pytest -q", "--branch", "typing"]
It returns one report. Work that landed was tested with the merge checks, so do not run them \
again. Its id works with wait, status and stop; resume retries what is left."""

_ALSO_FOR_A_JOB = ("merge_check", "no_new_failures", "branch", "onto", "review")
_ALLOWED = (*set_by(By.MODEL), *_ALSO_FOR_A_JOB)
"""The options that a model may give. All others, also future ones, are only for the user."""


class _Parser(Parser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"Nothing was run: {message}. job with no args returns the guide")


async def start(team: Team, arguments: Arguments, call: Call) -> Subagent | str:
    """Start a job and return its batch. If none is started, return a text for the caller."""
    if not arguments.args or "--help" in arguments.args:
        return GUIDE
    if team.session.owner:
        raise UsageError("A subagent cannot run a job; start a batch with items instead")
    given = _parse(arguments.args)
    request = _request_for(team, given, arguments)
    # A guard that knows only `start` must see this one too, before any of its commands runs.
    shown = Call(team.session, call.id, TOOL, {"action": "start", **request}, call.caller)
    veto = await team.host.extensions.veto(shown)
    if veto:
        raise UsageError(veto)

    job = await prepare_job(team, request, call.caller)
    items = job.request["items"]
    if not items:
        return "The command passes, so there is nothing to fix."
    lines = _describe(team, job)
    if given.dry_run:
        await team.ledger.forget_verdicts()
        return "\n".join([*lines, *first_tasks(request["task"], items, job.findings)])
    if isinstance(call.caller, ModelCaller) and team.host.ui.interactive:
        text = "\n".join([shlex.join(["subagents", *arguments.args]), *lines])
        if not await team.host.ui.confirm("Run this job?", printable(text)):
            await team.ledger.forget_verdicts()
            raise UsageError(
                "The user declined the job. Ask what they want; do not do the work another way"
            )
    return await team.start(job.request, call.caller, call.id)


def _describe(team: Team, job: PreparedJob) -> list[str]:
    budget = team.session.budget
    caps = [job.request.get("max_cost"), budget.cap]
    if budget.default_limit:
        caps.append(budget.default_limit.dollars)
    lands = job.spec.is_job or job.spec.merges_itself
    cap = min(filter(None, caps), default=None)
    return describe_job(job.spec, job.request["items"], job.baseline, cap, lands=lands)


def _parse(words: list[str]) -> argparse.Namespace:
    kind, *rest = words[1:] if words[0] == "subagents" and words[1:] else words
    parser = _Parser(add_help=False)
    add = parser.add_argument
    if kind == "fix":
        add("fix", metavar="CMD")
        add("task", nargs="?", metavar="TASK")
        parser.set_defaults(items=None, after_field=None)
    elif kind == "run":
        add("task", metavar="TASK")
        add("--items")
        add("--after", dest="after_field")
        parser.set_defaults(fix=None)
    else:
        parser.error("args must begin with fix or run, and have one word in each element")
    add("--merge", action="store_true")
    add("--dry-run", action="store_true")
    add("--model")
    add("--thinking")
    add("--max-cost", type=dollars)
    add_option_flags(parser, _ALLOWED)
    given, unknown = parser.parse_known_intermixed_args(rest)
    flags = [word for word in unknown if word.startswith("-")]
    if given.isolation == "none":
        flags.append("--isolation none")
    if flags:
        parser.error(f"{', '.join(flags)} cannot be used here, but only by the user in a shell")
    if unknown:
        parser.error(f"{shlex.join(unknown)} is left over; a command or task is one element")
    return given


def _request_for(team: Team, given: argparse.Namespace, arguments: Arguments) -> StartRequest:
    fields: Json = options_in(given, tuple(name for name in OPTIONS if name in _ALLOWED))
    fields |= {"task": given.task, "max_cost": given.max_cost}
    fields["items"] = given.items or arguments.items
    if given.merge_check:  # a model may add to the user's merge check, but not replace it
        fields["merge_check"] = [*merge_commands(team.settings.merge_check), *given.merge_check]
    request = parse_arguments(Arguments, fields | {"action": "start"}).start_request(team)
    has_commands = given.fix or given.check or given.merge_check
    if has_commands and not team.planner.allows_commands:
        raise UsageError("Children may not run commands here, so a job can have no check")

    if given.fix is not None:
        if "items" in request:
            raise UsageError("fix finds its own items, so leave items out")
        request = as_fix(given.fix, request)
        request["is_job"] = True
    elif not request.get("items"):
        raise UsageError("run needs items: give --items FILE, or the tool's items field")
    elif given.merge or given.branch or given.onto:
        request.setdefault("isolation", "worktree")
        request["is_job"] = request["must_change"] = True
    if given.after_field:
        if not request.get("is_job"):
            raise UsageError("--after waits for work to land, so add --merge or --branch")
        request["after_field"] = given.after_field
    return request
