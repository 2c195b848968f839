"""Keeps idle copies from one run to the next, within a limit for all repositories together.

A process has its copies in a *pool*, which is a folder that it locks. A folder in a pool is
*cached* while it has a note. The note is written after the folder's last change, and removed
before its next one, so a crash never leaves a half-changed folder in the cache.
"""

import json
import marshal
import os
import shutil
import sys
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple

from coordinator.disk import FolderLock, replace_file
from subagents.copies.files import discard

POOLS = "copies-*"
_NOTE = "cached.json"
_STATE = "state"
"""In the format of `marshal`, since JSON takes several times as long for each copy's files.

It starts with a checksum, since `marshal` can crash on damaged data.
"""
_FORMAT = f"2 {sys.implementation.cache_tag}"
"""Raise the number whenever a copy is made or described in another way, to drop older ones."""
_CHECKSUM_BYTES = 4
_MOST_IDLE_SECONDS = 7 * 86_400
_SHARE_OF_FREE_SPACE = 4


class Cached(NamedTuple):
    folder: Path
    size: int
    """In bytes."""
    last_used: float


def put(folder: Path, size: int, state: dict[str, Any]) -> None:
    """Leave a folder in the cache, with what its next user must know of it."""
    note = {"format": _FORMAT, "path": os.path.realpath(folder), "size": size}
    data = marshal.dumps(state)
    with suppress(OSError):  # the disk may be full; without a note, the folder is cleared away
        (folder / _STATE).write_bytes(_checksum(data) + data)
        replace_file(folder / _NOTE, json.dumps(note).encode())


def take(folder: Path) -> Any:
    """Take a folder out of the cache, and return its state. None if it cannot be used."""
    is_cached = _read_note(folder) is not None
    (folder / _NOTE).unlink(missing_ok=True)
    if not is_cached:
        return None
    with suppress(OSError):
        saved = (folder / _STATE).read_bytes()
        checksum, data = saved[:_CHECKSUM_BYTES], saved[_CHECKSUM_BYTES:]
        if checksum == _checksum(data):
            return marshal.loads(data)
    return None


def _checksum(data: bytes) -> bytes:
    return zlib.adler32(data).to_bytes(_CHECKSUM_BYTES, "big")


def cached_in(pool: Path) -> list[Cached]:
    notes = (_read_note(note.parent) for note in pool.glob(f"*/{_NOTE}"))
    return [cached for cached in notes if cached]


def _read_note(folder: Path) -> Cached | None:
    with suppress(OSError, ValueError, LookupError, TypeError):
        note = json.loads((folder / _NOTE).read_bytes())
        # A real copy has its own path in its files, so it is of no use once the home has moved.
        if (note["format"], note["path"]) == (_FORMAT, os.path.realpath(folder)):
            return Cached(folder, int(note["size"]), (folder / _NOTE).stat().st_mtime)
    return None


def idle_pools(pools: Iterable[Path], locks: ExitStack) -> Iterator[Path]:
    """The pools that no process uses. Each stays locked until `locks` is closed."""
    for pool in list(pools):
        lock = FolderLock(pool)
        with suppress(FileNotFoundError):  # its process has just left
            if lock.try_acquire():
                locks.callback(lock.release)
                yield pool


async def drop(cached: Cached) -> None:
    (cached.folder / _NOTE).unlink(missing_ok=True)
    await discard(cached.folder)


async def trim(storages: Path, limit: int) -> None:
    """Drop what has been idle for too long, and then the oldest until the rest fits.

    `storages` has a folder for each repository. `limit` is in bytes.
    """
    with ExitStack() as locks:
        pools = idle_pools(storages.glob(f"*/{POOLS}"), locks)
        everything = [cached for pool in pools for cached in cached_in(pool)]
        free = shutil.disk_usage(storages).free + sum(cached.size for cached in everything)
        room = min(limit, free // _SHARE_OF_FREE_SPACE)
        for cached in sorted(everything, key=lambda cached: cached.last_used, reverse=True):
            if cached.size <= room and time.time() - cached.last_used < _MOST_IDLE_SECONDS:
                room -= cached.size
            else:
                await drop(cached)
