"""Keeps backups of git's own files, and notices when a command has damaged them.

git itself deletes and replaces these files all the time, so a change alone means nothing. *Damage*
is a state that git's everyday commands never leave behind: a file is corrupt, a vital file is gone,
or commits that a ref pointed to no longer exist. `git_repair.py` repairs it.
"""

import os
import stat
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple

import anyio

from coordinator.disk import read_if_there
from coordinator.files import is_temporary
from coordinator.transcript.messages import Json
from coordinator.undo import git_files
from coordinator.undo.backups import Backups, Original
from coordinator.undo.git_probe import GitProbe
from coordinator.undo.listing import FileState, Lister, Listing, listing_from, state_at
from coordinator.vcs.repository import common_folder, is_top

_MOST_FILES = 100_000
_VITAL = ("HEAD", "config", "index", "packed-refs", "objects", "refs")
_LARGEST_REREAD = 8 << 20


class GitDamage(NamedTuple):
    before: Listing
    """git's files before the command."""
    after: dict[str, FileState | None]
    """The files that the command changed, as it left them. A deleted file is None."""

    @staticmethod
    def from_json(saved: list[Json]) -> "GitDamage":
        before, after = saved
        states = {path: FileState(*state) if state else None for path, state in after.items()}
        return GitDamage(listing_from(before), states)

    def backup_names(self) -> set[str]:
        return {git_files.backup_name(path, state) for path, state in self.before.items()}

    def backup_of(self, path: str, backups: Backups) -> Path:
        """Where the file's earlier content is, if it had any and it was backed up."""
        if path not in self.before:
            return backups.folder / "none"
        return backups.folder / git_files.backup_name(path, self.before[path])

    def old_refs(self, folder: str, backups: Backups) -> dict[str, str]:
        return git_files.read_refs(folder, self.before, lambda path: self.backup_of(path, backups))

    def refs_that_fell_back(self, folder: str, backups: Backups) -> list[str]:
        """The refs that have lost their own file, so that an outdated packed value shows."""
        packed = f"{folder}/packed-refs"
        if read_if_there(Path(packed)) != read_if_there(self.backup_of(packed, backups)):
            return []
        gone = {
            path.removeprefix(f"{folder}/")
            for path, state in self.after.items()
            if state is None and path.startswith(f"{folder}/refs/") and not os.path.lexists(path)
        }
        old, outdated = self.old_refs(folder, backups), git_files.read_refs(folder, [], Path)
        return sorted(name for name in gone & outdated.keys() if outdated[name] != old.get(name))


class GitHistory:
    def __init__(self, backups: Backups, probe: GitProbe, warn: Callable[[str], None]) -> None:
        self._backups = backups
        self._probe = probe
        self._warn = warn
        self._lister = Lister(_leaves_out, _MOST_FILES)
        self._roots: set[str] = set()
        self._left_out: list[str] = []
        self.listing = self._lister.listing

    async def look(self, tops: Collection[Path]) -> None:
        """Bring the listing and the backups up to date, for the repositories at `tops`."""
        await anyio.to_thread.run_sync(self._look, tops)
        if self._lister.too_large or self._left_out:
            path = min([*self._lister.too_large, *self._left_out])
            self._warn(
                "/undo may not be able to repair git's history: no backup could be made of "
                f"{path}. The repository is too large, or the disk with the coordinator's home "
                "folder is full."
            )

    def close(self) -> None:
        self._lister.close()

    def _look(self, tops: Collection[Path]) -> None:
        # A folder that is no longer a repository stays listed, so that what is left of it is seen.
        roots = {root for root in self._roots if os.path.lexists(root)}
        for top in filter(is_top, tops):
            roots |= {str(top / ".git"), os.path.realpath(common_folder(top))}
        self._roots = roots
        outermost = [root for root in sorted(roots) if not git_files.folder_of(root, roots)]
        listing = self._lister.list_all(outermost)
        if listing is self.listing:
            return
        # A copy also survives a write in place, so objects are linked only once copies run out.
        originals = [
            Original(path, git_files.backup_name(path, state), "/objects/" in path, True)
            for path, state in listing.items()
            if stat.S_ISREG(state.mode)
        ]
        originals.sort(key=lambda each: (each.may_link, listing[each.path].size))
        self._left_out = self._backups.back_up(originals)
        self.listing = listing

    def changes_since(self, before: Listing) -> GitDamage:
        """What differs from an earlier listing. `find_problem` says whether that is damage."""
        after = {}
        for path, old in before.items():
            now = self.listing.get(path) or state_at(path)
            if now != old:
                after[path] = now
        return GitDamage(before, after)

    async def find_problem(self, changes: GitDamage) -> str | None:
        """The first sign of damage, in words for the user. None if there is none."""
        folders = git_files.common_folders(changes.before)
        problem = await anyio.to_thread.run_sync(_find_bad_file, changes, folders)
        for folder in folders:
            problem = problem or await self._find_lost_history(changes, folder)
        return problem

    async def _find_lost_history(self, changes: GitDamage, folder: str) -> str | None:
        config = f"{folder}/config"
        if config in changes.after and not await self._probe.can_read_config(folder):
            return f"{config} is corrupt"
        lost_objects = any(
            state is None and path.startswith(f"{folder}/objects/")
            for path, state in changes.after.items()
        )
        ref_files = (f"{folder}/refs/", f"{folder}/packed-refs")
        if not lost_objects and not any(path.startswith(ref_files) for path in changes.after):
            return None

        old = changes.old_refs(folder, self._backups)
        new = git_files.read_refs(folder, self.listing, Path)
        for name in sorted(old.keys() - new.keys()):
            # When git deletes or renames a ref, it does the same to the ref's log.
            has_log = os.path.isfile(f"{folder}/logs/{name}")
            if has_log and not os.path.isfile(f"{folder}/{name}"):
                return f"{name} is gone from {folder}"
        fell_back = changes.refs_that_fell_back(folder, self._backups)
        if fell_back:
            return f"the latest value of {fell_back[0]} is gone from {folder}"
        asked = {name: value for name, value in new.items() if old.get(name) != value}
        if lost_objects:
            asked |= old
        missing = await self._probe.missing(folder, asked.values())
        for name, value in sorted(asked.items()):
            if value in missing:
                return f"the commit of {name} is gone from {folder}"
        if lost_objects and not await self._probe.is_complete(folder, new.values()):
            return f"objects are gone from {folder}"
        return None


def _find_bad_file(changes: GitDamage, folders: list[str]) -> str | None:
    for folder in folders:
        for path in (folder, *(f"{folder}/{name}" for name in _VITAL)):
            if path in changes.after and not os.path.lexists(path):
                return f"{path} is gone"
    for path, old in changes.before.items():
        if path.endswith("/.git") and not old.is_folder:  # of a linked worktree or a submodule
            top = Path(path).parent
            # Without the files around it, it was removed on purpose.
            if not is_top(top) and top.is_dir() and os.listdir(top):
                return f"{path} no longer leads to its repository"
    for path, new in changes.after.items():
        old = changes.before[path]
        if new is None or old.is_folder or not os.path.isfile(path):
            continue
        has_only_a_new_time = new._replace(modified=old.modified) == old
        if has_only_a_new_time and git_files.is_object_file(path) and new.size > _LARGEST_REREAD:
            continue
        folder = git_files.folder_of(path, folders)
        # A `git gc` that is running may remove the file while we read it.
        if not git_files.is_sound(folder, path, Path(path)) and os.path.lexists(path):
            return f"{path} is corrupt"
    return None


def _leaves_out(path: str, state: FileState) -> bool:
    """Leaves out git's locks and unfinished files, which must never come back."""
    if not (state.is_folder or stat.S_ISREG(state.mode)):
        return True
    if path.endswith((".lock", "/gc.pid")) or is_temporary(path):
        return True
    if "/objects/" in path and os.path.basename(path).startswith(("tmp_", ".tmp-")):
        return True
    return path.endswith(".sample") and os.path.dirname(path).endswith("/hooks")
