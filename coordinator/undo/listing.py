"""Lists the files of git's folders and of ignored data, cheaply enough to do it for each command.

Only the folders in which the watcher has seen a change are read again.

Without a watcher, the listing is approximate. Adding, removing or replacing a file changes its
folder's time, so one `stat` of a folder can stand for all of its files. Only a write in place
escapes that. To notice those as well, a limited number of files is looked at each time, the ones
nearest to the top first.
"""

import os
import stat
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeAlias

from coordinator.files import is_settled, stamp_of
from coordinator.vcs.paths import parents_of
from coordinator.watcher import Watcher

ALWAYS_CHECKED = 300
"""Without a watcher, how many files under a root are looked at each time."""
MOST_FOLDERS = 2_000


class FileState(NamedTuple):
    """What `stat` says of a file. For a folder, only the mode is kept.

    ctime is left out, because making a hard link changes it.
    """

    mode: int
    inode: int = 0
    size: int = 0
    modified: int = 0

    @staticmethod
    def of(info: os.stat_result) -> "FileState":
        if stat.S_ISDIR(info.st_mode):
            return FileState(info.st_mode)
        return FileState(info.st_mode, info.st_ino, info.st_size, info.st_mtime_ns)

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def name(self) -> str:
        """The name of this version of the file, which its backup gets."""
        return f"{self.size}_{self.inode}_{self.modified}"


Listing: TypeAlias = dict[str, FileState]
"""Files and folders, by their absolute paths."""


def listing_from(saved: Mapping[str, Sequence[int]]) -> Listing:
    return {path: FileState(*state) for path, state in saved.items()}


def state_at(path: str) -> FileState | None:
    try:
        return FileState.of(os.lstat(path))
    except OSError:
        return None


class _Folder(NamedTuple):
    stamp: int | None
    """None if the folder could still change without getting a new stamp."""
    entries: Listing
    folders: list[str]


class Lister:
    def __init__(self, leaves_out: Callable[[str, FileState], bool], most_files: int) -> None:
        self._leaves_out = leaves_out
        self._most_files = most_files
        self._folders: dict[str, _Folder] = {}
        self._watcher = Watcher()
        self.listing: Listing = {}
        self.too_large: set[str] = set()
        """The roots that did not fit in the limits. They are not tried again."""

    def list_all(self, roots: Sequence[str]) -> Listing:
        """The roots and all that they hold. No link is followed.

        If nothing has changed, it returns the same object as last time.
        """
        roots = [root for root in roots if root not in self.too_large]
        changed = self._watcher.changes(roots)
        if changed is None:
            if self._watcher.is_watching:  # its watches are set while reading
                self._folders = {}
        elif changed:
            self._forget(changed)
        else:
            return self.listing

        listing, folders = Listing(), dict[str, _Folder]()
        for root in roots:
            self._add_root(root, listing, folders)
        self._folders = folders
        if listing != self.listing:
            self.listing = listing
        return self.listing

    def close(self) -> None:
        self._watcher.reset()

    def _forget(self, changed: set[str]) -> None:
        """Drop each cached folder that is a changed path, is its parent, or is inside it."""
        holders = set(map(os.path.dirname, changed))
        self._folders = {
            path: folder
            for path, folder in self._folders.items()
            if path not in holders and changed.isdisjoint((path, *parents_of(path)))
        }

    def _add_root(self, root: str, listing: Listing, folders: dict[str, _Folder]) -> None:
        self._watcher.watch(root)
        state = state_at(root)
        if state is None:
            return
        found, seen = {root: state}, dict[str, _Folder]()
        waiting = deque([root] if state.is_folder else [])
        # git's loose objects are counted apart, or they would use up the checks of its refs.
        checks_left = {"loose objects": ALWAYS_CHECKED, "other": ALWAYS_CHECKED}
        while waiting:
            path = waiting.popleft()
            folder = self._folders.get(path)
            kind = "loose objects" if path[:-2].endswith("/objects/") else "other"
            is_approximate = not self._watcher.is_watching
            if folder and is_approximate and len(folder.entries) <= checks_left[kind]:
                checks_left[kind] -= len(folder.entries)
                folder = None
            try:
                folder = self._read(path, folder)
            except OSError:
                continue
            seen[path] = folder
            found.update(folder.entries)
            waiting.extend(folder.folders)
            too_many_files = len(listing) + len(found) > self._most_files
            if too_many_files or len(folders) + len(seen) > MOST_FOLDERS:
                self.too_large.add(root)
                return
        listing.update(found)
        folders.update(seen)

    def _read(self, path: str, earlier: _Folder | None) -> _Folder:
        if earlier and self._watcher.is_watching:
            return earlier
        now, info = time.time_ns(), os.lstat(path)
        if earlier and earlier.stamp == stamp_of(info):
            return earlier
        entries = Listing()
        with os.scandir(path) as found:
            for entry in found:
                self._watcher.watch(entry.path)
                with suppress(FileNotFoundError):
                    state = FileState.of(entry.stat(follow_symlinks=False))
                    if not self._leaves_out(entry.path, state):
                        entries[entry.path] = state
                if len(entries) > self._most_files:
                    break
        stamp = stamp_of(info) if is_settled(info.st_ctime_ns, now) else None
        return _Folder(stamp, entries, [path for path, state in entries.items() if state.is_folder])
