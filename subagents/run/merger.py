"""Merges, discards and undoes the work of one session's children."""

import shlex
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import TypeAlias

import anyio

from coordinator import AgentSession, CoordinatorError, UsageError
from coordinator.text import one_line, printable
from subagents.isolation.lifecycle import Copies
from subagents.merging import messages
from subagents.merging.approvals import Approved
from subagents.merging.branch_target import BranchTarget
from subagents.merging.combining import MergeRefusal
from subagents.merging.commit_messages import commit_message
from subagents.merging.entries import Work, new_id
from subagents.merging.files_target import FilesTarget
from subagents.merging.ledger import Ledger
from subagents.merging.notices import listed
from subagents.merging.queue import MergeQueue, require_settled
from subagents.merging.results import MergeResult
from subagents.merging.targets import Target
from subagents.reports.unmerged import unmerged_line
from subagents.run.merge_checks import run_checks_on
from subagents.run.planning.planner import Planner
from subagents.run.request import MergeRequest, vet_merge_check
from subagents.run.service import Service
from subagents.state.children import Child, Limits, Subagent, Workflow, children_of
from subagents.state.roster import Roster

RunAgain: TypeAlias = Callable[[Child, str, Limits], Awaitable[None]]
"""Gives a child another task, and waits for it."""


class Merger:
    def __init__(
        self,
        service: Service,
        session: AgentSession,
        roster: Roster,
        ledger: Ledger,
        planner: Planner,
        run_again: RunAgain,
    ) -> None:
        self._service = service
        self._session = session
        self._roster = roster
        self._ledger = ledger
        self._planner = planner
        self._run_again = run_again
        self._path = str(session.top.transcript.path)
        # Two merges at once would each find the files moved, and test all over again.
        self._turn = anyio.Lock()

    async def merge(self, subagent: Subagent, request: MergeRequest) -> MergeResult:
        require_settled(subagent)
        progress = _Progress(request.tell, self._service.host.secrets.redact)
        command = new_id()
        if isinstance(subagent, Workflow):
            await self._merge_each(subagent, request, command, progress)
        else:
            await self._merge(subagent, request, command, progress)
        summary = progress.text
        if progress.changed:
            await self._say_how_to_undo(subagent, request, progress)
        return progress.result(summary)

    async def _say_how_to_undo(
        self, subagent: Subagent, request: MergeRequest, progress: "_Progress"
    ) -> None:
        options = self._service.host.options
        if self._session.owner or not options.save_sessions:  # no command can open it again
            top = str((await self._copies()).repository.top)
            patches = reversed(progress.undo_patches)
            commands = [["git", "-C", top, "apply", "--whitespace=nowarn", p] for p in patches]
            note = ""
        else:
            session = self._path if options.session_dir else self._session.id
            ids = [each.short_id for each in self._to_undo(subagent, progress.landed)]
            commands = [["subagents", "undo", id, "--session", session] for id in ids]
            note = "" if request.tell else "While this session is open, use its own undo instead."
        if commands:
            progress.say(f"To undo it: {' && '.join(map(shlex.join, commands))}\n{note}")

    def _to_undo(self, subagent: Subagent, landed: Sequence[str]) -> list[Subagent]:
        """What to undo after a merge: the subagent, and each child whose work it built on."""
        own = {child.id for child in children_of(subagent)}
        earlier = [self._roster.by_id[id] for id in dict.fromkeys(landed[::-1]) if id not in own]
        return earlier if earlier and own.isdisjoint(landed) else [subagent, *earlier]

    async def _merge_each(
        self, workflow: Workflow, request: MergeRequest, command: str, progress: "_Progress"
    ) -> None:
        """Merge a workflow's children one by one, since each has its own checks and target."""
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
        saved_work, target = copies.saved_work(self._ledger), self._target(copies, subagent)
        run_checks = partial(run_checks_on, self._service, self._session, subagent)
        check = vet_merge_check(check) if check else None
        queue = MergeQueue(saved_work, self._roster, target, run_checks, check, command)
        has_checks = queue.has_checks(subagent)
        if has_checks:
            await self._planner.require_checks_allowed()

        async def merge_once(merged: Subagent, *, last: bool) -> dict[Child, MergeRefusal]:
            """Returns the refusals that their children can fix."""
            approved = Approved()
            if self._service.host.ui.interactive:
                candidates, _ = await queue.candidates(merged)
                into_files = not target.branch
                approved = await copies.approvals.ask(
                    merged.label, candidates, into_files=into_files
                )
            # Only before the files are read, since this may go to a log among them.
            if has_checks and request.tell and any(c.unmerged for c in children_of(merged)):
                request.tell(f"Checking the project with the changes of {one_line(merged.label)}.")
            async with self._turn:
                outcome = await queue.merge(merged, approved)
            wording = messages.Wording(target.branch, advises=last, shell=bool(request.tell))
            progress.add(
                merged, messages.merge_result(merged, outcome, wording, saved_work.storage)
            )
            progress.landed += [w.child for w in outcome.combination.works if not w.is_empty]
            refused = outcome.combination.refused
            return {
                child: refused[child.id]
                for child in children_of(merged)
                if child.id in refused and refused[child.id].cause in messages.CHILD_CAN_FIX
            }

        retries = max(1, settings.check_retries) if request.resolve or has_checks else 0
        to_fix = await merge_once(subagent, last=not retries)
        # One at a time, so that each sees what the one before it merged.
        for child, refusal in to_fix.items():
            for retry in range(1, retries + 1):
                if not await self._send_back(child, refusal, request.limits, progress):
                    break
                refused_again = await merge_once(child, last=retry == retries)
                if not refused_again:
                    break
                refusal = refused_again[child]

    async def _send_back(
        self, child: Child, refusal: MergeRefusal, limits: Limits | None, progress: "_Progress"
    ) -> bool:
        """Have a child fix its refused work. Returns whether it finished."""
        limits = Limits() | (limits or {})
        batch = child.batch
        if batch and "maxCost" in batch.run.limits:
            limits["maxCost"] = batch.run.limits["maxCost"] - batch.cost + batch.run.spent_before
        # An item would otherwise lose its `done` to a run that cannot make one request.
        if limits.get("maxCost", 1) <= 0 or self._session.budget.reached:
            progress.say(f"No money is left to send {child.label} back.")
            return False
        if not child.run.settled or self._roster.asking or self._session.queues.steering:
            progress.say(f"Resume {child.short_id} to have it mended, then merge it again.")
            return False
        progress.say(f"Sent {child.label} back, on the new files.")
        await self._run_again(child, messages.task_after(refusal), limits)
        progress.resumed.append(child)
        if child.status != "done":
            progress.say(f"{child.label} is {child.status}: {one_line(child.run.activity, 300)}")
        return child.status == "done"

    async def discard(self, subagent: Subagent) -> str:
        saved_work = (await self._copies()).saved_work(self._ledger)
        children = children_of(subagent)
        async with self._turn, saved_work.storage.locked():
            for each in (subagent, *children):
                require_settled(each, "discarded")
            for child in children:
                await saved_work.catch_up_with_copy(child.id)
            dropped = [child for child in children if self._ledger.pending(child.id)]
            if not dropped and any(child.merge == "merged" for child in children):
                raise UsageError(f"The work of {subagent.label} is merged; undo that first")
            await saved_work.discard([child.id for child in dropped], by="user")
        if not dropped:
            return f"{subagent.label} has no changes to discard."
        return f"Discarded the changes of {listed([child.label for child in dropped])}."

    async def undo(self, subagent: Subagent | None) -> str:
        """Take back a child's or a batch's work, or with None what the last command merged."""
        if subagent is None:
            merged = {c.id: c for c in self._roster.children if c.merge == "merged"}
            if not merged:
                raise UsageError("Nothing is merged in this session")
            last_landing = self._ledger.landings_of(merged)[0]
            latest = next(child for id, child in merged.items() if id in last_landing.delivered)
            return await self._undo(latest, list(merged.values()), only_last=True)
        if isinstance(subagent, Workflow):  # some may be on its branch, and some in the files
            by_target: dict[str | None, list[Child]] = {}
            for member in subagent.members:
                if member.merge == "merged":
                    by_target.setdefault(member.spec.branch, []).append(member)
            if by_target:
                return "\n".join([await self._undo(each[0], each) for each in by_target.values()])
        return await self._undo(subagent, children_of(subagent))

    async def _undo(
        self, chosen: Subagent, children: Sequence[Child], *, only_last: bool = False
    ) -> str:
        """Take the work of `children` out of the target of `chosen`."""
        copies = await self._copies()
        target, saved_work = self._target(copies, chosen), copies.saved_work(self._ledger)
        async with self._turn:
            for child in children:
                require_settled(child, "undone")
            undone = await target.undo({child.id for child in children}, only_last=only_last)
        if not undone.works and any(child.merge == "merged" for child in children):
            raise UsageError(
                f"Nothing was undone: the merge of {chosen.label} changed no file by itself, or "
                "`subagents prune` has removed its record. Each merge's patch is in "
                f"{saved_work.storage.undo_folder}"
            )
        if not undone.works:
            raise UsageError(f"Nothing of {chosen.label} is merged")
        for work in undone.works:
            if not saved_work.storage.patch_path(work.child).exists():  # it was pruned
                await saved_work.write_patch(work.child)
        return printable(messages.undone(undone, target.branch))

    async def _copies(self) -> Copies:
        return await self._service.workspaces.copies(self._session)

    def _target(self, copies: Copies, subagent: Subagent) -> Target:
        repository, branch = copies.repository, subagent.spec.branch
        if branch:
            message_for = self._commit_message
            return BranchTarget(repository, self._ledger, copies.approvals, branch, message_for)
        return FilesTarget(repository, self._ledger, copies.approvals, self._session)

    def _commit_message(self, work: Work) -> str:
        child = self._roster.by_id[work.child]
        assert isinstance(child, Child)
        return self._service.host.secrets.redact(commit_message(child))


class _Progress:
    """Collects the messages and results of all the merges that one command makes."""

    def __init__(self, tell: Callable[[str], None] | None, redact: Callable[[str], str]) -> None:
        self.resumed: list[Child] = []
        self.changed = False
        self.undo_patches: list[str] = []
        self.landed: list[str] = []
        """The IDs of the children whose own changes it brought, in order."""
        self._tell = tell
        self._redact = redact
        self._lines: list[str] = []
        self._merged: list[Child] = []
        self._refused: dict[Child, list[str]] = {}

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
        if result.undo:
            self.undo_patches.append(result.undo)
        self.changed |= result.changed

    @property
    def text(self) -> str:
        return "\n".join(self._lines)

    def result(self, summary: str) -> MergeResult:
        undo = self.undo_patches[-1] if self.undo_patches else None
        return MergeResult(
            self.text, self._merged, self._refused, undo, self.changed, self.resumed, summary
        )
