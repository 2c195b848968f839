"""Backs up the files that the snapshots leave out and that no tool can regenerate.

These are the files in ignored folders such as `data/`, and those that are too large for the store.
They get backups, which are hard links where possible. In the journal, such a version is `UNSAVED`
followed by its backup's name. Its content is read only if an undo needs it.
"""

import os
import stat
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path

import anyio

from coordinator.generated import LIKELY_GENERATED_NAMES, is_by_product, is_generated
from coordinator.undo.backups import Backups, Original
from coordinator.undo.listing import FileState, Lister, Listing, state_at
from coordinator.undo.own_files import OwnFiles
from coordinator.vcs.changes import NOTHING, UNSAVED, Change, Version
from coordinator.vcs.paths import NEVER_ENTERED, version_at
from coordinator.vcs.store import Store

MOST_DATA_FILES = 20_000


def is_data(path: str, *, is_folder: bool) -> bool:
    """Whether an ignored file or folder may hold something that no tool can regenerate."""
    name = os.path.basename(path)
    if name in NEVER_ENTERED or is_by_product(name):
        return False
    return not (is_folder and (name in LIKELY_GENERATED_NAMES or is_generated(Path(path))))


def is_write_to_log(change: Change) -> bool:
    """Whether a log was written in place. A server does that all the time, and it has no undo."""
    folders = change.path.split("/")[:-1]
    if not (change.path.endswith(".log") or "log" in folders or "logs" in folders):
        return False
    old, new = change.old.blob, change.new.blob
    if not (old.startswith(UNSAVED) and new.startswith(UNSAVED)):
        return False
    return old.split("_")[1:2] == new.split("_")[1:2]  # the inodes; see `FileState.name`


def version_of(state: FileState | None) -> Version:
    if state is None:
        return NOTHING
    return Version(f"{state.mode:o}", "" if state.is_folder else UNSAVED + state.name)


class IgnoredData:
    def __init__(self, top: Path, home: Path, own: OwnFiles, backups: Backups) -> None:
        self._prefix = os.path.join(top, "")
        self._home = os.path.realpath(home)
        self._own = own
        self._backups = backups
        self._lister = Lister(self._leaves_out, MOST_DATA_FILES)
        self._is_data: dict[str, bool] = {}
        self._large: Listing = {}
        self.listing = self._lister.listing

    def look(self, left_out: Collection[str], large: Listing) -> list[Change]:
        """Bring the backups up to date, and return what changed in ignored folders.

        `left_out` are the folders that the scanner does not enter, and `large` are the files that
        it does not save. It finds the changes of those files itself.
        """
        old, new = self.listing, self._lister.list_all(self._roots(left_out))
        if new is old and large == self._large:
            return []
        large_data = {self._prefix + path: state for path, state in large.items()}
        files = [
            (path, state)
            for path, state in (large_data | new).items()
            if not state.is_folder and is_data(path, is_folder=False)
        ]
        files.sort(key=lambda file: file[1].size)  # so that one huge file cannot crowd out the rest
        self._backups.back_up(Original(path, state.name, True, False) for path, state in files)
        self.listing, self._large = new, large
        return self.changes_since(old, new.keys() - old.keys())

    def close(self) -> None:
        self._lister.close()

    def changes_since(self, old: Listing, added: Iterable[str] = ()) -> list[Change]:
        """How the files of `old` have changed, and the `added` ones."""
        changes = []
        for path in [*old, *added]:
            # A file that is no longer listed may only have stopped being ignored.
            before, now = old.get(path), self.listing.get(path) or state_at(path)
            if before != now:
                relative = path.removeprefix(self._prefix)
                changes.append(Change(relative, version_of(before), version_of(now)))
        return changes

    def _roots(self, left_out: Collection[str]) -> list[str]:
        for folder in left_out:
            if folder not in self._is_data:
                left = self._leaves_out(self._prefix + folder, FileState(stat.S_IFDIR))
                self._is_data[folder] = not left
        return sorted(self._prefix + folder for folder in left_out if self._is_data[folder])

    def _leaves_out(self, path: str, state: FileState) -> bool:
        if not (state.is_folder or stat.S_ISREG(state.mode) or stat.S_ISLNK(state.mode)):
            return True
        if path == self._home or path in self._own:
            return True
        return not is_data(path, is_folder=state.is_folder)


class BackedUpVersions:
    """Turns file versions that refer to a backup into versions that the writer can restore."""

    def __init__(self, backups: Backups, store: Store) -> None:
        self._folder = backups.folder
        self._store = store
        self._sources: dict[str, Path] = {}

    def with_contents(self, change: Change) -> Change:
        """The same change, with each backup's name replaced by the name of its content.

        A version with no backup stays as it is.
        """
        old, new = self._backup_of(change.old), self._backup_of(change.new)
        if old and new and old != new and os.path.samestat(old.lstat(), new.lstat()):
            return change  # written in place, so both backups have the later content
        if old:
            # A later write in place is someone else's edit, which the file must not match.
            blob = "edited" if self.was_written_in_place(change.old) else self._content_of(old)
            change = change._replace(old=Version(change.old.mode, blob))
        if new:
            change = change._replace(new=Version(change.new.mode, self._content_of(new)))
        return change

    def was_written_in_place(self, version: Version) -> bool:
        """Whether the version's backup is a hard link whose content has changed since."""
        backup = self._backup_of(version)
        if not backup:
            return False
        state = FileState.of(backup.lstat())
        return f"_{state.inode}_" in backup.name and state.name != backup.name

    async def add_to_store(self, versions: Iterable[Version]) -> None:
        """Copy into the store the contents that `with_contents` found in backups."""
        paths = {self._sources[each.blob] for each in versions if each.blob in self._sources}
        links = {path for path in paths if await anyio.Path(path).is_symlink()}
        if links:
            await self._store.add({os.readlink(os.fsencode(path)) for path in links})
        if paths - links:
            git = self._store.over(self._folder, self._store.folder / "no-index")
            git = replace(git, settings={**git.settings, "core.compression": "0"})
            names = "".join(f"{path.name}\n" for path in paths - links).encode()
            await git("hash-object", "-w", "--no-filters", "--stdin-paths", stdin=names)

    def _backup_of(self, version: Version) -> Path | None:
        name = version.blob.removeprefix(UNSAVED)
        if name and name != version.blob and os.path.lexists(self._folder / name):
            return self._folder / name
        return None

    def _content_of(self, backup: Path) -> str:
        blob = version_at(backup, backup.lstat()).blob
        if not blob:
            return UNSAVED
        self._sources[blob] = backup
        return blob
