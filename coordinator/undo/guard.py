"""Guards what the snapshots leave out: git's own files, and ignored data.

The recorder calls `look` after each walk of the folder. This module joins the two halves,
`git_history.py` and `ignored_data.py`, and tells the user at once when a command has done harm.
"""

import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

import anyio

from coordinator.text import one_line
from coordinator.undo.git_history import GitDamage, GitHistory
from coordinator.undo.ignored_data import IgnoredData, is_data, is_write_to_log
from coordinator.undo.listing import Listing, listing_from
from coordinator.undo.own_files import OwnFiles
from coordinator.undo.scanner import LEFT_OUT, Scanner
from coordinator.undo.storage import CheckpointStorage, read_state, write_state
from coordinator.undo.wording import listed, shown
from coordinator.vcs.changes import UNSAVED, Change
from coordinator.vcs.paths import parents_of


class Observed(NamedTuple):
    changes: list[Change]
    damage: GitDamage | None = None


class Guard:
    def __init__(
        self,
        top: Path,
        home: Path,
        own: OwnFiles,
        storage: CheckpointStorage,
        warn: Callable[[str], None],
    ) -> None:
        self._top = top
        self._storage = storage
        self._warn = warn
        self._git = GitHistory(storage.git_backups, storage.probe, cache(warn))
        self._data = IgnoredData(top, home, own, storage.data_backups)
        self._made: set[str] = set()
        """The files that agents have created since the last prompt. Removing them does no harm."""
        self._saved: tuple[Listing, Listing] = {}, {}
        self.listings_file = storage.new_file_for_notes(".listings")
        """Lists the files as the last look found them, for `recover` in another process."""

    def start_prompt(self) -> None:
        self._made.clear()

    async def look(self, scanner: Scanner, changes: list[Change], *, by_user: bool) -> Observed:
        """Update the backups, and add what they cover to the `changes` that the scanner found.

        `by_user` says that no command has run since the last time.
        """
        git_before = self._git.listing
        await self._git.look({self._top, *(self._top / top for top in scanner.walker.repositories)})
        data = await anyio.to_thread.run_sync(self._look_at_data, scanner)
        if by_user:
            return Observed(changes)
        self._made.update(change.path for change in (*changes, *data) if change.adds)
        changes = self._joined(scanner, changes, data)
        self._tell_of_lost_data(scanner, changes)
        if git_before is self._git.listing:
            return Observed(changes)
        return Observed(changes, await self._find_damage(git_before))

    async def recover(self, scanner: Scanner, changes: list[Change], file: str) -> Observed:
        """Like `look`, for a command whose process was killed.

        `file` names that process's `listings_file`.
        """
        saved = read_state(self._storage.folder / file)
        await self.look(scanner, [], by_user=True)
        data = self._data.changes_since(listing_from(saved.get("data", {})))
        damage = await self._find_damage(listing_from(saved.get("git", {})))
        return Observed(self._joined(scanner, changes, data), damage)

    def close(self) -> None:
        self._git.close()
        self._data.close()
        self.listings_file.unlink(missing_ok=True)

    def _look_at_data(self, scanner: Scanner) -> list[Change]:
        changes = self._data.look(scanner.walker.left_out, scanner.large)
        self._save_listings()
        return changes

    def _save_listings(self) -> None:
        git, data = self._git.listing, self._data.listing
        if git is not self._saved[0] or data is not self._saved[1]:
            write_state(self.listings_file, {"git": git, "data": data})
            self._saved = git, data

    def _joined(self, scanner: Scanner, scanned: list[Change], data: list[Change]) -> list[Change]:
        """The scanner's changes, plus the losses in ignored folders.

        New files there are not undone.
        """
        joined = {change.path: change for change in scanned}
        for change in data:
            if change.adds or change.path in self._made:
                continue
            if change.path in joined:
                if joined[change.path].old == LEFT_OUT:
                    joined[change.path] = change
            elif change.path not in scanner.known:
                joined[change.path] = change
        return [change for change in joined.values() if not is_write_to_log(change)]

    def _tell_of_lost_data(self, scanner: Scanner, changes: list[Change]) -> None:
        lost = [
            change
            for change in changes
            if change.deletes and not change.is_folder and change.path not in self._made
            if is_data(change.path, is_folder=False) and scanner.is_ignored(change.path)
        ]
        if not lost:
            return
        cure = "/undo brings it back"
        if not all(map(self._has_copy, lost)):
            cure = "Some of it was too large to back up; /undo brings back the rest"
        names = listed([change.path for change in lost], most=5)
        self._warn(f"A command deleted data that git ignores: {names}. {cure}.")

    def _has_copy(self, change: Change) -> bool:
        blob = change.old.blob
        backup = self._storage.data_backups.folder / blob.removeprefix(UNSAVED)
        return not blob.startswith(UNSAVED) or os.path.lexists(backup)

    async def _find_damage(self, before: Listing) -> GitDamage | None:
        changes = self._git.changes_since(before)
        deleted = [p for p, now in changes.after.items() if p.endswith("/.git") and now is None]
        # An agent may clone a repository, look at it, and remove it again.
        its_own = tuple(path for path in deleted if self._was_made_by_agent(path))
        if its_own:
            before = {path: state for path, state in before.items() if not path.startswith(its_own)}
            changes = self._git.changes_since(before)
        problem = await self._git.find_problem(changes)
        if problem:
            problem = one_line(shown(problem.replace(f"{self._top}/", "")))
            self._warn(f"A command damaged the git repository: {problem}. /undo repairs it.")
        # A submodule that was removed with its files is no alarm, but its `.git` must come back.
        return changes if problem or len(deleted) > len(its_own) else None

    def _was_made_by_agent(self, git: str) -> bool:
        return not self._made.isdisjoint(parents_of(os.path.relpath(git, self._top)))
