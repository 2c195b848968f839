"""The temp folder of a run that saves no session, and clearing what a killed one left behind."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from coordinator.disk import FolderLock, remove

_RUN_PREFIX = "coordinator-"
_MARK = ".agent-folders"
"""Written once the folder is locked. It holds its process's `AGENT_PREFIX`."""

AGENT_PREFIX = f"agent-{os.urandom(4).hex()}-"
"""Starts the names of the temp folders of this process's children."""


@contextmanager
def run_folder() -> Iterator[Path]:
    folder = Path(tempfile.mkdtemp(prefix=_RUN_PREFIX))
    lock = FolderLock(folder)
    try:
        lock.try_acquire(shared=True)
        (folder / _MARK).write_text(AGENT_PREFIX)
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        lock.release()


def clear_leftovers(*, dry_run: bool = False) -> int:
    """Returns how many killed runs it found."""
    count = 0
    with suppress(OSError):
        temp = Path(tempfile.gettempdir())
        names = os.listdir(temp)
        for folder in (temp / name for name in names if name.startswith(_RUN_PREFIX)):
            lock = FolderLock(folder)
            with suppress(OSError, ValueError):
                prefix = (folder / _MARK).read_text() if _is_ours(folder) else ""
                if len(prefix) == len(AGENT_PREFIX) and lock.try_acquire():
                    count += 1
                    agents = [temp / name for name in names if name.startswith(prefix)]
                    for path in () if dry_run else filter(_is_ours, [*agents, folder]):
                        remove(path)
            lock.release()
    return count


def _is_ours(path: Path) -> bool:
    return not path.is_symlink() and path.stat().st_uid == os.geteuid()
