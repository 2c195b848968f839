"""What the home keeps for one repository: the store, and each child's record, and the copies."""

import json
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, cast
from weakref import WeakValueDictionary

import anyio

from coordinator import StorageError
from coordinator.disk import FolderLock, remove, replace_file, save_file
from coordinator.tools.machine import Machine
from coordinator.vcs.store import Store
from subagents.copies import outputs
from subagents.copies.checkout import Checkout
from subagents.copies.overlay.upper import LOWER, Upper
from subagents.copies.real.pool import OWNER
from subagents.copies.ways import Copy
from subagents.isolation.results import JOURNAL


@dataclass(frozen=True, slots=True)
class Work:
    """One child's changes: from the tree `base` to `tree`, both in the store."""

    child: str
    label: str
    base: str
    tree: str
    marked: list[str]


@dataclass(slots=True)
class CopyRecord:
    """The state of one child's copy. Each change replaces the whole file."""

    id: str
    label: str
    repository: str
    session: str
    base: str
    """The commit that was HEAD when the work started, if there was one."""
    base_tree: str
    tree: str
    """The work as last saved."""
    built: bool = False
    """Release 0.1 left a whole clone, which may be ahead of `tree`."""
    conflicts: bool = False
    """A merge failed, so the next run starts by catching up with the parent."""
    marked: list[str] = field(default_factory=list)
    """The files in which catching up left conflicts."""
    undo: str | None = None
    """Set once it is merged: the path of the patch, or empty if the parent had it all."""
    after: list[Work] = field(default_factory=list)
    """The unmerged work of other children that `base_tree` holds, in order."""
    left_out: list[str] = field(default_factory=list)
    """The children whose work it should hold too, but that conflicted."""
    onto: str = ""
    """The tree to catch up with, if not the parent's files."""
    root: str = ""
    """Where its last run worked."""

    @property
    def work(self) -> Work:
        return Work(self.id, self.label, self.base_tree, self.tree, self.marked)

    @property
    def unmerged(self) -> bool:
        return self.undo is None and self.tree != self.base_tree


class CopyStorage:
    def __init__(self, machine: Machine, folder: Path) -> None:
        self.folder = folder
        self.store = Store(machine.workspace(folder, folder), folder / "store", durable=True)
        self.undo_folder = folder / "undo"
        self.journal = folder / JOURNAL
        """Exists while a merge writes the user's files."""
        self.presence = FolderLock(folder)
        """Shared by each process that uses the storage, so that `prune` can tell."""
        self.in_use: dict[str, Copy] = {}
        """The copies of the children that run in this process."""
        self.pool_folder = folder / f"copies-{uuid.uuid4().hex[:8]}"
        """For this process's copies. It is locked for as long as the process uses it."""
        self._pool_lock = FolderLock(self.pool_folder)
        self._machine = machine
        self._turn = anyio.Lock()
        self._copies: WeakValueDictionary[str, anyio.Lock] = WeakValueDictionary()

    @asynccontextmanager
    async def locked(self) -> AsyncIterator[None]:
        """Held to read or change the user's files, against other tasks and other processes."""
        async with self._turn:
            self.store.folder.mkdir(exist_ok=True)
            lock = FolderLock(self.store.folder)
            await lock.acquire()
            try:
                yield
            finally:
                lock.release()

    def copy_lock(self, child: str) -> anyio.Lock:
        """Held to read, change and write back a record. Take it after `locked`, never before."""
        return self._copies.setdefault(child, anyio.Lock())

    def children(self) -> list[str]:
        return sorted(path.name for path in self.folder.glob("*-*-*-*-*"))

    async def enter(self) -> None:
        await self.presence.acquire(shared=True)
        async with self.locked():
            self.pool_folder.mkdir(parents=True)
            await self._pool_lock.acquire()
            await self.sweep()

    def leave(self) -> None:
        with suppress(OSError):
            self.pool_folder.rmdir()
        self._pool_lock.release()
        self.presence.release()

    async def sweep(self) -> None:
        """Clear away the copies of processes that were killed. The caller holds the lock."""
        for pool in list(self.folder.glob("copies-*")):
            lock = FolderLock(pool)
            with suppress(FileNotFoundError):  # its process has just left
                if lock.try_acquire():
                    lock.release()
                    for owner in list(pool.glob(f"*/{OWNER}")):
                        self.adopt(owner.parent)
                    await anyio.to_thread.run_sync(remove, pool)

    def adopt(self, copy: Path) -> None:
        """Give a copy with unsaved work to its child, for `current` to save."""
        child = (copy / OWNER).read_text()
        if child and (self.folder / child / "record.json").exists():
            copy.rename(self._unsaved(child).folder)

    def _unsaved(self, child: str) -> Checkout:
        return Checkout(self._machine, self.store, self.folder / child / "unsaved")

    def kept_folder(self, child: str) -> Path:
        """For the ignored files that it wrote. They outlive its merge."""
        return self.folder / "kept" / child

    def checkout(self, child: str) -> Checkout:
        """Where release 0.1 had its clone."""
        return Checkout(self._machine, self.store, self.folder / child)

    def patch_path(self, child: str) -> Path:
        return self.folder / child / "changes.patch"

    def read(self, child: str) -> CopyRecord | None:
        path = self.folder / child / "record.json"
        try:
            record = CopyRecord(**json.loads(path.read_bytes()))
            record.after = [Work(**cast(Any, work)) for work in record.after]
        except FileNotFoundError:
            return None
        except (ValueError, TypeError) as error:
            raise StorageError(f"{path} is damaged; the files beside it are untouched") from error
        record.built = record.built and self.checkout(child).files.is_dir()
        return record

    async def write(self, record: CopyRecord) -> None:
        path, data = self.folder / record.id / "record.json", json.dumps(asdict(record)).encode()
        await anyio.to_thread.run_sync(save_file, path, data)

    async def set_tree(self, child: str, tree: str, root: str = "") -> None:
        record = self.read(child)
        if record and (tree, root or record.root) != (record.tree, record.root):
            record.tree, record.root = tree, root or record.root
            await self.write(record)

    async def current(self, child: str) -> CopyRecord | None:
        """The record, after saving whatever has changed in the child's files."""
        async with self.copy_lock(child):
            record, unsaved = self.read(child), self._unsaved(child)
            if not record:
                return None
            if copy := self.in_use.get(child):
                await self.set_tree(child, await copy.save())
            elif (unsaved.folder / OWNER).exists():
                await self._rescue(child, unsaved)
                (unsaved.folder / OWNER).unlink()  # or half removed, it would pass for deletions
            elif record.built:
                await self.set_tree(child, await self.checkout(child).save())
            if unsaved.folder.exists():
                await anyio.to_thread.run_sync(remove, unsaved.folder)
            return self.read(child)

    async def _rescue(self, child: str, unsaved: Checkout) -> None:
        if (unsaved.folder / LOWER).exists():
            upper = await Upper.left_in(self.store, unsaved.folder)
            await self.set_tree(child, await upper.save())
            upper.keep(self.kept_folder(child), ())
        else:
            await self.set_tree(child, await unsaved.save())
            written = await unsaved.ignored_since_start()
            outputs.keep(unsaved.files, written, (), self.kept_folder(child))

    def pending(self, record: CopyRecord) -> list[Work]:
        """What merging it brings: the unmerged work that it started from, and then its own."""
        earlier = ((work, self.read(work.child)) for work in record.after)
        return [*(w for w, its in earlier if not its or its.undo is None), record.work]

    def has_work(self, record: CopyRecord) -> bool:
        return record.undo is None and any(w.base != w.tree for w in self.pending(record))

    async def drop_clone(self, child: str) -> None:
        """Once it is saved and the child goes on in another copy. Commits and stashes stay."""
        async with self.copy_lock(child):
            if (record := self.read(child)) and record.built:
                record.built = False
                await self.write(record)
            if (clone := self.checkout(child)).files.exists() and not clone.has_history:
                await clone.discard()

    async def write_patch(self, record: CopyRecord) -> None:
        """The work in a form that outlives the session and the store."""
        patch = await self.store.patch(record.base_tree, record.tree)
        replace_file(self.patch_path(record.id), patch)

    async def mark_merged(self, child: str, undo: str) -> None:
        async with self.copy_lock(child):
            if record := self.read(child):
                record.undo, record.built = undo, False
                await self.write(record)
                self.patch_path(child).unlink(missing_ok=True)
                await self.checkout(child).discard()

    async def forget(self, child: str) -> None:
        async with self.copy_lock(child):
            # First, or a clone that a crash left half removed would pass for deleted files.
            (self.folder / child / "record.json").unlink(missing_ok=True)
            await anyio.to_thread.run_sync(remove, self.folder / child)
