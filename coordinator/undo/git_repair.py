"""Repairs a damaged repository from its backups, for `/undo`.

It puts back what is missing or corrupt, and never moves a valid ref. The writer of the user's files
never enters a `.git`, so this module writes by itself. It needs no journal: each file is replaced
in one step, and a repair that is cut off is finished by running it again.
"""

import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

import anyio

from coordinator.errors import describe
from coordinator.files import atomic_write
from coordinator.undo import git_files
from coordinator.undo.backups import Backups
from coordinator.undo.git_history import GitDamage
from coordinator.undo.git_probe import GitProbe
from coordinator.undo.kept_copies import KeptCopies
from coordinator.undo.listing import state_at
from coordinator.vcs.repository import first_line


@dataclass(slots=True)
class Repaired:
    """The outcome of a repair. All paths are absolute."""

    written: list[str] = field(default_factory=list)
    lost: list[str] = field(default_factory=list)
    """Missing or corrupt, with no sound backup."""
    failed: list[str] = field(default_factory=list)
    """The files that could not be repaired, each with the cause."""
    valid_refs: list[str] = field(default_factory=list)
    """Messages that give the old value of each ref that was left alone because it is valid."""


@dataclass(slots=True)
class GitRepair:
    damage: GitDamage
    backups: Backups
    probe: GitProbe
    kept: KeptCopies
    result: Repaired

    async def run(self) -> None:
        folders = git_files.common_folders(self.damage.before)
        # Objects come first, because a ref is valid only if its object is there.
        await anyio.to_thread.run_sync(self._repair_files, folders)
        for folder in folders:
            await self._repair_refs(folder)
        for path in self.damage.after:
            is_pointer = path.endswith("/.git") and not self.damage.before[path].is_folder
            if is_pointer and not git_files.is_sound("", path, Path(path)):
                self._put_back("", path)

    def _repair_files(self, folders: list[str]) -> None:
        """Repair all but the refs, and the `.git` files that point to a git folder."""
        for path, old in sorted(self.damage.before.items()):
            folder = git_files.folder_of(path, folders)
            if old.is_folder:
                if path in self.damage.after:
                    with self._attempt(path):
                        _make_folder(Path(path))
            elif path.startswith((f"{folder}/refs/", f"{folder}/packed-refs")) or not folder:
                continue
            elif self._needs_repair(folder, path):
                self._put_back(folder, path)

    def _needs_repair(self, folder: str, path: str) -> bool:
        now = state_at(path)
        if now == self.damage.before[path]:
            return False
        if now is None:  # unless git removed it later, for its own reasons
            return path in self.damage.after
        if git_files.is_setting(folder, path) and self._is_as_the_command_left_it(path):
            return True
        return not git_files.is_sound(folder, path, Path(path))

    def _is_as_the_command_left_it(self, path: str) -> bool:
        return path in self.damage.after and self.damage.after[path] == state_at(path)

    async def _repair_refs(self, folder: str) -> None:
        old, present = self.damage.old_refs(folder, self.backups), _present_refs(folder)
        missing = await self.probe.missing(folder, present.values())
        valid = {name: value for name, value in present.items() if value not in missing}
        for name in self.damage.refs_that_fell_back(folder, self.backups):
            valid.pop(name, None)
        packed = f"{folder}/packed-refs"
        # The old packed refs could bring back an earlier value of a ref that was loose, which is
        # why `valid` is worked out first, and why each ref is then compared again.
        if packed in self.damage.before and self._needs_repair(folder, packed):
            self._put_back(folder, packed)
            present = _present_refs(folder)
        for name, value in sorted(old.items()):
            path = f"{folder}/{name}"
            if name in valid:
                if valid[name] != value and not value.startswith("ref: "):
                    self.result.valid_refs.append(f"{name} was at {value[:10]}")
            elif present.get(name) != value and self._may_have_harmed(folder, name):
                with self._attempt(path), self._replacing(path, 0o644) as file:
                    file.write(os.fsencode(f"{value}\n"))
                if self._is_as_the_command_left_it(f"{folder}/logs/{name}"):
                    self._put_back(folder, f"{folder}/logs/{name}")
        await self._repair_head(folder)

    def _may_have_harmed(self, folder: str, ref: str) -> bool:
        """Whether the command changed the ref's file. If not, git has deleted the ref since."""
        path = f"{folder}/{ref}"
        return (
            path if path in self.damage.before else f"{folder}/packed-refs"
        ) in self.damage.after

    async def _repair_head(self, folder: str) -> None:
        """Put back a HEAD that is well formed but leads to no commit."""
        path = f"{folder}/HEAD"
        if not self._is_as_the_command_left_it(path):
            return
        head = first_line(Path(path))
        if head.startswith("ref: "):
            is_valid = head.removeprefix("ref: ") in _present_refs(folder)
        else:
            is_valid = not await self.probe.missing(folder, [head])
        if not is_valid:
            self._put_back(folder, path)

    def _put_back(self, folder: str, path: str) -> None:
        backup = self.damage.backup_of(path, self.backups)
        if not git_files.is_sound(folder, path, backup):
            self.result.lost.append(path)
            return
        mode = stat.S_IMODE(self.damage.before[path].mode)
        with self._attempt(path), backup.open("rb") as old, self._replacing(path, mode) as new:
            shutil.copyfileobj(old, new)

    @contextmanager
    def _replacing(self, path: str, permissions: int) -> Iterator[BinaryIO]:
        _make_folder(Path(path).parent)
        if os.path.lexists(path):
            self.kept.keep(Path(path))
        with atomic_write(path, 0o600) as file:
            os.fchmod(file.fileno(), permissions)
            yield file
        _give_folders_owner(Path(path))
        self.result.written.append(path)

    @contextmanager
    def _attempt(self, path: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.result.failed.append(f"{path} ({error.strerror or describe(error)})")


def _present_refs(folder: str) -> dict[str, str]:
    files = [str(path) for path in Path(folder, "refs").rglob("*") if path.suffix != ".lock"]
    return git_files.read_refs(folder, files, Path)


def _make_folder(folder: Path) -> None:
    """Make a folder and its parents. It refuses to go through a link."""
    if os.path.realpath(folder) != str(folder):
        raise NotADirectoryError("a link is in the way")
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir()
        _give_folders_owner(folder)


def _give_folders_owner(path: Path) -> None:
    """Give a file the same owner as its folder, in case root repairs another user's repository."""
    owner = path.parent.stat()
    if owner.st_uid != os.geteuid():
        with suppress(PermissionError):
            os.chown(path, owner.st_uid, owner.st_gid)
