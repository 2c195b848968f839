"""The parts of a commit that a branch's children do not see.

A submodule is an empty folder to them. A partial clone, such as one made with `--filter=blob:none
--sparse`, lacks the contents of the files outside its checkout. Children work on a tree without
those files, so that nothing must be fetched, and each commit gets the files back.
"""

from collections.abc import Sequence
from typing import NamedTuple

from coordinator.vcs.changes import SUBMODULE, Change
from coordinator.vcs.paths import parents_of, with_parents
from subagents.merging.repository import Repository


class Unfetched(NamedTuple):
    """The files of a commit that `Repository.tree_of` leaves out."""

    files: set[str]
    with_folders: set[str]


async def unfetched_in(repository: Repository, commit: str) -> Unfetched:
    """The caller holds the lock."""
    store, files = repository.storage.store, set[str]()
    if store.is_partial_clone:
        seen = await repository.tree_of(commit)
        changes = await store.changes(await repository.whole_tree_of(commit), seen)
        files = {change.path for change in changes}
    return Unfetched(files, with_parents(files))


def overwriting_unseen(changes: Sequence[Change], unfetched: Unfetched) -> list[str]:
    """The written paths that would replace a submodule, an unfetched file or its folder."""
    submodules = {change.path for change in changes if change.old.mode == SUBMODULE}

    def overwrites(path: str) -> bool:
        if path in submodules or path in unfetched.with_folders:
            return True
        return any(parent in submodules or parent in unfetched.files for parent in parents_of(path))

    return [change.path for change in changes if not change.deletes and overwrites(change.path)]


async def with_unfetched(repository: Repository, commit: str, trees: Sequence[str]) -> list[str]:
    """Put the unfetched files of `commit` back into each tree. The first is its `tree_of`."""
    store = repository.storage.store
    if not store.is_partial_clone:
        return list(trees)
    whole = await repository.whole_tree_of(commit)
    restored = await store.changes(trees[0], whole)
    return [await store.with_changes(tree, restored) for tree in trees]
