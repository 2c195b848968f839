"""Who wrote which of the user's files: a short-lived log that all processes share.

A session cannot tell what its own command changed from what others changed while that command ran.
So each write whose files are known, such as a merge or an `edit`, is noted here twice: before it
begins and after it ends. Checkpoints read the log, and leave those changes to their authors.
"""

import json
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, TypeAlias

from coordinator.disk import append_line
from coordinator.vcs.changes import NOTHING, Change, Version
from coordinator.vcs.write_journal import WRITES

UNDER_WAY = Version("0", "under way")
"""The new version of a file whose write has begun and not ended."""

OUTPUT = Version("0", "output")
"""The new version of a program's output file, which grows too often to be hashed each time."""

LogPosition: TypeAlias = dict[str, int]
"""How much of each day's file has been read."""

_DAY = 86_400
_KEPT_DAYS = 14


class AuthoredChange(NamedTuple):
    author: str
    """The ID of a session."""
    change: Change
    """Its versions have full modes, and contents named by SHA-1."""


class AuthorLog:
    """The log as it concerns the folder `top`."""

    def __init__(self, home: Path, top: Path) -> None:
        self._folder = home / WRITES
        self._prefix = os.path.join(top, "")

    def note(self, author: str, changes: Iterable[Change]) -> None:
        """Add a write to the log, if possible. A full disk must not stop the write itself."""
        # Whole paths, since another session may work in a folder above or below this one.
        noted = [change._replace(path=self._prefix + change.path) for change in changes]
        if noted:
            line = json.dumps({"author": author, "changes": noted}).encode()
            with suppress(OSError):
                append_line(self._folder / f"{int(time.time() // _DAY)}.jsonl", line, sync=False)

    def end(self) -> LogPosition:
        return {path.name: path.stat().st_size for path in _files_in(self._folder)}

    def read(self, position: LogPosition) -> Iterator[AuthoredChange]:
        """What was noted after `position`, which is moved on."""
        for path in _files_in(self._folder):
            with suppress(FileNotFoundError), path.open("rb") as file:
                file.seek(position.get(path.name, 0))
                for line in file:
                    if line.endswith(b"\n"):  # or else it is still being written
                        position[path.name] = position.get(path.name, 0) + len(line)
                        yield from self._changes_in(line)

    def _changes_in(self, line: bytes) -> Iterator[AuthoredChange]:
        try:
            record = json.loads(line)
        except ValueError:  # cut off by a crash
            return
        for path, old, new in record["changes"]:
            if path.startswith(self._prefix):
                change = Change(path.removeprefix(self._prefix), Version(*old), Version(*new))
                yield AuthoredChange(record["author"], change)


@contextmanager
def writing_output(home: Path, path: Path) -> Iterator[None]:
    """Note that the block writes a program's output file, which no session's undo may touch."""
    log = AuthorLog(home, Path(os.path.realpath(path.parent)))
    changes = [Change(path.name, NOTHING, OUTPUT)]
    log.note("", changes)
    try:
        yield
    finally:
        log.note("", changes)


def prune_author_log(home: Path) -> None:
    for path in _files_in(home / WRITES):
        with suppress(FileNotFoundError):  # another process was quicker
            if path.stat().st_mtime < time.time() - _KEPT_DAYS * _DAY:
                path.unlink()


def _files_in(folder: Path) -> list[Path]:
    return sorted(folder.glob("*.jsonl"))
