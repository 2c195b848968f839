"""Writes a combined tree into the user's files, in a way that a crash cannot leave half done."""

import json
import os
import stat
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import anyio

from coordinator import CoordinatorError, Json
from coordinator.disk import read_if_there, remove, save_file
from coordinator.errors import describe
from coordinator.text import counted
from coordinator.vcs.applying import STAGE, apply_changes, identities, is_obstructed, stamps
from coordinator.vcs.store import Change
from subagents.copies.files import parents_of
from subagents.isolation.changes.combining import Combination
from subagents.isolation.changes.history import MergeHistory, PastMerge
from subagents.isolation.repository import Repository
from subagents.isolation.storage import Work


class Applied(NamedTuple):
    summary: str = ""
    paths: Sequence[str] = ()
    undo: str = ""
    """The path of the patch that takes it back; empty if no file changed."""
    untested: Sequence[str] = ()
    """Untracked files of the user's that have changed since the tree was tested."""


class FilesMoved(CoordinatorError):
    """A file changed between the snapshot and the write, so nothing was written."""

    def __init__(self, path: str, *others: str) -> None:
        super().__init__(f"Nothing was merged: {path} has changed meanwhile")
        self.path = path
        self.paths = [path, *others]


class Applier:
    """Every method needs the storage's lock. `folder` is where the user works."""

    def __init__(self, repository: Repository, folder: Path) -> None:
        self._repository = repository
        self._top = repository.top
        self._folder = folder
        self._storage = repository.storage
        self._store = repository.storage.store
        self._journal = repository.storage.journal
        self._history = MergeHistory(repository)

    async def apply(self, combination: Combination, command: str) -> Applied:
        """As one change to the files, whose last snapshot must be as `before` where it writes."""
        before, after = combination.before, combination.after
        trees = {work.child: work.tree for work in combination.work}
        if after == before:
            await self.mark(trees, "")
            return Applied()
        changes = await self._store.changes(before, after)
        summary = await self._store.summary(before, after)
        name = f"{time.strftime('%Y%m%d-%H%M%S')}-{next(iter(trees))[:8]}-{after[:6]}.patch"
        undo = self._storage.undo_folder / name
        modes = _modes_lost(self._top, changes)
        past = PastMerge(time.time(), command, before, after, combination.work, modes)
        journal = {"before": before, "after": after, "trees": trees, "undo": str(undo)}
        await self._apply(journal | {"history": [asdict(past)]}, changes)
        return Applied(summary, [change.path for change in changes], str(undo))

    async def take_back(
        self,
        before: str,
        after: str,
        merges: Sequence[PastMerge],
        taken: Sequence[Work],
        modes: Mapping[str, int],
        session: str,
    ) -> Applied:
        """The same for an undo. `merges` are as they will be once `taken` has left the files."""
        journal: Json = {"before": before, "after": after, "trees": {}, "undo": ""}
        journal |= {"history": [*map(asdict, merges)], "taken": [*map(asdict, taken)]}
        changes = await self._store.changes(before, after)
        files = [c.path for c in changes if c.old.mode != c.new.mode and not c.deletes]
        lost = {*files, *(f for p in files for f in parents_of(p) if not (self._top / f).is_dir())}
        journal |= {"modes": {p: modes[p] for p in lost if p in modes}, "session": session}
        await self._apply(journal, changes)
        return Applied(await self._store.summary(before, after), [c.path for c in changes])

    async def _apply(self, journal: Json, changes: list[Change]) -> None:
        undo = journal["undo"]
        patch = await self._store.patch(journal["after"], journal["before"]) if undo else b""
        async with self._staged(changes) as staged:
            seen = stamps(self._top, changes)
            moved = await self._repository.changed_since_snapshot()
            with anyio.CancelScope(shield=True):
                await anyio.to_thread.run_sync(self._write_journal, journal, patch)
                # Nothing is awaited from this look to the last write, so no tool comes between.
                now = stamps(self._top, changes)
                moved |= {c.path for c, a, b in zip(changes, seen, now, strict=True) if a != b}
                try:
                    if path := next((c.path for c in changes if c.path in moved), None):
                        raise FilesMoved(path)
                    await self._write_files(changes, staged, journal.get("modes", {}))
                except CoordinatorError:
                    self._drop(journal)
                    raise
                await self._settle(journal)

    def _write_journal(self, journal: Json, patch: bytes) -> None:
        if journal["undo"]:
            save_file(Path(journal["undo"]), patch)
        save_file(self._journal, json.dumps(journal).encode())

    def _drop(self, journal: Json) -> None:
        if journal["undo"]:
            Path(journal["undo"]).unlink(missing_ok=True)
        self._journal.unlink()

    async def _write_files(
        self, changes: list[Change], staged: Path, modes: Mapping[str, int]
    ) -> None:
        done: list[Change] = []
        self._repository.merges += 1
        try:
            for number, change in enumerate(changes):  # a private file is never open to others
                if change.path in modes and not change.deletes:
                    _set_mode(staged / str(number), modes[change.path])
            apply_changes(self._top, changes, staged, self._folder, done)
            for path in modes.keys() & {p for c in changes for p in (c.path, *parents_of(c.path))}:
                _set_mode(self._top / path, modes[path])
        except OSError as error:
            back = [Change(change.path, change.new, change.old) for change in done]
            async with self._staged(back) as originals:
                apply_changes(self._top, back, originals, self._folder, [])
            raise CoordinatorError(f"Nothing was merged: {describe(error)}") from error

    @asynccontextmanager
    async def _staged(self, changes: list[Change]) -> AsyncIterator[Path]:
        """The new versions, on the user's file system, from where a rename puts each in place."""
        stage = self._top / STAGE
        remove(stage)
        try:
            stage.mkdir()
            (stage / ".gitignore").write_text("*\n")
            await self._store.write_out((change.new for change in changes), stage)
            yield stage
        finally:
            remove(stage)

    async def _settle(self, journal: Json, *, whole: bool = True) -> None:
        if whole:
            await self.mark(journal["trees"], journal["undo"])
            for work in journal.get("taken", ()):
                await self._history.reopen(Work(**work), journal["session"])
        if whole or "taken" not in journal:
            for merge in journal.get("history", ()):
                await self._history.save(PastMerge.parse(merge))
        self._journal.unlink()

    async def mark(self, trees: dict[str, str], undo: str) -> None:
        for child, tree in trees.items():
            record = await self._storage.current(child)
            # One that runs again, because its work came with another's, has more to merge later.
            if record and record.tree == tree and child not in self._storage.in_use:
                await self._storage.mark_merged(child, undo)

    async def recover(self) -> str:
        """Finish a merge that a crash cut off after its first write, and say so; drop any other."""
        remove(self._top / STAGE)
        if not (text := read_if_there(self._journal)):
            return ""
        journal, present = json.loads(text), await self._repository.snapshot()
        planned = await self._store.changes(journal["before"], journal["after"])
        missing = {c.path: c for c in await self._store.changes(present, journal["after"])}
        left = [change for change in planned if change.path in missing]
        if len(left) == len(planned):
            self._drop(journal)
            return ""
        # A file that was edited since is left alone, and the work then still counts as unmerged.
        safe = [change for change in left if missing[change.path] == change]
        leaving = identities(self._top, safe)
        safe = [c for c in safe if not is_obstructed(self._top, c, leaving)]
        async with self._staged(safe) as staged:
            with anyio.CancelScope(shield=True):
                await self._write_files(safe, staged, journal.get("modes", {}))
                await self._settle(journal, whole=safe == left)
        step, verb = ("an undo", "undo") if "taken" in journal else ("a merge", "merge")
        notice = f"Finished {step} of {counted(len(planned), 'file')} that was cut off"
        if edited := len(left) - len(safe):
            notice += f", except for {edited:,} that changed since; {verb} again to bring those"
        return notice


def _modes_lost(top: Path, changes: Sequence[Change]) -> dict[str, int]:
    """Of the files whose mode these changes alter, and of the folders that they may remove."""
    modes = {}
    for change in changes:
        if change.old.mode != change.new.mode and not change.adds:
            for path in (change.path, *parents_of(change.path)):
                with suppress(OSError):
                    if not stat.S_ISLNK(mode := os.lstat(top / path).st_mode):
                        modes[path] = stat.S_IMODE(mode)
    return modes


def _set_mode(path: Path, mode: int) -> None:
    if not path.is_symlink():
        path.chmod(mode)
