"""Lands a job's items on its tip while the others work, and moves its branch along."""

from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import get_args

import anyio

from coordinator import Call, UsageError
from coordinator.aio import background_tasks
from coordinator.session.callers import ProgramCaller
from coordinator.text import counted
from subagents.merging.approvals import Approved
from subagents.merging.baseline import BaselineFailed, run_baseline
from subagents.merging.branch_target import require_signing
from subagents.merging.entries import ApprovalReason, Based, Work
from subagents.merging.landing import Lander
from subagents.merging.messages import MergeOutcome
from subagents.merging.queue import MergeQueue, QueueHooks
from subagents.merging.results import MergeResult
from subagents.merging.targets import Applied
from subagents.merging.tips import TipTarget, new_base, same_base, take_off_tip
from subagents.run.fix_rounds import FixRounds
from subagents.run.item_order import ItemOrder
from subagents.run.merge_command import MergeCommand
from subagents.run.service import TOOL
from subagents.run.team import Team
from subagents.state.children import Batch, Child, Run
from subagents.state.spec import Spec


class JobLanding:
    """Lands and delivers one job's work.

    Call `prepare` before the batch starts or continues, and run the items inside `landing`.
    """

    def __init__(self, team: Team, command: MergeCommand, spec: Spec, order: ItemOrder) -> None:
        self.command = command
        self._team = team
        self._ledger = team.ledger
        self._spec = spec
        self._order = order
        self._checks = command.checks_for(spec)
        self._base: Based | None = None
        self._provisional: list[str] = []
        self._needs_approval: set[str] = set()
        """The children whose work stayed off the tip, since only the user can allow it."""
        self._delivered: list[Work] = []
        self._moves_branch = bool(spec.branch)
        self.fix = FixRounds(team, command, spec) if spec.fix else None
        self.baseline: list[str] = []
        """For a person: how each command did before any work."""

    @property
    def problem(self) -> str:
        """Why the job has stopped: a failure that is no item's. Empty if there is none."""
        return self._queue.problem

    async def prepare(self, batch_id: str) -> None:
        """Fix the base, and run the job's commands on it. `batch_id` is empty for a new job."""
        if self._spec.branch and batch_id:  # a new job has tried this with the rest of its start
            await require_signing(self.command.copies.repository)
        base, tip = await self._find_base_and_tip(batch_id)
        if self._checks.templates or self.fix:
            await self._team.planner.require_checks_allowed()
        if self.fix:
            await self.fix.prepare(batch_id, tip)
            self.baseline.append(f"`{self.fix.command}` reports {self.fix.count()}.")
        if self._checks.templates and not (self.fix and self.fix.is_clean):
            await self._take_baseline(batch_id, base)

    async def _find_base_and_tip(self, batch_id: str) -> tuple[str, str]:
        """The two trees with which the job goes on. A new base is saved only when it opens."""
        repository = self.command.copies.repository
        destination = self.command.destination_for(self._spec, batch_id)
        self._base = await new_base(repository, self._ledger, batch_id, destination)
        if self._base:
            return self._base.tree, self._base.tree
        tip = self._ledger.tip_of(batch_id)
        assert tip
        return tip.base.tree, tip.tree

    async def _take_baseline(self, batch_id: str, base: str) -> None:
        command = self.command
        if command.request.tell:
            command.request.tell("Running the merge check before any work.")
        trials, is_all_done = command.trials_for(self._spec, batch_id), self._is_all_done(batch_id)
        try:
            baseline = await run_baseline(trials, self._checks, base, is_all_done=is_all_done)
        except BaselineFailed as refusal:
            command.say(refusal.failure)
            await self._ledger.forget_verdicts()
            raise
        self.baseline += baseline.results()
        command.say("\n".join(baseline.consequences()))
        self._provisional = baseline.provisional
        if self._provisional:
            self._moves_branch = False

    def _is_all_done(self, batch_id: str) -> bool:
        batch = self._team.roster.by_id.get(batch_id)
        if not isinstance(batch, Batch) or self.fix:  # a fix may begin another round
            return False
        return all(member.status == "done" for member in batch.members)

    @asynccontextmanager
    async def landing(self, batch: Batch) -> AsyncIterator[None]:
        """Items land as they finish. The block ends once the last of them has been dealt with."""
        await self._open(batch)
        queue, roster = self._queue, self._team.roster

        def on_change(run: Run) -> None:
            child = run.subagent
            if isinstance(child, Child) and child.batch is batch and not run.unfinished:
                self._take(child)

        async def run_queue() -> None:
            try:
                await queue.run()
            except Exception as error:  # the items at work must still end in order
                failures.append(error)
            finally:
                self._order.stop()
                ended.set()

        failures, ended = list[Exception](), anyio.Event()
        for member in batch.members:
            if member.status == "done":
                self._take(member)
        roster.on_change.append(on_change)
        if self.fix:
            self._order.next_round = self._next_round
        self._order.open(batch.members, lambda child: child.run.unfinished or child in queue)
        try:
            async with background_tasks() as tasks:
                tasks.start_soon(run_queue)
                yield
                queue.close()
                await ended.wait()
        finally:
            roster.on_change.remove(on_change)
            self._report_deliveries(batch)
        if failures:
            raise failures[0]

    async def deliver(self) -> MergeResult:
        """Put the finished tip where the user sees it."""
        has_only_own_checks = self._batch.checked and not self._checks.templates and not self.fix
        if self._spec.branch and has_only_own_checks:
            await self._revert_what_broke_a_check()
        given_up = [member for member in self._batch.members if member.run in self._queue.given_up]
        if self._team.host.ui.interactive:  # the delivery asks for it
            given_up = [member for member in given_up if member.id not in self._needs_approval]
        if self.fix:
            await self.fix.look_at(await self._tip.present_tree())
        result = await self._team.merger.merge(self._batch, self.command, given_up, ends_job=True)
        if self.fix:
            await self.fix.look_at(await self._destination.present_tree())
            await self._ledger.forget_verdicts()
        return result

    async def _next_round(self) -> bool:
        assert self.fix
        await self._queue.until_idle()
        if self.problem or self._order.stopped:
            return False
        return await self.fix.begin_round(self._batch, await self._tip.present_tree())

    async def _revert_what_broke_a_check(self) -> None:
        """Run every item's own check on the finished branch, and revert the work that broke one.

        Until now each group has passed only its own items' checks. The work that is reverted here
        goes through the queue again, and so back to its child.
        """
        members = {member.id: member for member in self._batch.members}
        landings = self._ledger.landings_of(members)[::-1]
        works = [work for landing in landings for work in landing.delivered_works]
        commands = filter(
            None, (members[w.child].check_command for w in works if w.child in members)
        )
        trials = self.command.trials_for(self._spec, self._batch.id)
        async with self._team.merger.turn(self._batch, len(works)):
            tree = await self._destination.present_tree()
            if len(landings) < 2 or not await trials.failures(tree, commands):
                return
            culprits = await self._on_branch.children_at_fault(works, landings[0].entry.before)
            await self._destination.undo(culprits, only_last=False)

    async def _open(self, batch: Batch) -> None:
        command, spec = self.command, self._spec
        self._batch = batch
        self._destination = command.destination_for(spec, batch.id)
        if self._base:
            await self._ledger.append(replace(self._base, batch=batch.id))
        copies, trials = command.copies, command.trials_for(spec, batch.id)
        tip = self._tip = TipTarget(
            copies.repository, self._ledger, copies.approvals, batch.id, self._destination
        )
        templates = tuple(each for each in self._checks.templates if each not in self._provisional)
        checks = self._checks._replace(templates=templates)
        is_tested = bool(templates or self.fix) if self._checks.templates else batch.checked
        self._on_tip = command.lander(tip, trials, checks if is_tested else None)
        self._on_branch = command.lander(self._destination, trials, checks if is_tested else None)
        if templates:
            await self._take_failing_work_off_tip(
                command.lander(tip, trials, checks._replace(fix=""))
            )
        hooks = QueueHooks(self._land, self._report, command.send_back, self._order.finished)
        self._queue = MergeQueue(self._ledger, self._on_tip, hooks, command.retries)
        # A guard that refuses the merge at the end must also keep the branch from moving before.
        merge = {"action": "merge", "id": batch.id}
        call = Call(self._team.session, "merge", TOOL, merge, ProgramCaller())
        if self._moves_branch and await self._team.host.extensions.veto(call):
            self._moves_branch = False

    async def _take_failing_work_off_tip(self, lander: Lander) -> None:
        """Test the tip that an earlier command left, so that a failing one cannot stop the job.

        It can fail after an undo or a discard of work that others need, or with a new merge check.
        The work that leaves the tip here goes through the queue again, and so back to its child.
        """
        batch, repository = self._batch, self.command.copies.repository
        tip = self._ledger.tip_of(batch.id)
        if not tip or not tip.works:
            return
        works = list(tip.works.values())
        async with self._team.merger.turn(batch, len(works)):
            culprits = await lander.children_at_fault(works, tip.base.tree)
            await take_off_tip(repository, self._ledger, batch.id, culprits)

    def _take(self, child: Child) -> None:
        """Queue the work of a child whose run has ended, or let those that wait for it start.

        A child that the queue has sent back is left to the queue, which waits for that run itself.
        """
        if child in self._queue or child.run in self._queue.given_up:
            return
        is_wanted = child.status == "done" and not self._ledger.held.is_rejected(child.id)
        if is_wanted and self._ledger.off_tip(self._ledger.pending(child.id)):
            self._queue.add(child)
        else:
            self._order.finished(child)

    async def _land(self, group: Sequence[Child]) -> MergeOutcome:
        async with self._team.merger.turn(self._batch, len(group)):
            outcome = await self._on_tip.land(group, Approved())
            if outcome.works and self.fix:
                await self.fix.look_at(await self._tip.present_tree())
            if outcome.works and self._moves_branch:
                await self._move_branch()
        return outcome

    async def _move_branch(self) -> None:
        """Deliver the tip, which needs no further test unless someone has changed the branch.

        If the branch cannot move, as while it is checked out, the work stays on the tip.
        """
        tip = self._ledger.tip_of(self._batch.id)
        assert tip
        members = (self._team.roster.by_id[work.child] for work in tip.works.values())
        children = [child for child in dict.fromkeys(members) if isinstance(child, Child)]
        self._on_branch.keep_to_tip(children)
        try:
            outcome = await self._on_branch.land(children, Approved())
            self._delivered += outcome.works
            if not tip.is_open:
                tree = await self._destination.present_tree()
                await self._ledger.append(same_base(tip.base, tree))
        except UsageError as error:
            await self._team.merger.note_postponed(self._batch, str(error))

    def _report(
        self, group: Sequence[Child], outcome: MergeOutcome, going_back: Collection[str]
    ) -> None:
        """Tell what was refused. The work that has landed is told later, when it is delivered."""
        for child, refusal in outcome.refused.items():
            if refusal.cause in get_args(ApprovalReason):
                self._needs_approval.add(child)
        self.command.report(self._batch, group, outcome._replace(works=[]), going_back)

    def _report_deliveries(self, batch: Batch) -> None:
        if self._delivered:
            paths = sorted({path for work in self._delivered for path in work.paths})
            applied = Applied(f"{counted(len(paths), 'file')} changed", paths)
            self.command.report(batch, [], MergeOutcome(self._delivered, applied, {}))
