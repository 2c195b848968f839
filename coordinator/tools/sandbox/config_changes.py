"""Notices changes to files that make other programs run code, which Landlock cannot carve out."""

import glob
import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from typing import TypeAlias

from coordinator.files import stamp_of
from coordinator.generated import GENERATED_NAMES
from coordinator.tools.sandbox.layers import within
from coordinator.tools.sandbox.policy import AGENT_CONFIGURATION

Snapshot: TypeAlias = dict[str, int]

_GIT = ("hooks", "config", "config.worktree", "commondir")
_HISTORY = ("HEAD", "packed-refs", "refs/heads", "refs/stash", "refs/tags")
CONFIGURATION = (".husky", ".githooks", *AGENT_CONFIGURATION)
STATE = GENERATED_NAMES | {"sessions", "worktrees", "projects"}
"""Folders that agents fill as they run."""
_MOST_ENTRIES = 2000
_MOST_FLAGS = 20


def snapshot(root: str, history: bool = False) -> Snapshot:
    """The stamps of the configuration. With `history`, also of git's branches, tags and stash."""
    return stamps_of(root, _watched_names(root, history))


def stamps_of(root: str, names: Iterable[str]) -> Snapshot:
    """The stamps of the files with these names, and of those beneath."""
    return {name: stamp_of(info) for name, info in _files_at(root, names).items()}


def change_times(root: str) -> dict[str, int]:
    """When each file of the configuration last changed, by the clock of `file_time`."""
    files = _files_at(root, _watched_names(root))
    return {name: files[name].st_ctime_ns for name in sorted(files)}


def _watched_names(root: str, history: bool = False) -> list[str]:
    modules = glob.glob(".git/modules/*", root_dir=root)
    git = [f"{folder}/{name}" for folder in (".git", *modules) for name in _GIT]
    if history:
        git += [f".git/{name}" for name in _HISTORY]
    if os.path.isfile(f"{root}/.git"):
        git.append(".git")
    return [*git, *CONFIGURATION]


def _files_at(root: str, names: Iterable[str]) -> dict[str, os.stat_result]:
    found = {}
    for top in names:
        queue = [top]
        for name in queue:
            with suppress(OSError):
                info = os.stat(f"{root}/{name}")
                if not stat.S_ISDIR(info.st_mode):
                    found[name] = info
                elif len(queue) < _MOST_ENTRIES:
                    entries = sorted(set(os.listdir(f"{root}/{name}")) - STATE)
                    queue += (f"{name}/{e}" for e in entries if not e.endswith(".sample"))
    return found


def flags(before: Snapshot, after: Snapshot) -> list[str]:
    return capped(
        f"{name} was {'removed' if name not in after else 'changed' if name in before else 'added'}"
        for name in sorted(before.keys() | after.keys())
        if before.get(name) != after.get(name)
    )


def file_time(folder: str) -> int:
    """Now, by the clock that stamps files, which lags behind the system's."""
    os.utime(folder)
    return os.stat(folder).st_ctime_ns


def capped(found: Iterable[str]) -> list[str]:
    lines = list(found)
    if len(lines) > _MOST_FLAGS:
        lines[_MOST_FLAGS:] = [f"{len(lines) - _MOST_FLAGS} more configuration files changed"]
    return lines


def configuration_among(paths: Iterable[str], top: str, root: str) -> list[str]:
    linked = [
        os.path.realpath(link).casefold()
        for folder in {top, root}
        for name in (".git/hooks", *CONFIGURATION)
        if os.path.islink(link := f"{folder}/{name}")
    ]
    return [
        path
        for path in paths
        if not {*path.casefold().split("/")}.isdisjoint(CONFIGURATION)
        or any(within(f"{top}/{path}".casefold(), target) for target in linked)
    ]
