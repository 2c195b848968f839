"""Lands work in the user's files, as uncommitted changes, and takes it back out."""

import stat
import time
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import anyio

from coordinator import AgentSession, CoordinatorError, UsageError
from coordinator.disk import save_file
from coordinator.errors import describe
from coordinator.vcs.changes import NOTHING, Change, Version
from coordinator.vcs.paths import deleted_inodes, is_obstructed, look_at, parents_of, with_parents
from coordinator.vcs.writer import FilesMoved, Write
from subagents.merging.approvals import Approvals, Approved
from subagents.merging.combining import Candidates, Combination, MergeRefusal, combine
from subagents.merging.entries import Delivered, Entry, Landed, TakenBack, Work, authors_of
from subagents.merging.ledger import Ledger
from subagents.merging.notices import listed
from subagents.merging.own_work import OwnWork
from subagents.merging.repository import Repository
from subagents.merging.taking_back import landings_to_undo, tree_without
from subagents.merging.targets import Applied, UndoneWork


class FilesTarget:
    branch = ""
    is_tip = False

    def __init__(
        self, repository: Repository, ledger: Ledger, approvals: Approvals, session: AgentSession
    ) -> None:
        self._repository = repository
        self._ledger = ledger
        self._approvals = approvals
        self._session = session
        self._top = repository.top
        self._store = repository.storage.store

    async def present_tree(self) -> str:
        async with self._repository.locked():
            self._ledger.refresh()
            return await self._repository.snapshot()

    async def combine(self, candidates: Candidates, approved: Approved, start: str) -> Combination:
        own, leaving = await OwnWork.at_head(self._repository), set[int]()

        async def vet(changes: list[Change]) -> MergeRefusal | None:
            refusal = self._approvals.unapproved_configuration(changes, approved)
            if refusal:
                return refusal
            deleted = deleted_inodes(self._top, changes)
            obstructed = self._obstructed(changes, leaving | deleted)
            if obstructed:
                return MergeRefusal("ignored", obstructed)
            at_risk = [p for p in await own.at_risk(changes) if p not in approved.uncommitted]
            if at_risk:
                return MergeRefusal("uncommitted", at_risk)
            leaving.update(deleted)
            own.note(changes)
            return None

        async with self._repository.storage.locked():
            return await combine(self._repository.storage, candidates, start, vet)

    async def land(self, combination: Combination, command: str) -> Applied:
        """An edit to a file that the work does not change counts as made after the merge."""
        before, after = combination.before, combination.after
        async with self._repository.locked():
            changes = await self._store.changes(before, after)
            landed = Landed(command, before, after, combination.works)
            children = authors_of(combination.works)
            delivered = Delivered(landed.id, children, self._permissions_lost(changes))
            patch = await self._save_undo_patch(combination) if changes else None
            try:
                await self._write(changes, [landed, delivered], {}, "a merge")
            except (FilesMoved, OSError) as error:
                if patch:
                    patch.unlink()
                if isinstance(error, FilesMoved):
                    raise
                raise CoordinatorError(f"Nothing was merged: {describe(error)}") from error
        summary = await self._store.summary(before, after) if changes else ""
        return Applied(summary, [change.path for change in changes], str(patch or ""))

    async def undo(self, children: Collection[str], *, only_last: bool) -> UndoneWork:
        async with self._repository.locked():
            self._ledger.refresh()
            chosen = landings_to_undo(self._ledger, children, "", only_last=only_last)
            if not chosen:
                return UndoneWork([], Applied())
            tree = present = await self._repository.snapshot()
            taken, entries, permissions = list[Work](), list[Entry](), dict[str, int]()
            for landing, leaving in chosen:
                tree = await tree_without(self._repository.storage, tree, landing, leaving)
                taken += reversed(leaving)
                entries.append(TakenBack(landing.entry.id, [work.child for work in leaving]))
                permissions |= landing.permissions
            changes = await self._store.changes(present, tree)
            obstructed = self._obstructed(changes, deleted_inodes(self._top, changes))
            if obstructed:
                cause = f"ignored files are in the way of {listed(obstructed)}"
                raise UsageError(f"Nothing was undone: {cause}")
            try:
                await self._write(changes, entries, permissions, "an undo")
            except (FilesMoved, OSError) as error:
                raise CoordinatorError(f"Nothing was undone: {describe(error)}") from error
        summary = await self._store.summary(present, tree)
        return UndoneWork(taken, Applied(summary, [change.path for change in changes]))

    async def _write(
        self,
        changes: list[Change],
        entries: Sequence[Entry],
        remembered: Mapping[str, int],
        what: str,
    ) -> None:
        """Change the user's files and append `entries` to the ledger, as one step."""
        own = await OwnWork.at_head(self._repository)
        own.note(changes)
        # A file that stays keeps the permissions that it has now.
        returning = [c.path for c in changes if c.old.mode != c.new.mode and not c.deletes]
        permissions = {p: remembered[p] for p in with_parents(returning) if p in remembered}
        write = Write(
            author=self._session.top.id,
            store=self._store,
            changes=[*changes, *self._emptied_folders(changes)],
            permissions=permissions,
            receipts=[self._ledger.receipt(*entries)],
            what=what,
        )
        files = [self._top / change.path for change in changes]
        covers = [self._ledger.name_of(e) for e in entries if isinstance(e, Delivered | TakenBack)]
        checkpoint = self._session.checkpoint_write(files, covers)
        async with self._repository.writer() as writer, checkpoint:
            await writer.write_all(write)
        own.save()

    def _emptied_folders(self, changes: list[Change]) -> list[Change]:
        """Deletions of the folders that lose a file. The writer leaves any that is not empty."""
        folders = {folder for c in changes if c.deletes for folder in parents_of(c.path)}
        folders -= with_parents(change.path for change in changes if not change.deletes)
        working_folder = Path(self._session.workspace.root).resolve()
        return [
            Change(path, Version(f"{info.st_mode:o}", ""), NOTHING)
            for path, info in look_at(self._top, folders).items()
            if stat.S_ISDIR(info.st_mode) and not working_folder.is_relative_to(self._top / path)
        ]

    def _permissions_lost(self, changes: list[Change]) -> dict[str, int]:
        """The permissions of files that lose their mode, and of folders that may be removed."""
        paths = [c.path for c in changes if c.old.mode != c.new.mode and not c.adds]
        return {
            path: stat.S_IMODE(info.st_mode)
            for path, info in look_at(self._top, with_parents(paths)).items()
            if not stat.S_ISLNK(info.st_mode)
        }

    def _obstructed(self, changes: list[Change], leaving: set[int]) -> list[str]:
        return [change.path for change in changes if is_obstructed(self._top, change, leaving)]

    async def _save_undo_patch(self, combination: Combination) -> Path:
        child, tree = combination.works[0].child, combination.after
        name = f"{time.strftime('%Y%m%d-%H%M%S')}-{child[:8]}-{tree[:6]}.patch"
        path = self._repository.storage.undo_folder / name
        patch = await self._store.patch(combination.after, combination.before)
        await anyio.to_thread.run_sync(save_file, path, patch)
        return path
