"""Removes what no merge and no session needs any more. In doubt it keeps."""

import shlex
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from coordinator import CoordinatorError, Host
from coordinator.disk import remove
from coordinator.errors import describe
from coordinator.text import counted, one_line
from coordinator.tools.leftovers import clear_leftovers
from coordinator.transcript.store import folder_of, has_writer
from subagents.isolation.repository import storage_folder, top_of
from subagents.isolation.results import STORAGE_FOLDER
from subagents.isolation.session_files import remove_session
from subagents.isolation.storage import CopyRecord, CopyStorage

_DAY = 86_400
_PLURALS = {"undo patch": "undo patches", "undo history": "undo histories"}


class Pruning:
    def __init__(self, host: Host, *, dry_run: bool) -> None:
        self._host = host
        self._dry_run = dry_run
        self._removed: Counter[str] = Counter()
        self._kept: list[str] = []
        self._needed: set[str] = set()
        """The children whose work is kept; their sessions can still merge it."""

    async def worktrees(self) -> None:
        for folder in sorted(self._host.home.glob(f"{STORAGE_FOLDER}/*/store")):
            storage = CopyStorage(self._host.machine, folder.parent)
            idle = storage.presence.try_acquire()
            try:
                async with storage.locked():
                    await storage.sweep()
                    gone = [
                        await self._worktree(storage, child, idle) for child in storage.children()
                    ]
                    if idle and all(gone) and not self._dry_run:
                        remove(storage.journal)
                        remove(folder)
            finally:
                storage.presence.release()

    async def _worktree(self, storage: CopyStorage, child: str, idle: bool) -> bool:
        try:
            # While a coordinator works here, a clone may be in use, and only its record is read.
            record = await storage.current(child) if idle else storage.read(child)
            if record and (record.unmerged or storage.checkout(child).has_history):
                if idle and record.unmerged:
                    await storage.write_patch(record)
                self._keep(child, _describe(storage, record))
                return False
        except CoordinatorError as error:
            self._keep(child, f"{storage.folder / child}: {describe(error)}")
            return False
        if not idle and not (record and record.undo is not None):
            return False
        self._removed["worktree"] += 1
        if not self._dry_run:
            await storage.forget(child)
        return True

    def _keep(self, child: str, line: str) -> None:
        self._needed.add(child)
        self._kept.append(line)

    def older_than(self, days: int) -> None:
        host, now = self._host, time.time()

        def is_old(path: Path) -> bool:
            return now - path.stat().st_mtime >= min(days * _DAY, now)

        for session in host.directory.summaries():
            path, folder = session.path, folder_of(session.path)
            # A folder given with --session-dir may hold other files, and other projects' sessions.
            if session.damaged or session.cwd != str(host.cwd) or not is_old(path):
                continue
            children = {child.stem for child in folder.rglob("*.jsonl")}
            if not has_writer(path) and not children & self._needed:
                self._remove("session", remove_session, path)
        with suppress(CoordinatorError):  # outside a repository there are no patches
            storage = CopyStorage(host.machine, storage_folder(host.home, top_of(host.cwd)))
            for patch in filter(is_old, list(storage.undo_folder.glob("*.patch"))):
                self._remove("undo patch", remove, patch)

    async def checkpoints(self, days: int | None) -> None:
        host, dry_run = self._host, self._dry_run
        self._removed += Counter(
            {
                "killed run": clear_leftovers(dry_run=dry_run),
                "undo history": await host.checkpoints.prune(str(host.cwd), days, dry_run=dry_run),
            }
        )

    def _remove(self, kind: str, removal: Callable[[Path], None], path: Path) -> None:
        self._removed[kind] += 1
        if not self._dry_run:
            removal(path)

    def report(self) -> str:
        counts = ", ".join(
            counted(number, kind, _PLURALS.get(kind, "")) for kind, number in self._removed.items()
        )
        verb = "Would remove" if self._dry_run else "Removed"
        lines = [f"{verb} {counts}." if counts else "Nothing to remove."]
        if self._kept:
            lines += [f"Kept {counted(len(self._kept), 'unmerged worktree')}:", *self._kept]
        return "\n".join(lines)


def _describe(storage: CopyStorage, record: CopyRecord) -> str:
    lines = [f"{one_line(record.label)}  {storage.folder / record.id}"]
    if Path(record.session).exists():
        lines.append(f"  session: coordinator --session {shlex.quote(record.session)}")
    if (patch := storage.patch_path(record.id)).exists():
        lines.append(
            f"  by hand: {shlex.join(['git', '-C', record.repository, 'apply', str(patch)])}"
        )
    return "\n".join(lines)
