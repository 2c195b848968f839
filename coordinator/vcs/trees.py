"""Git trees in memory. Editing or comparing them costs only as much as the folders that differ.

git's own way is an index, which it reads and writes whole for each change. With thousands of items
in a project of thousands of files, that cost would grow with the product of the two.
"""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from io import BytesIO
from pathlib import Path

from coordinator.vcs.changes import ABSENT, FOLDER, SUBMODULE, Change, Version, hashing_of
from coordinator.vcs.git import Git, GitError
from coordinator.vcs.objects import Objects


@dataclass(eq=False, slots=True, weakref_slot=True)
class GitTree:
    """A folder with all that is in it. Trees share the folders that are the same."""

    name: str
    """Its hash. It is empty only while a `TreeEditor` works on it; nothing else changes a tree."""
    entries: dict[str, Version] = field(default_factory=dict, repr=False)
    folders: dict[str, "GitTree"] = field(default_factory=dict, repr=False)
    """The contents of those entries that are folders."""

    def get(self, path: str) -> Version | None:
        *above, name = path.split("/")
        folder = self
        for part in above:
            folder = folder.folders.get(part, _EMPTY)
        return folder.entries.get(name)

    def has_file(self, path: str) -> bool:
        found = self.get(path)
        return found is not None and found.mode not in (FOLDER, SUBMODULE)

    def files(self) -> dict[str, Version]:
        """Every file, link and submodule, by its path."""
        return {
            prefix + name: version
            for prefix, folder in self._walk()
            for name, version in folder.entries.items()
            if version.mode != FOLDER
        }

    def files_named(self, name: str) -> list[str]:
        return [prefix + name for prefix, folder in self._walk() if folder.has_file(name)]

    def changes_to(self, other: "GitTree") -> list[Change]:
        """The files that differ, exactly as `git diff-tree -r --no-renames` lists them."""
        absent = Version(ABSENT, "0" * len(self.name))
        found, pairs = [], [("", self, other)]
        while pairs:
            prefix, old, new = pairs.pop()
            for name in {name for name, _ in old.entries.items() ^ new.entries.items()}:
                before = absent if name in old.folders else old.entries.get(name, absent)
                after = absent if name in new.folders else new.entries.get(name, absent)
                if before != after:
                    found.append(Change(prefix + name, before, after))
                if name in old.folders or name in new.folders:
                    inner = old.folders.get(name, _EMPTY), new.folders.get(name, _EMPTY)
                    pairs.append((f"{prefix}{name}/", *inner))
        return sorted(found, key=lambda change: os.fsencode(change.path))

    def _walk(self) -> Iterator[tuple[str, "GitTree"]]:
        """Each folder, after the text that the paths in it start with."""
        waiting = [("", self)]
        while waiting:
            prefix, folder = waiting.pop()
            yield prefix, folder
            waiting += ((f"{prefix}{name}/", inner) for name, inner in folder.folders.items())


_EMPTY = GitTree("empty")


async def read_tree(git: Git, name: str) -> GitTree:
    """Read a whole tree. `Store.tree` is quicker for one that the store holds."""
    folders = {"": GitTree(name)}
    for line in await git.paths("ls-tree", "-r", "-t", "-z", name):
        header, _, path = line.partition("\t")
        mode, kind, blob = header.split()
        above, _, last = path.rpartition("/")
        folder = folders.get(above)
        if not folder or last in folder.entries:
            raise GitError(f"The git tree {name} is damaged at {path}")
        folder.entries[last] = Version(mode.lstrip("0"), blob)
        if kind == "tree":
            folder.folders[last] = folders[path] = GitTree(blob)
    return folders[""]


class TreeEditor:
    """Makes a new tree from `start`. A folder is copied when something in it first changes."""

    def __init__(self, start: GitTree) -> None:
        self.tree = start
        """With the edits so far. It may list a folder that has become empty, until it is saved."""
        self._saved_name = start.name

    def remove(self, path: str) -> None:
        """Remove a file or a whole folder, if it is there."""
        if self.tree.get(path):
            self._clear(path)

    def put(self, path: str, version: Version) -> None:
        """Add a file, in place of any file or folder that is in its way."""
        folder, name = self._clear(path)
        folder.entries[name] = version

    def apply(self, changes: Iterable[Change]) -> None:
        for change in sorted(changes, key=lambda change: not change.deletes):
            if change.deletes:
                self.remove(change.path)
            else:
                self.put(change.path, change.new)

    def save(self, git_folder: Path) -> GitTree:
        """Write the folders that have changed. Empty ones are dropped, as git does."""
        objects = Objects(git_folder, hashing_of(self._saved_name))
        edited, waiting = [], [self.tree]
        while waiting:
            above = waiting.pop()
            for name, folder in above.folders.items():
                if not folder.name:
                    edited.append((above, name, folder))
                    waiting.append(folder)
        for above, name, folder in reversed(edited):  # the inner ones first
            if folder.entries:
                folder.name = objects.add("tree", _encoded(folder), above.entries[name].blob)
                above.entries[name] = Version(FOLDER, folder.name)
            else:
                del above.entries[name], above.folders[name]
        self._saved_name = objects.add("tree", _encoded(self.tree), self._saved_name)
        self.tree.name = self._saved_name
        return self.tree

    def _clear(self, path: str) -> tuple[GitTree, str]:
        """Make room at `path`. Returns its folder, which may be changed, and its name in there."""
        *above, name = path.split("/")
        folder = self.tree = _editable(self.tree)
        for part in above:
            if part not in folder.folders:
                folder.entries[part] = Version(FOLDER, "")
            folder.folders[part] = _editable(folder.folders.get(part, _EMPTY))
            folder = folder.folders[part]
        folder.entries.pop(name, None)
        folder.folders.pop(name, None)
        return folder, name


def _editable(folder: GitTree) -> GitTree:
    return GitTree("", folder.entries.copy(), folder.folders.copy()) if folder.name else folder


def _encoded(folder: GitTree) -> BytesIO:
    """The content of a tree object."""
    rows = sorted(map(_row, folder.entries.keys(), folder.entries.values()))
    return BytesIO(b"".join([row for _, row in rows]))


@lru_cache(maxsize=20_000)  # each item in a large folder writes nearly the same rows
def _row(name: str, version: Version) -> tuple[bytes, bytes]:
    """An entry's sort key, and its bytes. git sorts a folder as if its name ended in a slash."""
    key = f"{name}/" if version.mode == FOLDER else name
    return os.fsencode(key), os.fsencode(f"{version.mode} {name}\0") + bytes.fromhex(version.blob)
