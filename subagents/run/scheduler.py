"""Takes each run from the queue to its saved report, whatever goes wrong on the way.

It calls the parts, and they return results. None of them calls it back.
"""

import math
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial

import anyio

from coordinator import Call, UsageError
from coordinator.errors import describe
from coordinator.session.callers import ModelCaller
from subagents.run import batches
from subagents.run.dependencies import Dependencies, inputs_for
from subagents.run.early_stop import FirstResults, fault_of_check
from subagents.run.execution import Caps, Execution
from subagents.run.item_order import ItemOrder
from subagents.run.service import TOOL, Owner, Service
from subagents.state.anchors import save_follow_up
from subagents.state.children import (
    Batch,
    Child,
    Evidence,
    Report,
    Run,
    RunResult,
    Subagent,
    Workflow,
    batch_of,
    children_of,
)
from subagents.state.entries import stopped_report
from subagents.state.roster import Roster


class Scheduler:
    def __init__(
        self,
        service: Service,
        owner: Owner,
        roster: Roster,
        dependencies: Dependencies,
        merge_batch: Callable[[Batch], Awaitable[str]],
    ) -> None:
        """`merge_batch` merges a batch whose items have ended, and says what happened."""
        self._merge_batch = merge_batch
        self.executions: dict[Run, Execution] = {}
        """A batch's member gets one only when its turn is near."""
        self.items_left = math.inf
        """How many more members may be launched. The rest, and their batch, stay interrupted."""
        self.item_order: ItemOrder | None = None
        """For a job with a tip. Without one, a batch's items start in their order."""
        self._service = service
        self._host = service.host
        self._owner = owner
        self._session = owner.session
        self._roster = roster
        self._dependencies = dependencies
        self._caps = Caps(owner.session.budget)

    def launch(self, run: Run) -> Execution:
        self._session.spend_again()
        execution = self._launch(run)
        # Only its batch's report tells of an item, so the last one to go on takes the batch along.
        batch = run.batch_run.subagent if run.batch_run else None
        if (
            batch
            and not isinstance(batch, Workflow)
            and all(member.status != "interrupted" for member in children_of(batch))
        ):
            self.continue_interrupted([batch])
        return execution

    def _launch(self, run: Run) -> Execution:
        if not (execution := self.executions.get(run)):
            execution = self.executions[run] = Execution(
                run, self._service, self._owner, self._roster
            )
            if run.status != "queued":
                self._roster.queue(run)
            self._host.spawn(self._perform, execution)
        return execution

    def continue_interrupted(self, subagents: Iterable[Subagent]) -> None:
        for subagent in subagents:
            if subagent.status == "interrupted":
                self._launch(subagent.run)

    def request_stop(self, subagent: Subagent, reason: str) -> None:
        if not subagent.run.settled:
            execution = self._launch(subagent.run)
            execution.stop_reason = execution.stop_reason or reason
            execution.scope.cancel()

    async def interrupt(self, runs: Iterable[Run]) -> None:
        """End their work and save no end, so that they can be continued."""
        runs = list(runs)
        for execution in filter(None, map(self.executions.get, runs)):
            execution.scope.cancel()
        await self.until_settled(run.subagent for run in runs)

    async def until_settled(
        self, subagents: Iterable[Subagent], unless: Callable[[], object] = lambda: False
    ) -> None:
        """Wait until none of them is unfinished. `wake_waiters` has `unless` looked at again."""
        subagents = list(subagents)
        while unfinished := [each for each in subagents if self._in_charge_of(each.run)]:
            for subagent in unfinished:
                while execution := self._in_charge_of(subagent.run):
                    if unless():
                        return
                    with self._host.providers.drain.idle():
                        await execution.waiters.wait()

    def _in_charge_of(self, run: Run) -> Execution | None:
        """The subagent's own execution, or its batch's if it is still far back in the queue."""
        own = self.executions.get(run)
        return self._batch_of(run) if not own and run.unfinished else own

    def _batch_of(self, run: Run) -> Execution | None:
        batch = batch_of(run.subagent)
        return self.executions.get(batch.run) if batch else None

    async def until_open(self, subagent: Subagent) -> None:
        """Wait for the end of a run that is too far gone to read another message."""
        while (execution := self.executions.get(subagent.run)) and (
            execution.closing or execution.scope.cancel_called
        ):
            await execution.waiters.wait()

    def wake_waiters(self) -> None:
        for execution in self.executions.values():
            execution.waiters.notify()

    async def _perform(self, execution: Execution) -> None:
        result = None
        try:
            with execution.scope:
                result = await self._work(execution)
        except Exception as error:
            result = RunResult("failed", error=describe(error), reason="host_error")
        finally:
            execution.closing = True
            self._stop_batch_if_blocked(execution, result)
            with anyio.CancelScope(shield=True):
                result, evidence = await self._close(execution, result)
                report, saved = await execution.save(result, evidence)
                self._end(execution, report, saved)

    async def _work(self, execution: Execution) -> RunResult | None:
        """None leaves the run interrupted, as something that it waited for is."""
        run, subagent = execution.run, execution.run.subagent
        await self._session.sync()  # its anchor, before anything is spent
        await anyio.lowlevel.checkpoint_if_cancelled()
        if reason := await self._veto(run):
            return RunResult("failed", error=reason, reason="vetoed")
        if isinstance(subagent, Child):
            return await self._work_as_child(execution, subagent)
        file = execution.begin()
        self._roster.set_running(run)
        if isinstance(subagent, Workflow):
            return await self._service.run_script(self._session, subagent, file, self._caps.of(run))
        execution.first_results = FirstResults(subagent)
        if subagent.spec.is_job:
            return await self._work_as_job(execution, subagent)
        await self._run_rounds(execution, subagent, self.item_order)
        room = self._service.settings.max_report_characters
        merged = ""
        is_over = all(member.run.settled for member in subagent.members)
        if subagent.spec.merges_itself and is_over and not self.item_order:  # a job has its tip
            merged = await self._merge_batch(subagent)
        result = await batches.result_of(subagent, execution.blocked, room)
        return result._replace(text=f"{merged}\n{result.text}".strip()) if result else None

    async def _work_as_job(self, execution: Execution, batch: Batch) -> RunResult | None:
        run_items = partial(self._run_rounds, execution, batch)
        result = await self._service.run_job(self._session, batch, run_items)
        if result is None:
            return None
        if execution.blocked and result.status != "done":
            cause = f"The job stopped early: {execution.blocked}"
            result = result._replace(status="failed", error=cause, reason="stopped_early")
        return result._replace(text=f"{result.text}\n{await batches.summarize(batch)}".strip())

    async def _work_as_child(self, execution: Execution, child: Child) -> RunResult | None:
        self._service.check_can_run(self._owner, child.spec)
        run, inputs, needed = execution.run, None, list[Subagent]()
        if child.spec.after and not execution.has_inputs:
            needed = await self._dependencies.of(child)
            if unmet := await self._first_unmet(run, needed):
                if not unmet.run.settled:
                    return None
                cause = f"Not started: its dependency {unmet.label} ended as {unmet.status}"
                return RunResult("failed", error=cause, reason="dependency_not_done")
            inputs = inputs_for(child, needed, self._service, self._session)
        elif child.spec.after and (run.number == 1 or child.spec.escalate):
            # It may have no copy of their work yet.
            with suppress(UsageError):
                needed = await self._dependencies.of(child)
        return await execution.answer(child, self._caps.of(run), needed, inputs)

    async def _run_rounds(
        self, execution: Execution, batch: Batch, order: ItemOrder | None
    ) -> None:
        """Most batches have one round. That of a fix goes on while something is left."""
        while True:
            await self._launch_members(execution, batch, order)
            await self.until_settled(batch.members)
            if execution.blocked or not (order and order.next_round and await order.next_round()):
                return

    async def _launch_members(
        self, execution: Execution, batch: Batch, order: ItemOrder | None
    ) -> None:
        """Launch only enough members to keep the slots full, since each one costs a task."""
        members = order.sorted(batch.members) if order else batch.members
        runs = [member.run for member in members if member.status == "interrupted"]
        del runs[int(min(len(runs), self.items_left)) :]
        self.items_left -= len(runs)
        for run in runs:
            self._roster.queue(run)
        if not order:
            for run in runs:
                await self._launch_member(execution, run)
            return
        async for run in order.each_ready(runs):
            await self._launch_member(execution, run)
        for run in runs:  # the order has stopped, so these wait for the next `-c`
            if run.status == "queued" and run not in self.executions:
                self._roster.end(run, None)
                if order is self.item_order:  # other batches of a session go on
                    self.items_left = 0

    async def _launch_member(self, batch: Execution, run: Run) -> None:
        while len(batch.unbegun) >= self._service.settings.max_active:
            await batch.waiters.wait()
        if run.status == "queued" and run not in self.executions:
            batch.unbegun.add(run)
            self._launch(run).launched_by = batch

    def _stop_members(self, members: Iterable[Child], reason: str) -> None:
        """Stop a batch's members. One that never began gets no file; the batch's end covers it."""
        for member in members:
            if member.begun or member.run in self.executions or not member.run.has_item:
                self.request_stop(member, reason)
            elif not member.run.settled:
                self._roster.end(member.run, stopped_report(member.run.number, reason), saved=False)

    def _stop_batch_if_blocked(self, member: Execution, result: RunResult | None) -> None:
        """Start no more members if the batch is blocked.

        Running members go on, since cutting off their requests would waste what those cost.
        """
        batch = member.run.batch_run and self.executions.get(member.run.batch_run)
        if not batch or batch.blocked or not member.begun:
            return
        outages = member.agent and member.agent.outages
        cause = (outages.blocked if outages else None) or fault_of_check(member.run)
        cause = cause or self._session.budget.lineage[-1].storage_error
        alike = self._add_to_first_results(batch, member, result)
        if not cause and not alike:
            return
        begun = {run for run, execution in self.executions.items() if execution.begun}
        members = children_of(batch.run.subagent)
        queued = [m for m in members if m.status == "queued" and m.run not in begun]
        if cause or queued:
            batch.blocked = cause or alike
            self._stop_members(queued, f"Not started: {batch.blocked}")

    def _add_to_first_results(
        self, batch: Execution, member: Execution, result: RunResult | None
    ) -> str | None:
        """Returns why the batch should stop, if its first items have all gone wrong alike."""
        first_results = batch.first_results
        if not first_results:
            return None
        if first_results.awaited:
            batch.waiters.notify()  # the members that wait for the decision look again
        if not result and not member.stop_reason:  # interrupted, so it will decide nothing
            first_results.stop_watching()
            return None
        at_work = (
            run
            for run, execution in self.executions.items()
            if run.batch_run is batch.run and execution.begun and not execution.closing
        )
        return first_results.add(member.run, result or RunResult("stopped"), at_work)

    async def _veto(self, run: Run) -> str | None:
        """Show the guards a start that a crash cut off before they had seen it."""
        started = batch_of(run.subagent) or run.subagent
        if started.unvetted and not started.usage["totalTokens"]:
            caller = ModelCaller(run.reply_id or "")
            call = Call(self._session, started.id, TOOL, started.unvetted, caller)
            if reason := await self._host.extensions.veto(call):
                return reason
            self._roster.set_vetted(started)
        return None

    async def _first_unmet(self, run: Run, needed: list[Subagent]) -> Subagent | None:
        self.continue_interrupted(needed)
        for subagent in needed:
            self._roster.set_activity(run, f"waiting for {subagent.label}", "dependency")
            await self.until_settled([subagent])
            if subagent.status != "done":
                return subagent
        return None

    async def _close(
        self, execution: Execution, result: RunResult | None
    ) -> tuple[RunResult | None, Evidence]:
        """End what the run started. A stop counts only if the work had come to no result."""
        subagent, stop = execution.run.subagent, None if result else execution.stop_reason
        if stop:
            never_began = execution.run.batch_run and not execution.run.started
            result = RunResult(
                "stopped", error=stop, reason="not_started" if never_began else "stopped"
            )
        try:
            if execution.agent:
                return result, await execution.agent.close()
            if result and isinstance(subagent, Workflow):
                for member in subagent.members:
                    self.request_stop(member, stop or "Its workflow has ended.")
                await self.until_settled(subagent.members)
                return batches.close_workflow(subagent, result), execution.evidence
            if stop and isinstance(subagent, Batch):
                self._stop_members(subagent.members, stop)
                await self.until_settled(subagent.members)
                summary = await batches.summarize(subagent)
                result = RunResult("stopped", summary, stop, reason="stopped")
        except Exception as error:
            if result:
                result = RunResult("failed", result.text, describe(error), reason="host_error")
        return result, {}

    def _end(self, execution: Execution, report: Report | None, saved: bool) -> None:
        run, child = execution.run, execution.run.subagent
        del self.executions[run]
        self._caps.forget(run)
        try:
            for member in child.members if isinstance(child, Batch) else ():
                if member.run.unfinished and member.run not in self.executions:
                    self._roster.end(member.run, None)
            self._roster.end(run, report, saved=saved)
            if run.status == "done" and run.left_failing and not run.batch_run:
                failing = f"left a command failing: {run.left_failing[-1]}"
                self._service.warn_once(f"Subagent {child.label} is done, but {failing}")
            followed = report and isinstance(child, Child) and save_follow_up(self._roster, child)
            if followed and not self._session.closed:
                self._launch(child.run)
                if execution.stop_reason:  # it came late, and holds for the follow-up too
                    self.request_stop(child, execution.stop_reason)
        finally:
            execution.leave_queue()
            if run.settled and (batch := self._batch_of(run)):
                batch.waiters.notify()  # whoever began to wait while it was far back waits there
            execution.waiters.notify()
