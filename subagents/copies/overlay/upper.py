"""Reads a child's changes from the upper layer of its overlay, which need not be mounted."""

import json
import os
import stat
import sys
from collections.abc import Collection, Iterable
from io import BytesIO
from pathlib import Path
from typing import BinaryIO, NamedTuple

import anyio

from coordinator.disk import remove, replace_file
from coordinator.vcs.changes import Version
from coordinator.vcs.git import GitError
from coordinator.vcs.objects import Objects
from coordinator.vcs.paths import parents_of
from coordinator.vcs.store import Store
from coordinator.vcs.trees import GitTree, TreeEditor
from subagents.copies import outputs
from subagents.copies.checkout import ignored_among, retrying
from subagents.copies.files import is_folder, walk

RULES = ".gitignore"
LOWER = "lower.json"


class Lower(NamedTuple):
    """What a save must know about the lower layers.

    It is on disk, since a crash loses the layers.
    """

    tree: str
    hashing: str
    ignore: str
    """The patterns that lie outside the work tree."""
    rules: dict[str, str]
    """The text of each `.gitignore`."""
    brought: Collection[str]
    """The user's ignored files, and folders of dependencies and caches. They are never work."""

    def write(self, path: Path) -> None:
        replace_file(path, json.dumps(self._replace(brought=list(self.brought))).encode())


class Upper:
    """A copy's folder: the layer in `files`, and those of large ignored folders in `large`."""

    def __init__(self, store: Store, folder: Path, lower: Lower, start: GitTree) -> None:
        self.folder = folder
        self.files = folder / "files"
        self.tree = start
        """As of the last save."""
        self._store = store
        self._lower = lower
        self._start = start
        self._objects = Objects(store.folder, lower.hashing)
        self._ignored: list[str] = []
        self._saving = anyio.Lock()
        # A run is saved several times, mostly with nothing new.
        self._last_edits: tuple[set[str], dict[str, Version]] = set(), {}
        self._last_question: tuple[set[str], dict[str, str]] | None = None
        self._last_answer: set[str] = set()

    @classmethod
    async def left_in(cls, store: Store, folder: Path) -> "Upper":
        """By a process that was killed."""
        lower = Lower(*json.loads((folder / LOWER).read_bytes()))
        lower = lower._replace(brought=set(lower.brought))
        return cls(store, folder, lower, await store.tree(lower.tree))

    async def save(self) -> str:
        async with self._saving:
            return await retrying(self._save)

    async def _save(self) -> str:
        try:
            removed, present = await anyio.to_thread.run_sync(self._look)
            new = {path for path in present if not self._start.has_file(path)}
            ignored = {path for path in new if _is_within(path, self._lower.brought)}
            if asked := new - ignored:
                ignored |= await self._ignored_among(asked, removed, present)
            versions = await anyio.to_thread.run_sync(self._save_files, present - ignored)
            if (removed, versions) != self._last_edits:
                self.tree = await self._tree_with(removed, versions)
                self._last_edits = removed, versions
        except OSError as error:
            raise GitError(f"Cannot save {error.filename}: {error.strerror}") from error
        self._ignored = sorted(ignored)
        return self.tree.name

    def _look(self) -> tuple[set[str], set[str]]:
        """The paths whose lower version is covered, and the files and links."""
        removed, present, stamps = set(), set(), walk(self.files)
        for path in stamps:
            full = f"{self.files}/{path}"
            if not is_folder(stamps, path):
                removed.add(path)  # a whiteout is a device
                if stat.S_IFMT(os.lstat(full).st_mode) in (stat.S_IFREG, stat.S_IFLNK):
                    present.add(path)
            elif self._start.has_file(path) or _is_opaque(full):
                removed.add(path)
        return removed, present

    def rules(self, paths: Iterable[str], removed: set[str], present: set[str]) -> dict[str, str]:
        """The text of those of these `.gitignore` files that the overlay shows."""
        found = {}
        for path in paths:
            if path in present and not (self.files / path).is_symlink():
                with self._open(path) as file:
                    found[path] = os.fsdecode(file.read())
            elif path in self._lower.rules and not _is_within(path, removed):
                found[path] = self._lower.rules[path]
        return found

    async def _ignored_among(
        self, paths: set[str], removed: set[str], present: set[str]
    ) -> set[str]:
        """git is shown a folder of nothing but the rules, so it reads none of the child's files."""
        sketch, ignore = self.folder / "rules", self.folder / "ignore"
        wanted = {RULES, *(f"{folder}/{RULES}" for path in paths for folder in parents_of(path))}
        rules = self.rules(wanted, removed, present)
        if (paths, rules) == self._last_question:
            return self._last_answer
        remove(sketch)
        sketch.mkdir()
        for path, text in rules.items():
            replace_file(sketch / path, os.fsencode(text))
        replace_file(ignore, os.fsencode(self._lower.ignore))
        git = self._store.over(sketch, self.folder / "index", ignore)
        self._last_answer = await ignored_among(git, paths)
        self._last_question = paths, rules
        return self._last_answer

    def _open(self, path: str) -> BinaryIO:
        """A running command could swap in a link to a file that it may not read."""
        full = f"{os.path.realpath(self.files)}/{path}"
        descriptor = os.open(full, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        regular = stat.S_ISREG(os.fstat(descriptor).st_mode)
        if not regular or os.readlink(f"/proc/self/fd/{descriptor}") != full:
            os.close(descriptor)
            raise GitError(f"{path} was replaced while it was being saved")
        return open(descriptor, "rb")

    def _save_files(self, paths: set[str]) -> dict[str, Version]:
        versions = {}
        for path in paths:
            if (self.files / path).is_symlink():
                target = BytesIO(os.fsencode(os.readlink(self.files / path)))
                versions[path] = Version("120000", self._objects.add("blob", target))
                continue
            with self._open(path) as file:
                mode = "100755" if os.fstat(file.fileno()).st_mode & stat.S_IXUSR else "100644"
                old = self._start.get(path)
                blob = self._objects.add("blob", file, old.blob if old else "")
                versions[path] = Version(mode, blob)
        return versions

    async def _tree_with(self, removed: set[str], versions: dict[str, Version]) -> GitTree:
        editor = TreeEditor(self._start)
        for path in removed:
            editor.remove(path)
        for path, version in versions.items():
            editor.put(path, version)
        return await self._store.save_tree(editor)

    def as_lower(self) -> Lower:
        """After `save`: what lies beneath a copy that has this layer as its topmost lower one."""
        removed, present = self._look()
        paths = {*self._lower.rules, *(p for p in present if os.path.basename(p) == RULES)}
        return self._lower._replace(tree=self.tree.name, rules=self.rules(paths, removed, present))

    def ignored_written(self) -> list[str]:
        """After `save`."""
        return [*self._ignored, *walk(self.folder / "large")]

    def keep(self, folder: Path, named: Collection[str]) -> list[str]:
        """After `save`. It moves files out, so the overlay is of no further use."""
        brought, large = self._lower.brought, self.folder / "large"

        def wanted(paths: Iterable[str]) -> list[str]:
            # What marks a folder as a dependency or a cache lies in a lower layer.
            return [p for p in paths if p in named or not any(f in brought for f in parents_of(p))]

        kept = outputs.keep(self.files, wanted(self._ignored), named, folder)
        return sorted(kept + outputs.keep(large, wanted(walk(large)), named, folder))


def _is_within(path: str, places: Collection[str]) -> bool:
    return path in places or any(folder in places for folder in parents_of(path))


def _is_opaque(folder: str) -> bool:
    """Whether it was removed and made anew, and so hides all that lower layers have in it."""
    if sys.platform != "linux":  # only Linux has overlays
        return False
    name = "user.overlay.opaque"
    names = os.listxattr(folder, follow_symlinks=False)
    return name in names and os.getxattr(folder, name, follow_symlinks=False) == b"y"
