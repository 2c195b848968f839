"""Removes what no merge and no session needs any more. In doubt it keeps."""

import shlex
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

from coordinator import CoordinatorError, Host
from coordinator.disk import remove
from coordinator.errors import describe
from coordinator.text import counted, one_line
from coordinator.tools.leftovers import clear_leftovers
from coordinator.transcript.store import folder_of, has_writer
from coordinator.vcs.writer import has_cut_off_write
from subagents.isolation.session_files import remove_session
from subagents.merging.entries import Pruned, Saved
from subagents.merging.ledger import Ledger, Ledgers, ledger_path
from subagents.merging.repository import top_of
from subagents.merging.results import STORAGE_FOLDER
from subagents.merging.saved_work import SavedWork
from subagents.merging.storage import CopyStorage, storage_folder
from subagents.migration.keeping import KeptWork, has_unfinished_old_merge, old_work_to_keep
from subagents.migration.marks import OLD_RECORD

_DAY = 86_400
_PLURALS = {"undo patch": "undo patches", "undo history": "undo histories"}


class Pruning:
    def __init__(self, host: Host, *, dry_run: bool) -> None:
        self._host = host
        self._dry_run = dry_run
        self._ledgers = Ledgers(host.home)
        self._open_ledgers: list[Ledger] = []
        """Holding on to them means that each file is read only once."""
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
                    await self._prune_storage(storage, idle)
            finally:
                storage.presence.release()

    async def _prune_storage(self, storage: CopyStorage, idle: bool) -> None:
        """Remove the children's folders, and then the store. `idle` means no process uses them."""
        await storage.sweep()
        home, known = self._host.home, self._children_in(storage)
        tops = {Path(saved.repository) for _, saved in known.values()}
        is_cut_off = any(has_cut_off_write(home, top) for top in tops)
        if is_cut_off or has_unfinished_old_merge(storage.folder):
            self._needed.update(known, storage.children())
            return
        all_gone = True
        for child in sorted({*known, *storage.children()}):
            try:
                all_gone &= await self._prune_child(storage, child, known.get(child), idle)
            except CoordinatorError as error:
                self._keep(child, f"{storage.child_folder(child)}: {describe(error)}")
                all_gone = False
        if not idle or not all_gone or self._dry_run:
            return
        for ledger, saved in dict(known.values()).items():
            await ledger.append(Pruned(saved.repository))
        remove(storage.store.folder)

    def _children_in(self, storage: CopyStorage) -> dict[str, tuple[Ledger, Saved]]:
        """The children whose work is in this storage, with their ledgers and last entries."""
        folder_for = cache(lambda top: storage_folder(self._host.home, Path(top)))
        known = {}
        self._open_ledgers = list(self._ledgers)
        for ledger in self._open_ledgers:
            for child in ledger.children:
                saved = ledger.last_saved(child)
                if not saved or ledger.is_pruned(saved.work):
                    continue
                if folder_for(saved.repository) == storage.folder:
                    known[child] = ledger, saved
        return known

    async def _prune_child(
        self, storage: CopyStorage, child: str, known: tuple[Ledger, Saved] | None, idle: bool
    ) -> bool:
        """Remove a child's folder if nothing in it is needed. Returns False if it must stay."""
        folder = storage.child_folder(child)
        kept = old_work_to_keep(storage.folder, child, migrated=known is not None)
        state, may_be_running = "none", not idle
        if known:
            ledger, saved = known
            if idle:
                saved_work = SavedWork(storage, ledger, Path(saved.repository))
                await saved_work.catch_up_with_copy(child)
                await saved_work.write_patch(child)
            state = ledger.state_of(child)
            may_be_running = not idle and ledger.is_waiting(saved.work)
            if ledger.unmerged_work(child):
                kept = KeptWork(saved.work.label, saved.session, saved.repository)
        if kept:
            self._keep(child, _describe(storage, child, kept))
            return False
        has_files = storage.patch_path(child).exists() or storage.unsaved_folder(child).exists()
        if has_files and state == "none" and not (folder / OLD_RECORD).exists():
            self._keep(child, f"{folder}: no ledger says what became of this work")
            return False
        if may_be_running:
            return False
        if folder.exists():
            self._remove("worktree", remove, folder)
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
                if not self._dry_run:
                    for owner in (session.id, *children):
                        ledger_path(host.home, owner).unlink(missing_ok=True)
                self._remove("session", remove_session, path)
        with suppress(CoordinatorError):  # outside a repository there are no patches
            top = top_of(host.cwd)
            storage = CopyStorage(host.machine, storage_folder(host.home, top))
            for patch in filter(is_old, list(storage.undo_folder.glob("*.patch"))):
                self._remove("undo patch", remove, patch)
            for ledger in self._ledgers:
                if not self._dry_run and _is_orphan(ledger, top) and is_old(ledger.path):
                    ledger.path.unlink()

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


def _is_orphan(ledger: Ledger, top: Path) -> bool:
    """Whether its session is gone, and all of its work was made in `top` and has been pruned."""
    last_entries = list(filter(None, map(ledger.last_saved, ledger.children)))
    return bool(last_entries) and all(
        saved.repository == str(top)
        and ledger.is_pruned(saved.work)
        and not Path(saved.session).exists()
        for saved in last_entries
    )


def _describe(storage: CopyStorage, child: str, kept: KeptWork) -> str:
    lines = [f"{one_line(kept.label)}  {storage.child_folder(child)}"]
    if Path(kept.session).exists():
        lines.append(f"  session: coordinator --session {shlex.quote(kept.session)}")
    patch = storage.patch_path(child)
    if patch.exists():
        lines.append(
            f"  by hand: {shlex.join(['git', '-C', kept.repository, 'apply', str(patch)])}"
        )
    return "\n".join(lines)
