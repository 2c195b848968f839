"""A folder of backups: hard links to files, or plain copies of them.

The object store reads and compresses all that it saves, which is too slow for git's packs and for
large data. A hard link costs no time and no space, and survives when its file is deleted or
replaced. It does not survive a write in place, and it cannot reach another file system.

Each backup's name starts with its size and an underscore. Several processes may share the folder.
"""

import os
import shutil
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from coordinator.disk import remove
from coordinator.files import make_private_folder

MOST_BACKED_UP = 4 << 30
"""The most bytes of backups for files that exist. Deleted files get the same amount again."""


class Original(NamedTuple):
    path: str
    name: str
    """For its backup."""
    may_link: bool
    prefers_copy: bool


class Backups:
    def __init__(self, folder: Path, most_copied: int) -> None:
        """`most_copied` limits the bytes of the current backups that are copies, and not links."""
        self.folder = folder
        self._most_copied = most_copied
        self._current: dict[str, None] = {}
        self._former: dict[str, None] = {}
        """The backups of files that have since been changed or deleted, oldest first."""
        self._copies: set[str] = set()

    def back_up(self, originals: Iterable[Original]) -> list[str]:
        """Make these the current backups, in order. Returns the paths that did not fit."""
        on_disk = set(self._names())
        current, left_out = dict[str, None](), []
        total = copied = 0
        for original in originals:
            name, size = original.name, _size_of(original.name)
            fits = total + size <= MOST_BACKED_UP
            if fits and name not in on_disk:
                fits = self._add(original, may_copy=copied + size <= self._most_copied)
            if fits:
                current[name] = None
                total += size
                if original.prefers_copy or name in self._copies:
                    copied += size
            elif os.path.lexists(original.path):
                left_out.append(original.path)
        unknown = on_disk - self._former.keys() - self._current.keys()
        by_age = [*unknown, *self._former, *self._current]
        self._former = {name: None for name in by_age if name in on_disk and name not in current}
        self._current = current
        self._drop_oldest()
        return left_out

    def is_empty(self) -> bool:
        return not self._names()

    def keep_only(self, names: Collection[str]) -> None:
        """Remove all other backups. Nobody else may be using the folder."""
        for name in self._names():
            if name not in names:
                remove(self.folder / name)

    def _names(self) -> list[str]:
        return os.listdir(self.folder) if self.folder.is_dir() else []

    def _add(self, original: Original, *, may_copy: bool) -> bool:
        make_private_folder(self.folder)
        backup = self.folder / original.name
        if original.may_link and not (original.prefers_copy and may_copy):
            with suppress(OSError):  # the home may be on another file system
                os.link(original.path, backup, follow_symlinks=False)
                return True
        if not may_copy:
            return False
        unfinished = self.folder / f"{original.name}.{os.getpid()}"
        try:
            shutil.copyfile(original.path, unfinished, follow_symlinks=False)
            os.replace(unfinished, backup)
        except OSError:
            unfinished.unlink(missing_ok=True)
            return False
        self._copies.add(original.name)
        return True

    def _drop_oldest(self) -> None:
        if sum(map(_size_of, self._former)) <= MOST_BACKED_UP:
            return
        # A file that is written in place gets many names, which take its space only once.
        counted = {self._inode_of(name) for name in self._current}
        total = 0
        for name in reversed(list(self._former)):
            inode = self._inode_of(name)
            if inode in counted:
                continue
            total += _size_of(name)
            if total <= MOST_BACKED_UP:
                counted.add(inode)
            else:
                remove(self.folder / name)
                del self._former[name]

    def _inode_of(self, name: str) -> int:
        try:
            return (self.folder / name).lstat().st_ino
        except FileNotFoundError:
            return 0


def _size_of(name: str) -> int:
    size = name.partition("_")[0]
    return int(size) if size.isdecimal() else 0
