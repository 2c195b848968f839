"""A real folder of the project's files, which one child after another works in."""

import os
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import anyio

from coordinator import Workspace
from coordinator.disk import remove, replace_file
from coordinator.generated import PYTHON_CACHE
from coordinator.tools.machine import Machine
from coordinator.tools.workspace import Confinement
from coordinator.vcs.changes import Change
from coordinator.vcs.git import joined
from coordinator.vcs.paths import parents_of, with_parents
from coordinator.vcs.spelling import folded, ignores_case
from coordinator.vcs.store import Store
from subagents.copies import cache, files, outputs
from subagents.copies.checkout import Checkout, retrying
from subagents.copies.environment import Environment
from subagents.copies.files import Stamps, differences, is_folder
from subagents.copies.git_view import GitView
from subagents.copies.ignored import IgnoredPaths, for_next_run, notice_of_copying
from subagents.copies.index_refresh import refresh_index
from subagents.copies.real import poetry
from subagents.copies.times import date_sources, last_build_time
from subagents.copies.ways import CopyPlan, set_up

T = TypeVar("T")
_STARTUP = Path(__file__).parent / "startup/sitecustomize.py"


class RealCopy:
    """One reusable copy. It knows each file's stamp, so a reset rewrites only what has changed."""

    def __init__(
        self,
        machine: Machine,
        store: Store,
        folder: Path,
        disk: anyio.CapacityLimiter,
        plan: CopyPlan,
        tell: Callable[[str], None],
    ) -> None:
        self.checkout = Checkout(machine, store, folder)
        self.plan = plan
        """What its files were last made for."""
        self._used = False
        self._machine = machine
        self._store = store
        self._disk = disk
        self._files = self.checkout.files
        self._git = store.over(self._files, self.checkout.index)
        self._tell = tell
        self._built = last_build_time(plan.environment)
        self._room_of_sources = 0
        self._tracked: set[str] = set()
        self._brought: IgnoredPaths = {}
        self._pristine: Stamps = {}
        """The tree's files, and those brought along."""
        self._ready: Stamps = self._pristine
        """The same after `setup`."""
        self._seen: Stamps = {}
        """The files at the last save, but for those in `_unopened`."""
        self._unopened: list[str] = []
        self._written: list[str] = []
        """The ignored files that the last child wrote."""
        self._last: Stamps | None = None
        """All files as the last child left them, if that is known."""
        self._saved: tuple[dict[str, int | None], str, list[str]] = {}, "", []
        """The stamps of the changed files at the last save, its tree, and the ignored ones."""
        self._laid_out: tuple[GitView, Stamps] | None = None
        self._refreshed_index = b""
        """The first index that was refreshed while the files equalled HEAD."""
        self._venv_links = folder / "poetry"
        self._poetry_variables: dict[str, str] = {}
        self._saving = anyio.Lock()

    async def _on_disk(self, work: Callable[..., T], *arguments: object) -> T:
        return await anyio.to_thread.run_sync(work, *arguments, limiter=self._disk)

    async def prepare(self, plan: CopyPlan) -> None:
        """After a failure the copy is in no known state, and must be discarded."""
        if environment := plan.environment:
            await self._on_disk(lambda: environment.survey)
        needs_setup = not self._used or await self._reset(self.plan, plan)
        self._used = True
        self.plan, self._last, self._saved = plan, None, ({}, plan.tree, [])
        await self._lay_out_git(plan)
        if environment:
            self._poetry_variables = await self._on_disk(
                poetry.link_environments,
                environment,
                self._files,
                self._tracked,
                self._venv_links,
            )
        (self._files / plan.subfolder).mkdir(parents=True, exist_ok=True)
        await anyio.to_thread.run_sync(files.mark_time, self.checkout.started)
        if plan.setup and needs_setup:
            whole = plan.setup_confinement(self._files)
            await set_up(self._workspace(self.checkout.folder, False, whole), plan)
            self._ready = await self._on_disk(files.walk, self._files)
            await anyio.to_thread.run_sync(files.mark_time, self.checkout.started)
        if plan.kept and plan.kept.exists():
            await self._on_disk(self._put_back, plan.kept)

    def _put_back(self, kept: Path) -> None:
        for path in outputs.put_back(kept, self._files, self._tracked):
            if self.plan.environment:
                self.plan.environment.relocation.relocate_build(path, self._files)

    async def build(self) -> None:
        """Once, before it is prepared for its first plan."""
        self._files.mkdir(parents=True)
        git, plan = self._git, self.plan
        await git("read-tree", plan.tree)
        self._tracked = set(paths := await git.paths("ls-files", "-z"))
        cloned = False
        if plan.environment:
            cloned = await self._on_disk(files.clone_all, plan.environment.top, self._files, paths)
        if cloned:
            # The user's files may differ from the tree, so git compares each and mends those.
            await git.attempt("update-index", "-q", "--refresh")
            await git("read-tree", "--reset", "-u", plan.tree)
            await self._read_tree(plan.tree)
        else:
            await git("checkout-index", "--all", "--force")
        self._room_of_sources = await self._date(plan, paths)
        self._pristine.update(await self._on_disk(files.walk, self._files))
        await self._bring_all_missing(plan)

    async def take_from_cache(self) -> bool:
        """Instead of `build`: take over the files that an earlier run left, and put them right."""
        state = await self._on_disk(cache.take, self.checkout.folder)
        if not state or not self._files.is_dir():
            return False
        plan = self.plan
        self._pristine.update(state["stamps"])
        self._brought = state["brought"]  # plain tuples, until the outdated ones are gone
        self._tracked = set((await self._store.tree(state["tree"])).files())
        stale = differences(self._pristine, await self._on_disk(files.walk, self._files))
        stale |= self._tracked - self._pristine.keys()
        stale |= await self._on_disk(self._outdated, plan)
        stale |= self._follow(await self._store.changes(state["tree"], plan.tree))
        await self._read_tree(plan.tree)
        await self._restore(stale, plan)
        entries = plan.environment.survey.entries if plan.environment else {}
        self._brought = {path: entries[path] for path in self._brought}
        # The user may have built since, so all source files are dated again.
        self._room_of_sources = await self._date(plan, self._tracked)
        await self._bring_all_missing(plan)
        return True

    async def put_in_cache(self) -> None:
        """Remove what the last child left, and leave the rest for a later run."""
        last = self._last or await self._on_disk(files.walk, self._files)
        self._ready = self._pristine
        await self._on_disk(self._remove, differences(self._pristine, last))
        environment, brought = self.plan.environment, for_next_run(self._brought, self._built)
        room = self._room_of_sources + (environment.survey.room if environment else 0)
        state = {"tree": self.plan.tree, "stamps": self._pristine, "brought": brought}
        await self._on_disk(cache.put, self.checkout.folder, room, state)

    async def _date(self, plan: CopyPlan, paths: Collection[str]) -> int:
        """Returns the room that the files take."""
        room, touched = await date_sources(
            self._store, plan.environment, plan.tree, self._files, paths, self._disk
        )
        self._pristine.update({p: stamp for p, stamp in touched.items() if p in self._pristine})
        return room

    async def _bring_all_missing(self, plan: CopyPlan) -> None:
        if environment := plan.environment:
            replace_file(self.checkout.folder / "python" / _STARTUP.name, _STARTUP.read_bytes())
            entries = await self._on_disk(lambda: environment.survey.entries)
            missing = [path for path in entries if path not in self._pristine]
            if notice := notice_of_copying(missing):
                self._tell(notice)
            await self._on_disk(self._bring, environment, missing)

    def _outdated(self, plan: CopyPlan) -> set[str]:
        """The ignored files in the copy that the user has changed or removed."""
        entries = plan.environment.survey.entries if plan.environment else {}
        return {path for path, had in self._brought.items() if entries.get(path) != had}

    async def _read_tree(self, tree: str) -> None:
        self.checkout.index.unlink()
        await self._git("read-tree", tree)

    async def _reset(self, old: CopyPlan, new: CopyPlan) -> bool:
        """Returns whether what `setup` made is gone."""
        last = self._last or await self._on_disk(files.walk, self._files)
        entries = new.environment.survey.entries if new.environment else {}
        same = entries == (old.environment.survey.entries if old.environment else {})
        stale = differences(self._ready, last)
        keeps_setup = (
            same
            and (old.tree, old.setup, old.subfolder) == (new.tree, new.setup, new.subfolder)
            and all(self._is_unknown_to_setup(path) for path in stale)
        )
        if not keeps_setup:
            self._ready = self._pristine
            stale = differences(self._pristine, last)
        if not same:
            stale |= self._outdated(new)
        if old.tree != new.tree:
            stale.update(self._follow(await self._store.changes(old.tree, new.tree)))
            await self._read_tree(new.tree)
            # A new file can get the old one's inode and second, and git would miss the change.
            self._laid_out = None
        await self._restore(stale, new)
        if new.environment:
            few = same and old.tree == new.tree
            missing = sorted(stale & entries.keys()) if few else entries
            await self._on_disk(self._bring, new.environment, missing)
        return not keeps_setup

    async def _restore(self, stale: set[str], plan: CopyPlan) -> None:
        """Remove these paths, and write those of them again that the plan's tree has."""
        await self._on_disk(self._remove, stale)
        if again := sorted(stale & self._tracked):
            await self._git("checkout-index", "-z", "--force", "--stdin", stdin=joined(again))
            await self._date(plan, again)
        files.restamp(self._files, again, self._pristine)
        files.restamp(self._files, again, self._ready)

    def _is_unknown_to_setup(self, path: str) -> bool:
        if path not in self._ready:
            return path not in self._pristine
        return path in self._tracked and self._ready[path] == self._pristine.get(path)

    def _follow(self, changes: Iterable[Change]) -> set[str]:
        """Take note of another tree. Returns the paths that it changes or needs as folders."""
        stale = set()
        for change in changes:
            (self._tracked.discard if change.deletes else self._tracked.add)(change.path)
            stale.add(change.path)
            if change.deletes:  # or its folder would stay, and Python could still import that
                caches = (f"{folder}/{PYTHON_CACHE}" for folder in parents_of(change.path))
                stale.update(path for path in caches if path in self._brought)
            stale.update(p for p in parents_of(change.path) if self._pristine.get(p, -1) >= 0)
        if ignores_case(self._files):  # `Lib` must go, or the files of `lib` would be put in it
            new = with_parents(stale & self._tracked)
            taken = set(map(folded, new))
            stale.update(path for path in self._pristine.keys() - new if folded(path) in taken)
        return stale

    def _remove(self, stale: set[str]) -> None:
        """Adds to `stale` whatever goes with a folder."""
        if folders := {path for path in stale if is_folder(self._pristine, path)}:
            stale.update(p for p in self._pristine if not folders.isdisjoint(parents_of(p)))
        # Only the topmost, since a path below one of them may now lead through a link.
        topmost = [path for path in stale if stale.isdisjoint(parents_of(path))]
        for path in topmost:
            remove(self._files / path)
        for path in stale:
            self._pristine.pop(path, None)
            self._brought.pop(path, None)
        for path in topmost:
            with suppress(OSError):
                for parent in parents_of(path) if path not in self._tracked else ():
                    if parent in self._brought or self._ready is not self._pristine:
                        break
                    (self._files / parent).rmdir()
                    self._pristine.pop(parent, None)

    def _bring(self, environment: Environment, paths: Iterable[str]) -> None:
        for path in paths:
            entry, parent = environment.survey.entries[path], path.rpartition("/")[0]
            if path in self._pristine or (parent and not is_folder(self._pristine, parent)):
                continue
            # pytest's bytecode would name the user's files in its tracebacks.
            if path in environment.unmovable or (entry.kind == "bytecode" and "-pytest-" in path):
                continue
            # The user may have removed it since, or may not be able to read it.
            with suppress(FileNotFoundError, PermissionError, IsADirectoryError):
                environment.place(path, self._files, self._built)
                if entry.kind == "build":
                    environment.relocation.relocate_build(path, self._files)
                self._pristine[path] = files.signed_stamp(os.lstat(f"{self._files}/{path}"))
                self._brought[path] = entry

    async def _lay_out_git(self, plan: CopyPlan) -> None:
        own = self._files / ".git"
        if not own.is_symlink() and self._laid_out == (plan.git, files.walk(own)):
            return
        replace_file(self.checkout.ignore, plan.git.ignore)
        await self._on_disk(plan.git.lay_out, own, self._objects)
        await self._write_index(own, plan)
        self._laid_out = plan.git, files.walk(own)

    async def _write_index(self, own: Path, plan: CopyPlan) -> None:
        """Give the copy's git an index that knows which files are unchanged.

        Refreshing an index looks at every file, and each landing makes a new HEAD. So the index
        for a later HEAD is made from one that was refreshed before. That is safe only while the
        files equal HEAD: otherwise an old time in the index could hide a changed file.
        """
        index, view = own / "index", plan.git
        equals_head = view.needs_index and await self._store.tree_of_commit(view.head) == plan.tree
        if equals_head and self._refreshed_index:
            index.write_bytes(self._refreshed_index)
            await self._store.write_index(self._files, own, view.head)
            return
        if view.needs_index:
            await self._store.write_index(self._files, own, view.head)
        versions = (await self._store.tree(plan.tree)).files()
        await self._on_disk(refresh_index, index, view.hashing, versions, self._look)
        if equals_head:
            self._refreshed_index = index.read_bytes()

    def _look(self, path: str) -> os.stat_result | None:
        """None unless the file is as the tree has it; `setup` may have changed it."""
        with suppress(OSError):
            info = os.lstat(f"{self._files}/{path}")
            return info if files.signed_stamp(info) == self._pristine.get(path) else None
        return None

    @property
    def _objects(self) -> list[Path]:
        return [self._store.folder / "objects", *self._store.history]

    def workspace(self, scratch: Path, *, readonly: bool) -> Workspace:
        return self._workspace(scratch, readonly, self.plan.confinement)

    def _workspace(self, scratch: Path, readonly: bool, given: Confinement) -> Workspace:
        environment = self.plan.environment
        readable = [self._files, *self._objects]
        hidden, variables = [self.checkout.folder.parent], {}
        if environment:
            top, startup = environment.top, self.checkout.folder / "python"
            hidden.append(top)
            readable += [startup, self._venv_links, *environment.git_folders]
            readable += (top / path for path in environment.survey.in_place)
            variables = environment.relocation.variables_for(self._files) | self._poetry_variables
            search = variables.get("PYTHONPATH") or environment.variables.get("PYTHONPATH")
            variables |= {
                "PYTHONPATH": os.pathsep.join(filter(None, [str(startup), search])),
                "SUBAGENT_PROJECT": str(top),
                "SUBAGENT_COPY": os.path.realpath(self._files),
            }
        built = [] if readonly else self.plan.build_folders(self._files, os.path.realpath)
        confinement = replace(
            given,
            readonly=readonly,
            writable=(*given.writable, *built),
            readable=(*given.readable, *map(str, readable)),
            hidden=(*given.hidden, *map(str, hidden)),
            env=(*given.env, *variables.items()),
            private_git=str(self._files / ".git"),
            copy=self.plan.child or str(scratch),
        )
        return self._machine.workspace(self._files / self.plan.subfolder, scratch, confinement)

    async def save(self) -> str:
        async with self._saving:
            return await retrying(self._save)

    async def _save(self) -> str:
        # Dependencies are most of the files and never work, so only `keep` looks at them.
        environment, tree = self.plan.environment, await self._store.tree(self.plan.tree)
        roots = environment.survey.dependency_folders if environment else []
        unopened = {root for root in roots if not tree.get(root)}
        now = self._seen = await self._on_disk(files.walk, self._files, unopened)
        self._unopened = [root for root in unopened if is_folder(now, root)]
        changed: dict[str, int | None] = {
            path: stamp
            for path, stamp in now.items()
            if stamp != self._pristine.get(path) and (stamp >= 0 or path in self._tracked)
        }
        changed |= dict.fromkeys(
            path for path in self._tracked - now.keys() if path in self._pristine
        )
        if changed != self._saved[0]:
            # A write in the same tick as the last one would leave a stamp as it is.
            await anyio.to_thread.run_sync(files.mark_time, self.checkout.folder / "saved")
            new = changed.keys() - self._tracked
            brought = set(filter(environment.is_brought, new)) if environment else set()
            name, ignored = await self.checkout.save_paths(changed.keys() - brought, self._tracked)
            self._saved = changed, name or self.plan.tree, [*ignored, *brought]
        return self._saved[1]

    def ignored_written(self) -> list[str]:
        return self._written

    async def keep(self, folder: Path, named: Collection[str]) -> list[str]:
        inside = await self._on_disk(files.walk_inside, self._files, self._unopened)
        self._last = last = self._seen | inside
        ignored = [*self._saved[2], *(path for path, stamp in inside.items() if stamp >= 0)]
        written = self._written = [p for p in ignored if last[p] != self._ready.get(p)]
        if folder.exists():  # what it held was put back, and is among these if it still exists
            await self._on_disk(remove, folder)
        kept = await self._on_disk(outputs.keep, self._files, written, named, folder)
        await self._on_disk(self._name_project_again, folder, kept)
        return kept

    def _name_project_again(self, folder: Path, kept: list[str]) -> None:
        """The copy's path would mean nothing to the user, or in the child's next copy."""
        if self.plan.environment:
            for path in kept:
                self.plan.environment.relocation.name_project_again(folder / path, self._files)
