"""Combines children's changes into one tree. It is worked out in the store, and writes no file."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias, cast, get_args

from coordinator.vcs.changes import Change
from coordinator.vcs.paths import is_forbidden, parents_of
from coordinator.vcs.store import Store
from coordinator.vcs.trees import GitTree, TreeEditor
from subagents.merging.entries import ApprovalReason, Held, RefusalCause, Refused, Work
from subagents.merging.storage import CopyStorage

Candidates: TypeAlias = Mapping[str, Sequence[Work]]
"""What is to be merged, under any key. Each has what a child built on, and then its own work."""


HeldCause: TypeAlias = Literal["held", "newly_held", "on_held", "on_rejected"]
"""`newly_held` work goes back to its child once. `on_held` work builds on another's held work."""


class MergeRefusal(NamedTuple):
    cause: RefusalCause | ApprovalReason | HeldCause
    paths: list[str]
    detail: str = ""
    """How the check failed: one line, and then the end of its output. Or why it is held."""

    def entry_for(self, child: str) -> Refused | Held | None:
        """The ledger's entry for it, which follows from the type of its cause."""
        if self.cause in get_args(RefusalCause):
            return Refused(child, cast(RefusalCause, self.cause), self.paths, self.detail)
        if self.cause in get_args(ApprovalReason):
            return Held(child, cast(ApprovalReason, self.cause), self.paths)
        return None  # for a `HeldCause`, the ledger has the reasons already


Vet: TypeAlias = Callable[[list[Change]], Awaitable[MergeRefusal | None]]
"""Sees each child's changes in turn. Unless it refuses them, they join the combination."""


@dataclass(slots=True)
class Combination:
    before: str
    after: str
    works: list[Work] = field(default_factory=list)
    """What `after` holds, in order. That includes the work that the children built on."""
    accepted: list[str] = field(default_factory=list)
    """The keys of the candidates that it holds."""
    refused: dict[str, MergeRefusal] = field(default_factory=dict)


async def combine(
    storage: CopyStorage, candidates: Candidates, onto: str, vet: Vet | None = None
) -> Combination:
    """Add each candidate to the tree `onto`, whole or not at all. It needs the lock."""
    result, tree = Combination(onto, onto), _GrowingTree(storage.store, onto)
    added: set[tuple[str, str]] = set()
    for key, works in candidates.items():
        steps = [work for work in works if (work.id, work.tree) not in added]
        trial = await tree.with_work(steps)
        refusal = trial if isinstance(trial, MergeRefusal) else await _vetted(trial.changes, vet)
        if refusal:
            result.refused[key] = refusal
        elif isinstance(trial, _Trial):
            tree.accept(trial)
            result.accepted.append(key)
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


class _GrowingTree:
    """A tree to which work is added piece by piece.

    Most work changes only files that no other work has changed, and needs no three-way merge.
    Such changes are collected in memory, and one tree is written for all of them.
    """

    def __init__(self, store: Store, start: str) -> None:
        self._store = store
        self._tree = start
        self._editor: TreeEditor | None = None
        """Has `_tree` with the changes that are not written yet, once some work needs that."""

    async def with_work(self, steps: Sequence[Work]) -> _Trial | MergeRefusal:
        store, steps = self._store, [work for work in steps if not work.is_empty]
        for work in steps:
            marked = await store.with_markers(work.tree, work.marked)
            if marked:
                return MergeRefusal("markers", marked)
        if len(steps) == 1:
            changes = await self._without_merge(steps[0])
            if changes is not None:
                return _Trial(changes, None)
        tree = before = await self.written()
        for work in steps:
            tree, conflicts = await add_work(store, tree, work)
            if conflicts is not None:
                return MergeRefusal("conflict", conflicts)
        return _Trial(await store.changes(before, tree), tree)

    async def _without_merge(self, work: Work) -> list[Change] | None:
        """What the work changes in this tree, or None if only a three-way merge can tell."""
        if not self._editor:
            self._editor = TreeEditor(await self._store.tree(self._tree))
        files = self._editor.tree
        changes = await self._store.changes(work.base, work.tree)
        # A file that both have deleted may have been renamed in two ways.
        needed = [c for c in changes if c.deletes or files.get(c.path) != c.new]
        return needed if all(_fits(change, files) for change in needed) else None

    def accept(self, trial: _Trial) -> None:
        if trial.tree:
            self._tree, self._editor = trial.tree, None
        elif self._editor:
            self._editor.apply(trial.changes)

    async def written(self) -> str:
        if self._editor:
            self._tree = (await self._store.save_tree(self._editor)).name
        return self._tree


def _fits(change: Change, files: GitTree) -> bool:
    """Whether the file is still as the change found it, so that no merge is needed."""
    if not change.adds:
        return files.get(change.path) == change.old
    above = filter(None, map(files.get, parents_of(change.path)))
    return not files.get(change.path) and all(version.is_folder for version in above)


async def add_work(store: Store, tree: str, work: Work) -> tuple[str, list[str] | None]:
    """The three-way merge, and its conflicts if it has any."""
    if work.is_empty:
        return tree, None
    if work.base == tree:
        return work.tree, None
    return await store.merge(work.base, tree, work.tree, with_attributes=True)
