"""Takes a script from its first line to its last, with saved answers for as long as it has any."""

import heapq
import math
from collections.abc import Iterator

import anyio
from anyio.abc import TaskGroup

from coordinator import Budget, Json, StorageError, Transcript, UsageError
from coordinator.aio import Notifier, PausableTimeout
from coordinator.errors import describe
from coordinator.text import one_line
from coordinator.transcript.codec import dumps
from subagents.run.team import Team
from subagents.state.children import Child, RunResult, Workflow
from subagents.workflows.calls import (
    NOT_SAVED,
    CallRefused,
    Calls,
    CapReached,
    ParseStart,
    result_of,
)
from subagents.workflows.interpreter import (
    Answer,
    InterpreterLost,
    ScriptCall,
    ScriptError,
    open_interpreter,
)
from subagents.workflows.journal import Journal
from subagents.workflows.language import MAX_OUTPUT

_RESTARTS = 2
_GATHER_SECONDS = 0.02
"""Answers that come this close together share a step, which costs the more the more calls wait."""


async def run_script(
    team: Team, workflow: Workflow, file: Transcript, budget: Budget, parse: ParseStart
) -> RunResult | None:
    """None leaves it interrupted. The scheduler ends the children that are left."""
    host, journal = team.host, Journal(file)
    seconds = workflow.run.limits.get("timeout", math.inf)
    clock = PausableTimeout(seconds)
    host.providers.drain.timeouts.add(clock)
    await host.tools_ready(team.session)
    try:
        with clock.scope:
            for restarts in range(_RESTARTS + 1):
                try:
                    return await _Pass(Calls(team, workflow, journal, budget, parse)).run()
                except InterpreterLost:
                    if restarts == _RESTARTS:
                        raise
        cause = f"Stopped: the time limit of {seconds:g} s is reached."
        return RunResult("limited", error=cause, reason="time_limit")
    except ScriptError as error:
        return RunResult("failed", error=f"The script failed: {error}", reason="script_failed")
    finally:
        _note_evidence(team, workflow, journal)


class _Pass:
    """One interpreter's way through the script."""

    def __init__(self, calls: Calls) -> None:
        self._calls = calls
        self._team, self._workflow, self._journal = calls.team, calls.workflow, calls.journal
        self._host = calls.team.host
        self._execution = calls.team.scheduler.executions[calls.workflow.run]
        self._replayed: list[tuple[tuple[int, int], int, Answer]] = []
        """A heap of the answers that the script has had before, by when it had them."""
        self._fresh: dict[str, tuple[int, Answer]] = {}
        self._refused: set[str] = set()
        self._awaited = 0
        self._changed = Notifier()
        self._halted = False
        """The script is told no more: what it would do next cannot be paid for, or saved."""
        self._ending: RunResult | None = None

    async def run(self) -> RunResult | None:
        self._team.roster.set_progress(self._workflow, [])
        result: RunResult | Exception | None = None
        async with anyio.create_task_group() as tasks:
            try:
                result = await self._drive(tasks)
            except Exception as error:  # the task group would wrap it
                result = error
            tasks.cancel_scope.cancel()
        if isinstance(result, Exception):
            raise result
        if self._halted and result:
            await self._let_finish(result.error)
        return result

    async def _drive(self, tasks: TaskGroup) -> RunResult | None:
        script = self._workflow.script
        async with open_interpreter(self._show) as interpreter:
            step = await interpreter.begin(script["text"], script["args"])
            while not step.ended:
                for request in step.requests:
                    self._take(request, tasks)
                if self._replayed:
                    step = await interpreter.answer(self._replayed_groups())
                elif answers := await self._fresh_group():
                    step = await interpreter.answer(iter([answers]))
                else:
                    return self._ending
        return _report(step.value, interpreter.printed)

    def _replayed_groups(self) -> Iterator[dict[int, Answer]]:
        """The interpreter takes as many as it needs, while nothing else touches the heap."""
        while self._replayed:
            (group, _), answers = self._replayed[0][0], {}
            while self._replayed and self._replayed[0][0][0] == group:
                _, number, answer = heapq.heappop(self._replayed)
                answers[number] = answer
            yield answers

    async def _fresh_group(self) -> dict[int, Answer]:
        """Empty once it has halted."""
        await self._changed.wait_for(lambda: bool(self._fresh or self._halted))
        with anyio.move_on_after(_GATHER_SECONDS):
            await self._changed.wait_for(lambda: not self._awaited)
        if self._halted:
            return {}
        fresh, self._fresh = self._fresh, {}
        # A refusal is not kept, since its cause may be gone by the next time.
        self._journal.save_told([key for key in fresh if key not in self._refused])
        return dict(fresh.values())

    def _take(self, request: ScriptCall, tasks: TaskGroup) -> None:
        number, function, arguments = request
        try:
            key = self._calls.key_for(function, arguments)
        except UsageError as error:
            self._refuse(f"refused-{number}", number, _raising(error))
            return
        if (saved := self._calls.saved(key, arguments)) is NOT_SAVED:
            self._awaited += 1
            tasks.start_soon(self._call, key, number, function, arguments)
        elif key in self._journal.told:
            heapq.heappush(self._replayed, (self._journal.told[key], number, _giving(saved)))
        else:
            self._fresh[key] = number, _giving(saved)

    async def _call(self, key: str, number: int, function: str, arguments: Json) -> None:
        try:
            await self._host.syncer.sync(self._journal.transcript)  # what has led to this call
            if self._is_halted():
                return
            if function != "run":
                result = await self._calls.perform(key, function, arguments)
                self._fresh[key] = number, _giving(result)
                return
            member = await self._calls.start(key, arguments)
            await self._team.scheduler.until_settled([member])
            if not self._is_halted(member):
                self._fresh[key] = number, _giving(result_of(member))
        except StorageError as error:
            self._halt(RunResult("failed", error=describe(error), reason="host_error"))
        except CapReached as error:
            self._halt(RunResult("limited", error=str(error), reason="cost_limit"))
        except CallRefused as refusal:
            self._refuse(key, number, _giving(refusal.result))
        except Exception as error:
            self._refuse(key, number, _raising(error))
        finally:
            self._awaited -= 1
            self._changed.notify()

    def _refuse(self, key: str, number: int, answer: Answer) -> None:
        self._fresh[key] = number, answer
        self._refused.add(key)

    def _is_halted(self, ended: Child | None = None) -> bool:
        """A child that the cap or the provider cut short is no result for the script to act on."""
        if cause := self._execution.blocked:
            error = f"The workflow stopped early: {cause}"
            self._halt(RunResult("failed", error=error, reason="stopped_early"))
        elif ended and not ended.run.settled:
            self._halt(None)
        elif ended and ended.run.reason == "cost_limit":
            # If no cap of the workflow is reached, it was the child's own, and the script goes on.
            for cap in self._calls.budget.lineage:
                if cap.reached:
                    error = f"Stopped: {cap.limit_text}."
                    self._halt(RunResult("limited", error=error, reason="cost_limit"))
        return self._halted

    def _halt(self, ending: RunResult | None) -> None:
        if not self._halted:
            self._halted, self._ending = True, ending

    async def _let_finish(self, cause: str) -> None:
        """Those at work go on, since cutting their requests off would waste what they cost."""
        scheduler, members = self._team.scheduler, self._workflow.members
        for member in members:
            if (execution := scheduler.executions.get(member.run)) and not execution.begun:
                scheduler.request_stop(member, f"Not started. {cause}")
        await scheduler.until_settled(members)

    def _show(self, lines: list[str]) -> None:
        for line in filter(str.strip, lines):
            shown = one_line(self._host.secrets.redact(line), 300)
            self._team.roster.set_progress(self._workflow, [*self._workflow.progress, shown])


def _report(value: object, printed: str) -> RunResult:
    if value is None:
        return RunResult("done", printed.strip() or "The script's last expression has no value.")
    text = value if isinstance(value, str) else dumps(value).decode()
    if len(text) > MAX_OUTPUT:
        raise ScriptError(f"its last expression has over {MAX_OUTPUT:,} characters")
    return RunResult("done", text, value=value)


def _giving(value: object) -> Answer:
    return {"return_value": value}


def _raising(error: Exception) -> Answer:
    return {"exception": RuntimeError(describe(error))}


def _note_evidence(team: Team, workflow: Workflow, journal: Journal) -> None:
    """What the script cannot leave out of its report."""
    evidence = team.scheduler.executions[workflow.run].evidence
    asked = [member for key, member in workflow.calls.items() if key in journal.told]
    changed, flags = dict[str, None](), []
    for member in workflow.members:
        in_folder = member.merge == "merged" or not member.spec.isolation
        if member.run.settled and in_folder and not (member.spec.readonly or member.spec.branch):
            changed |= dict.fromkeys(result_of(member)["files"])
    unmerged = [m.short_id for m in workflow.members if m.unmerged and m.status == "done"]
    if failed := [member.short_id for member in asked if member.status != "done"]:
        flags.append(f"{len(failed)} of its {len(asked)} children not done: {_some(failed)}")
    if unmerged:
        flags.append(f"changes not merged: {_some(unmerged)}")
    evidence.update({"changed": list(changed), "flags": flags})


def _some(ids: list[str]) -> str:
    return ", ".join(ids[:10]) + (", …" if ids[10:] else "")
