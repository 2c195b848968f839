"""The core API for one session's children: start, send, wait, stop and merge."""

from collections import deque
from collections.abc import AsyncIterator, Collection, Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import anyio

from coordinator import AgentSession, Json, UsageError
from coordinator.aio import Notifier
from coordinator.session.callers import Caller, ProgramCaller
from subagents.items.templates import Item
from subagents.merging.results import MergeResult
from subagents.options import RetryOptions, StartRequest
from subagents.reports.delivery import Delivery
from subagents.run.child.agent import ChildAgent
from subagents.run.dependencies import Dependencies
from subagents.run.planning.planner import Plan, Planner
from subagents.run.request import MergeRequest
from subagents.run.scheduler import Scheduler
from subagents.run.service import Owner, Service
from subagents.state import anchors
from subagents.state.children import (
    Author,
    Batch,
    Child,
    Limits,
    Run,
    Subagent,
    Workflow,
    batch_of,
    children_of,
    is_isolated,
)
from subagents.state.roster import Roster
from subagents.state.spec import RUNNER, Spec

if TYPE_CHECKING:
    from subagents.run.merger import Merger

TEAM = "subagents"
_PROGRAM = ProgramCaller()
_PLAIN_MERGE = MergeRequest()


class Team:
    """The children of one session, and the actions on them.

    `call_id` is the ID of a model's tool call, so that the call can be answered after a crash.
    """

    def __init__(self, service: Service, session: AgentSession, above: "Team | None") -> None:
        """`above` is the team that the session itself is a child in."""
        self.service = service
        self.host = service.host
        self.settings = service.settings
        self.session = session
        self.roster = roster = Roster(session.transcript, "write")
        self.ledger = service.workspaces.ledger(session)
        self.ledger.show_in(roster)
        self._own_agent = own = above and above.agent_of(above.roster.by_id.get(session.id))
        depth = above._owner.depth + 1 if above else 1
        self._owner: Owner = Owner(session, depth, own.child.spec if own else None)
        self._dependencies = Dependencies(roster, session.history.conversation.open_calls.values())
        self._last_commit_trial: object = None
        self.merging: list[Subagent] = []
        self.planner = Planner(service, self._owner)
        self.scheduler = Scheduler(
            service, self._owner, roster, self._dependencies, self._merge_at_end
        )
        self.delivery = Delivery(session, roster, service.settings, service.host)
        observers = [roster.observe, self.delivery.observe, self._dependencies.observe]
        session.transcript.listeners += observers
        roster.on_change.append(self._on_change)
        if above and own:
            roster.on_charge.append(lambda usage: above.roster.charge(own.child, usage))

    async def start(
        self, request: StartRequest, caller: Caller = _PROGRAM, call_id: str = ""
    ) -> Subagent:
        """Save a child or a batch, and queue its first run."""
        await self.host.tools_ready(self.session)
        plan = self._plan(request, caller)
        if plan.spec.branch:
            await self.check_branch(plan.spec, plan.task, plan.items or ())
        await self.planner.ask_consent(plan, caller)
        subagent = self._save(plan, caller, call_id)
        self.scheduler.launch(subagent.run)
        return subagent

    async def check_branch(self, spec: Spec, task: str = "", items: Sequence[Item] = ()) -> None:
        from subagents.merging.branch_target import check_branch, require_signing
        from subagents.run.planning.committed_items import require_committed
        from subagents.run.planning.trial_commit import try_hooks

        copies = await self.service.workspaces.copies(self.session)
        await check_branch(copies.repository, spec.branch or "", exists=bool(spec.onto))
        folder = Path(self.session.workspace.root)
        await require_committed(copies.repository, spec.branch or "", folder, task, items)
        trial = (spec.branch, spec.commit_message, spec.no_verify)
        if trial != self._last_commit_trial:  # a job asks before its baseline, and again to start
            await require_signing(copies.repository)
            await try_hooks(self.service, self.session, self.planner, spec, items)
        self._last_commit_trial = trial

    def restore_start(
        self, request: StartRequest, caller: Caller, call_id: str, unvetted: Json
    ) -> Subagent:
        """Save a start that a crash cut off. The guards see `unvetted` when it is continued."""
        return self._save(self._plan(request, caller), caller, call_id, unvetted)

    async def send(
        self,
        subagent: Subagent,
        text: str | None,
        by: Author = "parent",
        limits: Limits | None = None,
        caller: Caller = _PROGRAM,
        call_id: str = "",
        changes: RetryOptions | None = None,
        only: Collection[Child] | None = None,
    ) -> None:
        """Steer, answer or continue its run; or, if that has settled, begin another."""
        if isinstance(subagent, Workflow) and (changes or (text and not subagent.run.unfinished)):
            raise UsageError(
                f"{subagent.label} is a workflow, whose script says what its children are and do; "
                "resume it as it is, or run it again with its id and a changed script"
            )
        specs, of_role = (
            await self._revise(subagent, changes, caller) if changes else ({}, Limits())
        )
        await self.scheduler.until_open(subagent)
        if specs and not all(each.run.settled for each in specs):
            raise UsageError(
                f"Options cannot change during a run: leave out {', '.join(changes or ())}, or "
                "stop it and then resume it"
            )
        run, spec = subagent.run, specs.get(subagent, subagent.spec)
        if not run.unfinished and spec.provider != RUNNER:
            self.host.models.get(spec.provider, spec.model)
        batch = batch_of(subagent)
        kept = (batch.run.limits if batch else Limits()) | run.limits
        wanted = kept | of_role | (limits or {})
        if run.settled:
            task, call = text or None, anchors.call_key(caller, call_id)
            anchors.save_next_run(self.roster, subagent, task, by, wanted, call, specs, only)
        elif wanted != kept:
            raise UsageError(
                "Limits cannot change during a run: leave them out, or stop it and then resume it"
            )
        elif text:
            anchors.save_note(self.roster, subagent, text, by)
            for reader in children_of(subagent):
                if agent := self.agent_of(reader):
                    agent.mailbox.on_note()
        self.scheduler.launch(subagent.run)
        await self.session.sync()

    async def wait(self, subagents: Sequence[Subagent], timeout: float | None = None) -> None:
        """Until none is unfinished. A question, or the user's typing, also ends it."""

        def needed_elsewhere() -> bool:
            return bool(self.roster.asking or self.session.queues.steering)

        if not needed_elsewhere() and any(each.run.unfinished for each in subagents):
            if self._own_agent:
                self._own_agent.release_slot()
            with anyio.move_on_after(timeout):
                await self.scheduler.until_settled(subagents, unless=needed_elsewhere)

    async def continue_and_wait(self, one: Subagent | None, timeout: float | None = None) -> None:
        """Continue what was interrupted, and wait for `one`, or else for all."""
        self.scheduler.continue_interrupted([one] if one else self.roster.interrupted)
        await anyio.lowlevel.checkpoint()  # lets the calls beside this one begin
        await self.wait([one] if one else [run.subagent for run in self.roster.active], timeout)

    async def each_settled(self, subagent: Subagent) -> AsyncIterator[Child]:
        """A child, or a batch's members, as they settle. It ends early if one is interrupted."""
        pending = dict.fromkeys(children_of(subagent))
        ready, changed = deque[Child](), Notifier()

        def on_change(run: Run) -> None:
            if isinstance(child := run.subagent, Child) and child in pending and run.settled:
                del pending[child]
                ready.append(child)
            elif run.status == "interrupted" and (child is subagent or child in pending):
                pending.clear()
            if ready or not pending:
                changed.notify()

        # One that was resumed by its own ID is not continued by its batch, which has ended.
        if subagent.run.settled and not self.session.closed:
            self.scheduler.continue_interrupted(pending)
        for child in [child for child in pending if child.run.settled]:
            on_change(child.run)
        if self.session.closed or subagent.status == "interrupted":
            pending.clear()
        self.roster.on_change.append(on_change)
        try:
            while ready or pending:
                if ready:
                    yield ready.popleft()
                else:
                    with self.host.providers.drain.idle():
                        await changed.wait()
        finally:
            self.roster.on_change.remove(on_change)
        await self.scheduler.until_settled([subagent])

    def request_stop(self, subagents: Iterable[Subagent], by: Author = "user") -> None:
        for subagent in list(subagents):
            self.scheduler.request_stop(subagent, f"Stopped by the {by}.")

    async def stop(self, subagents: Sequence[Subagent], by: Author = "user") -> None:
        """Returns once their processes are gone and their reports are saved."""
        self.request_stop(subagents, by)
        await self.scheduler.until_settled(subagents)

    async def diff(self, subagent: Subagent) -> str:
        """The changes that a merge would bring, as a unified diff; empty if there are none."""
        return await self.service.workspaces.diff(self.session, subagent)

    async def patch_of(self, subagent: Subagent) -> Path | None:
        """The file with a child's unmerged changes."""
        if not isinstance(subagent, Child) or not subagent.unmerged:
            return None
        copies = await self.service.workspaces.copies(self.session)
        return await copies.saved_work(self.ledger).write_patch(subagent.id)

    async def merge(self, subagent: Subagent, request: MergeRequest = _PLAIN_MERGE) -> MergeResult:
        """Land its isolated changes. With a check, that takes as long as tests and mending do."""
        self.require_mergeable(subagent, request)
        self.merging.append(subagent)
        try:
            return await self.merger.merge(subagent, await self.merger.command(request))
        finally:
            self.merging.remove(subagent)

    def require_mergeable(self, subagent: Subagent, request: MergeRequest) -> None:
        self._require_own_changes(subagent, "merge")
        if isinstance(subagent, Child) and subagent.run.settled and not _passed(subagent):
            cure = "resume it, with another check if that one is wrong"
            if request.tell:
                cure = f"`subagents retry {subagent.short_id}` gives it another run"
            raise UsageError(
                f"Subagent {subagent.label} has not passed its check, so nothing is merged; {cure}"
            )

    async def _merge_at_end(self, batch: Batch) -> str:
        if not any(member.unmerged and member.status == "done" for member in batch.members):
            return ""
        if self._owner.readonly:  # the batch began before plan mode did
            return "Nothing was merged, since you are read-only now."
        return await self.merger.merge_at_end(batch)

    async def discard(self, subagent: Subagent) -> str:
        """Drop its unmerged changes for good, and say what was dropped."""
        self._require_own_changes(subagent, "discard")
        await self.stop(
            [e for e in (subagent, *children_of(subagent)) if e.status == "interrupted"]
        )
        return await self.merger.discard(subagent)

    async def undo(self, subagent: Subagent | None = None) -> str:
        """Take back its merged changes, or the last merge, and say what changed."""
        self._require_own_changes(subagent, "undo")
        return await self.merger.undo(subagent)

    def _require_own_changes(self, subagent: Subagent | None, verb: str) -> None:
        if subagent and not is_isolated(subagent):
            raise UsageError(
                f"Subagent {subagent.label} has no isolated changes to {verb}: "
                "whatever it changed is in your files already"
            )
        self.require_may_change(verb)

    def require_may_change(self, verb: str) -> None:
        """Refuse, for a read-only owner, an action that changes the user's files or branches."""
        if self.session.planning:
            raise UsageError(f"You are read-only in plan mode, so you cannot {verb}")
        if self._owner.readonly:
            raise UsageError(f"You are read-only, so you cannot {verb}")

    @cached_property
    def merger(self) -> "Merger":
        from subagents.run.merger import Merger

        async def run_again(child: Child, task: str, limits: Limits) -> None:
            kept = child.run.limits.copy()
            if child.batch and not isinstance(child.batch, Workflow):
                kept.pop("maxCost", None)  # it spends from its batch's, along with the others
            anchors.save_next_run(self.roster, child, task, "parent", kept | limits, ())
            self.scheduler.launch(child.run)
            if child.run.batch_run and child.spec.is_job:
                await self.scheduler.until_settled([child])
            else:
                await self.wait([child])

        return Merger(self.service, self.session, self.roster, self.ledger, self.planner, run_again)

    def agent_of(self, subagent: Subagent | None) -> ChildAgent | None:
        execution = self.scheduler.executions.get(subagent.run) if subagent else None
        return execution.agent if execution else None

    async def _revise(
        self, subagent: Subagent, changes: RetryOptions, caller: Caller
    ) -> tuple[dict[Subagent, Spec], Limits]:
        from subagents.run.planning.revising import revise

        await self.host.tools_ready(self.session)
        revision = await revise(self.planner, subagent, changes, caller)
        if not any(each.run.unfinished for each in revision.specs):
            # An interrupted run would go on as it was, so it ends and another follows. A batch
            # comes first, since it ends its members more cheaply.
            for ended in ([subagent] if revision.specs else [], list(revision.specs)):
                await self.stop([e for e in ended if e.status == "interrupted"], "parent")
        return revision

    def _plan(self, request: StartRequest, caller: Caller) -> Plan:
        plan = self.planner.plan(request, caller)
        self._dependencies.check_known(plan.spec.after, self.session.history.last_reply_id)
        return plan

    def _save(
        self, plan: Plan, caller: Caller, call_id: str, unvetted: Json | None = None
    ) -> Subagent:
        self.planner.apply_consent(plan)
        call = anchors.call_key(caller, call_id)
        return anchors.save_start(
            self.roster, plan.task, plan.spec, plan.limits, plan.items, call, unvetted
        )

    def _on_change(self, run: Run) -> None:
        subagent = run.subagent
        self.session.events.emit(
            {
                "type": "subagent_update",
                "id": subagent.id,
                "shortId": subagent.short_id,
                "name": subagent.name,
                "task": subagent.runs[0].task_start,
                "status": run.status,
                "model": subagent.model,
                "activity": run.activity,
                "usage": {**subagent.usage, "cost": subagent.usage["cost"].copy()},
            }
        )
        if run.status == "asking":
            self.scheduler.wake_waiters()
        if run.status not in ("queued", "running"):
            self.delivery.wake_when_due()


def _passed(child: Child) -> bool:
    return child.status == "done" or not child.checked


def team_of(session: AgentSession) -> Team | None:
    """Every session with no owner has one; a child has one only if it may delegate."""
    team: Team | None = session.state.get(TEAM)
    return team
