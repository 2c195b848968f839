"""Makes our folders in the system's temp folder, and clears away those that no process uses.

Each is locked while it is in use. The kernel drops the lock of a process that is killed, so any
later process can tell what was left behind.
"""

import os
import re
import shutil
import sys
import tempfile
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from coordinator.disk import FolderLock, remove

SANDBOX_FILES = ".sandbox"
"""In an agent's temp folder, this holds our own files, such as wrappers and moved caches."""

_KEPT_DAYS = 14
_RUN_PREFIX = "coordinator-"
_MARK = ".agent-folders"
"""Written once a run's folder is locked. It holds its process's `_AGENT_PREFIX`."""
_AGENT_PREFIX = f"agent-{os.urandom(4).hex()}."
_DISPOSABLE = ".tmp"
_AGENT_FOLDER = re.compile(r"agent-[0-9a-f]{8}\.\w{8}(\.tmp)?")
_SHORT_TEMP = "/tmp"
_LONGEST_TEMP = 47
"""A socket's path may have 103 bytes on macOS. Our folder takes 24 of them, and a socket of
Python's `multiprocessing` inside it takes 32."""


def _parents(*, for_sockets: bool) -> list[str]:
    """Where a new folder may be made, the best place first."""
    usual = os.path.realpath(tempfile.gettempdir())
    too_long = for_sockets and len(os.fsencode(usual)) > _LONGEST_TEMP
    # On macOS every child may write in the usual one, since Apple's tools insist on it.
    if too_long or sys.platform == "darwin":
        return [os.path.realpath(_SHORT_TEMP), usual]
    return [usual]


def _make_folder(prefix: str, *, for_sockets: bool = False) -> str:
    *better, usual = _parents(for_sockets=for_sockets)
    for parent in better:
        with suppress(OSError):  # we may be in a sandbox ourselves
            return tempfile.mkdtemp(prefix=prefix, dir=parent)
    return tempfile.mkdtemp(prefix=prefix, dir=usual)


class TempFolder:
    """A new private folder, whose `path` has no links in it.

    A `disposable` one holds only our own files. The other kind is an agent's `$TMPDIR`. What the
    agent has put there stays for two weeks, since its report may point to it.
    """

    def __init__(self, *, disposable: bool) -> None:
        self.path = _make_folder(_AGENT_PREFIX, for_sockets=not disposable)
        self._lock = FolderLock(Path(self.path))
        self._lock.try_acquire(shared=True)
        weakref.finalize(self, self._lock.release)  # in case it is never closed
        if disposable:  # only now, or another process could clear it away before it is locked
            os.rename(self.path, self.path + _DISPOSABLE)
            self.path += _DISPOSABLE

    def close(self) -> None:
        with suppress(OSError):
            _remove_our_files(Path(self.path))
        self._lock.release()


def _remove_our_files(folder: Path) -> None:
    if folder.name.endswith(_DISPOSABLE):
        remove(folder)
    else:
        remove(folder / SANDBOX_FILES)
        folder.rmdir()


@contextmanager
def run_folder() -> Iterator[Path]:
    """For the files of a run that saves no session."""
    folder = Path(_make_folder(_RUN_PREFIX))
    lock = FolderLock(folder)
    try:
        lock.try_acquire(shared=True)
        (folder / _MARK).write_text(_AGENT_PREFIX)
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        lock.release()


def agent_folders() -> list[Path]:
    """The `TempFolder`s of all this user's processes, whether they still run or not."""
    return [path for path in _own_folders("agent-") if _AGENT_FOLDER.fullmatch(path.name)]


def clear_leftovers(*, dry_run: bool = False, days: int | None = None) -> int:
    """Remove what ended processes left. Returns how many were killed runs with no session.

    `days` shortens the time for which agents' own files stay.
    """
    count = _clear_killed_runs(dry_run=dry_run)
    if dry_run:
        return count
    kept_days = _KEPT_DAYS if days is None else min(days, _KEPT_DAYS)
    expired = time.time() - kept_days * 86_400
    for path in _paths_named("agent-"):
        # Thousands may be kept, and every start comes here, so only those with work are locked.
        with suppress(OSError):
            if _has_our_files(path) or os.lstat(path).st_mtime <= expired:
                _clear_if_unused(Path(path), expired)
    return count


def _clear_if_unused(folder: Path, expired: float) -> None:
    if not (_AGENT_FOLDER.fullmatch(folder.name) and _is_ours(folder)):
        return
    with _try_lock(folder) as is_unused:
        if is_unused and folder.stat().st_mtime <= expired:
            remove(folder)
        elif is_unused and _has_our_files(str(folder)):
            _remove_our_files(folder)


def _has_our_files(folder: str) -> bool:
    ours = f"{folder}/{SANDBOX_FILES}"
    return folder.endswith(_DISPOSABLE) or os.access(ours, os.F_OK, follow_symlinks=False)


def _clear_killed_runs(*, dry_run: bool) -> int:
    """With no session there is no report either, so their agents' files go at once."""
    count = 0
    for folder in _own_folders(_RUN_PREFIX):
        with suppress(OSError, ValueError):
            prefix = (folder / _MARK).read_text()
            with _try_lock(folder) as is_unused:
                if is_unused and len(prefix) == len(_AGENT_PREFIX):
                    count += 1
                    for path in () if dry_run else [*_own_folders(prefix), folder]:
                        remove(path)
    return count


@contextmanager
def _try_lock(folder: Path) -> Iterator[bool]:
    lock = FolderLock(folder)
    try:
        yield lock.try_acquire()
    finally:
        lock.release()


def _own_folders(prefix: str) -> list[Path]:
    """What this user has in the temp folders under names that start with `prefix`."""
    return list(filter(_is_ours, map(Path, _paths_named(prefix))))


def _paths_named(prefix: str) -> list[str]:
    found = []
    with suppress(OSError):
        for parent in dict.fromkeys(_parents(for_sockets=True)):
            with suppress(OSError):
                found += [f"{parent}/{n}" for n in os.listdir(parent) if n.startswith(prefix)]
    return found


def _is_ours(path: Path) -> bool:
    try:
        return not path.is_symlink() and path.stat().st_uid == os.geteuid()
    except OSError:
        return False
