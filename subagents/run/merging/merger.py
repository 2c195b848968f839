"""Merges, discards and undoes the work of one session's children, and keeps their states true."""

import shlex
import uuid
from collections.abc import Awaitable, Callable, Sequence
from contextlib import nullcontext
from typing import TypeAlias

import anyio

from coordinator import AgentSession, CoordinatorError, UsageError
from coordinator.text import one_line, printable
from coordinator.transcript.entries import seconds_of
from coordinator.undo.checkpoints import FilesRestored
from subagents.isolation.changes import messages
from subagents.isolation.changes.combining import MergeRefusal
from subagents.isolation.changes.merges import require_settled
from subagents.isolation.changes.targets import BranchTarget, FilesTarget, Target
from subagents.isolation.lifecycle import Copies
from subagents.isolation.results import MergeResult
from subagents.isolation.states import changed_states
from subagents.isolation.storage import Work
from subagents.reports.unmerged import unmerged_line
from subagents.run.merging import texts
from subagents.run.merging.queue import MergeQueue
from subagents.run.planning.planner import Planner
from subagents.run.request import MergeRequest
from subagents.run.service import Service
from subagents.state.anchors import save_merge_states
from subagents.state.children import Child, Limits, Subagent, Workflow, batch_of, children_of
from subagents.state.roster import Roster

RunAgain: TypeAlias = Callable[[Child, str, Limits], Awaitable[None]]
"""Gives a child another task, and waits for it."""


class Merger:
    def __init__(
        self,
        service: Service,
        session: AgentSession,
        roster: Roster,
        planner: Planner,
        run_again: RunAgain,
    ) -> None:
        self._service = service
        self._session = session
        self._roster = roster
        self._planner = planner
        self._run_again = run_again
        self._path = str(session.top.transcript.path)
        # Two merges at once would each find the files moved, and test all over again.
        self._turn = anyio.Lock()

    async def merge(self, subagent: Subagent, request: MergeRequest) -> MergeResult:
        require_settled(subagent)
        progress = _Progress(request.tell, self._service.host.secrets.redact)
        command = uuid.uuid4().hex
        if isinstance(subagent, Workflow):
            await self._merge_each(subagent, request, command, progress)
        else:
            await self._merge(subagent, request, command, progress)
        if progress.changed and self._undo_command(subagent):
            commands = map(self._undo_command, self._to_undo(subagent, progress.landed))
            progress.say(f"To undo it: {' && '.join(commands)}")
            if not request.tell:
                progress.say("While this session is open, use its own undo instead.")
        return progress.result()

    def _to_undo(self, subagent: Subagent, landed: Sequence[str]) -> list[Subagent]:
        """An undo leaves the work that its child built on, so that needs one of its own."""
        own = {child.id for child in children_of(subagent)}
        earlier = [self._roster.by_id[id] for id in dict.fromkeys(landed[::-1]) if id not in own]
        return earlier if earlier and own.isdisjoint(landed) else [subagent, *earlier]

    async def _merge_each(
        self, workflow: Workflow, request: MergeRequest, command: str, progress: "_Progress"
    ) -> None:
        """Each child may have its own checks and target."""
        waiting = [member for member in workflow.members if member.unmerged]
        left = unmerged_line([member for member in waiting if member.status != "done"])
        for member in [member for member in waiting if member.status == "done"]:
            try:
                await self._merge(member, request, command, progress)
            except CoordinatorError as error:  # what is merged by now must still be told
                text = f"{member.label}: {error}"
                progress.add(member, MergeResult(text, [], {member: []}, None))
        if left:
            progress.say(f"{left} It is not done: resume it, then merge again.")
        if not waiting:
            progress.say(f"No changes to merge: {workflow.label}.")

    async def _merge(
        self, subagent: Subagent, request: MergeRequest, command: str, progress: "_Progress"
    ) -> None:
        settings, copies = self._service.settings, await self._copies()
        check = request.check or subagent.spec.merge_check or settings.merge_check
        target = self._target(copies, subagent)
        queue = MergeQueue(
            self._service, self._session, self._roster, copies, target, check, command
        )
        if tested := queue.tests(subagent):
            await self._planner.require_checks_allowed()
        resolves = request.resolve or tested
        undo_command = self._undo_command(subagent)

        async def turn(of: Subagent, *, last: bool) -> dict[Child, MergeRefusal]:
            approved = await queue.ask(of)
            # Only before the files are read, since this may go to a log among them.
            if tested and request.tell and any(c.unmerged for c in children_of(of)):
                request.tell(f"Checking the project with the changes of {one_line(of.label)}.")
            async with self._turn:
                try:
                    outcome = await queue.merge(of, approved)
                finally:
                    self._refresh()
            wording = messages.Wording(target.branch, not undo_command, last, bool(request.tell))
            progress.add(of, copies.merges.result(of, outcome, wording))
            progress.landed += [w.child for w in outcome.combination.work if w.base != w.tree]
            refused = outcome.combination.refused
            return {
                child: refused[child.id]
                for child in children_of(of)
                if child.id in refused and refused[child.id].cause in messages.CHILDS_TO_MEND
            }

        # One at a time, so that each sees what the one before it merged.
        for child, refusal in (await turn(subagent, last=not resolves)).items():
            for left in reversed(range(max(1, settings.check_retries) if resolves else 0)):
                await queue.catch_up(child.id, refusal)  # a branch has moved on with the others
                if not await self._send_back(child, refusal, request.limits, progress):
                    break
                if not (again := await turn(child, last=not left)):
                    break
                refusal = again[child]

    async def _send_back(
        self, child: Child, refusal: MergeRefusal, limits: Limits | None, progress: "_Progress"
    ) -> bool:
        """Whether it came back with work to merge."""
        limits = Limits() | (limits or {})
        if (batch := child.batch) and "maxCost" in batch.run.limits:
            limits["maxCost"] = batch.run.limits["maxCost"] - batch.cost + batch.run.spent_before
        # An item would otherwise lose its `done` to a run that cannot make one request.
        if limits.get("maxCost", 1) <= 0 or self._session.budget.reached:
            progress.say(f"No money is left to send {child.label} back.")
            return False
        if not child.run.settled or self._roster.asking or self._session.queues.steering:
            progress.say(f"Resume {child.short_id} to have it mended, then merge it again.")
            return False
        progress.say(f"Sent {child.label} back, on the new files.")
        await self._run_again(child, texts.task_after(refusal), limits)
        progress.resumed.append(child)
        if child.status != "done":
            progress.say(f"{child.label} is {child.status}: {one_line(child.run.activity, 300)}")
        return child.status == "done"

    async def discard(self, subagent: Subagent) -> str:
        storage = (await self._copies()).merges.storage
        async with self._turn, storage.locked():
            for each in (subagent, *children_of(subagent)):
                require_settled(each, "discarded")
            records = {child: await storage.current(child.id) for child in children_of(subagent)}
            dropped = [c for c, record in records.items() if record and storage.has_work(record)]
            if not dropped and any(child.merge == "merged" for child in records):
                raise UsageError(f"The work of {subagent.label} is merged; undo that first")
            for child in dropped:
                await storage.forget(child.id)
            save_merge_states(self._roster, dict.fromkeys(dropped, "discarded"))
        if not dropped:
            return f"{subagent.label} has no changes to discard."
        return f"Discarded the changes of {messages.listed([child.label for child in dropped])}."

    async def undo(self, subagent: Subagent | None) -> str:
        """With None, what the last command merged."""
        merged = [child for child in self._roster.children if child.merge == "merged"]
        latest = max(merged, key=lambda child: child.merge_changed, default=None)
        if not (chosen := subagent or latest):
            raise UsageError("Nothing is merged in this session")
        if isinstance(subagent, Workflow):  # some may be on its branch, and some in the files
            by_target: dict[str | None, list[Child]] = {}
            for member in (member for member in subagent.members if member.merge == "merged"):
                by_target.setdefault(member.spec.branch, []).append(member)
            if by_target:
                return "\n".join([await self._undo(each[0], each) for each in by_target.values()])
        children = children_of(subagent) if subagent else merged
        return await self._undo(chosen, children, only_last=not subagent)

    async def _undo(
        self, chosen: Subagent, children: Sequence[Child], *, only_last: bool = False
    ) -> str:
        """From the target of `chosen`."""
        target = self._target(await self._copies(), chosen)
        async with self._turn, nullcontext() if target.branch else self._session.checkpoint():
            for child in children:
                require_settled(child, "undone")
            try:
                undone = await target.undo({c.id for c in children}, only_last=only_last)
            finally:
                self._refresh()
        if not undone.work and any(child.merge == "merged" for child in children):
            raise UsageError(
                f"Nothing was undone: the merge of {chosen.label} changed no file by itself, or "
                "`subagents prune` has removed its record. Each merge's patch is in "
                f"{(await self._copies()).merges.storage.undo_folder}"
            )
        if not undone.work:
            raise UsageError(f"Nothing of {chosen.label} is merged")
        return printable(messages.undone(undone.work, undone.applied, target.branch))

    async def follow(self, restored: FilesRestored) -> None:
        """After `/undo` or `/redo`."""
        merges, children = (await self._copies()).merges, self._roster.by_id.keys()
        undoing = merges.undoing(self._path)
        async with self._turn, merges.storage.locked():
            if restored.back:
                prompt = self._session.transcript.by_id.get(restored.prompt)
                since = seconds_of(prompt) if prompt else 0
                await undoing.follow_undo(children, restored.prompt, since, restored.paths)
            else:
                await undoing.follow_redo(children, restored.prompt)
            self._refresh()

    def _refresh(self) -> None:
        states = changed_states(self._service.host.home, self._roster.children)
        save_merge_states(self._roster, states)
        for child in (child for child, state in states.items() if state == "merged"):
            self._roster.set_location(child, "")

    async def _copies(self) -> Copies:
        return await self._service.workspaces.copies(self._session)

    def _target(self, copies: Copies, subagent: Subagent) -> Target:
        if not (name := subagent.spec.branch):
            return FilesTarget(copies.merges, self._path)
        owner = batch_of(subagent) or subagent
        branch = copies.merges.branch(name, owner.id, self._path)
        return BranchTarget(copies.merges, branch, self._commit_message)

    def _commit_message(self, work: Work) -> str:
        child = self._roster.by_id[work.child]
        assert isinstance(child, Child)
        return self._service.host.secrets.redact(texts.commit_message(child))

    def _undo_command(self, subagent: Subagent) -> str:
        """Empty where no command can open the session again."""
        options = self._service.host.options
        if self._session.owner or not options.save_sessions:
            return ""
        session = self._path if options.session_dir else self._session.id
        return shlex.join(["subagents", "undo", subagent.short_id, "--session", session])


class _Progress:
    """What the turns of one command come to."""

    def __init__(self, tell: Callable[[str], None] | None, redact: Callable[[str], str]) -> None:
        self.resumed: list[Child] = []
        self.changed = False
        self.landed: list[str] = []
        """The IDs of the children whose own changes it brought, in order."""
        self._tell = tell
        self._redact = redact
        self._lines: list[str] = []
        self._merged: list[Child] = []
        self._refused: dict[Child, list[str]] = {}
        self._undo: str | None = None

    def say(self, text: str) -> None:
        for line in printable(self._redact(text)).splitlines():
            self._lines.append(line)
            if self._tell:
                self._tell(line)

    def add(self, subagent: Subagent, result: MergeResult) -> None:
        self.say(result.text)
        for child in children_of(subagent):
            self._refused.pop(child, None)
        self._merged += result.merged
        self._refused |= result.refused
        self._undo = result.undo or self._undo
        self.changed |= result.changed

    def result(self) -> MergeResult:
        text = "\n".join(self._lines)
        return MergeResult(
            text, self._merged, self._refused, self._undo, self.changed, self.resumed
        )
