"""What can be done with children's changes: show them, combine them, and merge them."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from coordinator import CoordinatorError, Host, UsageError
from coordinator.vcs.applying import identities, is_obstructed
from coordinator.vcs.store import Change
from subagents.isolation.changes import messages
from subagents.isolation.changes.applying import Applied, Applier, FilesMoved
from subagents.isolation.changes.branches import Branch
from subagents.isolation.changes.combining import Combination, MergeRefusal, Touched, combine
from subagents.isolation.changes.messages import MergeOutcome, Wording
from subagents.isolation.changes.own_work import OwnWork
from subagents.isolation.changes.undoing import Undoing, UndoneWork
from subagents.isolation.repository import Repository
from subagents.isolation.results import MergeResult
from subagents.isolation.storage import CopyRecord
from subagents.state.children import Child, Subagent, children_of

_ATTEMPTS = 3


class Approved(NamedTuple):
    """The paths for which the user has agreed."""

    configuration: frozenset[str] = frozenset()
    uncommitted: frozenset[str] = frozenset()


class Merges:
    """For the children whose owner works in `folder`."""

    def __init__(self, host: Host, repository: Repository, folder: Path) -> None:
        self._host = host
        self._repository = repository
        self._folder = folder
        self.storage = self._storage = repository.storage
        self._store = repository.storage.store
        self._applier = Applier(repository, folder)

    async def recover(self) -> None:
        """Finish what a killed process left undone. The caller holds the lock."""
        await self._storage.sweep()
        if finished := await self._applier.recover():
            self._host.ui.notify(finished)

    async def diff(self, subagent: Subagent) -> str:
        parts: list[str] = []
        for member in children_of(subagent):
            if record := await self._storage.current(member.id):
                for work in self._storage.pending(record) if record.undo is None else ():
                    if work.base != work.tree:
                        own = member is subagent and work.child == member.id and not parts
                        parts.append("" if own else f"# {work.label}\n")
                        parts.append(await self._store.diff(work.base, work.tree))
        return self._host.secrets.redact("".join(parts))

    async def mergeable(
        self, subagent: Subagent
    ) -> tuple[list[CopyRecord], dict[str, list[Child]]]:
        """The records of those that have work to merge, and the others by their reason."""
        records, skipped = [], defaultdict(list)
        for member in children_of(subagent):
            record = await self._storage.current(member.id)
            if member is not subagent and member.status != "done":
                skipped[messages.NOT_DONE].append(member)
            elif record and self._storage.has_work(record):
                records.append(record)
            elif record and record.undo is not None:
                skipped["Already merged"].append(member)
            elif member.merge == "discarded":
                skipped["Discarded"].append(member)
            elif (kept := self._storage.kept_folder(member.id)).exists():
                where = kept if member is subagent else kept.parent
                skipped[f"Only ignored files, which are kept in {where}"].append(member)
            else:
                skipped["No changes to merge"].append(member)
        return records, skipped

    async def merge(self, subagent: Subagent, approved: Approved, command: str) -> MergeOutcome:
        """With no test, so only a change to one of its own files makes it start over."""
        async with self._storage.locked():
            require_settled(subagent)  # a call beside this one may have resumed it
            await self.recover()
            records, skipped = await self.mergeable(subagent)
            if not records:
                return MergeOutcome(Combination("", ""), Applied(), skipped)
            for _ in range(_ATTEMPTS):
                start = await self._repository.snapshot()
                combination = await self._combine(records, approved, start)
                try:
                    return MergeOutcome(
                        combination, await self._apply(combination, command), skipped
                    )
                except FilesMoved as moved:
                    path = moved.path
        raise CoordinatorError(f"Nothing was merged: {path} keeps changing, or cannot be read")

    def result(self, subagent: Subagent, outcome: MergeOutcome, wording: Wording) -> MergeResult:
        top = self._repository.top
        return messages.merge_result(subagent, outcome, wording, self._storage, top)

    async def present(self) -> str:
        """The tree of the user's files."""
        async with self._storage.locked():
            await self.recover()
            return await self._repository.snapshot()

    async def combine(
        self, records: Sequence[CopyRecord], approved: Approved, start: str
    ) -> Combination:
        """What merging them would make of the user's files, whose tree is `start`."""
        async with self._storage.locked():
            return await self._combine(records, approved, start)

    async def combine_onto(
        self, records: Sequence[CopyRecord], tree: str, approved: Approved
    ) -> Combination:
        """The same for a tree that is not the user's files, such as HEAD's."""
        asked = set[str]()
        for work in (work for record in records for work in self._storage.pending(record)):
            asked.update(change.path for change in await self._store.changes(work.base, work.tree))
        filtered = set(await self._repository.filtered(asked))

        async def vet(changes: list[Change]) -> MergeRefusal | None:
            written = [change.path for change in changes if not change.deletes]
            if renamed := set(written) - asked:
                filtered.update(await self._repository.filtered(renamed))
            if paths := [path for path in written if path in filtered]:
                return MergeRefusal("filtered", paths)
            return self._unapproved(changes, approved)

        async with self._storage.locked():
            return await combine(self._storage, records, tree, vet)

    async def apply(
        self, combination: Combination, command: str, restless: Collection[str] = ()
    ) -> Applied:
        """Make the user's files its tree. Raises FilesMoved if any has changed since it began.

        Those among `restless` may have, as a log does, if neither HEAD nor the work has them.
        """
        async with self._storage.locked():
            await self.recover()
            present, before = await self._repository.snapshot(), combination.before
            moved = await self._store.changes(before, present)
            committed = await self._repository.committed(await self._repository.head())
            written = Touched(await self._store.changes(before, combination.after))
            if paths := [
                change.path
                for change in moved
                if change.path not in restless or change.path in committed or written.meets(change)
            ]:
                raise FilesMoved(*paths)
            applied = await self._apply(combination, command)
            return applied._replace(untested=[change.path for change in moved])

    def branch(self, name: str, owner: str, session: str) -> Branch:
        return Branch(self._repository, self._applier, name, owner, session)

    def undoing(self, session: str) -> Undoing:
        return Undoing(self._repository, self._applier, session)

    async def undo(self, children: Collection[str], session: str, *, only_last: bool) -> UndoneWork:
        async with self._storage.locked():
            await self.recover()
            own = await self._own_work()
            try:
                return await self.undoing(session).undo(children, own, only_last=only_last)
            except FilesMoved as moved:
                cause = f"{moved.path} has changed meanwhile"
                raise CoordinatorError(f"Nothing was undone: {cause}") from None

    async def send_back(self, child: str, onto: str = "") -> None:
        """Its next run starts with its work on top of the present files, or of the tree `onto`."""
        async with self._storage.copy_lock(child):
            if record := self._storage.read(child):
                await self._storage.write(replace(record, conflicts=True, onto=onto))

    async def _combine(
        self, records: Sequence[CopyRecord], approved: Approved, start: str
    ) -> Combination:
        top, own, leaving = self._repository.top, await self._own_work(), set[int]()

        async def vet(changes: list[Change]) -> MergeRefusal | None:
            if refusal := self._unapproved(changes, approved):
                return refusal
            going = identities(top, changes)
            if paths := [c.path for c in changes if is_obstructed(top, c, leaving | going)]:
                return MergeRefusal("ignored", paths)
            if paths := [p for p in await own.at_risk(changes) if p not in approved.uncommitted]:
                return MergeRefusal("uncommitted", paths)
            leaving.update(going)
            own.note(changes)
            return None

        return await combine(self._storage, records, start, vet)

    def _unapproved(self, changes: list[Change], approved: Approved) -> MergeRefusal | None:
        paths = [p for p in self._guarded(changes) if p not in approved.configuration]
        return MergeRefusal("configuration", paths) if paths else None

    async def _apply(self, combination: Combination, command: str) -> Applied:
        own = await self._own_work()
        own.note(await self._store.changes(combination.before, combination.after))
        applied = await self._applier.apply(combination, command)
        own.save()
        return applied

    async def ask(self, label: str, records: Sequence[CopyRecord], *, files: bool) -> Approved:
        """Without the lock, since the user may take long. `files` is False for a branch."""
        own, guarded, at_risk = await self._own_work(), set[str](), set[str]()
        steps = {(w.child, w.tree): w for record in records for w in self._storage.pending(record)}
        for work in steps.values():
            changes = await self._store.changes(work.base, work.tree)
            guarded.update(self._guarded(changes))
            at_risk.update(await own.at_risk(changes) if files else ())
            own.note(changes)
        return Approved(
            await self._confirm(
                f"Let {label} change hooks or agent configuration?",
                "These files make programs run code",
                guarded,
            ),
            await self._confirm(
                f"Let {label} delete or revert your uncommitted work?",
                "Your changes to these files are in no commit",
                at_risk,
            ),
        )

    async def _confirm(self, title: str, why: str, paths: set[str]) -> frozenset[str]:
        message = f"{why}: {messages.listed(sorted(paths))}"
        return frozenset(paths if paths and await self._host.ui.confirm(title, message) else ())

    async def approvals_for(self, record: CopyRecord, changes: list[Change]) -> list[str]:
        """What the child's report says of the questions that its merge will raise."""
        flags = []
        if guarded := self._guarded(changes):
            flags.append(f"merging it needs approval for {messages.listed(guarded)}")
        own = OwnWork(self._repository, await self._repository.committed(record.base))
        for work in record.after:
            own.note(await self._store.changes(work.base, work.tree))
        if at_risk := await own.at_risk(changes):
            flags.append(
                "merging it needs approval, since it deletes or reverts the user's uncommitted "
                f"work in {messages.listed(at_risk)}"
            )
        return flags

    async def _own_work(self) -> OwnWork:
        repository = self._repository
        return OwnWork(repository, await repository.committed(await repository.head()))

    def _guarded(self, changes: Iterable[Change]) -> list[str]:
        paths = (change.path for change in changes)
        return self._host.machine.configuration_among(paths, self._repository.top, self._folder)


def require_settled(subagent: Subagent, what: str = "merged") -> None:
    if not subagent.run.settled:
        raise UsageError(
            f"Subagent {subagent.label} is {subagent.status}, so it cannot be {what} yet. "
            f"Wait for it, or stop it{' to merge what it has' * (what == 'merged')}."
        )
