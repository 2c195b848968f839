"""File operations that stay right when the process is killed, or another one runs beside it."""

import errno
import os
import shutil
from pathlib import Path

import anyio

from coordinator.files import atomic_write, make_private_folder, sync_file
from coordinator.locks import try_lock


def save_file(path: Path, data: bytes) -> None:
    """Replace a file in one step, so that it survives a power cut."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path, 0o666) as file:
        file.write(data)
    sync_path(path.parent)


def replace_file(path: Path, data: bytes) -> None:
    """Replace a file in one step, without a sync. For files that can be made again."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path, 0o666, sync=False) as file:
        file.write(data)


def append_line(path: Path, line: bytes, *, sync: bool) -> None:
    """Add `line` and a newline to a private file, which is made if it is missing.

    Several processes may append at once. A line that a crash cut short is ended first, so that it
    does not spoil this one. Readers must skip such lines, and empty ones.

    With `sync`, this line and all before it survive a power cut.
    """
    new_folders = make_private_folder(path.parent)
    descriptor = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
    try:
        data = line + b"\n"
        size = os.fstat(descriptor).st_size
        if size == 0:
            # Also without `sync`: a later call with it cannot tell that these names are new.
            for new in (*new_folders, path):
                sync_path(new.parent)
        elif os.pread(descriptor, 1, size - 1) != b"\n":
            data = b"\n" + data
        # A second write for the rest could land after another process's line.
        if os.write(descriptor, data) < len(data):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path))
        if sync:
            sync_file(descriptor)
    finally:
        os.close(descriptor)


def sync_path(path: Path, *, is_last: bool = True) -> None:
    """Make a file's content, or the names in a folder, survive a power cut.

    On macOS that holds only once a call with `is_last` has followed, which is slower.
    """
    sync = sync_file if is_last else os.fsync
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            sync(descriptor)
        finally:
            os.close(descriptor)
    except OSError:
        if not path.is_dir():  # some file systems cannot sync a folder
            raise


def read_if_there(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""


def remove(path: Path) -> None:
    """Delete whatever is there, read-only folders included, and follow no link."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    shutil.rmtree(path, ignore_errors=True)
    if path.exists():
        path.chmod(0o700)
        for folder, names, _ in os.walk(path):
            for name in names:
                if not os.path.islink(inner := os.path.join(folder, name)):
                    os.chmod(inner, 0o700)
        shutil.rmtree(path)


class FolderLock:
    """A lock on a folder, between processes, that a task can wait for."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._descriptor: int | None = None

    def try_acquire(self, *, shared: bool = False) -> bool:
        descriptor = try_lock(self._folder, shared=shared)
        if descriptor is None:
            return False
        self._descriptor = descriptor
        return True

    async def acquire(self, *, shared: bool = False) -> None:
        while not self.try_acquire(shared=shared):  # a blocking flock could not be cancelled
            await anyio.sleep(0.05)

    def release(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None
