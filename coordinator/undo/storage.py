"""Stores and prunes one folder's undo data: contents, backups, journals and the last scan."""

import hashlib
import json
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Literal

from coordinator.disk import FolderLock, read_if_there, remove, replace_file
from coordinator.files import make_private_folder
from coordinator.tools.machine import Machine
from coordinator.transcript.messages import Json
from coordinator.undo.backups import Backups
from coordinator.undo.git_probe import GitProbe
from coordinator.undo.journal import ChangeJournal
from coordinator.undo.kept_copies import prune_kept_copies
from coordinator.vcs.authors import prune_author_log
from coordinator.vcs.changes import UNSAVED
from coordinator.vcs.git import init_git_folder
from coordinator.vcs.store import Store

CHECKPOINTS = "checkpoints"
KEPT_DAYS = 14
MOST_STORED = 2 << 30
MOST_COPIED = 256 << 20
_DAY = 86_400
_TEMPORARY = "temporary-"
_NAME_LENGTH = 16


def _digest(text: str | Path) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:_NAME_LENGTH]


def read_state(path: Path) -> Json:
    with suppress(ValueError):  # missing, or cut off by a power cut
        return dict(json.loads(read_if_there(path)))
    return {}


def read_note(path: Path) -> Json:
    """Read a crash note, with all files as they were before its calls. Empty if the note is lost.

    A note with a `base` holds only what differs from the scan in that file, and None for a path
    that was gone.
    """
    note = read_state(path)
    if "base" in note:
        base = read_state(path.with_name(note["base"]))
        if not base:  # or else every file would seem to be new
            return {}
        for part in ("files", "folders"):
            joined = base[part] | note[part]
            note[part] = {name: value for name, value in joined.items() if value is not None}
    return note


def write_state(path: Path, state: Json) -> None:
    replace_file(path, json.dumps(state).encode())


def has_checkpoints(home: Path, top: Path, session: str) -> bool:
    """Whether the session has a journal for that folder, or a note of a call that was cut off."""
    start = home / CHECKPOINTS / _digest(top) / _digest(session)
    return os.path.exists(f"{start}.jsonl") or os.path.exists(f"{start}.json")


def kept_copies_folder(home: Path) -> Path:
    return home / CHECKPOINTS / "undone"


def prune_copies(home: Path) -> None:
    """Remove old copies of the files that `/undo` overwrote.

    They may be all that is left of the user's own edits, so no option removes them sooner.
    """
    prune_kept_copies(kept_copies_folder(home), time.time() - KEPT_DAYS * _DAY, MOST_STORED)


class CheckpointStorage:
    def __init__(self, machine: Machine, folder: Path) -> None:
        self.folder = folder
        runner = machine.workspace(folder, folder)
        self.store = Store(runner, folder / "store", durable=True)
        self.git_backups = Backups(folder / "git", MOST_COPIED)
        self.data_backups = Backups(folder / "data", MOST_COPIED)
        self.probe = GitProbe(runner, folder)
        self.last_scan = folder / "scan.json"
        self.temporary = folder.name.startswith(_TEMPORARY)
        self._presence = FolderLock(folder)

    @staticmethod
    def of(machine: Machine, home: Path, top: Path, *, keep: bool) -> "CheckpointStorage":
        name = _digest(top) if keep else _TEMPORARY + os.urandom(_NAME_LENGTH // 2).hex()
        return CheckpointStorage(machine, home / CHECKPOINTS / name)

    def journal(self, session: str) -> ChangeJournal:
        return ChangeJournal(self.folder / f"{_digest(session)}.jsonl")

    def unfinished(self, session: str) -> Path:
        """Holds the files as they were before the calls that are running."""
        return self.folder / f"{_digest(session)}.json"

    def new_file_for_notes(self, suffix: Literal[".listings", ".scan"]) -> Path:
        """A name for a large file that the notes of one process refer to."""
        return self.folder / f"{os.urandom(_NAME_LENGTH // 2).hex()}{suffix}"

    async def open(self) -> None:
        while True:
            make_private_folder(self.folder)
            with suppress(FileNotFoundError):
                await self._presence.acquire(shared=True)
                if self.folder.exists():  # unless it was pruned while we waited
                    break
                self._presence.release()
        os.utime(self.folder)
        init_git_folder(self.store.folder, "sha1", shallow=b"")

    def close(self) -> None:
        if self.temporary:
            remove(self.folder)
        self._presence.release()
        # Links are quick to make again, and some programs refuse a file that has a second one.
        with suppress(OSError):
            if not self.data_backups.is_empty() and self._presence.try_acquire():
                try:
                    self._drop_unused_backups(git_too=False)
                finally:
                    self._presence.release()

    async def prune(self, days: float, *, dry_run: bool) -> int:
        """Returns how many sessions lost their checkpoints. A store that is in use is skipped."""
        if not self._presence.try_acquire():
            return 0
        try:
            journals = sorted(self.folder.glob("*.jsonl"), key=os.path.getmtime)
            oldest = time.time() - min(days * _DAY, time.time())
            if self.temporary or max(map(os.path.getmtime, [self.folder, *journals])) <= oldest:
                if not dry_run:
                    remove(self.folder)
                return len(journals)
            for note in self.folder.glob("*.json"):
                if not dry_run and note != self.last_scan and os.path.getmtime(note) <= oldest:
                    note.unlink()
            count = sum(os.path.getmtime(path) <= oldest for path in journals)
            if not dry_run and (count or self._size() > MOST_STORED):
                await self._drop(journals[:count])
                while count < len(journals) and self._size() > MOST_STORED:
                    count += (len(journals) - count + 1) // 2
                    await self._drop(journals[:count])
            if not dry_run:
                self._drop_unused_backups(git_too=True)
            return count
        finally:
            self._presence.release()

    def _drop_unused_backups(self, *, git_too: bool) -> None:
        """Keep only the backups that a journal names. The caller is alone in the folder."""
        if any(path != self.last_scan for path in self.folder.glob("*.json")):
            return  # a call was cut off, and nobody has looked yet at what it destroyed
        journals = [ChangeJournal(path) for path in self.folder.glob("*.jsonl")]
        blobs = {blob for journal in journals for blob in journal.blobs()}
        self.data_backups.keep_only({blob.removeprefix(UNSAVED) for blob in blobs})
        if git_too:
            damage = [each for journal in journals for each in journal.damage()]
            self.git_backups.keep_only({name for each in damage for name in each.backup_names()})
            for path in [*self.folder.glob("*.listings"), *self.folder.glob("*.scan")]:
                path.unlink()

    def _size(self) -> int:
        return sum(path.lstat().st_size for path in self.store.folder.rglob("*"))

    async def _drop(self, journals: list[Path]) -> None:
        for path in journals:
            path.unlink(missing_ok=True)
            path.with_suffix(".json").unlink(missing_ok=True)
        needed = {
            blob for path in self.folder.glob("*.jsonl") for blob in ChangeJournal(path).blobs()
        }
        for path in self.folder.glob("*.json"):
            needed.update(known[-1] for known in read_note(path).get("files", {}).values())
        await self.store.keep_only(blob for blob in needed if blob.isalnum())


async def prune_checkpoints(
    machine: Machine,
    home: Path,
    top: Path | None = None,
    days: int | None = None,
    *,
    dry_run: bool = False,
) -> int:
    """Remove the checkpoints that are over the limits.

    `days` is a shorter age limit. If `top` is given, that limit applies only to that folder.
    """
    shorter = KEPT_DAYS if days is None else min(days, KEPT_DAYS)
    if not dry_run:
        prune_author_log(home)
        prune_copies(home)
    count, digest = 0, "[0-9a-f]" * _NAME_LENGTH
    for pattern in (digest, _TEMPORARY + digest):
        for folder in (home / CHECKPOINTS).glob(pattern):
            age = KEPT_DAYS if top and folder.name != _digest(top) else shorter
            with suppress(FileNotFoundError):  # another process was quicker
                count += await CheckpointStorage(machine, folder).prune(age, dry_run=dry_run)
    return count


async def prune_daily(machine: Machine, home: Path) -> None:
    mark = home / CHECKPOINTS / "pruned"
    if not mark.exists() or mark.stat().st_mtime < time.time() - _DAY:
        make_private_folder(mark.parent)
        mark.touch()
        await prune_checkpoints(machine, home)
