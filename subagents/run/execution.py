"""One unfinished run in this process: its file, its attempts and the saving of its report."""

import anyio

from coordinator import Budget, Transcript
from coordinator.aio import Notifier
from coordinator.errors import describe
from coordinator.transcript.usage import capped_cost
from subagents.reports.evidence import build_report
from subagents.reports.tags import TaggedText
from subagents.run.child import escalating, run_file
from subagents.run.child.agent import ChildAgent
from subagents.run.early_stop import FirstResults
from subagents.run.service import Owner, Service
from subagents.state.children import Child, Evidence, Report, Run, RunResult, Subagent, batch_of
from subagents.state.entries import INPUTS
from subagents.state.roster import Roster


class Execution:
    def __init__(self, run: Run, service: Service, owner: Owner, roster: Roster) -> None:
        self.run = run
        self.scope = anyio.CancelScope()
        self.waiters = Notifier()
        self.transcript: Transcript | None = None
        self.agent: ChildAgent | None = None
        self.stop_reason: str | None = None
        self.begun = False
        self.closing = False
        self.launched_by: Execution | None = None
        """For a member: the batch that counts it as unbegun."""
        self.unbegun: set[Run] = set()
        """For a batch: the members that it has launched, and that still wait for their slot."""
        self.blocked: str | None = None
        """For a batch: the failure that all its items would meet, and so none is begun."""
        self.first_results: FirstResults | None = None
        """For a batch."""
        self.evidence = Evidence()
        """For a workflow: what its calls have shown."""
        self._service = service
        self._host = service.host
        self._owner = owner
        self._session = owner.session
        self._roster = roster

    @property
    def has_inputs(self) -> bool:
        return any(entry.get("customType") == INPUTS for entry in self._file().entries)

    def begin(self) -> Transcript:
        """Its file, with the run's first entries."""
        file = self._file()
        if not self.begun:
            self.begun = True
            self.leave_queue()
            self._roster.start_clock(self.run)
            run_file.save_beginning(file, self.run, self._session.transcript)
        return file

    def leave_queue(self) -> None:
        batch, self.launched_by = self.launched_by, None
        if batch:
            batch.unbegun.discard(self.run)
            batch.waiters.notify()

    async def answer(
        self, child: Child, budget: Budget, after: list[Subagent], inputs: TaggedText | None
    ) -> RunResult:
        """One attempt; and if that is due, a fresh one on another model."""
        agent = await self._agent_with_slot(child)
        await self._wait_for_first_results(agent)
        file = self.begin()
        if inputs:
            file.append_message(inputs.message(INPUTS, self._host.secrets))
        result = await self._attempt(agent, budget, after)
        if not escalating.is_due(child, result):
            return result
        with anyio.CancelScope(shield=True):
            await agent.close()
        self._roster.escalate(child, escalating.save(file, child, result))
        run_file.save_beginning(file, self.run, self._session.transcript)
        return await self._attempt(await self._agent_with_slot(child), budget, after)

    async def save(
        self, result: RunResult | None, evidence: Evidence
    ) -> tuple[Report | None, bool]:
        """The run's report if it has ended, and whether its file took that."""
        if result is None:
            return None, True
        try:
            # A report may only exist for a run that its owner is sure to remember.
            if not self.begun:
                await self._session.sync()
            file = self.begin()
            report = run_file.save_report(file, self.run, result, evidence)
            await self._host.syncer.sync(file)
            return report, True
        except Exception as error:
            # What cannot be saved cannot be counted either, so the owner's run must not go on.
            if self._session.busy:
                self._session.wrap_up(describe(error), closing_turn=False)
            cause = " ".join(dict.fromkeys(filter(None, [result.error, describe(error)])))
            failure = RunResult("failed", result.text, cause, reason="host_error")
            return build_report(self.run, failure, (), {}), False

    def _file(self) -> Transcript:
        if self.transcript is None:
            self.transcript = run_file.open_file(self.run, self._session)
            self.transcript.on_error = self._session.budget.stop
        return self.transcript

    async def _agent_with_slot(self, child: Child) -> ChildAgent:
        agent = self.agent = ChildAgent(self._service, self._owner, self._roster, child)
        await agent.take_slot()
        return agent

    async def _wait_for_first_results(self, agent: ChildAgent) -> None:
        """Stay in the queue, with no slot, while the batch decides whether to stop early."""
        batch = self.launched_by
        if not batch or not batch.first_results or not batch.first_results.awaited:
            return
        agent.release_slot()
        self._roster.queue(self.run)
        while batch.first_results.awaited:
            await batch.waiters.wait()
        await agent.take_slot()

    async def _attempt(self, agent: ChildAgent, budget: Budget, after: list[Subagent]) -> RunResult:
        file = self._file()
        if escalating.begin(file):
            # Or after a power cut, the failed attempt's answer would be checked on clean files.
            await self._host.syncer.sync(file)
            workspaces = self._service.workspaces
            copies = await workspaces.copies(self._session)
            await copies.reset(workspaces.ledger(self._session), agent.child)
        return await agent.work(file, budget, after)


class Caps:
    """The budgets of the runs that have a `maxCost`. A member spends from its batch's too."""

    def __init__(self, owner: Budget) -> None:
        self._owner = owner
        self._budgets: dict[Run, Budget] = {}

    def of(self, run: Run) -> Budget:
        if run not in self._budgets:
            above = self._above(run)
            if "maxCost" not in run.limits:
                return above
            before = run.spent_before - run.subagent.usage["cost"].get("flatRate", 0)
            self._budgets[run] = Budget(
                run.limits["maxCost"],
                lambda: capped_cost(run.subagent.usage) - before,
                above,
                "max_cost",
            )
        return self._budgets[run]

    def _above(self, run: Run) -> Budget:
        batch = batch_of(run.subagent)
        if run.batch_run:
            return self.of(run.batch_run)
        if batch and "maxCost" not in run.limits:  # the merge queue has sent it back
            return self.of(batch.run)
        return self._owner

    def forget(self, run: Run) -> None:
        self._budgets.pop(run, None)
