"""Makes children's copies on a worker. Files travel to and from it as git packs."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import anyio

from coordinator import CoordinatorError, Json, OnUpdate, ToolResult, Workspace
from coordinator.disk import remove
from coordinator.errors import describe
from coordinator.text import counted
from coordinator.tools.machine import Machine
from coordinator.tools.workspace import CommandResult, ShellCommand
from coordinator.vcs.git import init_git_folder
from coordinator.vcs.store import Store
from subagents.copies import outputs
from subagents.copies.cluster.protocol import Closed, SavedTree
from subagents.copies.environment import Environment
from subagents.copies.overlay.mounts import best_way
from subagents.copies.ways import Copy, CopyPlan, Way

_MOST_KEPT = 100 << 20


@dataclass(slots=True)
class Mirrors:
    """A worker's store for each repository. It is kept, so a repository is sent only once."""

    folder: Path
    complete: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """For each, the objects that it holds with all that they refer to."""


@dataclass(slots=True)
class _WorkerCopy:
    store: Store
    copy: Copy
    workspace: Workspace
    subfolder: str
    named: set[str] = field(default_factory=set)
    saving: anyio.Lock = field(default_factory=anyio.Lock)
    saves: int = 0

    async def save(self, known: str) -> SavedTree:
        async with self.saving:
            self.saves += 1
            try:
                tree = await self.copy.save()
                pack = b"" if tree == known else await self.store.pack([tree], [known])
            except CoordinatorError as error:
                return SavedTree(self.saves, known, b"", describe(error))
            return SavedTree(self.saves, tree, pack)


class WorkerCopies:
    def __init__(
        self,
        machine: Machine,
        env: Mapping[str, str],
        folder: Path,
        mirrors: Mirrors,
        slots: anyio.Semaphore,
        capacity: int,
    ) -> None:
        self._env = env
        self._capacity = capacity
        self._ways: dict[str, Way] = {}
        self._machine = machine
        self._folder = folder
        self._mirrors = mirrors
        self._slots = slots
        self._stores: dict[str, Store] = {}
        self._copies: dict[str, _WorkerCopy] = {}

    def _store(self, mirror: str) -> Store:
        if mirror not in self._stores:
            folder = self._mirrors.folder / mirror
            runner = self._machine.workspace(folder, folder)
            self._stores[mirror] = Store(runner, folder, durable=False)
        return self._stores[mirror]

    async def holdings(self, mirror: str) -> set[str]:
        return self._mirrors.complete[mirror].copy()

    async def receive(
        self, mirror: str, hashing: str, shallow: bytes, objects: set[str], pack: bytes
    ) -> None:
        store = self._store(mirror)
        init_git_folder(store.folder, hashing, shallow=shallow)
        await store.unpack(pack)
        self._mirrors.complete[mirror] |= objects

    async def open(
        self, id: str, mirror: str, plan: CopyPlan, project: Path, readonly: bool
    ) -> str:
        store = self._store(mirror)
        if mirror not in self._ways:
            folder = self._folder / mirror
            self._ways[mirror] = best_way(self._machine, store, folder, self._capacity, remove)
        # This machine may have the project too, and an environment that points at it.
        environment = Environment(project, [], [], self._folder, self._env)
        async with self._slots:
            copy = await self._ways[mirror].open(replace(plan, environment=environment))
        workspace = copy.workspace(self._folder / id / "scratch", readonly=readonly)
        self._copies[id] = _WorkerCopy(store, copy, workspace, plan.subfolder)
        return workspace.root

    async def call(
        self, copy: str, tool: str, arguments: Json, known: str | None, on_update: OnUpdate
    ) -> tuple[ToolResult, SavedTree | None]:
        """`known` is the tree that the coordinator has, or None if nothing is to be saved."""
        found = self._copies[copy]
        found.named |= outputs.named_by([(tool, arguments)], found.workspace.root, found.subfolder)
        if tool == "bash":
            async with self._slots:
                result = await found.workspace.call(tool, arguments, on_update)
        else:
            result = await found.workspace.call(tool, arguments)
        return result, await found.save(known) if known else None

    async def run_command(
        self, copy: str, command: ShellCommand, known: str | None
    ) -> tuple[CommandResult, SavedTree | None]:
        found = self._copies[copy]
        async with self._slots:
            result = await found.workspace.run_command(command)
        return result, await found.save(known) if known else None

    async def end_background_jobs(
        self, copy: str, known: str | None
    ) -> tuple[int, SavedTree | None]:
        found = self._copies[copy]
        count = await found.workspace.end_background_jobs()
        return count, await found.save(known) if known else None

    async def close(self, copy: str, known: str) -> Closed:
        if not (found := self._copies.pop(copy, None)):
            return Closed([], None, {})
        folder, whole = self._folder / copy / "kept", False
        try:
            await found.workspace.close()
            flags, saved = await found.workspace.late_flags(), await found.save(known)
            paths = [] if saved.problem else await found.copy.keep(folder, found.named)
            whole = not saved.problem
            kept = await anyio.to_thread.run_sync(_read_within_limit, folder, paths)
            if lost := len(paths) - len(kept):
                flags.append(f"{counted(lost, 'ignored file')} did not fit in 100 MB, and are lost")
            return Closed(flags, saved, kept)
        finally:
            with anyio.CancelScope(shield=True):
                await found.copy.release(saved=whole)
                await anyio.to_thread.run_sync(remove, self._folder / copy)

    async def close_all(self) -> None:
        for copy in list(self._copies.values()):
            await copy.workspace.close()


def _read_within_limit(folder: Path, paths: list[str]) -> dict[str, bytes]:
    found, room = {}, _MOST_KEPT
    for size, path in sorted(((folder / path).stat().st_size, path) for path in paths):
        if (room := room - size) >= 0:
            found[path] = (folder / path).read_bytes()
    return found
