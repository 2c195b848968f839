"""The script's functions, under the guards and approvals that the same call of a model meets."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import anyio

from coordinator import Budget, Call, Json, UsageError
from coordinator.session.callers import Caller, ModelCaller, ProgramCaller
from coordinator.text import one_line
from coordinator.tools.workspace import CommandResult, ShellCommand
from coordinator.transcript.usage import known_cost
from subagents.options import StartRequest
from subagents.run.planning.planner import Plan
from subagents.run.request import MergeRequest, limits_of, refuse_empty
from subagents.run.service import TOOL
from subagents.run.team import Team
from subagents.state import anchors
from subagents.state.children import Child, Limits, Run, Workflow
from subagents.state.entries import read_report
from subagents.workflows.journal import Journal, Keys
from subagents.workflows.language import MAX_OUTPUT

ParseStart: TypeAlias = Callable[[Json, Caller], StartRequest]
"""Checks the fields of a `start` by the tool's rules."""

NOT_SAVED = object()
_TIMED_OUT = 124  # as the `timeout` command has it


class CallRefused(Exception):
    """A call was not made. The script gets `result`, which is not saved: the cause may pass."""

    def __init__(self, result: Json) -> None:
        self.result = result


class CapReached(Exception):
    """A call could not be finished for want of money."""


class Calls:
    """For one pass through a script."""

    def __init__(
        self, team: Team, workflow: Workflow, journal: Journal, budget: Budget, parse: ParseStart
    ) -> None:
        self.team = team
        self._host = team.host
        self.workflow = workflow
        self.journal = journal
        self.budget = budget
        self._parse = parse
        self._keys = Keys()
        self._plans: dict[str, Plan] = {}
        """Calls that differ only in their task share one, as a batch's items do."""
        self._branch = next(filter(None, (m.spec.branch for m in workflow.members)), None)
        # What a model has written gains no rights when the user replays it.
        reply_id = next(filter(None, (run.reply_id for run in reversed(workflow.runs))), None)
        self._caller: Caller = ModelCaller(reply_id) if reply_id else ProgramCaller()

    def key_for(self, function: str, arguments: Json) -> str:
        if "id" in arguments:  # one that failed and was retried since has other changes
            arguments = arguments | {"run": _answering_run(self._member(arguments)).number}
        return self._keys.next(function, arguments)

    def saved(self, key: str, arguments: Json) -> Any:
        """The answer to a call that needs no more work, or else NOT_SAVED."""
        if not (member := self.workflow.calls.get(key)):
            return self.journal.results.get(key, NOT_SAVED)
        if not _answering_run(member).settled or self._goes_on(key, member, arguments):
            return NOT_SAVED
        return result_of(member)

    def _goes_on(self, key: str, member: Child, arguments: Json) -> bool:
        """What the script has been told stands. A child that ended with its workflow goes on."""
        run = _answering_run(member)
        if run.status == "limited" and limits_of(arguments).items() - run.limits.items():
            return True
        if run.status == "done" or key in self.journal.told:
            return False
        return run.status != "failed" or run.batch_run is not self.workflow.run

    async def start(self, key: str, arguments: Json) -> Child:
        """Set the call's child to work."""
        team, member = self.team, self.workflow.calls.get(key)
        # A `wait` continues it beside the replay, so it may have ended since the call was made.
        if member is None or (member.run.settled and self._goes_on(key, member, arguments)):
            plan = await self._plan(key, arguments)
            await anyio.lowlevel.checkpoint_if_cancelled()
            # Each must exist by now, so that no two can wait for each other.
            if self.workflow in map(team.roster.find, plan.spec.after):
                raise UsageError("A child cannot come after its own workflow")
            if member is None or member.run.settled:  # the user may have resumed it meanwhile
                task = None if member else plan.task
                member = anchors.save_call(
                    team.roster, self.workflow, key, task, plan.spec, plan.limits
                )
        team.scheduler.continue_interrupted([member])
        return member

    async def _plan(self, key: str, arguments: Json) -> Plan:
        fields = {name: value for name, value in arguments.items() if value is not None}
        task, options = fields.get("task"), repr(fields | {"task": None})
        if reason := await self._veto(key, TOOL, {"action": "start", **fields}):
            raise CallRefused(_not_started(reason))
        if options in self._plans and isinstance(task, str) and task.strip():
            return replace(self._plans[options], task=task)
        plan = self._plans[options] = await self._new_plan(fields)
        return plan

    async def _new_plan(self, fields: Json) -> Plan:
        refuse_empty(fields)
        request = self._parse(fields, self._caller)
        plan = self.team.planner.plan(request, ProgramCaller())  # no model is there to be asked
        branch = plan.spec.branch
        if branch and not self._branch:
            await self.team.check_branch(plan.spec)
            self._branch = self._branch or branch
        if branch not in (None, self._branch):
            raise UsageError(
                f"A workflow can use only one branch, and this one already uses {self._branch}"
            )
        await self._get_consent(plan)
        return plan

    async def perform(self, key: str, function: str, arguments: Json) -> Any:
        """Any call but `run`. Its result is saved, so that it is never done twice."""
        drain = self._host.providers.drain
        await drain.admit()
        with drain.busy():
            if function == "shell":
                result: Any = await self._shell(key, **arguments)
            elif function == "merge":
                result = await self._merge(key, self._member(arguments), held="held" in arguments)
            else:
                member, result = self._member(arguments), None
                await self._vet(key, TOOL, {"action": function, "id": member.id})
                if function == "diff":
                    result = _whole(await self.team.diff(member), f"The diff of {member.label}")
                else:
                    await self.team.discard(member)
            self.journal.save_result(key, result)
        return result

    async def _merge(self, key: str, member: Child, *, held: bool) -> Json:
        request = MergeRequest(held="named" if held else "none")
        try:
            await self._vet(key, TOOL, {"action": "merge", "id": member.id})
            while True:
                await self._let_mend(member)
                result = await self.team.merge(member, request)
                if held and result.refused and member.holds:  # only the merge check showed it
                    result = await self.team.merge(member, request)
                if member.run.settled:  # the user's typing ends the core's wait for it
                    break
        except UsageError as error:
            self._stop_at_cap()
            raise CallRefused({"ok": False, "text": str(error), "conflicts": []}) from None
        if result.refused:
            self._stop_at_cap()
        conflicts = [path for paths in result.refused.values() for path in paths]
        return {"ok": not result.refused, "text": result.text, "conflicts": conflicts}

    async def _let_mend(self, member: Child) -> None:
        """A merge has sent it back, and the workflow's end may have cut that short."""
        team, run = self.team, member.run
        await anyio.lowlevel.checkpoint_if_cancelled()
        earlier = run.batch_run not in (None, self.workflow.run)
        if earlier and run.status in ("stopped", "limited") and run is not _answering_run(member):
            await team.send(member, None)
        team.scheduler.continue_interrupted([member])
        await team.scheduler.until_settled([member])

    def _stop_at_cap(self) -> None:
        """After a merge that failed: with more money, the child might have mended it."""
        for cap in self.budget.lineage:
            if cap.reached:
                raise CapReached(f"Stopped: {cap.limit_text}")

    async def _shell(self, key: str, command: str, timeout: float) -> Json:
        team, workflow = self.team, self.workflow
        if not team.planner.allows_commands:
            raise UsageError("shell is not available, because children may not run commands here")
        if not timeout > 0:
            raise UsageError("timeout must be greater than 0")
        arguments = {"command": command, "timeout": timeout}
        await self._vet(key, "bash", arguments)
        spec = replace(workflow.spec, tools=("bash",), readonly=True)
        unsandboxed = not (self._host.machine.sandboxed or team.settings.allow_unsandboxed)
        plan = Plan(command, spec, Limits(), None, unsandboxed=unsandboxed)
        await self._get_consent(plan)
        if not plan.spec.tools:
            raise UsageError("shell needs a sandbox, or subagents.allowUnsandboxed")
        # The workspace that a read-only child would get, with the workflow's folder for scratch.
        reader = Child(workflow.id, workflow.short_id, spec, workflow.owner_folder)
        workspaces, owner = team.service.workspaces, team.session
        async with team.service.core_for(None):
            journal = self.journal.transcript
            workspace = await workspaces.open(owner, reader, (), journal, self.budget, _nowhere)
            try:
                online = ShellCommand(command, timeout, keeps_network=True)
                result = await workspace.run_command(online)
                return _output_of(command, result)
            finally:
                with anyio.CancelScope(shield=True):
                    await workspace.close()
                    await workspaces.after_run(owner, reader, workspace, _nowhere)

    async def _veto(self, key: str, tool: str, arguments: Json) -> str | None:
        call = Call(self.team.session, key, tool, arguments, self._caller)
        return await self._host.extensions.veto(call)

    async def _vet(self, key: str, tool: str, arguments: Json) -> None:
        if reason := await self._veto(key, tool, arguments):
            raise UsageError(reason)

    async def _get_consent(self, plan: Plan) -> None:
        await self.team.planner.ask_consent(plan, self._caller)
        self.team.planner.apply_consent(plan)

    def _member(self, arguments: Json) -> Child:
        member = self.team.roster.find(str(arguments["id"])) if arguments["id"] else None
        if not isinstance(member, Child) or member.batch is not self.workflow:
            raise UsageError("That result is not from a child which this workflow has started")
        return member


def _answering_run(member: Child) -> Run:
    """Once it is done, a later task such as a merge's request to mend changes no result: the script
    may have built other calls on that. A run with no task has only read a late message."""
    answer = None
    for run in member.runs:
        if answer and run.task:
            break
        if run.status == "done":
            answer = run
    return answer or member.run


def result_of(member: Child) -> Json:
    report = read_report(_answering_run(member))
    return {
        "id": member.short_id,
        "status": report["status"],
        "text": report["text"],
        "value": report.get("value", report["text"]) if report["status"] == "done" else None,
        "error": report.get("error", ""),
        "cost": (cost := known_cost(report["usage"])) and round(cost, 10),
        "files": report["evidence"].get("changed", []),
        "held": [hold.text for hold in member.holds],
    }


def _not_started(cause: str) -> Json:
    failure = {"status": "failed", "error": cause}
    return {"id": "", "text": "", "value": None, "cost": 0.0, "files": [], **failure}


def _output_of(command: str, result: CommandResult) -> Json:
    output, code = result.output, result.exit_code
    if result.truncation:
        if not result.truncation.path:
            raise UsageError(f"The output of `{one_line(command)}` could not be saved")
        with Path(result.truncation.path).open(encoding="utf-8", errors="replace") as file:
            output = _whole(file.read(MAX_OUTPUT + 1), f"The output of `{one_line(command)}`")
    return {"code": _TIMED_OUT if code is None else code, "text": output}


def _whole(text: str, what: str) -> str:
    """A script would take a part for all."""
    if len(text) > MAX_OUTPUT:
        raise UsageError(f"{what} has over {MAX_OUTPUT:,} characters")
    return text


def _nowhere(location: str) -> None:
    pass
