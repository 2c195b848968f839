"""Makes each private copy an overlay mount at the project's own path, inside a namespace."""

import fnmatch
import itertools
import os
import stat
import sys
import tempfile
from collections.abc import Awaitable, Callable, Collection
from dataclasses import replace
from functools import partial
from pathlib import Path

import anyio

from coordinator import CoordinatorError, Workspace
from coordinator.disk import remove
from coordinator.tools.machine import Machine
from coordinator.tools.processes.overlays import Overlay, OverlayView
from coordinator.tools.workspace import Confinement
from coordinator.vcs.paths import parents_of
from coordinator.vcs.store import Store
from subagents.copies import outputs
from subagents.copies.files import discard, walk
from subagents.copies.overlay.lower import LAYERS, Layers, Stack
from subagents.copies.overlay.upper import LOWER, Upper
from subagents.copies.real.pool import OWNER, CopyPool
from subagents.copies.ways import Copy, CopyPlan, Notices, Way, set_up

_BUILT_BY_A_SERVER = (
    *("compose.*y*ml", "docker-compose*.y*ml", "settings.gradle*", "build.gradle*"),
    *("MODULE.bazel", "WORKSPACE", "WORKSPACE.bazel", "build.sbt"),
)
"""A server outside the namespace would take the project's path for the user's own files."""


def best_way(
    machine: Machine,
    store: Store,
    folder: Path,
    size: int,
    abandon: Callable[[Path], None],
    notices: Notices | None = None,
) -> "Overlays":
    """Overlays where they work, and elsewhere a pool of at most `size` idle copies."""
    notices = notices or Notices()
    pool = CopyPool(machine, store, folder, size, abandon, notices)
    return Overlays(machine, store, folder, abandon, pool, notices)


class _MountRefused(Exception):
    pass


class Overlays:
    """Makes copies as overlays. If the system refuses one, it falls back to `otherwise`."""

    def __init__(
        self,
        machine: Machine,
        store: Store,
        folder: Path,
        abandon: Callable[[Path], None],
        otherwise: Way,
        notices: Notices,
    ) -> None:
        """`abandon` takes over the folder of a copy that could not be saved."""
        self._machine = machine
        self._store = store
        self._folder = Path(os.path.realpath(folder))
        self._abandon = abandon
        self._otherwise = otherwise
        self._shared = self._folder / "shared"
        self._layers = Layers(store, self._folder / LAYERS, notices.tell)
        self._history = [self._shared / f"history-{n}" for n, _ in enumerate(store.history)]
        """Where a copy finds the user's git objects, whose own path it covers."""
        self._numbers = itertools.count(1)
        self._works: bool | None = None
        self._last: tuple[CopyPlan, Stack, Path] | None = None
        """The items of a batch have the same plan, but for the child."""
        self._stacking = anyio.Lock()

    async def open(self, plan: CopyPlan) -> Copy:
        try:
            async with self._stacking:
                if not await self._suits(plan):
                    raise _MountRefused
                stack, described = await self._stack(replace(plan, child="", kept=None))
                folder = self._folder / f"overlay-{next(self._numbers)}"
                (folder / "files").mkdir(parents=True)
                os.link(described, folder / LOWER)
                _count(stack, 1)
            try:
                return await self._copy(plan, stack, folder)
            except BaseException:
                await self._take_back(stack, folder, saved=True)
                raise
        except _MountRefused:
            return await self._otherwise.open(plan)

    async def _suits(self, plan: CopyPlan) -> bool:
        home = [Path(plan.environment.variables.get("HOME", "/"))] if plan.environment else []
        top = self._top(plan)
        return plan.confinement.namespaces and await self.can_cover(top, home, plan.subfolder)

    async def can_cover(self, top: Path, needed: Collection[Path], subfolder: str) -> bool:
        """Whether an overlay works at `top`, where it must hide nothing that is `needed`."""
        if sys.platform != "linux" or not self._machine.sandboxed:
            return False
        needed = [*needed, self._folder, self._store.folder, Path(tempfile.gettempdir())]
        if any(path.resolve().is_relative_to(top) for path in needed):
            return False
        if any(map(_is_built_by_a_server, {top, top / subfolder})):
            return False
        if self._works is None:
            self._works = await self._try_one()
        return self._works

    async def _try_one(self) -> bool:
        """Before a checkout is spent on it. A system may refuse any one of the steps."""
        if sys.platform != "linux":
            return False
        trial = self._shared / "trial"
        try:
            for folder in (trial / "lower", trial / "files", *self._history):
                folder.mkdir(parents=True, exist_ok=True)
            os.setxattr(trial, "user.trial", b"")
            os.mknod(trial / "whiteout", stat.S_IFCHR, 0)
            mounts = [_overlay(trial / "lower", [trial / "lower"], trial / "files", trial / "work")]
            if not (view := await OverlayView.mount(self._machine.guardian, mounts, {})):
                return False
            workspace = self._machine.workspace(trial / "lower", trial, Confinement(), view)
            try:
                await workspace.run(["/bin/sh", "-c", ":"])
            finally:
                await workspace.close()
                await view.close()
        except (OSError, CoordinatorError):
            return False
        return True

    def _top(self, plan: CopyPlan) -> Path:
        """A worker may have nothing at the project's path to mount on."""
        if plan.environment and os.path.isdir(plan.environment.top):
            return Path(os.path.realpath(plan.environment.top))
        return self._shared / "project"

    async def _stack(self, plan: CopyPlan) -> tuple[Stack, Path]:
        """With the file that describes it."""
        if not self._last or self._last[0] != plan:
            self._top(plan).mkdir(exist_ok=True)
            stack = await self._layers.stack(plan, self._history)
            if plan.setup:
                stack = await self._after_setup(plan, stack)
            stack.lower.write(self._shared / LOWER)
            _count(stack, 1)
            if self._last:
                _count(self._last[1], -1)
            self._last = plan, stack, self._shared / LOWER
            await self._layers.drop_unused()
        return self._last[1:]

    async def _after_setup(self, plan: CopyPlan, stack: Stack) -> Stack:
        """What `setup` writes becomes one more lower layer, so it runs once for many children."""

        async def fill(files: Path) -> None:
            view = await self._mount(plan, stack, files.parent, large=False)
            try:
                whole = replace(plan, confinement=plan.setup_confinement(self._top(plan)))
                await set_up(self._workspace(whole, view, files.parent, False), plan)
            finally:
                await view.close()

        layer = await self._layers.layer((stack.layers, plan.setup, plan.subfolder), fill)
        upper = Upper(self._store, layer.folder, stack.lower, stack.tree)
        await upper.save()
        lower = await anyio.to_thread.run_sync(upper.as_lower)
        return Stack([layer, *stack.layers], lower, upper.tree, stack.large)

    async def _mount(
        self, plan: CopyPlan, stack: Stack, folder: Path, *, large: bool
    ) -> OverlayView:
        top, lower = self._top(plan), [layer.files for layer in stack.layers]
        mounts = [_overlay(top, lower, folder / "files", folder / "work")]
        shown = dict(zip(self._history, self._store.history, strict=True))
        for number, root in enumerate(stack.large):
            if large and (top / root).is_dir():
                upper, work = folder / "large" / root, folder / f"work-{number}"
                mounts.append(_overlay(top / root, [top / root], upper, work))
            else:
                shown[top / root] = top / root
        if not (view := await OverlayView.mount(self._machine.guardian, mounts, shown)):
            raise _MountRefused
        try:
            os.makedirs(view.at(str(top / plan.subfolder)), exist_ok=True)
        except BaseException:
            await view.close()
            raise
        return view

    def _workspace(
        self, plan: CopyPlan, view: OverlayView, scratch: Path, readonly: bool
    ) -> Workspace:
        given, top = plan.confinement, self._top(plan)
        readable = [top, self._store.folder / "objects", *self._history]
        built = [] if readonly else plan.build_folders(top, view.resolve)
        confinement = replace(
            given,
            readonly=readonly,
            writable=(*given.writable, *built),
            readable=(*given.readable, *map(str, readable)),
            hidden=(*given.hidden, str(self._folder)),
            private_git=str(top / ".git"),
            copy=plan.child or str(scratch),
        )
        return self._machine.workspace(top / plan.subfolder, scratch, confinement, view)

    async def _copy(self, plan: CopyPlan, stack: Stack, folder: Path) -> Copy:
        view = await self._mount(plan, stack, folder, large=True)
        try:
            if plan.kept and plan.kept.exists():
                paths = {each for path in walk(plan.kept) for each in (path, *parents_of(path))}
                tracked, top = (
                    set(filter(stack.tree.has_file, paths)),
                    view.at(str(self._top(plan))),
                )
                await anyio.to_thread.run_sync(outputs.put_back, plan.kept, Path(top), tracked)
            if plan.child:
                (folder / OWNER).write_text(plan.child)
        except BaseException:
            await view.close()
            raise
        upper = Upper(self._store, folder, stack.lower, stack.tree)
        give_back = partial(self._take_back, stack, folder)
        return _OverlayCopy(view, upper, partial(self._workspace, plan, view), give_back)

    async def _take_back(self, stack: Stack, folder: Path, saved: bool) -> None:
        _count(stack, -1)
        if not saved:
            return self._abandon(folder)
        (folder / OWNER).unlink(missing_ok=True)
        with anyio.CancelScope(shield=True):  # it is too small to start a process for
            return await anyio.to_thread.run_sync(remove, folder)

    async def close(self, *, keep: bool = False) -> None:
        await discard(self._shared)
        await self._layers.close(keep=keep)
        await self._otherwise.close(keep=keep)


class _OverlayCopy:
    def __init__(
        self,
        view: OverlayView,
        upper: Upper,
        workspace: Callable[[Path, bool], Workspace],
        give_back: Callable[[bool], Awaitable[None]],
    ) -> None:
        self._view = view
        self._upper = upper
        self._workspace = workspace
        self._give_back = give_back

    def workspace(self, scratch: Path, *, readonly: bool) -> Workspace:
        return self._workspace(scratch, readonly)

    async def save(self) -> str:
        return await self._upper.save()

    def ignored_written(self) -> list[str]:
        return self._upper.ignored_written()

    async def keep(self, folder: Path, named: Collection[str]) -> list[str]:
        def replace_kept() -> list[str]:
            remove(folder)  # what it held was put back, and is kept again if it still exists
            return self._upper.keep(folder, named)

        return await anyio.to_thread.run_sync(replace_kept)

    async def release(self, *, saved: bool = True) -> None:
        await self._view.close()
        await self._give_back(saved)


def _is_built_by_a_server(folder: Path) -> bool:
    names = os.listdir(folder) if folder.is_dir() else []
    return any(fnmatch.filter(names, pattern) for pattern in _BUILT_BY_A_SERVER)


def _overlay(target: Path, lower: list[Path], upper: Path, work: Path) -> Overlay:
    upper.mkdir(parents=True, exist_ok=True)
    work.mkdir(exist_ok=True)
    return Overlay(target, lower, upper, work)


def _count(stack: Stack, users: int) -> None:
    for layer in stack.layers:
        layer.users += users
