"""Tells exactly which files of a copy have changed, and copies files cheaply."""

import ctypes
import fcntl
import os
import shutil
import stat
import sys
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

import anyio

from coordinator.disk import remove
from coordinator.files import content_stamp_of, stamp_of
from coordinator.vcs.paths import with_parents
from coordinator.vcs.spelling import Spelling

Stamps: TypeAlias = dict[str, int]
"""For each path below a folder, a number that changes with it. A folder's is negative."""

_FICLONE = 0x40049409
_CLONE_NOFOLLOW = 1
_BLOCK = 512
_SMALL_FILE = 16_384
"""Most files are no larger, and for them a clone or `shutil` costs more than the bytes do."""


def signed_stamp(info: os.stat_result) -> int:
    """A path's entry in `Stamps`. A folder's is only its mode, since its files have their own."""
    if stat.S_ISDIR(info.st_mode):
        return -info.st_mode
    return abs(stamp_of(info))


def room_of(info: os.stat_result) -> int:
    """The bytes that a file takes on its disk."""
    return info.st_blocks * _BLOCK


def is_folder(stamps: Stamps, path: str) -> bool:
    return stamps.get(path, 0) < 0


def walk(top: Path, unopened: Collection[str] = ()) -> Stamps:
    """All of a copy but its `.git`, and what the `unopened` folders hold. No link is followed."""
    return walk_inside(top, [""], unopened)


def walk_inside(top: Path, folders: Iterable[str], unopened: Collection[str] = ()) -> Stamps:
    """What these folders of a copy hold."""
    found: Stamps = {}
    queue = list(folders)
    for folder in queue:
        try:
            descriptor = _open_folder(f"{top}/{folder}".rstrip("/"))
        except (FileNotFoundError, NotADirectoryError):  # a running command has just removed it
            continue
        try:
            prefix = f"{folder}/" if folder else ""
            for name in os.listdir(descriptor):
                try:
                    info = os.lstat(name, dir_fd=descriptor)
                    if not info.st_mode & stat.S_IRUSR:  # or no save could read it
                        os.chmod(name, info.st_mode | stat.S_IRUSR, dir_fd=descriptor)
                        info = os.lstat(name, dir_fd=descriptor)
                except FileNotFoundError:
                    continue
                if (path := prefix + name) != ".git":
                    found[path] = stamp = signed_stamp(info)
                    if stamp < 0 and path not in unopened:
                        queue.append(path)
        except FileNotFoundError:
            continue
        finally:
            os.close(descriptor)
    return found


def _open_folder(path: str) -> int:
    mode = os.lstat(path).st_mode
    if stat.S_ISDIR(mode) and mode & stat.S_IRWXU != stat.S_IRWXU:
        os.chmod(path, mode | stat.S_IRWXU)  # or its files would pass for deleted
    return os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)


def measure(top: Path) -> tuple[int, int]:
    """A number that changes with any file below `top`, and the room that they all take.

    The number stays the same when a file gets another hard link.
    """
    fingerprint = room = 0
    queue = [str(top)]
    for folder in queue:
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                info = entry.stat(follow_symlinks=False)
                fingerprint += content_stamp_of(info)
                room += room_of(info)
                if stat.S_ISDIR(info.st_mode):
                    queue.append(entry.path)
    return fingerprint + os.lstat(top).st_mtime_ns, room


def differences(old: Stamps, new: Stamps) -> set[str]:
    changed = {path for path, stamp in new.items() if old.get(path) != stamp}
    added = sum(path not in old for path in changed)
    return changed if len(new) - added == len(old) else changed | (old.keys() - new.keys())


def restamp(top: Path, paths: Iterable[str], stamps: Stamps) -> None:
    """Bring the stamps of these paths and their folders up to date, as `walk` would find them."""
    for path in map(Spelling(top).on_disk, with_parents(paths)):
        try:
            stamps[path] = signed_stamp(os.lstat(f"{top}/{path}"))
        except (FileNotFoundError, NotADirectoryError):
            stamps.pop(path, None)


def mark_time(marker: Path) -> None:
    """Return once the clock that stamps files has moved on, so that any later write shows."""
    marker.touch()
    began = marker.stat().st_ctime_ns
    while marker.stat().st_ctime_ns == began:
        time.sleep(0.001)
        marker.touch()


def clone(source: str, target: str) -> bool:
    """Make `target` share the blocks of the regular file `source`, if the file system can."""
    if sys.platform == "darwin":
        names = os.fsencode(source), os.fsencode(target)
        return bool(ctypes.CDLL(None).clonefile(*names, _CLONE_NOFOLLOW) == 0)
    with open(source, "rb", 0) as old, open(target, "xb", 0) as new, suppress(OSError):
        fcntl.ioctl(new, _FICLONE, old.fileno())
        return True
    return False


def copy_file(source: str, target: str) -> None:
    """With its mode and times. Never a hard link, through which a write would reach `source`."""
    with open(source, "rb", 0) as old:
        info = os.fstat(old.fileno())
        if info.st_size <= _SMALL_FILE:
            with open(target, "xb") as new:
                new.write(old.readall())
        elif not clone(source, target):
            shutil.copyfile(source, target)
        info = os.fstat(old.fileno())  # again, so that the time is never older than the content
    os.chmod(target, info.st_mode & 0o777)
    os.utime(target, ns=(info.st_atime_ns, info.st_mtime_ns))


def clone_all(source: Path, target: Path, paths: Iterable[str]) -> bool:
    """Clone the regular files among `paths` until one cannot be. Returns whether any was."""
    cloned = False
    for path in paths:
        old, new = f"{source}/{path}", f"{target}/{path}"
        with suppress(OSError):
            if stat.S_ISREG(mode := os.lstat(old).st_mode):
                os.makedirs(os.path.dirname(new), exist_ok=True)
                if not clone(old, new):
                    break
                os.chmod(new, 0o755 if mode & stat.S_IXUSR else 0o644)
                os.utime(new)
                cloned = True
    return cloned


async def discard(*folders: Path) -> None:
    """Remove folders of many files."""
    if not any(map(os.path.lexists, folders)):
        return
    with anyio.CancelScope(shield=True):
        # It takes half the CPU of `remove`, which is left with what is read-only.
        await anyio.run_process(["rm", "-rf", *folders], check=False, env={})
        for folder in folders:
            await anyio.to_thread.run_sync(remove, folder)
