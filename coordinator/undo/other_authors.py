"""Separates a session's own changes from those that other sessions made at the same time."""

import time
from collections import defaultdict
from collections.abc import Collection, Sequence

from coordinator.vcs.authors import OUTPUT, UNDER_WAY, AuthoredChange, AuthorLog, LogPosition
from coordinator.vcs.changes import UNSAVED, Change, Version
from coordinator.vcs.paths import parents_of
from coordinator.vcs.store import Store

_LONGEST_WRITE = 60
"""In seconds. A write that has not ended by then belonged to a process that was killed."""


class OtherAuthors:
    """Tracks what other sessions write in the same folder.

    Call `before_look` and `after_look` around each look at the files, and then `own_part`.
    """

    def __init__(self, log: AuthorLog, store: Store, position: LogPosition) -> None:
        self._log = log
        self._store = store
        self._read_up_to = dict(position)
        self._ended: dict[str, list[AuthoredChange]] = defaultdict(list)
        self._under_way: dict[str, tuple[AuthoredChange, float]] = {}
        self._counts_before_look: dict[str, int] = {}
        self._position_before_look = position
        self._position_before_full_look = position

    def before_look(self) -> None:
        self._read_log()
        self._counts_before_look = {path: len(writes) for path, writes in self._ended.items()}
        self._position_before_look = dict(self._read_up_to)

    def after_look(self) -> None:
        self._read_log()

    def forget_seen(self, looked_at: Collection[str] | None) -> None:
        """Drop the writes that ended before the last look. `looked_at` is None for all files.

        A write that ended during the look may have been missed by it, so it is kept for the next.
        """
        for path, count in self._counts_before_look.items():
            if looked_at is None or path in looked_at:
                del self._ended[path][:count]
                if not self._ended[path]:
                    del self._ended[path]
        self._counts_before_look = {}
        if looked_at is None:
            self._position_before_full_look = self._position_before_look

    def position(self, *, full_look: bool) -> LogPosition:
        """Where the log ended before the last look, or before the last look at all files."""
        return self._position_before_full_look if full_look else self._position_before_look

    def written_by(self, session: str) -> set[str]:
        """The paths that this session is known to have written."""
        ended = (write for writes in self._ended.values() for write in writes)
        return {write.change.path for write in ended if write.author == session}

    async def own_part(self, session: str, changes: Sequence[Change]) -> list[Change]:
        """What is left of `changes` once the writes of all other sessions are taken out."""
        others = self._writes_of_others(session)
        if not others:
            return list(changes)
        their_folders = {folder for path in others for folder in parents_of(path)}
        own = []
        for change in changes:
            if change.is_folder and change.path in their_folders:
                continue
            theirs = others.get(change.path, [])
            if any(write.new == OUTPUT for write in theirs):
                continue
            part = await self._own_part_of(change, theirs)
            if part.old != part.new:
                own.append(part)
        return own

    async def _own_part_of(self, found: Change, theirs: list[Change]) -> Change:
        # A write that began from the version that we found came after our look.
        theirs = [write for write in theirs if write.old != found.new]
        if not theirs:
            return found
        last = theirs[-1].new
        if last in (found.new, UNDER_WAY) or found.new.blob.startswith(UNSAVED):
            # The file has their version now. Ours is only what happened before their first write.
            return found._replace(new=found.old if found.old == last else theirs[0].old)
        # We wrote over their version, so an undo must go back only as far as that.
        if last.blob and not await self._store.present([last.blob]):
            last = Version(last.mode, UNSAVED)
        return found._replace(old=last)

    def _writes_of_others(self, session: str) -> dict[str, list[Change]]:
        ended = [write for writes in self._ended.values() for write in writes]
        under_way = [write for write, _ in self._under_way.values()]
        others = defaultdict(list)
        for write in (*ended, *under_way):
            if write.author != session:
                others[write.change.path].append(write.change)
        return others

    def _read_log(self) -> None:
        now = time.monotonic()
        for write in self._log.read(self._read_up_to):
            change = write.change
            if change.new == UNDER_WAY:
                self._under_way[change.path] = write, now
                continue
            self._under_way.pop(change.path, None)
            if change.old != change.new:
                self._ended[change.path].append(write)
        for path, (_, noticed) in list(self._under_way.items()):
            if now - noticed > _LONGEST_WRITE:
                del self._under_way[path]
