"""Combines children's changes into one tree. It is worked out in the store, and writes no file."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from coordinator.vcs.git import joined
from coordinator.vcs.paths import is_forbidden, parents_of
from coordinator.vcs.store import Change, Store
from subagents.merging.entries import HoldReason, RefusalCause, Work

Candidates: TypeAlias = Mapping[str, Sequence[Work]]
"""For each child's ID, what merging it brings: the work that it built on, and then its own."""


class MergeRefusal(NamedTuple):
    cause: RefusalCause | HoldReason
    paths: list[str]
    detail: str = ""
    """How the check failed: one line, and then the end of its output."""


Vet: TypeAlias = Callable[[list[Change]], Awaitable[MergeRefusal | None]]
"""Sees each child's changes in turn. Unless it refuses them, they join the combination."""


@dataclass(slots=True)
class Combination:
    before: str
    after: str
    works: list[Work] = field(default_factory=list)
    """What `after` holds, in order. That includes the work that the children built on."""
    refused: dict[str, MergeRefusal] = field(default_factory=dict)


async def combine(
    store: Store, candidates: Candidates, onto: str, vet: Vet | None = None
) -> Combination:
    """Add each child's work to the tree `onto`, whole or not at all. It needs the lock."""
    result, tree = Combination(onto, onto), _GrowingTree(store, onto)
    added: set[tuple[str, str]] = set()
    for child, works in candidates.items():
        steps = [work for work in works if (work.id, work.tree) not in added]
        trial = await tree.with_work(steps)
        refusal = trial if isinstance(trial, MergeRefusal) else await _vetted(trial.changes, vet)
        if refusal:
            result.refused[child] = refusal
        elif isinstance(trial, _Trial):
            tree.accept(trial)
            result.works += steps
            added.update((work.id, work.tree) for work in steps)
    result.after = await tree.written()
    return result


async def _vetted(changes: list[Change], vet: Vet | None) -> MergeRefusal | None:
    if paths := [change.path for change in changes if is_forbidden(change)]:
        return MergeRefusal("forbidden", paths)
    return await vet(changes) if vet else None


class _Trial(NamedTuple):
    changes: list[Change]
    tree: str | None
    """None if the changes touch nothing that others have, and so needed no merge."""


class Touched:
    """Some paths, and the folders that they lie in."""

    def __init__(self, paths: Iterable[str] = ()) -> None:
        self._paths: set[str] = set()
        self._folders: set[str] = set()
        self.add(paths)

    def add(self, paths: Iterable[str]) -> None:
        for path in paths:
            self._paths.add(path)
            self._folders.update(parents_of(path))

    def meets(self, path: str) -> bool:
        """Whether `path` is one of them, holds one, or lies inside one."""
        return path in self._folders or not self._paths.isdisjoint([path, *parents_of(path)])


class _GrowingTree:
    """Most items of a batch change files of their own. Their tree is written once, for all."""

    def __init__(self, store: Store, start: str) -> None:
        self._store = store
        self._start = self._tree = start
        self._unwritten: list[Change] = []
        self._accepted = Touched()
        self._since = {start: Touched()}
        """What has changed between a tree that children began with and `start`."""

    async def with_work(self, steps: Sequence[Work]) -> _Trial | MergeRefusal:
        store = self._store
        for work in steps:
            if marked := await store.with_markers(work.tree, work.marked):
                return MergeRefusal("markers", marked)
        if len(steps) == 1:
            base = steps[0].base
            if base not in self._since:
                changes = await store.changes(base, self._start)
                self._since[base] = Touched(change.path for change in changes)
            since, changes = self._since[base], await store.changes(base, steps[0].tree)
            if not any(self._accepted.meets(c.path) or since.meets(c.path) for c in changes):
                return _Trial(changes, None)
        tree = before = await self.written()
        for work in steps:
            tree, conflicts = await add_work(store, tree, work)
            if conflicts is not None:
                return MergeRefusal("conflict", conflicts)
        return _Trial(await store.changes(before, tree), tree)

    def accept(self, trial: _Trial) -> None:
        self._accepted.add(change.path for change in trial.changes)
        if trial.tree:
            self._tree = trial.tree
        else:
            self._unwritten += trial.changes

    async def written(self) -> str:
        if self._unwritten:
            self._tree = await with_changes(self._store, self._tree, self._unwritten)
            self._unwritten = []
        return self._tree


async def with_changes(store: Store, tree: str, changes: Iterable[Change]) -> str:
    """`tree` with the new version of each. It needs the storage's lock."""
    git = store.over(store.folder, store.folder / "combining")
    (store.folder / "combining.lock").unlink(missing_ok=True)  # left by a killed git
    ordered = sorted(changes, key=lambda change: not change.deletes)
    entries = (f"{c.new.mode} {c.new.blob}\t{c.path}" for c in ordered)
    await git("read-tree", tree)
    await git("update-index", "-z", "--index-info", stdin=joined(entries))
    return await git.line("write-tree")


async def add_work(store: Store, tree: str, work: Work) -> tuple[str, list[str] | None]:
    """The three-way merge, and its conflicts if it has any."""
    if work.is_empty:
        return tree, None
    if work.base == tree:
        return work.tree, None
    return await store.merge(work.base, tree, work.tree, with_attributes=True)
