"""Finds what changed in a folder since the last look, and saves the new contents.

git's own scan will not do here: it sees neither modes nor empty folders, and costs a process even
when nothing changed. Contents go into the same kind of store that merges use.
"""

import os
import stat
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

import anyio

from coordinator.errors import CoordinatorError
from coordinator.files import is_settled, stamp_of
from coordinator.generated import PYTHON_CACHE
from coordinator.transcript.messages import Json
from coordinator.undo.coverage import IgnoreRules
from coordinator.undo.listing import FileState, Listing
from coordinator.undo.own_files import OwnFiles
from coordinator.vcs.changes import NOTHING, UNSAVED, Change, Version
from coordinator.vcs.objects import blob_name
from coordinator.vcs.paths import NEVER_ENTERED, look_at, parents_of, with_parents
from coordinator.vcs.spelling import Spelling
from coordinator.vcs.store import Store

MOST_FILES = 50_000
MOST_BYTES = 500 << 20
LARGEST_FILE = 50 << 20
LARGEST_IGNORED_FILE = 1 << 20

LEFT_OUT = Version("40000", UNSAVED)

_BATCH = 16 << 20
_UNSURE = 0

_Found: TypeAlias = dict[str, os.stat_result]
_Known: TypeAlias = tuple[int, str, str]
"""A file's stamp, mode and content."""


class TooLarge(CoordinatorError):
    """The folder is past a limit."""


class Scanner:
    """One look at a time. A look that fails or is cancelled leaves the files known as they were."""

    def __init__(self, top: Path, home: Path, own: OwnFiles, store: Store, saved: Json) -> None:
        self._top = str(top)
        self._home = os.path.relpath(os.path.realpath(home), top)
        self._own = own
        self._store = store
        self.known: dict[str, _Known] = saved.get("files", {})
        self._rules = IgnoreRules(self._top, saved.get("rules", {}))
        self._entered: dict[str, bool] = saved.get("folders", {})
        self._tracked: frozenset[str] = frozenset()
        self._tracked_inside: tuple[set[str], list[str]] | None = None
        self._named: set[str] = set()
        """The paths that `look` was given. Walks cover them too, even in an ignored folder."""
        self.repositories: set[str] = set()
        """The folders in which a walk has found a `.git`."""
        self.left_out: set[str] = set()
        """The folders that the last walk did not enter."""
        self.large: Listing = {}
        """The files that the last walk found too large to save."""
        self.cost = 0.0
        """The CPU seconds of the last walk."""

    def state(self) -> Json:
        return {"files": self.known, "rules": self._rules.files, "folders": self._entered}

    def set_tracked(self, paths: Iterable[str]) -> None:
        """These are covered even in an ignored folder."""
        self._tracked, self._tracked_inside = frozenset(paths), None

    def version(self, path: str) -> Version:
        return Version(*self.known[path][1:]) if path in self.known else NOTHING

    def is_ignored(self, path: str) -> bool:
        if path in self._tracked:
            return False
        in_ignored_folder = any(self._rules.ignores(folder, "/") for folder in parents_of(path))
        return in_ignored_folder or self._rules.ignores(path)

    async def scan(self, also: Collection[str], *, by_user: bool) -> list[Change]:
        """The whole folder. `by_user` says that no command has run since the last time."""
        began = time.time_ns()
        found, gone = await anyio.to_thread.run_sync(self._walk, also, by_user)
        changes = await self._update(found, gone, began)
        self.large = {
            path: FileState.of(info)
            for path, info in found.items()
            if info.st_size > LARGEST_IGNORED_FILE and self.version(path).blob.startswith(UNSAVED)
        }
        return changes

    async def look(self, paths: Collection[str]) -> list[Change]:
        began = time.time_ns()
        self._named.update(paths)
        found = await anyio.to_thread.run_sync(look_at, self._top, paths)
        return await self._update(found, [path for path in paths if path not in found], began)

    def _walk(self, also: Collection[str], by_user: bool) -> tuple[_Found, list[str]]:
        started, found, entered = time.thread_time(), _Found(), dict[str, bool]()
        waiting, unreadable = [("", False)], set[str]()
        while waiting:
            folder, new_rules = waiting.pop()
            try:
                inner = self._list(folder, found)
            except OSError:
                unreadable.add(folder[:-1])
                # Or what it holds would count as new once a command has made it readable.
                entered[folder[:-1]] = self._entered.get(folder[:-1], False)
                continue
            present = f"{folder}.gitignore" in found
            new_rules |= self._rules.refresh(folder, by_user=by_user, present=present)
            for path in inner:
                enters = None if new_rules else self._entered.get(path)
                if enters is None or (by_user and not enters):
                    enters = path != self._home and not self._rules.leaves_out(path)
                entered[path] = enters
                if enters:
                    waiting.append((f"{path}/", new_rules))
        left_out = {path for path, enters in entered.items() if not enters}
        starts = tuple(f"{folder}/" for folder in left_out)
        self._named = {path for path in self._named if path.startswith(starts)}
        also = {*also, *self._named}
        tracked = map(Spelling(self._top).on_disk, self._tracked_in(left_out))
        found |= look_at(self._top, [*tracked, *also])
        gone = []
        for path in self.known.keys() - found.keys():
            places = with_parents([path])
            if "" in unreadable or not unreadable.isdisjoint(places):
                continue
            if left_out.isdisjoint(places) or path in self._tracked or path in also:
                gone.append(path)
            else:  # no longer watched, so its saved version would go out of date
                del self.known[path]
        self.left_out = left_out
        self._entered, self.cost = entered, time.thread_time() - started
        self._check_size(found)
        return found, gone

    def _list(self, folder: str, found: _Found) -> list[str]:
        inner = []
        descriptor = os.open(f"{self._top}/{folder}", os.O_RDONLY | os.O_DIRECTORY)
        try:
            with os.scandir(descriptor) as entries:
                for entry in entries:
                    if entry.name in NEVER_ENTERED:
                        if entry.name == ".git":
                            self.repositories.add(folder)
                        continue
                    try:
                        info = found[folder + entry.name] = entry.stat(follow_symlinks=False)
                    except FileNotFoundError:
                        continue
                    if stat.S_ISDIR(info.st_mode):
                        inner.append(folder + entry.name)
                    if len(found) > MOST_FILES:
                        raise TooLarge(f"it holds over {MOST_FILES:,} files")
        finally:
            os.close(descriptor)
        return inner

    def _tracked_in(self, folders: set[str]) -> list[str]:
        if not self._tracked_inside or self._tracked_inside[0] != folders:
            starts = tuple(f"{folder}/" for folder in folders - {self._home})
            self._tracked_inside = folders, [p for p in self._tracked if p.startswith(starts)]
        return self._tracked_inside[1]

    def _check_size(self, found: _Found) -> None:
        if sum(info.st_size for info in found.values()) > MOST_BYTES:
            kept = (info.st_size for path, info in found.items() if self._fits(path, info.st_size))
            if sum(kept) > MOST_BYTES:
                raise TooLarge(f"it holds over {MOST_BYTES >> 20} MB")

    def _fits(self, path: str, size: int) -> bool:
        if size <= LARGEST_IGNORED_FILE:
            return True
        # One that is saved may grow, or its earlier content could not be put back.
        wanted = path in self._tracked or self.version(path).blob[:1] not in ("", UNSAVED)
        return size <= LARGEST_FILE and (wanted or not self._rules.ignores(path))

    async def _update(self, found: _Found, gone: Iterable[str], began: int) -> list[Change]:
        known, fresh = self.known, dict[str, _Known]()
        stale = [
            (path, info)
            for path, info in found.items()
            if (old := known.get(path)) is None or old[0] != stamp_of(info)
            if f"{self._top}/{path}" not in self._own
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
        return [change for change in changes if _matters(change)]

    def _read(
        self, stale: list[tuple[str, os.stat_result]], fresh: dict[str, _Known], began: int
    ) -> list[bytes]:
        """Takes a batch off `stale`, and returns the contents that are new."""
        contents, size = {}, 0
        while stale and size < _BATCH:
            path, info = stale.pop()
            mode, blob = f"{info.st_mode:o}", UNSAVED + FileState.of(info).name
            if stat.S_ISDIR(info.st_mode):
                mode, blob = (mode, "") if self._entered.get(path, True) else LEFT_OUT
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
