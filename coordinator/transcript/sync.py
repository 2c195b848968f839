"""Syncs transcripts to disk in groups, off the event loop."""

from dataclasses import dataclass, field
from pathlib import Path

import anyio

from coordinator.disk import sync_path
from coordinator.errors import StorageError
from coordinator.transcript.store import Transcript


@dataclass(slots=True)
class _Group:
    paths: set[Path] = field(default_factory=set)
    done: anyio.Event = field(default_factory=anyio.Event)
    errors: dict[Path, OSError] = field(default_factory=dict)


class Syncer:
    """Whoever asks while one group is being synced joins the next, and its first member runs it."""

    def __init__(self) -> None:
        self._forming: _Group | None = None
        self._running: _Group | None = None

    async def sync(self, transcript: Transcript) -> None:
        """Return once all that the transcript has appended so far is on disk."""
        mine, transcript.unsynced = transcript.unsynced, set()
        group = self._forming or self._running
        leads = bool(mine) and self._forming is None
        if leads:
            group = self._forming = _Group()
        if group is None:
            return
        group.paths |= mine
        if leads:
            with anyio.CancelScope(shield=True):  # the others in the group depend on it
                await self._run(group)
        else:
            # With nothing new to sync, an earlier caller may still be syncing this transcript.
            await group.done.wait()
        for path in group.errors.keys() & {transcript.path, *mine}:
            error = StorageError(f"Cannot save {path}: {group.errors[path].strerror}")
            transcript.on_error(error)
            raise error

    async def _run(self, group: _Group) -> None:
        await (self._running.done.wait() if self._running else anyio.lowlevel.checkpoint())
        self._forming, self._running = None, group
        try:
            await anyio.to_thread.run_sync(_sync_paths, group, limiter=anyio.CapacityLimiter(1))
        finally:
            self._running = None
            group.done.set()


def _sync_paths(group: _Group) -> None:
    for path in group.paths:
        try:
            sync_path(path)
        except OSError as error:
            group.errors[path] = error
