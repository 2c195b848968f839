"""Puts saved versions back, each in one step, and only over the version that was expected.

A file that is already right is skipped, so running it again finishes what a crash cut off.
"""

import errno
import os
import stat
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import anyio

from coordinator.disk import remove
from coordinator.files import stamp_of
from coordinator.undo.scanner import (
    NOTHING,
    UNDO_STAGE,
    UNSAVED,
    Scanner,
    is_folder,
    look_at,
)
from coordinator.vcs.applying import keep_owner, make_folders
from coordinator.vcs.store import Change, Store


@dataclass(slots=True)
class Restored:
    written: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    edited: list[str] = field(default_factory=list)
    """Left alone, since someone changed them later."""
    interleaved: list[str] = field(default_factory=list)
    """Taken back only as far as someone's edit between two calls."""
    unsaved: list[str] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)
    """Each with its cause."""
    git: list[str] = field(default_factory=list)
    """How git's own data has moved since, which stays so."""
    finished: bool = True
    """If not, the next try takes up the same changes."""


async def restore(top: Path, scanner: Scanner, store: Store, changes: list[Change]) -> Restored:
    result, paths, wanted = Restored(), [change.path for change in changes], []
    stamps = _stamps(top, paths)
    await scanner.look(paths)
    for change in sorted(changes):
        present = scanner.version(change.path)
        if present == change.new:
            continue
        # Removing what has no saved copy could lose it: it may be a large file that was renamed.
        if change.new.blob.startswith(UNSAVED) or change.old.blob.startswith(UNSAVED):
            result.unsaved.append(_name(change))
        elif present == change.old:
            wanted.append(change)
        elif not (is_folder(present) and is_folder(change.new)):
            result.edited.append(_name(change))
    stage = top / UNDO_STAGE
    remove(stage)
    if wanted:
        try:
            stage.mkdir(0o700)
            (stage / ".gitignore").write_text("*\n")
            await store.write_out((NOTHING if is_folder(c.new) else c.new for c in wanted), stage)
            await anyio.to_thread.run_sync(_Writer(top, stamps, result).write, wanted, stage)
        finally:
            remove(stage)
    return result


def _stamps(top: Path, paths: Collection[str]) -> dict[str, int]:
    found = look_at(str(top), paths).items()
    return {path: stamp_of(info) for path, info in found if not stat.S_ISDIR(info.st_mode)}


def _name(change: Change) -> str:
    return change.path + "/" * is_folder(change.old if change.deletes else change.new)


def _permissions(change: Change) -> int:
    return stat.S_IMODE(int(change.new.mode, 8))


@dataclass(slots=True)
class _Writer:
    top: Path
    stamps: dict[str, int]
    result: Restored

    def write(self, changes: list[Change], stage: Path) -> None:
        """`changes` are sorted, so a folder comes before what is in it."""
        for change in changes:
            if is_folder(change.old):
                with self._attempt(change) as path:
                    make_folders(self.top, f"{change.path}/")
                    path.chmod(stat.S_IMODE(int(change.old.mode, 8)) | 0o700)
        for change in reversed(changes):
            if change.deletes or (
                not change.adds and is_folder(change.old) != is_folder(change.new)
            ):
                with self._attempt(change) as path:
                    self._remove(change, path)
        for number, change in enumerate(changes):
            if not change.deletes:
                with self._attempt(change) as path:
                    self._put(change, path, stage / str(number))
        for change in reversed(changes):
            if is_folder(change.new) and _name(change) not in self.result.edited:
                with self._attempt(change) as path:
                    make_folders(self.top, f"{change.path}/")
                    path.chmod(_permissions(change))

    @contextmanager
    def _attempt(self, change: Change) -> Iterator[Path]:
        try:
            yield self.top / change.path
        except (NotADirectoryError, IsADirectoryError, FileExistsError):
            self.result.edited.append(_name(change))
        except OSError as error:
            if error.errno != errno.ENOTEMPTY:  # such a folder stays, with what someone put there
                self.result.failed.append(f"{_name(change)} ({error.strerror})")

    def _require_untouched(self, path: str) -> None:
        if _stamps(self.top, [path]).get(path) != self.stamps.get(path):
            raise FileExistsError(path)

    def _remove(self, change: Change, path: Path) -> None:
        self._require_untouched(change.path)
        if is_folder(change.old):
            path.rmdir()
        else:
            path.unlink()
            del self.stamps[change.path]
        if change.deletes:
            self.result.removed.append(_name(change))

    def _put(self, change: Change, path: Path, staged: Path) -> None:
        make_folders(self.top, change.path)
        if is_folder(change.new):
            path.mkdir(_permissions(change) | 0o700, exist_ok=True)
        else:
            if not staged.is_symlink():
                with staged.open("rb") as file:
                    keep_owner(staged, (path if os.path.lexists(path) else path.parent).lstat())
                    os.fchmod(file.fileno(), _permissions(change))
                    os.fsync(file.fileno())
            self._require_untouched(change.path)
            staged.replace(path)
        self.result.written.append(_name(change))
