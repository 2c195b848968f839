"""Finds what changed in a folder since the last look, and saves the new contents.

git's own scan will not do here: it sees neither modes nor empty folders, and costs a process even
when nothing changed. `walker.py` finds the files, and their contents go into the same kind of store
that merges use.
"""

import os
import stat
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

import anyio

from coordinator.files import is_settled, stamp_of
from coordinator.generated import PYTHON_CACHE
from coordinator.transcript.messages import Json
from coordinator.undo import walker
from coordinator.undo.coverage import IgnoreRules
from coordinator.undo.listing import FileState, Listing
from coordinator.undo.own_files import OwnFiles
from coordinator.undo.walker import TooLarge, Walk, Walker
from coordinator.vcs.changes import NOTHING, UNSAVED, Change, Version
from coordinator.vcs.objects import blob_name
from coordinator.vcs.paths import look_at, parents_of, with_parents
from coordinator.vcs.store import Store

MOST_BYTES = 500 << 20
LARGEST_FILE = 50 << 20
LARGEST_IGNORED_FILE = 1 << 20

LEFT_OUT = Version("40000", UNSAVED)

_BATCH = 16 << 20
_UNSURE = 0

_Found: TypeAlias = dict[str, os.stat_result]
_Known: TypeAlias = tuple[int, str, str]
"""A file's stamp, mode and content."""


class Scanner:
    """Scans a folder for changes. Only one scan may run at a time.

    A scan that fails or is cancelled does not change what the scanner knows about the files.
    """

    def __init__(self, top: Path, home: Path, own: OwnFiles, store: Store, saved: Json) -> None:
        self._top = str(top)
        self._own = own
        self._store = store
        self.known: dict[str, _Known] = saved.get("files", {})
        self._rules = IgnoreRules(self._top, saved.get("rules", {}))
        self.walker = Walker(self._top, home, self._rules, saved.get("folders", {}))
        self._named: set[str] = set()
        """The paths that calls have named. Walks cover them too, even in an ignored folder."""
        self._bytes = 0
        """An upper bound on the total size of the saved files."""
        self.updated: set[str] = set()
        """The paths whose part of `state` has changed. Whoever saves the state may clear it."""
        self.large: Listing = {}
        """The files that are too large to save."""
        self.cost = 0.0
        """The CPU seconds of the last walk."""

    def state(self) -> Json:
        return {"files": self.known, "rules": self._rules.files, "folders": self.walker.entered}

    def close(self) -> None:
        self.walker.reset()

    def version(self, path: str) -> Version:
        return Version(*self.known[path][1:]) if path in self.known else NOTHING

    def is_ignored(self, path: str) -> bool:
        if path in self.walker.tracked:
            return False
        in_ignored_folder = any(self._rules.ignores(folder, "/") for folder in parents_of(path))
        return in_ignored_folder or self._rules.ignores(path)

    async def scan(self, also: Collection[str], *, by_user: bool) -> list[Change]:
        """Scan the whole folder. `by_user` says that no command has run since the last scan."""
        began = time.time_ns()
        self._named.update(also)
        try:
            walk, gone = await anyio.to_thread.run_sync(self._walk, by_user)
            changes = await self._update(walk.found, gone, began)
        except BaseException:
            self.walker.reset()  # the watcher would not name these changes again
            raise
        outdated = walk.covered(self.large).union(gone, walk.found.keys() & self.large.keys())
        self.large = {path: state for path, state in self.large.items() if path not in outdated}
        for path, info in walk.found.items():
            if info.st_size > LARGEST_IGNORED_FILE and self.version(path).blob.startswith(UNSAVED):
                self.large[path] = FileState.of(info)
        return changes

    async def look(self, paths: Collection[str]) -> list[Change]:
        began = time.time_ns()
        self._named.update(paths)
        found = await anyio.to_thread.run_sync(look_at, self._top, paths)
        return await self._update(found, [path for path in paths if path not in found], began)

    def _walk(self, by_user: bool) -> tuple[Walk, list[str]]:
        """What is in the parts that may have changed, and the known paths that are gone."""
        started = time.thread_time()
        walk, changed_folders = self.walker.walk(by_user=by_user)
        self.updated |= changed_folders
        walk.found |= look_at(self._top, self._named)
        if not self._is_within_limits(walk):
            if walk.is_whole:
                raise TooLarge(f"it holds over {MOST_BYTES >> 20} MB")
            self.walker.reset()
            return self._walk(by_user)

        gone, left_out = [], self.walker.left_out
        for path in (walk.covered(self.known) | self._named) - walk.found.keys():
            places = with_parents([path])
            if path not in self.known or not walk.unreadable.isdisjoint({"", *places}):
                continue
            if left_out.isdisjoint(places) or path in self.walker.tracked or path in self._named:
                gone.append(path)
            else:  # no longer watched, so its saved version would go out of date
                del self.known[path]
                self.updated.add(path)
        self._named = {path for path in self._named if not left_out.isdisjoint(parents_of(path))}
        self.cost = time.thread_time() - started
        return walk, gone

    def _is_within_limits(self, walk: Walk) -> bool:
        """After a walk of some parts, False means only that the whole must be counted again."""
        sizes = (
            info.st_size for path, info in walk.found.items() if self._fits(path, info.st_size)
        )
        if walk.is_whole:
            self._bytes = sum(sizes)
            return self._bytes <= MOST_BYTES
        self._bytes += sum(sizes)
        return self._bytes <= MOST_BYTES and len(self.known) + len(walk.found) <= walker.MOST_FILES

    def _fits(self, path: str, size: int) -> bool:
        if size <= LARGEST_IGNORED_FILE:
            return True
        # One that is saved may grow, or its earlier content could not be put back.
        wanted = path in self.walker.tracked or self.version(path).blob[:1] not in ("", UNSAVED)
        return size <= LARGEST_FILE and (wanted or not self._rules.ignores(path))

    async def _update(self, found: _Found, gone: Iterable[str], began: int) -> list[Change]:
        known, fresh = self.known, dict[str, _Known]()
        stale = [
            (path, info)
            for path, info in found.items()
            if not self._is_as_known(path, info) and f"{self._top}/{path}" not in self._own
        ]
        while stale:
            if contents := await anyio.to_thread.run_sync(self._read, stale, fresh, began):
                await self._store.add(contents)
        changes = [Change(path, self.version(path), NOTHING) for path in gone if path in known]
        changes += [Change(p, self.version(p), Version(*new[1:])) for p, new in fresh.items()]
        known.update(fresh)
        for change in changes:
            if change.deletes:
                del known[change.path]
            self.updated.add(change.path)
        return [change for change in changes if _matters(change)]

    def _is_as_known(self, path: str, info: os.stat_result) -> bool:
        if path not in self.known:
            return False
        stamp, mode, blob = self.known[path]
        if stat.S_ISDIR(info.st_mode):
            return (mode, blob) == self._folder_version(path, info)
        return stamp == stamp_of(info)

    def _folder_version(self, path: str, info: os.stat_result) -> tuple[str, str]:
        return (f"{info.st_mode:o}", "") if self.walker.entered.get(path, True) else LEFT_OUT

    def _read(
        self, stale: list[tuple[str, os.stat_result]], fresh: dict[str, _Known], began: int
    ) -> list[bytes]:
        """Takes a batch off `stale`, and returns the contents that are new."""
        contents, size = {}, 0
        while stale and size < _BATCH:
            path, info = stale.pop()
            mode, blob = f"{info.st_mode:o}", UNSAVED + FileState.of(info).name
            if stat.S_ISDIR(info.st_mode):
                mode, blob = self._folder_version(path, info)
            elif (data := self._content(path, info)) is not None:
                blob = blob_name(data)
                if blob != self.version(path).blob:
                    contents[blob], size = data, size + len(data)
            sure = is_settled(info.st_ctime_ns, began) and not stat.S_ISDIR(info.st_mode)
            fresh[path] = stamp_of(info) if sure else _UNSURE, mode, blob
        return list(contents.values())

    def _content(self, path: str, info: os.stat_result) -> bytes | None:
        whole = f"{self._top}/{path}"
        with suppress(OSError):
            if stat.S_ISLNK(info.st_mode):
                return os.readlink(os.fsencode(whole))
            if stat.S_ISREG(info.st_mode) and self._fits(path, info.st_size):
                flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
                with open(os.open(whole, flags), "rb", buffering=0) as file:
                    return file.readall()
        return None


def _matters(change: Change) -> bool:
    if change.old == LEFT_OUT:  # its loss is worth a word, even if nothing can bring it back
        return change.deletes and PYTHON_CACHE not in change.path
    return change.old != change.new and not (change.adds and change.new == LEFT_OUT)
