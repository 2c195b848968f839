"""Notices changes to the hooks and configuration in a project's subfolders.

Each child that has run a command asks when it ends, and the search goes through thousands of
folders. So children that end together share a search, and an unchanged folder is not listed again.
Once a second child has asked, a watcher says whether the folders need to be searched at all.
"""

import itertools
import os
import time
from contextlib import suppress
from typing import NamedTuple

import anyio

from coordinator.files import is_settled, stamp_of
from coordinator.generated import GENERATED_MARKS, GENERATED_NAMES
from coordinator.tools.sandbox.config_changes import CONFIGURATION, capped, change_times
from coordinator.watcher import Watcher

_MOST_FOLDERS = 5000
_MARKS = frozenset({".git", *CONFIGURATION})


class _Listing(NamedTuple):
    stamp: int | None
    """None if the folder changed so recently that another change might leave the same stamp."""
    has_configuration: bool
    is_generated: bool
    subfolders: list[str]


class NestedConfiguration:
    def __init__(self) -> None:
        self._searching = anyio.Lock(fast_acquire=True)
        self._searches_begun = 0
        self._listings: dict[str, _Listing] = {}
        self._watcher = Watcher()
        self._configured: list[str] = []
        """The subfolders in which the last search found configuration."""
        self._latest: tuple[str, int, dict[str, int]] = ("", 0, {})
        """The root, number and result of the last search that finished."""

    async def flags(self, root: str, since: int) -> list[str]:
        """What was written in subfolders from `since` on. Going by time saves a walk beforehand."""
        begun_before = self._searches_begun
        async with self._searching:
            searched, number, times = self._latest
            if searched != root or number <= begun_before:
                self._searches_begun += 1
                times = await anyio.to_thread.run_sync(self._search, root)
                self._latest = root, self._searches_begun, times
        return capped(f"{name} was written" for name in times if times[name] >= since)

    def _search(self, root: str) -> dict[str, int]:
        """When each file of configuration in a subfolder last changed."""
        changed = self._watcher.changes([root]) if self._listings else None
        if changed is None or any(map(self._may_matter, changed)):
            self._configured = self._find_configured(root)
        return {
            folder + name: at
            for folder in self._configured
            for name, at in change_times(f"{root}/{folder}").items()
        }

    def _may_matter(self, path: str) -> bool:
        """Whether a change at this path could change which folders have configuration."""
        name = os.path.basename(path)
        is_mark = name in _MARKS or name in GENERATED_MARKS
        return is_mark or f"{path}/" in self._listings or os.path.isdir(path)

    def _find_configured(self, root: str) -> list[str]:
        found, listings, queue = [], {}, [""]
        for folder in itertools.islice(queue, _MOST_FOLDERS):
            path = f"{root}/{folder}"
            self._watcher.watch(path.rstrip("/"))
            with suppress(OSError):
                listing = listings[path] = _list(path, self._listings.get(path))
                if folder and listing.has_configuration:
                    found.append(folder)
                if not (folder and listing.is_generated):
                    queue += [f"{folder}{name}/" for name in listing.subfolders]
        self._listings = listings
        return found

    def close(self) -> None:
        self._watcher.reset()


def _list(path: str, earlier: _Listing | None) -> _Listing:
    now, info = time.time_ns(), os.stat(path)
    if earlier and earlier.stamp == stamp_of(info):
        return earlier
    with os.scandir(path) as entries:
        is_folder = {entry.name: entry.is_dir(follow_symlinks=False) for entry in entries}
    names = is_folder.keys() - _MARKS - GENERATED_NAMES
    return _Listing(
        stamp_of(info) if is_settled(info.st_ctime_ns, now) else None,
        has_configuration=not _MARKS.isdisjoint(is_folder),
        is_generated=not GENERATED_MARKS.isdisjoint(is_folder),
        subfolders=sorted(name for name in names if is_folder[name]),
    )
