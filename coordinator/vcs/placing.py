"""Moves staged files into the user's folder, each in one step and never through a link.

Only `writer.py` uses this. It keeps whatever it removes or replaces in the stage, so that it can
put all of that back without needing any room on the disk.
"""

import errno
import os
import shutil
import stat
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from coordinator.disk import sync_path
from coordinator.files import content_stamp_of
from coordinator.vcs.changes import Change
from coordinator.vcs.paths import STAGE, look_at_any_spelling, parents_of, with_parents
from coordinator.vcs.spelling import folded


@dataclass(slots=True)
class WriteResult:
    written: list[Change] = field(default_factory=list)
    edited: list[Change] = field(default_factory=list)
    """Left alone, since someone else has changed the file or put something in its way."""
    failed: dict[Change, OSError] = field(default_factory=dict)

    @property
    def whole(self) -> bool:
        return not self.edited and not self.failed


class Placer:
    """Places the files of one write. The stage has each new version, named by its position."""

    def __init__(
        self,
        top: Path,
        changes: Sequence[Change],
        permissions: Mapping[str, int],
        seen: Mapping[str, os.stat_result],
    ) -> None:
        """`changes` are sorted by path. `seen` is what lay at their paths when it was checked."""
        self._top = top
        self._stage = top / STAGE
        self._changes = changes
        self._permissions = permissions
        self._seen = dict(seen)
        self._result = WriteResult()
        self._ways_back: list[Callable[[], object]] = []
        self._open_folders: dict[str, int] = {}
        """The folders that are writable for now, with the permissions that they end with."""
        deleted = with_parents(change.path for change in changes if change.deletes)
        staying = with_parents(change.path for change in changes if not change.deletes)
        self._leaving = {folded(name): name for name in deleted - staying}
        """The names that this write takes files away from and puts none under."""

    def prepare(self) -> None:
        """Give each staged file its final owner and mode, and sync it."""
        for number, change in enumerate(self._changes):
            staged = self._stage / str(number)
            if change.deletes or change.new.is_folder or staged.is_symlink():
                continue
            with staged.open("rb") as file:
                self._give_owner(staged, change.path)
                permissions = self._permissions_for(change)
                if permissions is not None:
                    os.fchmod(file.fileno(), permissions)
                os.fsync(file.fileno())

    def place(self, *, stop_at_first_problem: bool) -> WriteResult:
        for step, change in self._steps():
            if stop_at_first_problem and not self._result.whole:
                break
            with self._attempt(change):
                step()
        self._close_folders()
        return self._result

    def roll_back(self) -> None:
        for name in sorted(self._open_folders):
            self._open_folder(name)
        while self._ways_back:
            self._ways_back.pop()()
        self._close_folders()

    def sync_folders(self) -> None:
        """Make the renames survive a power cut."""
        folders = {folder for change in self._changes for folder in parents_of(change.path)}
        for folder in (*folders, ""):
            if (self._top / folder).is_dir():
                with suppress(PermissionError):
                    sync_path(self._top / folder, is_last=not folder)

    def _steps(self) -> Iterator[tuple[Callable[[], None], Change]]:
        """Read-only folders are opened first, and removals come before new files."""
        for change in self._changes:
            if change.old.is_folder:
                yield partial(self._open_folder, change.path), change
        for change in reversed(self._changes):
            changes_kind = not change.adds and change.old.is_folder != change.new.is_folder
            if change.deletes or changes_kind:
                yield partial(self._remove, change), change
        for number, change in enumerate(self._changes):
            if not change.deletes:
                yield partial(self._put, change, self._stage / str(number)), change

    @contextmanager
    def _attempt(self, change: Change) -> Iterator[None]:
        try:
            yield
        except (NotADirectoryError, IsADirectoryError, FileExistsError):
            self._result.edited.append(change)
        except OSError as error:
            if error.errno == errno.ENOTEMPTY:
                self._result.edited.append(change)
            else:
                self._result.failed[change] = error

    def _open_folder(self, name: str) -> None:
        permissions = self._permissions_of_folder(name)
        if permissions is not None and permissions & 0o700 != 0o700:
            (self._top / name).chmod(permissions | 0o700)
            self._open_folders.setdefault(name, permissions)

    def _close_folders(self) -> None:
        for name, permissions in sorted(self._open_folders.items(), reverse=True):
            if self._permissions_of_folder(name) not in (None, permissions):
                with suppress(PermissionError):  # it belongs to another user
                    (self._top / name).chmod(permissions)

    def _permissions_of_folder(self, name: str) -> int | None:
        """The folder's permission bits, or None if no folder is there."""
        info = look_at_any_spelling(self._top, [name]).get(name)
        return stat.S_IMODE(info.st_mode) if info and stat.S_ISDIR(info.st_mode) else None

    def _remove(self, change: Change) -> None:
        path, info = self._top / change.path, self._require_untouched(change.path)
        if info is None:
            return
        if not change.old.is_folder:
            kept = self._stage / f"old-{len(self._ways_back)}"
            os.rename(path, kept)
            self._ways_back.append(partial(os.rename, kept, path))
            del self._seen[change.path]
        elif os.listdir(path):
            return  # it stays, with what someone has put there
        else:
            self._remove_folder(path)
        if change.deletes:
            self._result.written.append(change)

    def _remove_folder(self, path: Path) -> None:
        permissions = stat.S_IMODE(path.lstat().st_mode)
        path.rmdir()
        self._ways_back += [partial(path.chmod, permissions), path.mkdir]

    def _put(self, change: Change, staged: Path) -> None:
        for folder in reversed(list(parents_of(change.path))):
            self._make_folder(folder)
        if change.new.is_folder:
            earlier = self._open_folders.get(change.path, self._permissions_of_folder(change.path))
            if earlier is not None:
                self._ways_back.append(partial(self._open_folders.update, {change.path: earlier}))
            self._make_folder(change.path)
            self._open_folders[change.path] = self._permissions[change.path]
        else:
            self._clear_the_way(change.path)
            os.replace(staged, self._top / change.path)
        self._result.written.append(change)

    def _clear_the_way(self, name: str) -> None:
        """Make room for a new file at this path, and note how to roll that back."""
        path, info = self._top / name, self._require_untouched(name)
        if info and not stat.S_ISDIR(info.st_mode):
            kept = self._stage / f"old-{len(self._ways_back)}"
            try:
                os.link(path, kept, follow_symlinks=False)
            except OSError:  # not every file system has hard links
                shutil.copy2(path, kept, follow_symlinks=False)
            self._ways_back.append(partial(_put_back, kept, path))
            return
        for folder, _, _ in os.walk(path, topdown=False):  # git does not see empty folders
            self._remove_folder(Path(folder))
        self._ways_back.append(partial(path.unlink, missing_ok=True))

    def _make_folder(self, name: str) -> None:
        path = self._top / name
        if not os.path.lexists(path):
            path.mkdir(self._permissions.get(name, 0o777) | 0o700)
            self._ways_back.append(path.rmdir)
            if name in self._permissions:
                self._open_folders[name] = self._permissions[name]
            self._give_owner(path, name)
        elif not stat.S_ISDIR(path.lstat().st_mode):
            raise NotADirectoryError(path)
        elif folded(name) in self._leaving:
            self._respell_folder(self._top / self._leaving.pop(folded(name)), path)

    def _respell_folder(self, old: Path, new: Path) -> None:
        """Rename `Lib` to `lib` if they are one folder, which an ignored file has kept in place."""
        if os.path.lexists(old) and os.path.samestat(old.lstat(), new.lstat()):
            os.rename(old, new)
            self._ways_back.append(partial(os.rename, new, old))

    def _require_untouched(self, name: str) -> os.stat_result | None:
        """The last look before a path is changed. Returns what lies there."""
        info = look_at_any_spelling(self._top, [name]).get(name)
        if _stamp(info) != _stamp(self._seen.get(name)):
            raise FileExistsError(name)
        return info

    def _permissions_for(self, change: Change) -> int | None:
        """The bits that a file gets. None for a new file whose mode is left to the umask."""
        if change.path in self._permissions:
            return self._permissions[change.path]
        old = self._seen.get(change.path)
        if not old or not stat.S_ISREG(old.st_mode):
            return None
        # git knows only the executable bit, and a private file must stay private.
        permissions = old.st_mode & 0o777
        if change.new.mode == change.old.mode:
            return permissions
        if int(change.new.mode, 8) & stat.S_IXUSR:
            return permissions | (permissions & 0o444) >> 2
        return permissions & ~0o111

    def _give_owner(self, new: Path, name: str) -> None:
        """Give `new` the owner of the file that it replaces, or else of the nearest folder."""
        around = look_at_any_spelling(self._top, parents_of(name))
        model = self._seen.get(name) or next(iter(around.values()), None) or self._top.stat()
        if (model.st_uid, model.st_gid) != (os.geteuid(), os.getegid()):
            with suppress(PermissionError):
                os.chown(new, model.st_uid, model.st_gid)


def _stamp(info: os.stat_result | None) -> object:
    """A value that changes when a file does. A folder has none, since the write changes it."""
    if info is None or stat.S_ISDIR(info.st_mode):
        return None
    return content_stamp_of(info)


def _put_back(kept: Path, path: Path) -> None:
    if not os.path.samestat(kept.lstat(), path.lstat()):  # or else it was never replaced
        os.replace(kept, path)
