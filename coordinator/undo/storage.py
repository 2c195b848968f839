"""What the home keeps for one folder, and how long: contents, journals and the last scan."""

import hashlib
import json
import os
import time
from contextlib import suppress
from pathlib import Path

from coordinator.disk import FolderLock, read_if_there, remove, replace_file
from coordinator.files import make_private_folder
from coordinator.tools.machine import Machine
from coordinator.transcript.messages import Json
from coordinator.undo.journal import ChangeJournal
from coordinator.vcs.authors import prune_author_log
from coordinator.vcs.git import init_git_folder
from coordinator.vcs.store import Store

CHECKPOINTS = "checkpoints"
KEPT_DAYS = 14
MOST_STORED = 2 << 30
_DAY = 86_400
_TEMPORARY = "temporary-"
_NAME_LENGTH = 16


def _digest(text: str | Path) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:_NAME_LENGTH]


def read_state(path: Path) -> Json:
    with suppress(ValueError):  # missing, or cut off by a power cut
        return dict(json.loads(read_if_there(path)))
    return {}


def write_state(path: Path, state: Json) -> None:
    replace_file(path, json.dumps(state).encode())


class CheckpointStorage:
    def __init__(self, machine: Machine, folder: Path) -> None:
        self.folder = folder
        self.store = Store(machine.workspace(folder, folder), folder / "store", durable=True)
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
            count = sum(os.path.getmtime(path) <= oldest for path in journals)
            if not dry_run and (count or self._size() > MOST_STORED):
                await self._drop(journals[:count])
                while count < len(journals) and self._size() > MOST_STORED:
                    count += (len(journals) - count + 1) // 2
                    await self._drop(journals[:count])
            return count
        finally:
            self._presence.release()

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
            needed.update(known[-1] for known in read_state(path).get("files", {}).values())
        await self.store.keep_only(blob for blob in needed if blob.isalnum())


async def prune_checkpoints(
    machine: Machine, home: Path, top: Path | None = None, days: int = 0, *, dry_run: bool = False
) -> int:
    """Hold every folder's checkpoints to the limits, and those of `top` to `days`."""
    if not dry_run:
        prune_author_log(home)
    count, digest = 0, "[0-9a-f]" * _NAME_LENGTH
    for pattern in (digest, _TEMPORARY + digest):
        for folder in (home / CHECKPOINTS).glob(pattern):
            age = min(days, KEPT_DAYS) if top and folder.name == _digest(top) else KEPT_DAYS
            with suppress(FileNotFoundError):  # another process was quicker
                count += await CheckpointStorage(machine, folder).prune(age, dry_run=dry_run)
    return count


async def prune_daily(machine: Machine, home: Path) -> None:
    mark = home / CHECKPOINTS / "pruned"
    if not mark.exists() or mark.stat().st_mtime < time.time() - _DAY:
        make_private_folder(mark.parent)
        mark.touch()
        await prune_checkpoints(machine, home)
