"""The files of one tree in memory, to tell quickly whether a change applies to it as it is."""

from collections import Counter
from collections.abc import Iterable

from coordinator.vcs.paths import parents_of
from coordinator.vcs.store import Change, Store, Version, files_in


class FileListing:
    """Lists one tree at a time. It moves to the next by a diff, so only the first is read whole.

    Whoever uses it holds the storage's lock.
    """

    def __init__(self, store: Store) -> None:
        self.tree = ""
        """The tree that it lists. Empty while it has changes that are in no saved tree."""
        self._store = store
        self._files: dict[str, Version] = {}
        self._files_inside: Counter[str] = Counter()

    async def move_to(self, tree: str) -> None:
        if not self.tree:
            await self._read(tree)
        elif tree != self.tree:
            self.apply(await self._store.changes(self.tree, tree))
        self.tree = tree

    def apply(self, changes: Iterable[Change]) -> None:
        self.tree = ""
        for change in changes:
            count = (not change.deletes) - (change.path in self._files)
            if change.deletes:
                self._files.pop(change.path, None)
            else:
                self._files[change.path] = change.new
            for folder in parents_of(change.path) if count else ():
                self._files_inside[folder] += count

    def has_result_of(self, change: Change) -> bool:
        """Whether the file is already as the change leaves it."""
        return self._files.get(change.path) == (None if change.deletes else change.new)

    def fits(self, change: Change) -> bool:
        """Whether the file is still as the change found it, so that no merge is needed."""
        if not change.adds:
            return self._files.get(change.path) == change.old
        in_the_way = any(path in self._files for path in (change.path, *parents_of(change.path)))
        return not in_the_way and not self._files_inside[change.path]

    async def _read(self, tree: str) -> None:
        git = self._store.over(self._store.folder, self._store.folder / "no-index")
        self._files = await files_in(git, tree)
        self._files_inside = Counter(folder for path in self._files for folder in parents_of(path))
