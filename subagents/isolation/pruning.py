"""Removes the files that no merge and no session needs any more. When in doubt, it keeps them."""

import shlex
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from pathlib import Path

from coordinator import CoordinatorError, Host
from coordinator.disk import remove
from coordinator.errors import describe
from coordinator.modes.background.records import list_jobs
from coordinator.text import counted, one_line
from coordinator.tools.leftovers import clear_leftovers
from coordinator.transcript.directory import SessionSummary, summarize
from coordinator.transcript.store import folder_of, has_writer
from coordinator.vcs.repository import find_top
from coordinator.vcs.writer import has_cut_off_write
from subagents.copies import cache as copy_cache
from subagents.isolation.session_files import remove_session, saved_outputs
from subagents.merging.entries import Pruned, Saved
from subagents.merging.ledger import Ledger, Ledgers, ledger_path
from subagents.merging.results import STORAGE_FOLDER
from subagents.merging.saved_work import SavedWork
from subagents.merging.storage import CopyStorage, storage_folder
from subagents.migration.keeping import KeptWork, has_unfinished_old_merge, old_work_to_keep
from subagents.migration.marks import OLD_RECORD

_DAY = 86_400
_PLURALS = {
    "cached copy": "cached copies",
    "undo patch": "undo patches",
    "undo history": "undo histories",
    "folder of ignored files": "folders of ignored files",
}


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
        await self._prune_cache(storage)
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

    async def _prune_cache(self, storage: CopyStorage) -> None:
        with ExitStack() as locks:
            for pool in copy_cache.idle_pools(storage.folder.glob(copy_cache.POOLS), locks):
                for cached in copy_cache.cached_in(pool):
                    self._removed["cached copy"] += 1
                    if not self._dry_run:
                        await copy_cache.drop(cached)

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

    def older_than(self, days: int, *, everywhere: bool) -> None:
        """Remove old sessions and what they left: this folder's, or those of all folders."""
        host, now = self._host, time.time()

        def is_old(path: Path) -> bool:
            return now - path.stat().st_mtime >= min(days * _DAY, now)

        # A folder given with --session-dir may hold other files, and other projects' sessions.
        sessions = {each for each in host.directory.summaries() if each.cwd == str(host.cwd)}
        if everywhere:
            sessions.update(map(summarize, host.home.glob("sessions/*/*.jsonl")))
        for session in sessions:
            if not session.damaged and is_old(session.path) and not has_writer(session.path):
                self._prune_session(session)

        top = find_top(host.cwd)
        folders = [storage_folder(host.home, top)] if top else []
        if everywhere:
            folders = list(filter(Path.is_dir, host.home.glob(f"{STORAGE_FOLDER}/*")))
        for folder in folders:
            storage = CopyStorage(host.machine, folder)
            for patch in filter(is_old, list(storage.undo_folder.glob("*.patch"))):
                self._remove("undo patch", remove, patch)
            if everywhere:
                self._prune_kept_files(storage, is_old)
        for ledger in self._ledgers:
            is_chosen = everywhere or _repositories_of(ledger) == {str(top)}
            if not self._dry_run and is_chosen and _is_orphan(ledger) and is_old(ledger.path):
                ledger.path.unlink()

    def _prune_session(self, session: SessionSummary) -> None:
        """A session with unmerged work loses only the long outputs of its commands."""
        children = {child.stem for child in folder_of(session.path).rglob("*.jsonl")}
        if children & self._needed:
            for output in saved_outputs(session.path):
                self._remove("saved output", remove, output)
            return
        if not self._dry_run:
            for owner in (session.id, *children):
                ledger_path(self._host.home, owner).unlink(missing_ok=True)
        self._remove("session", remove_session, session.path)

    def _prune_kept_files(self, storage: CopyStorage, is_old: Callable[[Path], bool]) -> None:
        """Remove the ignored files that children wrote, unless they have unmerged work."""
        kept = list(storage.kept_folder("").glob("*"))
        if kept and storage.presence.try_acquire():  # or else a running child may need them
            try:
                for folder in kept:
                    if folder.name not in self._needed and is_old(folder):
                        self._remove("folder of ignored files", remove, folder)
            finally:
                storage.presence.release()

    async def checkpoints(self, days: int | None, *, everywhere: bool) -> None:
        """Remove old undo histories, temp folders and records of jobs."""
        host, dry_run = self._host, self._dry_run
        killed = clear_leftovers(dry_run=dry_run, days=days if everywhere else None)
        cwd = None if everywhere else str(host.cwd)
        histories = await host.checkpoints.prune(cwd, days, dry_run=dry_run)
        self._removed += Counter({"killed run": killed, "undo history": histories})
        if not dry_run:
            list_jobs(host.home)  # it forgets the jobs whose sessions are gone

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


def _last_entries(ledger: Ledger) -> list[Saved]:
    return list(filter(None, map(ledger.last_saved, ledger.children)))


def _repositories_of(ledger: Ledger) -> set[str]:
    return {saved.repository for saved in _last_entries(ledger)}


def _is_orphan(ledger: Ledger) -> bool:
    """Whether its session is gone, and all of its work has been pruned."""
    last_entries = _last_entries(ledger)
    return bool(last_entries) and all(
        ledger.is_pruned(saved.work) and not Path(saved.session).exists() for saved in last_entries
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
