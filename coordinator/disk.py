"""File operations that stay right when the process is killed, or another one runs beside it."""

import fcntl
import os
import shutil
from contextlib import suppress
from pathlib import Path

import anyio

from coordinator.files import atomic_write


def save_file(path: Path, data: bytes) -> None:
    """Replace a file in one step, so that it survives a power cut."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path, 0o666) as file:
        file.write(data)


def replace_file(path: Path, data: bytes) -> None:
    """For the many files of a copy that can be made again, and are not worth a sync each."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.{os.urandom(4).hex()}.partial")
    partial.write_bytes(data)
    partial.replace(path)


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
    """A lock between processes. The kernel releases it with its holder, so it cannot go stale."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._descriptor: int | None = None

    def try_acquire(self, *, shared: bool = False) -> bool:
        descriptor = os.open(self._folder, os.O_RDONLY)
        with suppress(BlockingIOError):
            fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
            self._descriptor = descriptor
            return True
        os.close(descriptor)
        return False

    async def acquire(self, *, shared: bool = False) -> None:
        while not self.try_acquire(shared=shared):  # a blocking flock could not be cancelled
            await anyio.sleep(0.05)

    def release(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None
