"""What the home keeps for one repository: the store, the copies, and a folder for each child."""

import hashlib
import os
import re
import uuid
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path
from weakref import WeakValueDictionary

import anyio

from coordinator.disk import FolderLock, remove
from coordinator.tools.machine import Machine
from coordinator.vcs.store import Store
from subagents.copies import cache, outputs
from subagents.copies.checkout import Checkout
from subagents.copies.overlay.upper import LOWER, Upper
from subagents.copies.real.pool import OWNER
from subagents.copies.ways import Copy
from subagents.merging.results import STORAGE_FOLDER


def storage_folder(home: Path, top: Path) -> Path:
    digest = hashlib.sha256(os.fsencode(top)).hexdigest()[:12]
    label = re.sub(r"[^A-Za-z0-9_]+", "-", top.name)[:40]
    return home / STORAGE_FOLDER / f"{label}-{digest}"


class CopyStorage:
    def __init__(self, machine: Machine, folder: Path) -> None:
        self.folder = folder
        self.store = Store(machine.workspace(folder, folder), folder / "store", durable=True)
        self.undo_folder = folder / "undo"
        self.presence = FolderLock(folder)
        """Shared by each process that uses the storage, so that `prune` can tell."""
        self.in_use: dict[str, Copy] = {}
        """The copies of the children that run in this process."""
        self.pool_folder = folder / cache.POOLS.replace("*", uuid.uuid4().hex[:8])
        """For this process's copies. It is locked for as long as the process uses it."""
        self._pool_lock = FolderLock(self.pool_folder)
        self._machine = machine
        self._turn = anyio.Lock()
        self._child_locks: WeakValueDictionary[str, anyio.Lock] = WeakValueDictionary()

    @asynccontextmanager
    async def locked(self) -> AsyncIterator[None]:
        """Held to take a snapshot or to combine trees, against other tasks and other processes."""
        async with self._turn:
            self.store.folder.mkdir(exist_ok=True)
            lock = FolderLock(self.store.folder)
            await lock.acquire()
            try:
                yield
            finally:
                lock.release()

    def child_lock(self, child: str) -> anyio.Lock:
        """Held to save a child's work. Take it after `locked`, never before."""
        return self._child_locks.setdefault(child, anyio.Lock())

    def children(self) -> list[str]:
        """The children that have a folder here."""
        return sorted(path.name for path in self.folder.glob("*-*-*-*-*"))

    def child_folder(self, child: str) -> Path:
        return self.folder / child

    def patch_path(self, child: str) -> Path:
        return self.child_folder(child) / "changes.patch"

    def kept_folder(self, child: str) -> Path:
        """For the ignored files that a child wrote. They outlive its merge."""
        return self.folder / "kept" / child

    async def enter(self) -> None:
        await self.presence.acquire(shared=True)
        async with self.locked():
            await self.sweep()
            if not self._take_over_a_pool():
                self.pool_folder.mkdir(parents=True)
                await self._pool_lock.acquire()

    def _take_over_a_pool(self) -> bool:
        """Take the idle pool in which earlier runs have cached the most, if there is one."""
        sizes = {
            pool: sum(cached.size for cached in cache.cached_in(pool))
            for pool in self.folder.glob(cache.POOLS)
        }
        for pool in sorted(sizes, key=sizes.__getitem__, reverse=True):
            lock = FolderLock(pool)
            with suppress(FileNotFoundError):  # its process has just left
                if lock.try_acquire():
                    if self._is_clear(pool):
                        self.pool_folder, self._pool_lock = pool, lock
                        return True
                    lock.release()
        return False

    def _is_clear(self, pool: Path) -> bool:
        """Its process may have been killed after the sweep, and have left unsaved work there."""
        return set(pool.iterdir()) == {cached.folder for cached in cache.cached_in(pool)}

    def leave(self) -> None:
        with suppress(OSError):
            self.pool_folder.rmdir()
        self._pool_lock.release()
        self.presence.release()

    async def sweep(self) -> None:
        """Clear away the copies of processes that were killed. The caller holds the lock."""
        with ExitStack() as locks:
            for pool in cache.idle_pools(self.folder.glob(cache.POOLS), locks):
                for owner in list(pool.glob(f"*/{OWNER}")):
                    self.adopt(owner.parent)
                cached = {each.folder for each in cache.cached_in(pool)}
                for folder in set(pool.iterdir()) - cached if cached else [pool]:
                    await anyio.to_thread.run_sync(remove, folder)

    def adopt(self, copy: Path) -> None:
        """Move a copy with unsaved work into its child's folder, for `read_unsaved`."""
        child = (copy / OWNER).read_text()
        if child and self.child_folder(child).exists():
            copy.rename(self.unsaved_folder(child))

    def unsaved_folder(self, child: str) -> Path:
        return self.child_folder(child) / "unsaved"

    async def read_unsaved(self, child: str) -> str | None:
        """The tree of the copy that a killed process left, if any. Its ignored files are kept."""
        unsaved = Checkout(self._machine, self.store, self.unsaved_folder(child))
        if not (unsaved.folder / OWNER).exists():
            return None
        if (unsaved.folder / LOWER).exists():
            upper = await Upper.left_in(self.store, unsaved.folder)
            tree = await upper.save()
            upper.keep(self.kept_folder(child), ())
        else:
            tree = await unsaved.save()
            written = await unsaved.ignored_since_start()
            outputs.keep(unsaved.files, written, (), self.kept_folder(child))
        return tree

    async def drop_unsaved(self, child: str) -> None:
        folder = self.unsaved_folder(child)
        if folder.exists():
            # First, or a copy that a crash left half removed would pass for deleted files.
            (folder / OWNER).unlink(missing_ok=True)
            await anyio.to_thread.run_sync(remove, folder)
