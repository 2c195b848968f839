"""The lower layers of overlays: folders that never change, and that many copies share.

From the bottom: one whole checkout, what later trees change in it, the dependencies, the other
ignored files, and `.git`. The checkout and the ignored files are cached for the next run.
"""

import os
import stat
import sys
import uuid
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import anyio

from coordinator.vcs.changes import Change
from coordinator.vcs.git import GitError, joined
from coordinator.vcs.paths import parents_of
from coordinator.vcs.store import Store
from coordinator.vcs.trees import GitTree
from subagents.copies import cache, files
from subagents.copies.environment import Environment
from subagents.copies.files import discard
from subagents.copies.git_view import GitView
from subagents.copies.ignored import (
    IgnoredPaths,
    for_next_run,
    is_python_cache,
    notice_of_copying,
    read_ignored_paths,
)
from subagents.copies.index_refresh import refresh_index
from subagents.copies.overlay.upper import RULES, Lower
from subagents.copies.times import date_sources, last_build_time
from subagents.copies.ways import CopyPlan

LAYERS = "layers"
_BASE = "base"
_SMALL_LAYER = 32
_LAYER_RATIO = 4
"""A layer of changes is built on only if it is not small, and this many times the next's size."""
_MOST_DRIFT = 10
"""A cached checkout is made anew once a tenth of its files differ from the user's."""


@dataclass(eq=False, slots=True)
class Layer:
    folder: Path
    source: object
    """What it was made from. An equal source needs no new layer."""
    users: int = 0
    measured: tuple[int, int] | None = None
    """What `files.measure` gave, if the layer has not been touched since."""

    @property
    def files(self) -> Path:
        return self.folder / "files"


class _Step(NamedTuple):
    layer: Layer
    tree: GitTree
    """What the layer shows, together with those beneath it."""
    size: int
    """How many files it changes."""


@dataclass(frozen=True, eq=False, slots=True)
class Stack:
    layers: list[Layer]
    """The topmost first."""
    lower: Lower
    tree: GitTree
    large: list[str]
    """The ignored paths that were too large to copy."""


class Layers:
    """One caller at a time may ask for a stack. A layer lasts until `drop_unused` finds it so."""

    def __init__(self, store: Store, folder: Path, tell: Callable[[str], None]) -> None:
        self._store = store
        self._folder = folder
        self._tell = tell
        self._all: list[Layer] = []
        self._steps: list[_Step] = []
        """The layers with the last stack's source files, from the whole checkout upwards."""
        self._built: int | None = None
        """The `last_build_time` of the first stack."""
        self._ignored: dict[str, tuple[Layer, IgnoredPaths]] = {}
        """The last layer of dependencies, and the last one of other ignored files."""
        self._first_index = b""
        """The refreshed index of the first commit that needed an index of its own."""

    async def layer(self, source: object, fill: Callable[[Path], Awaitable[object]]) -> Layer:
        if found := next((layer for layer in self._all if layer.source == source), None):
            return found
        layer = Layer(self._folder / uuid.uuid4().hex[:8], source)
        layer.files.mkdir(parents=True)
        try:
            await fill(layer.files)
        except BaseException:
            await discard(layer.folder)
            raise
        self._all.append(layer)
        return layer

    async def drop_unused(self) -> None:
        unused = [layer for layer in self._all if not layer.users]
        self._all = [layer for layer in self._all if layer.users]
        for layer in unused:
            await discard(layer.folder)

    async def stack(self, plan: CopyPlan, history: Sequence[Path]) -> Stack:
        """`history` says where a copy finds the user's git objects."""
        if self._built is None:
            self._built = last_build_time(plan.environment)
            await self._take_from_cache(plan)
        tree, layers = await self._source_files(plan)
        brought, large = set[str](), list[str]()
        rules = tree.files_named(RULES)
        if environment := plan.environment:
            survey = await anyio.to_thread.run_sync(lambda: environment.survey)
            large = [root for root in survey.in_place if not _collides(tree, root, False)]
            dependencies = _to_copy(survey.dependencies, environment, tree)
            others = _to_copy(survey.others, environment, tree)
            layers.insert(0, await self._ignored_files("dependencies", environment, dependencies))
            layers.insert(0, await self._ignored_files("others", environment, others, large))
            loose = [p for p in others if survey.generated.isdisjoint(parents_of(p))]
            brought = {*survey.generated, *(p for p in loose if others[p].kind != "folder")}
            rules += (path for path in loose if os.path.basename(path) == RULES)
        texts = {path: _text_of(path, layers) for path in rules}
        layers.insert(0, await self.layer(plan.git, partial(self._git_folder, plan.git, history)))
        lower = Lower(tree.name, plan.git.hashing, os.fsdecode(plan.git.ignore), texts, brought)
        return Stack(layers, lower, tree, large)

    async def _take_from_cache(self, plan: CopyPlan) -> None:
        """Take over the layers that the last run left, unless something has changed them since."""
        state = await anyio.to_thread.run_sync(cache.take, self._folder)
        for part, saved in (state or {}).items():
            layer = Layer(self._folder / saved["folder"], _BASE, users=1)
            with suppress(OSError):
                layer.measured = await anyio.to_thread.run_sync(files.measure, layer.files)
            if layer.measured != tuple(saved["measured"]):
                continue
            if part != _BASE:
                entries = read_ignored_paths(saved["entries"])
                layer.source = part, entries, saved["large"]
                self._ignored[part] = layer, entries
            elif not await self._use_as_base(layer, saved["tree"], plan):
                continue
            self._all.append(layer)
        await self._discard_all_but(self._all)

    async def _use_as_base(self, layer: Layer, name: str, plan: CopyPlan) -> bool:
        wanted = await self._store.tree(plan.tree)
        try:
            tree = await self._store.tree(name)
        except GitError:  # the store has been removed since
            return False
        paths = tree.files()
        if len(tree.changes_to(wanted)) > max(_SMALL_LAYER, len(paths) // _MOST_DRIFT):
            return False
        await date_sources(self._store, plan.environment, name, layer.files, paths)
        layer.measured = None
        self._steps = [_Step(layer, tree, sys.maxsize)]
        return True

    async def _discard_all_but(self, layers: Iterable[Layer]) -> None:
        needed = {layer.folder for layer in layers}
        if unneeded := set(self._folder.glob("*")) - needed:
            await discard(*unneeded)

    async def close(self, *, keep: bool) -> None:
        """With `keep`, leave the checkout and the ignored files in the cache."""
        if self._built is None:  # it was not used, so what is cached stays so
            return
        if not keep or not self._steps:
            await discard(self._folder)
            return
        layers = {_BASE: self._steps[0].layer}
        state: dict[str, dict[str, Any]] = {_BASE: {"tree": self._steps[0].tree.name}}
        for part, (layer, entries) in self._ignored.items():
            assert isinstance(layer.source, tuple)
            layers[part] = layer
            state[part] = {"entries": for_next_run(entries, self._built), "large": layer.source[2]}
        await self._discard_all_but(layers.values())
        with suppress(OSError):  # the user may have removed the folder
            for part, layer in layers.items():
                measured = layer.measured or files.measure(layer.files)
                state[part] |= {"folder": layer.folder.name, "measured": measured}
            room = sum(saved["measured"][1] for saved in state.values())
            cache.put(self._folder, room, state)

    async def _source_files(self, plan: CopyPlan) -> tuple[GitTree, list[Layer]]:
        """The plan's tree, and the layers that show it, the topmost first.

        A job's tip changes a little with each group that lands. So a new layer lies on the last
        ones, and is merged with those that are not much larger. That keeps the layers few, and
        writes each landed file only a few times.
        """
        tree = await self._store.tree(plan.tree)
        if not self._steps:
            layer = await self.layer(_BASE, partial(self._check_out, plan, tree))
            layer.users += 1
            self._steps = [_Step(layer, tree, sys.maxsize)]
        steps = list(self._steps)
        changes = steps[-1].tree.changes_to(tree)
        while changes and steps[-1].size < max(_SMALL_LAYER, _LAYER_RATIO * len(changes)):
            steps.pop()
            changes = steps[-1].tree.changes_to(tree)
        if changes:
            fill = partial(self._write_changes, plan, tree, changes)
            layer = await self.layer((steps[-1].layer, tree.name), fill)
            steps.append(_Step(layer, tree, len(changes)))
        self._steps = steps
        return tree, [step.layer for step in reversed(steps)]

    async def _write_changes(
        self, plan: CopyPlan, tree: GitTree, changes: list[Change], top: Path
    ) -> None:
        git = self._store.over(top, top.with_name("index"))
        lines = (f"{c.new.mode} {c.new.blob}\t{c.path}" for c in changes if not c.deletes)
        await git("update-index", "-z", "--index-info", stdin=joined(lines))
        await git("checkout-index", "--all")
        written = [change.path for change in changes if not change.deletes]
        await date_sources(self._store, plan.environment, tree.name, top, written)
        gone = [change.path for change in changes if change.deletes]
        await anyio.to_thread.run_sync(_white_out, top, tree, gone)

    async def _check_out(self, plan: CopyPlan, tree: GitTree, top: Path) -> None:
        git = self._store.over(top, top.with_name("index"))
        await git("read-tree", tree.name)
        await git("checkout-index", "--all")
        await date_sources(self._store, plan.environment, tree.name, top, tree.files())

    async def _git_folder(self, view: GitView, history: Sequence[Path], top: Path) -> None:
        own, objects = top / ".git", self._store.folder / "objects"
        await anyio.to_thread.run_sync(view.lay_out, own, [objects, *self._store.history])
        if not view.needs_index:
            await self._refresh(own / "index", view.hashing)
        elif self._first_index:  # each landing makes a commit, and a refresh looks at every file
            (own / "index").write_bytes(self._first_index)
            await self._store.write_index(top, own, view.head)
        else:
            await self._store.write_index(top, own, view.head)
            await self._refresh(own / "index", view.hashing)
            self._first_index = (own / "index").read_bytes()
        places = b"".join(bytes(path) + b"\n" for path in (objects, *history))
        (own / "objects/info/alternates").write_bytes(places)

    async def _refresh(self, index: Path, hashing: str) -> None:
        # A file in a higher layer has another inode, so git will read that one.
        base = self._steps[0]
        look = partial(_look, base.layer.files)
        await anyio.to_thread.run_sync(refresh_index, index, hashing, base.tree.files(), look)

    async def _ignored_files(
        self, part: str, environment: Environment, entries: IgnoredPaths, large: Sequence[str] = ()
    ) -> Layer:
        earlier, had = self._ignored.get(part, (None, {}))

        async def fill(top: Path) -> None:
            new = [path for path, entry in entries.items() if had.get(path) != entry]
            if notice := notice_of_copying(new):
                self._tell(notice)
            await anyio.to_thread.run_sync(write, top)

        def write(top: Path) -> None:
            for root in [*environment.ignored, *large]:
                if root in entries or root in large:
                    (top / root).parent.mkdir(parents=True, exist_ok=True)
            for root in large:  # to mount on
                (Path.mkdir if (environment.top / root).is_dir() else Path.touch)(top / root)
            for path, entry in entries.items():
                # The user may have removed it since, or may not be able to read it.
                with suppress(FileNotFoundError, PermissionError, IsADirectoryError):
                    if entry.kind == "link":  # at the project's own path, it leads where it did
                        os.symlink(entry.target, top / path)
                    elif entry.kind == "text":
                        files.copy_file(f"{environment.top}/{path}", f"{top}/{path}")
                    elif entry.kind != "folder" and earlier and had.get(path) == entry:
                        os.link(f"{earlier.files}/{path}", f"{top}/{path}")
                    else:
                        environment.place(path, top, self._built or 0)

        layer = await self.layer((part, entries, list(large)), fill)
        layer.source = part, entries, list(large)  # the same objects are quicker to compare
        layer.users += 1
        if earlier:
            earlier.users -= 1
        self._ignored[part] = layer, entries
        return layer


def _look(top: Path, path: str) -> os.stat_result | None:
    with suppress(OSError):
        return os.lstat(f"{top}/{path}")
    return None


def _collides(tree: GitTree, path: str, is_folder: bool) -> bool:
    taken = tree.has_file(path) if is_folder else tree.get(path)
    return bool(taken) or any(map(tree.has_file, parents_of(path)))


def _to_copy(entries: IgnoredPaths, environment: Environment, tree: GitTree) -> IgnoredPaths:
    """A tree other than the user's present one may have files where they have ignored ones."""
    left_out = set(environment.survey.in_place)
    roots = [root for root in environment.ignored if root in entries]
    # The bytecode of a deleted package would leave a folder that Python can still import.
    folders = {root: os.path.dirname(root) for root in roots if is_python_cache(root)}
    left_out.update(root for root, folder in folders.items() if folder and not tree.get(folder))
    if not left_out.isdisjoint(roots):
        entries = {p: e for p, e in entries.items() if left_out.isdisjoint([p, *parents_of(p)])}
    if any(_collides(tree, root, False) for root in roots):
        entries = {p: e for p, e in entries.items() if not _collides(tree, p, e.kind == "folder")}
    return entries


def _white_out(top: Path, tree: GitTree, gone: Iterable[str]) -> None:
    """Hide what a lower layer has and `tree` lacks."""
    for path in gone:
        missing = [each for each in (path, *parents_of(path)) if not tree.get(each)]
        if missing and not tree.has_file(os.path.dirname(missing[-1])):
            (top / missing[-1]).parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError):
                os.mknod(top / missing[-1], stat.S_IFCHR, 0)


def _text_of(path: str, layers: Iterable[Layer]) -> str:
    for file in (layer.files / path for layer in layers):
        if os.path.lexists(file):
            return "" if file.is_symlink() or not file.is_file() else os.fsdecode(file.read_bytes())
    return ""
