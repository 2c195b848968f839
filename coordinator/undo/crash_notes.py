"""Lets `/undo` take back the calls that were running when a process was killed.

While a session's calls run, a note holds the files as they were before those calls. The next
process that opens the session compares the note with the files, and journals the difference.

Notes are written for each call, so they must be small. The state of all files is in a *base* that
is seldom written, and a note holds what differs from it.
"""

import asyncio
import os
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from pathlib import Path

from coordinator.transcript.messages import Json
from coordinator.undo.guard import Guard
from coordinator.undo.other_authors import OtherAuthors
from coordinator.undo.scanner import Scanner
from coordinator.undo.storage import CheckpointStorage, read_note, write_state
from coordinator.undo.walker import TooLarge
from coordinator.vcs.authors import AuthorLog
from coordinator.vcs.changes import Change
from coordinator.vcs.paths import look_at, with_parents

_HEARTBEAT = 0.25
MOST_DIFFERENCES = 300
"""If a note would differ from its base in more files than this, a new base is written."""


class CrashNotes:
    def __init__(
        self,
        top: Path,
        storage: CheckpointStorage,
        authors: AuthorLog,
        guard: Guard,
        new_scanner: Callable[[Json], Scanner],
    ) -> None:
        """`new_scanner` makes a scanner for `top` from a saved state."""
        self._top = top
        self._storage = storage
        self._authors = authors
        self._guard = guard
        self._new_scanner = new_scanner
        self._paths: set[Path] = set()
        self._heartbeat: asyncio.TimerHandle | None = None
        self._base = storage.new_file_for_notes(".scan")

    def note_of(self, scanner: Scanner) -> Json:
        """Begin a note, from which `read_note` can rebuild the scanner's current state."""
        state = scanner.state()
        if len(scanner.updated) > MOST_DIFFERENCES or not self._base.exists():
            write_state(self._base, state)
            scanner.updated.clear()
        note = {"base": self._base.name, "rules": state["rules"]}
        for part in ("files", "folders"):
            note[part] = {path: state[part].get(path) for path in scanner.updated}
        return note

    def replace(self, notes: Mapping[str, Json]) -> None:
        """Save a note for each of these sessions, and remove this process's other notes."""
        by_path = {self._storage.unfinished(session): note for session, note in notes.items()}
        for path, note in by_path.items():
            write_state(path, note)
        for path in self._paths - by_path.keys():
            path.unlink(missing_ok=True)
        self._paths = set(by_path)
        if not self._heartbeat:
            self._beat()

    def close(self) -> None:
        if self._heartbeat:
            self._heartbeat.cancel()
        if not self._paths:
            with suppress(OSError):
                self._base.unlink()

    def _beat(self) -> None:
        """Keep touching the notes, so that their time tells when this process died."""
        self._heartbeat = None
        for path in self._paths:
            with suppress(OSError):
                os.utime(path)
        if self._paths:
            self._heartbeat = asyncio.get_running_loop().call_later(_HEARTBEAT, self._beat)

    async def recover(self, session: str) -> None:
        """Journal what this session's calls had changed when their process was killed."""
        path = self._storage.unfinished(session)
        note = read_note(path)
        if note:
            position = note.get("authors", self._authors.end())
            others = OtherAuthors(self._authors, self._storage.store, position)
            scanner, damage = self._new_scanner(note), None
            with closing(scanner):
                changes = await _changes_since(note, scanner)
            if "listings" in note:
                changes, damage = await self._guard.recover(scanner, changes, note["listings"])
            others.after_look()
            # A change after the process died is the user's, unless the writer finished a merge.
            died = path.stat().st_mtime + 2 * _HEARTBEAT
            present = look_at(self._top, (change.path for change in changes))
            later = {name for name, info in present.items() if info.st_ctime > died}
            later -= with_parents(others.written_by(session))
            changes = await others.own_part(session, [c for c in changes if c.path not in later])
            if changes or damage:
                journal, covers = self._storage.journal(session), note.get("covers", ())
                journal.add(note["prompt"], changes, covers=covers, damage=damage)
        path.unlink(missing_ok=True)


async def _changes_since(note: Json, scanner: Scanner) -> list[Change]:
    if "paths" not in note:
        with suppress(TooLarge):
            return await scanner.scan(list(scanner.known), by_user=False)
    return await scanner.look(note.get("paths") or list(scanner.known))
