"""Who has read and written which version of a file, so that no agent undoes another's work."""

import itertools
import os
from collections.abc import Callable, Hashable
from weakref import WeakValueDictionary

import anyio

from coordinator.errors import UsageError
from coordinator.files import content_stamp_of

SMALL_FILE = 256 << 10


def version(info: os.stat_result, data: bytes) -> Hashable:
    """A small file is known by its content, so a mere `touch` is no change."""
    if info.st_size <= SMALL_FILE:
        return hash(data)
    return content_stamp_of(info)


class FileTracker:
    """What all agents share. Paths are resolved."""

    def __init__(self) -> None:
        self._locks: WeakValueDictionary[str, anyio.Lock] = WeakValueDictionary()
        self._agents: dict[str, SeenVersions] = {}
        self.last_write: dict[tuple[str, str], tuple[str, Hashable]] = {}
        """By copy and path: private copies have other files at the same paths."""

    def seen_by(self, agent: str, copy: str) -> "SeenVersions":
        """Kept here, since a resumed agent has a new workspace and its old conversation."""
        versions = self._agents.setdefault(agent, SeenVersions(self, agent))
        versions.copy = copy
        return versions

    def lock(self, path: str) -> anyio.Lock:
        # Folded, because two spellings are one file on macOS.
        return self._locks.setdefault(path.casefold(), anyio.Lock(fast_acquire=True))


class SeenVersions:
    """The versions that one agent has seen."""

    def __init__(self, files: FileTracker, agent: str) -> None:
        self._files = files
        self._agent = agent
        self.copy = ""
        self._clock = itertools.count()
        self._seen: dict[str, tuple[int, Hashable]] = {}
        self._unresolved: dict[str, tuple[int, Hashable]] = {}
        self._familiar: set[str] = set()
        """The files that it has read or made. An edit alone shows it only a few lines."""

    def now(self) -> int:
        return next(self._clock)

    def read(self, path: str, seen: Hashable, began: int) -> None:
        # Resolving links costs more than a small read, so it waits for the first write.
        self._unresolved[path] = began, seen

    def wrote(self, real: str, written: Hashable, *, whole: bool) -> None:
        if whole:
            self._familiar.add(real)
        self._seen[real] = self.now(), written
        self._files.last_write[self.copy, real] = self._agent, written

    def resolve(self, real_path: Callable[[str], str]) -> None:
        for path, reading in self._unresolved.items():
            real = real_path(path)
            self._familiar.add(real)
            # A read that began before this agent's own write does not undo knowing of that write.
            if real not in self._seen or self._seen[real][0] < reading[0]:
                self._seen[real] = reading
        self._unresolved.clear()

    def require_read(self, real: str, name: str) -> None:
        if real not in self._familiar:
            raise UsageError(
                f"{name} exists, and writing would replace what you have not seen. Read it first."
            )

    def check(self, real: str, current: Hashable, name: str) -> None:
        writer, written = self._files.last_write.get((self.copy, real), (self._agent, current))
        if real in self._seen:
            known = self._seen[real][1]
        elif writer == self._agent:
            known = written
        else:
            raise UsageError(f"Another agent wrote {name}. Read it, then make your change again.")
        if known != current:
            by = " by another agent" if writer != self._agent and written == current else ""
            raise UsageError(
                f"{name} was changed{by} since you read it. Read it again, then redo your change."
            )
