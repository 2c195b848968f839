"""Reading the files that people edit, replacing files in one step, and noticing their changes."""

import fcntl
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from coordinator.errors import ConfigError, cause_of

MAX_FILE_BYTES = 8 << 20
_TEMPORARY_NAME = r"\.coordinator-[0-9a-f]{12}\.tmp"


def read_text(path: Path) -> str | None:
    """A UTF-8 file's text, with no BOM and plain line ends; None if there is no such file."""
    try:
        with path.open("rb") as file:  # a pipe or a device does not tell its size
            if len(data := file.read(MAX_FILE_BYTES + 1)) > MAX_FILE_BYTES:
                raise ConfigError(f"{path} is over {MAX_FILE_BYTES >> 20} MB; use a smaller file")
        return data.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{path}, line {line}: not UTF-8 text; save it as UTF-8") from error


def make_private_folder(folder: Path) -> list[Path]:
    """Create `folder` and its missing parents with mode 0700. Returns the ones that it made."""
    if folder.is_dir():
        return []
    made = make_private_folder(folder.parent)
    folder.mkdir(mode=0o700, exist_ok=True)
    return [*made, folder]


def sync_file(descriptor: int) -> None:
    """Make an open file or folder survive a power cut.

    On macOS, `fsync` only hands the data to the drive, and `F_FULLFSYNC` makes the drive write all
    that it holds. So of many files that are synced together, only the last needs this function.
    """
    os.fsync(descriptor)
    if sys.platform == "darwin":
        with suppress(OSError):  # network file systems refuse it
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)


@contextmanager
def atomic_write(
    path: Path | str,
    mode: int,
    *,
    sync: bool = True,
    dir_fd: int | None = None,
    before_replace: Callable[[], None] = lambda: None,
) -> Iterator[BinaryIO]:
    """Yields a new file, which is synced and then takes the place of `path`.

    If the block or `before_replace` raises, `path` stays as it was and nothing is left behind.
    Without `sync` it is faster, but a power cut may leave `path` empty or cut short.
    """
    temporary = os.path.join(os.path.dirname(path), f".coordinator-{os.urandom(6).hex()}.tmp")
    descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=dir_fd)
    try:
        with open(descriptor, "wb") as file:
            yield file
            if sync:
                file.flush()
                sync_file(descriptor)
        before_replace()
        os.replace(temporary, path, src_dir_fd=dir_fd, dst_dir_fd=dir_fd)
    except BaseException:
        os.unlink(temporary, dir_fd=dir_fd)
        raise


def is_temporary(path: str) -> bool:
    """Whether `path` is one of the new files of `atomic_write`, before it gets its real name."""
    if not path.endswith(".tmp"):  # the quick answer, since a scan asks about every file
        return False
    return re.fullmatch(_TEMPORARY_NAME, os.path.basename(path)) is not None


def write_private(path: Path, parts: Iterable[str]) -> None:
    """Replace a file in one step, with mode 0600. A symlink keeps pointing at it."""
    path = path.resolve()
    try:
        make_private_folder(path.parent)
        with atomic_write(path, 0o600) as file:
            file.writelines(part.encode() for part in parts)
    except OSError as error:
        raise ConfigError(f"Cannot save {path}: {cause_of(error)}") from error


def stamp_of(info: os.stat_result) -> int:
    """A number that changes when a file is written, replaced, renamed, linked or given a new mode.

    No program can hide a write from it by setting the file's time back. Two writes within one
    tick of the clock can get the same stamp; `is_settled` says when that is no longer possible.

    Checkpoints save stamps, so a new formula makes the next one read every file again.
    """
    return hash((info.st_mode, info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns))


def content_stamp_of(info: os.stat_result) -> int:
    """Like `stamp_of`, but it stays the same when the file is renamed or gets a hard link.

    It leaves out ctime, so it misses a write that keeps the size and sets the file's time back.
    """
    return hash((info.st_mode, info.st_ino, info.st_size, info.st_mtime_ns))


def is_settled(changed_ns: int, now_ns: int) -> bool:
    """Whether another change would get a later time, which within one tick it does not."""
    tick = 20_000_000 if changed_ns % 10**9 else 2 * 10**9
    return changed_ns < now_ns - tick
