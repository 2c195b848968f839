"""Merges, discards and undoes the work of one session's children."""

import shlex
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from contextlib import asynccontextmanager
from functools import partial

import anyio

from coordinator import AgentSession, CoordinatorError, UsageError
from coordinator.text import one_line, printable
from subagents.isolation.lifecycle import Copies
from subagents.items.templates import item_name
from subagents.merging import messages
from subagents.merging.approvals import Approved
from subagents.merging.check_commands import full_command
from subagents.merging.entries import Accepted, Postponed, Rechecked, Rejected
from subagents.merging.ledger import Ledger
from subagents.merging.messages import MergeOutcome, Skipped
from subagents.merging.notices import listed
from subagents.merging.queue import MergeQueue, QueueHooks
from subagents.merging.results import MergeResult
from subagents.merging.tips import take_off_tip, why_delivery_waits
from subagents.reports.unmerged import unmerged_line
from subagents.run.merge_command import MergeCommand, RunAgain
from subagents.run.planning.planner import Planner
from subagents.run.request import MergeRequest
from subagents.run.service import Service
from subagents.state.children import (
    Batch,
    Child,
    Subagent,
    Testing,
    Workflow,
    batch_of,
    children_of,
)
from subagents.state.roster import Roster

_UNDO_HERE = (
    "While this session is open, use its own undo instead: the action `undo`, with that ID."
)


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
        self._turn = anyio.Lock()

    async def command(self, request: MergeRequest) -> MergeCommand:
        copies, roster = await self._copies(), self._roster
        return MergeCommand(
            self._service, self._session, roster, self._ledger, copies, request, self._run_again
        )

    @asynccontextmanager
    async def turn(self, subagent: Subagent, items: int) -> AsyncIterator[None]:
        """Held while a group is tested and landed. Two at once would spoil each other's tests."""
        async with self._turn:
            self._roster.set_testing(subagent, Testing(items, time.time()))
            try:
                yield
            finally:
                self._roster.set_testing(subagent, None)

    def in_groups(self, subagents: Sequence[Subagent]) -> list[list[Subagent]]:
        """Put together those that one merge can take: they share their target and merge checks."""
        groups: list[tuple[object, list[Subagent]]] = []
        for subagent in subagents:
            spec, owner = subagent.spec, batch_of(subagent) or subagent
            is_apart = self._ledger.tip_of(owner.id) or spec.branch  # each belongs to one job
            checks = (spec.merge_check, spec.no_new_failures, spec.fix, spec.isolation)
            key: object = (owner if is_apart else None, spec.branch, checks)
            if isinstance(subagent, Workflow):  # its children are merged one by one
                key = subagent
            group = next((group for other, group in groups if other == key), None)
            if group:
                group.append(subagent)
            else:
                groups.append((key, [subagent]))
        return [group for _, group in groups]

    async def merge(
        self,
        subagent: Subagent,
        command: MergeCommand,
        leave_out: Collection[Child] = (),
        *,
        ends_job: bool = False,
    ) -> MergeResult:
        """Land a child's or a batch's work in the user's files, or on its branch."""
        if not ends_job:  # a job in a session delivers just before it reports
            require_settled(subagent)
        accepted = await self._accept_held(subagent, command.request)
        for other in command.request.together_with:
            await self._accept_held(other, command.request)
        if command.request.held == "all" and not accepted:
            raise UsageError(f"{subagent.label} has no held work that waits for you")
        if command.request.held == "all" or command.request.only:
            leave_out = set(children_of(subagent)).difference(accepted)
        try:
            if isinstance(subagent, Workflow):
                await self._merge_each(subagent, command, leave_out)
            else:
                await self._merge(subagent, command, set(leave_out), ends_job=ends_job)
        except CoordinatorError:
            await self._ledger.forget_verdicts()
            raise
        await self._ledger.forget_verdicts()
        summary = command.text
        if command.changed:
            self._say_how_to_undo(subagent, command)
        return command.result(summary)

    async def _accept_held(self, subagent: Subagent, request: MergeRequest) -> list[Child]:
        """Note which held or rejected work the request accepts, and return its children."""
        held, accepted = self._ledger.held, []
        if request.only:
            accepted = list(request.only)
        elif request.held == "all":
            waiting = [c for c in children_of(subagent) if c.unmerged and c.status == "done"]
            wanted = [child for child in waiting if not held.was_taken_back(child.id)]
            wanted = [child for child in wanted if not held.is_rejected(child.id)]
            # Some may have been accepted before, by a merge that did not get to its end.
            accepted = [child for child in wanted if child.holds or held.is_accepted(child.id)]
        elif request.held == "named" and isinstance(subagent, Child):
            accepted = [subagent] if subagent.holds or held.is_rejected(subagent.id) else []
        await self._ledger.append(*(Accepted(child.id) for child in accepted))
        return accepted

    async def merge_at_end(self, batch: Batch) -> str:
        """Merge the `done` items of a batch that is about to report. Returns what to say."""
        command = await self.command(MergeRequest(resolve=True))
        others = {m for m in batch.members if not m.unmerged or m.status != "done"}
        try:
            await self._merge(batch, command, others, ends_job=False)
        except CoordinatorError as error:
            command.say(f"{error}. Merge {batch.short_id} to try again.")
        await self._ledger.forget_verdicts()
        return command.text

    def _say_how_to_undo(self, subagent: Subagent, command: MergeCommand) -> None:
        options = self._service.host.options
        if self._session.owner or not options.save_sessions:  # no command can open it again
            top = str(command.copies.repository.top)
            patches = reversed(command.undo_patches)
            commands = [["git", "-C", top, "apply", "--whitespace=nowarn", p] for p in patches]
            note = ""
        else:
            ids = [each.short_id for each in self._to_undo(command.named(subagent), command.landed)]
            commands = [["subagents", "undo", id, "--session", self._reference] for id in ids]
            note = "" if command.request.tell else _UNDO_HERE
        if commands:
            command.say(f"To undo it: {' && '.join(map(shlex.join, commands))}\n{note}")

    def _to_undo(self, named: Sequence[Subagent], landed: Sequence[str]) -> list[Subagent]:
        """What to undo after a merge, the last first: what was named, and what that built on."""
        owners = {child.id: each for each in named for child in children_of(each)}
        found = (owners.get(id) or self._roster.by_id[id] for id in reversed(landed))
        return list(dict.fromkeys(found)) or list(named)

    async def _merge_each(
        self, workflow: Workflow, command: MergeCommand, leave_out: Collection[Child]
    ) -> None:
        """Merge a workflow's children one by one, since each has its own checks and target."""
        waiting = [m for m in workflow.members if m.unmerged and m not in leave_out]
        left = unmerged_line([member for member in waiting if member.status != "done"])
        for member in [member for member in waiting if member.status == "done"]:
            try:
                await self._merge(member, command, set(), ends_job=False)
            except CoordinatorError as error:  # what is merged by now must still be told
                command.refuse([member], f"{member.label}: {error}")
        if left:
            command.say(f"{left} It is not done: resume it, then merge again.")
        if not waiting:
            command.say(f"No changes to merge: {workflow.label}.")

    async def _merge(
        self, subagent: Subagent, command: MergeCommand, leave_out: set[Child], *, ends_job: bool
    ) -> None:
        children, skipped = await self._sort_out(subagent, command, leave_out)
        left = [*skipped.get("not_done", ()), *(leave_out if ends_job else ())]
        partly_landed = [child for child in left if self._ledger.on_tip(child.id)]
        children += partly_landed
        why_to_wait = partial(self._why_it_waits, subagent, command, any_branch=not ends_job)
        waits = why_to_wait() if children else ""
        if waits:
            command.refuse(children, f"Nothing was merged. {waits}")
        elif children:
            try:
                await self._run_queue(subagent, command, children, partly_landed, why_to_wait)
            except UsageError as error:
                await self.note_postponed(subagent, str(error))
                raise
        if children:
            obstacle = self._obstacle(subagent, command, any_branch=not ends_job)
            await self.note_postponed(subagent, obstacle)
        shell = bool(command.request.tell)
        for reason, which in skipped.items():
            if not (ends_job and reason == "merged" and command.landed):
                storage = command.saved_work.storage
                command.say(messages.skipped_line(reason, which, storage, shell=shell))

    async def _sort_out(
        self, subagent: Subagent, command: MergeCommand, leave_out: set[Child]
    ) -> tuple[list[Child], dict[Skipped, list[Child]]]:
        """The children that have work to merge, and the others by their reason."""
        async with command.copies.repository.locked():  # which finishes a merge that was cut off
            self._ledger.refresh()
        if subagent.spec.branch:  # this corrects the ledger, if the user has changed the branch
            await command.destination_for(subagent.spec, subagent.id).present_tree()
        children, skipped = [], defaultdict[Skipped, list[Child]](list)
        named = set(command.named(subagent))
        for child in command.members(subagent):
            works = await command.saved_work.pending(child.id)
            if child in leave_out:
                continue
            if child not in named and child.status != "done":
                skipped["not_done"].append(child)
            elif works and self._ledger.held.is_rejected(child.id):
                skipped["rejected"].append(child)
            elif works:
                children.append(child)
            elif child.merge == "merged" or child.merge == "discarded":
                skipped[child.merge].append(child)
            elif command.saved_work.storage.kept_folder(child.id).exists():
                skipped["only_ignored"].append(child)
            else:
                skipped["unchanged"].append(child)
        return children, skipped

    async def note_postponed(self, subagent: Subagent, reason: str) -> None:
        """If work is left on the job's tip, save the reason for the job's report."""
        batch = batch_of(subagent) or subagent
        tip = self._ledger.tip_of(batch.id)
        if tip and tip.works:
            await self._ledger.append(
                Postponed(batch.id, self._service.host.secrets.redact(reason))
            )

    def _obstacle(self, subagent: Subagent, command: MergeCommand, *, any_branch: bool) -> str:
        """What keeps a job's tip out of the user's files now; empty if nothing does."""
        tip = self._ledger.tip_of((batch_of(subagent) or subagent).id)
        if not tip or subagent.spec.branch:
            return ""
        return why_delivery_waits(command.copies.repository, tip.base, any_branch=any_branch)

    def _why_it_waits(self, subagent: Subagent, command: MergeCommand, *, any_branch: bool) -> str:
        why = self._obstacle(subagent, command, any_branch=any_branch)
        finish = shlex.join(["subagents", "merge", subagent.short_id, "--session", self._reference])
        return f"The work waits, since {why}, then run: {finish}" if why else ""

    async def _run_queue(
        self,
        subagent: Subagent,
        command: MergeCommand,
        children: list[Child],
        partly_landed: list[Child],
        why_to_wait: Callable[[], str],
    ) -> None:
        spec, batch, tell = subagent.spec, batch_of(subagent) or subagent, command.request.tell
        checks = command.checks_for(spec)
        named = command.named(subagent)
        label = listed([each.label for each in named])
        has_own = any(child.spec.check for child in command.members(subagent))
        is_tested = bool(checks.templates or has_own or self._earlier_checks(named))
        if is_tested:
            await self._planner.require_checks_allowed()
            await command.leave_out_leftovers(children)
            if tell:
                tell(f"Checking the project with the changes of {one_line(label)}.")
        target, trials = command.destination_for(spec, batch.id), command.trials_for(spec, batch.id)
        lander = command.lander(target, trials, checks if is_tested else None)
        lander.keep_to_tip(partly_landed)

        async def land(group: Sequence[Child]) -> MergeOutcome:
            approved = Approved()
            if self._service.host.ui.interactive:
                candidates, approvals = await lander.candidates(group), command.copies.approvals
                approved = await approvals.ask(label, candidates, into_files=not spec.branch)
            async with self.turn(subagent, len(group)):
                earlier_checks = self._earlier_checks(named)
                outcome = await lander.land(group, approved, earlier_checks, why_to_wait)
            if not outcome.works and isinstance(subagent, Child):
                require_settled(subagent)  # a call beside this one may have resumed it
            return outcome

        hooks = QueueHooks(land, partial(command.report, subagent), command.send_back)
        retries = command.retries if command.request.resolve or is_tested else 0
        queue = MergeQueue(self._ledger, lander, hooks, retries)
        for child in children:
            queue.add(child)
        queue.close()
        await queue.run()

    def _earlier_checks(self, named: Sequence[Subagent]) -> list[str]:
        """The checks of their batches' merged items, and of children merged since they began."""
        owners = {batch_of(each) or each for each in named}
        own = {child.id for owner in owners for child in children_of(owner)}
        relevant = own | self._ledger.merged_since_start_of(own)
        checks = (
            child.check_command
            for child in self._roster.children
            if child.id in relevant
            and child.merge == "merged"
            and child.spec.branch == named[0].spec.branch
        )
        return list(dict.fromkeys(filter(None, checks)))

    @property
    def _reference(self) -> str:
        """How a command in the shell names this session."""
        return self._path if self._service.host.options.session_dir else self._session.id

    async def _take_off_tip(self, subagent: Subagent, leaving: Sequence[Child]) -> list[str]:
        """Returns the labels of those of `leaving` whose work was on a job's tip."""
        batch, repository = batch_of(subagent) or subagent, (await self._copies()).repository
        children = {child.id for child in leaving}
        async with self._turn:
            return await take_off_tip(repository, self._ledger, batch.id, children)

    async def discard(self, subagent: Subagent) -> str:
        saved_work = (await self._copies()).saved_work(self._ledger)
        children = children_of(subagent)
        for child in children:
            require_settled(child, "discarded")
        await self._take_off_tip(subagent, children)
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
        off_tip = await self._take_off_tip(subagent, children_of(subagent))
        lines = (
            [f"Took {listed(off_tip)} off the tip. The work is unmerged again."] if off_tip else []
        )
        if not off_tip or self._ledger.landings_of(child.id for child in children_of(subagent)):
            lines.append(await self._undo(subagent, children_of(subagent)))
        if batch_of(subagent):  # or the next merge of its batch would bring it back
            await self._ledger.append(Rejected(subagent.id))
            lines.append(f"It stays out until you merge {subagent.short_id} by name.")
        return printable("\n".join(lines))

    async def reject(self, owner: Subagent, children: Sequence[Child]) -> str:
        """Take out whatever is merged of these children of `owner`, and keep all their work out."""
        for child in children:
            require_settled(child, "rejected")
        await self._take_off_tip(owner, children)
        by_target = defaultdict(list)
        for child in children:
            if self._ledger.landings_of([child.id]):
                by_target[child.spec.branch].append(child)
        for merged in by_target.values():
            await self._undo(merged[0], merged)
        await self._ledger.append(*(Rejected(child.id) for child in children))
        return f"Rejected {listed([item_name(c.whole_item) or c.label for c in children])}."

    async def check_what_is_left(self, subagent: Subagent, request: MergeRequest) -> None:
        """After rejections, run the checks on the rest. Their verdicts go into the ledger."""
        command, spec = await self.command(request), subagent.spec
        await self._planner.require_checks_allowed()
        checks = [full_command(template) for template in command.checks_for(spec).templates]
        if not checks:
            kept = [child for child in children_of(subagent) if child.merge in ("merged", "landed")]
            checks = [child.check_command for child in kept if child.check_command]
        async with self._turn:
            tip, destination = self._ledger.tip_of(subagent.id), command.destination_for(spec, "")
            tree = tip.tree if tip and tip.works else await destination.present_tree()
            try:
                await command.trials_for(spec, subagent.id).failures(tree, checks)
                await self._ledger.append(Rechecked(subagent.id, tree))
            finally:
                await self._ledger.forget_verdicts()

    async def _undo(
        self, chosen: Subagent, children: Sequence[Child], *, only_last: bool = False
    ) -> str:
        """Take the work of `children` out of the target of `chosen`."""
        command = await self.command(MergeRequest())
        target, saved_work = command.destination_for(chosen.spec, ""), command.saved_work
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


def require_settled(subagent: Subagent, what: str = "merged") -> None:
    if subagent.run.settled:
        return
    cure = "Wait for it, or stop it."
    if what == "merged":
        cure = "Wait for it, or stop it to merge what it has."
    raise UsageError(
        f"Subagent {subagent.label} is {subagent.status}, so it cannot be {what} yet. {cure}"
    )
