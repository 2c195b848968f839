"""The lower layers of overlays: folders that never change, and that many copies share.

From the bottom: one whole checkout, what later trees change in it, the ignored files, and `.git`.
"""

import itertools
import os
import stat
import sys
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import anyio

from coordinator.vcs.changes import Change
from coordinator.vcs.git import joined
from coordinator.vcs.paths import parents_of
from coordinator.vcs.store import Store
from coordinator.vcs.trees import GitTree
from subagents.copies import files
from subagents.copies.environment import Environment, IgnoredPath
from subagents.copies.files import discard
from subagents.copies.git_view import GitView
from subagents.copies.overlay.upper import RULES, Lower
from subagents.copies.ways import CopyPlan

_COARSEST_CLOCK = 2
_SMALL_LAYER = 32
_LAYER_RATIO = 4
"""A layer of changes is built on only if it is not small, and this many times the next's size."""


@dataclass(eq=False, slots=True)
class Layer:
    folder: Path
    source: object
    """What it was made from. An equal source needs no new layer."""
    users: int = 0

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

    def __init__(self, store: Store, folder: Path) -> None:
        self._store = store
        self._folder = folder
        self._numbers = itertools.count(1)
        self._all: list[Layer] = []
        self._steps: list[_Step] = []
        """The layers with the last stack's source files, from the whole checkout upwards."""
        self._built = time.time() - _COARSEST_CLOCK
        self._ignored: tuple[Layer, dict[str, IgnoredPath]] | None = None
        self.history = [folder / f"history-{n}" for n, _ in enumerate(store.history)]
        """Where a copy finds the user's git objects, whose own path it covers."""

    async def layer(self, source: object, fill: Callable[[Path], Awaitable[object]]) -> Layer:
        if found := next((layer for layer in self._all if layer.source == source), None):
            return found
        layer = Layer(self._folder / f"layer-{next(self._numbers)}", source)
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

    async def stack(self, plan: CopyPlan) -> Stack:
        tree, layers = await self._source_files(plan)
        brought, large = set[str](), list[str]()
        rules = tree.files_named(RULES)
        if environment := plan.environment:
            survey = await anyio.to_thread.run_sync(lambda: environment.survey)
            large = [root for root in survey.in_place if not _collides(tree, root, False)]
            entries = _to_copy(environment, tree)
            layers.insert(0, await self._ignored_files(environment, entries, large))
            loose = [p for p in entries if survey.generated.isdisjoint(parents_of(p))]
            brought = {*survey.generated, *(p for p in loose if entries[p].kind != "folder")}
            rules += (path for path in loose if os.path.basename(path) == RULES)
        texts = {path: _text_of(path, layers) for path in rules}
        layers.insert(0, await self.layer(plan.git, lambda top: self._git_folder(plan.git, top)))
        lower = Lower(tree.name, plan.git.hashing, os.fsdecode(plan.git.ignore), texts, brought)
        return Stack(layers, lower, tree, large)

    async def _source_files(self, plan: CopyPlan) -> tuple[GitTree, list[Layer]]:
        """The plan's tree, and the layers that show it, the topmost first.

        A job's tip changes a little with each group that lands. So a new layer lies on the last
        ones, and is merged with those that are not much larger. That keeps the layers few, and
        writes each landed file only a few times.
        """
        tree = await self._store.tree(plan.tree)
        if not self._steps:
            layer = await self.layer("base", lambda top: self._check_out(plan.tree, top))
            layer.users += 1
            self._steps = [_Step(layer, tree, sys.maxsize)]
        steps = list(self._steps)
        changes = steps[-1].tree.changes_to(tree)
        while changes and steps[-1].size < max(_SMALL_LAYER, _LAYER_RATIO * len(changes)):
            steps.pop()
            changes = steps[-1].tree.changes_to(tree)
        if changes:
            fill = partial(self._write_changes, tree, changes)
            layer = await self.layer((steps[-1].layer, tree.name), fill)
            steps.append(_Step(layer, tree, len(changes)))
        self._steps = steps
        return tree, [step.layer for step in reversed(steps)]

    async def _write_changes(self, tree: GitTree, changes: list[Change], top: Path) -> None:
        git = self._store.over(top, top.with_name("index"))
        lines = (f"{c.new.mode} {c.new.blob}\t{c.path}" for c in changes if not c.deletes)
        await git("update-index", "-z", "--index-info", stdin=joined(lines))
        await git("checkout-index", "--all")
        gone = [change.path for change in changes if change.deletes]
        await anyio.to_thread.run_sync(_white_out, top, tree, gone)

    async def _check_out(self, tree: str, top: Path) -> None:
        git = self._store.over(top, top.with_name("index"))
        await git("read-tree", tree)
        await git("checkout-index", "--all")

    async def _git_folder(self, view: GitView, top: Path) -> None:
        own, objects = top / ".git", self._store.folder / "objects"
        await anyio.to_thread.run_sync(view.lay_out, own, [objects, *self._store.history])
        if view.needs_index:
            await self._store.write_index(top, own, view.head)
        places = b"".join(bytes(path) + b"\n" for path in (objects, *self.history))
        (own / "objects/info/alternates").write_bytes(places)

    async def _ignored_files(
        self, environment: Environment, entries: dict[str, IgnoredPath], large: list[str]
    ) -> Layer:
        earlier, had = self._ignored or (None, {})

        def fill(top: Path) -> None:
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
                        environment.place(path, top, self._built)

        layer = await self.layer((entries, large), lambda top: anyio.to_thread.run_sync(fill, top))
        layer.users += 1
        if earlier:
            earlier.users -= 1
        self._ignored = layer, entries
        return layer


def _collides(tree: GitTree, path: str, is_folder: bool) -> bool:
    taken = tree.has_file(path) if is_folder else tree.get(path)
    return bool(taken) or any(map(tree.has_file, parents_of(path)))


def _to_copy(environment: Environment, tree: GitTree) -> dict[str, IgnoredPath]:
    """A tree other than the user's present one may have files where they have ignored ones."""
    entries, large = environment.survey.entries, set(environment.survey.in_place)
    if large:
        entries = {p: e for p, e in entries.items() if large.isdisjoint([p, *parents_of(p)])}
    if any(_collides(tree, root, False) for root in environment.ignored):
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
