"""Writes a merge's changes into the user's files: each in one step, and never through a link."""

import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

from coordinator.vcs.store import ABSENT, Change

Stamp: TypeAlias = tuple[int, int, int] | None

STAGE = ".subagents-merge"
"""The folder, at the top of the user's files, that holds new versions while a merge runs."""
_MODES = (ABSENT, "100644", "100755", "120000")


def is_forbidden(change: Change) -> bool:
    """A worker's trees are not checked by git as they arrive, so a name can be anything."""
    # macOS ignores some invisible characters in a name, and Windows trailing dots and spaces.
    parts = change.path.casefold().split("/")
    plain = ("".join(filter(str.isprintable, part)).rstrip(". ") for part in parts)
    return (
        ".git" in plain or bool({"", ".", "..", STAGE} & {*parts}) or change.new.mode not in _MODES
    )


def _look(path: Path) -> os.stat_result | None:
    with suppress(FileNotFoundError, NotADirectoryError):
        return path.lstat()
    return None


def stamps(top: Path, changes: Iterable[Change]) -> list[Stamp]:
    found = (_look(top / change.path) for change in changes)
    return [info and (info.st_ino, info.st_size, info.st_ctime_ns) for info in found]


def identities(top: Path, changes: Iterable[Change]) -> set[int]:
    """The files that these changes delete. Not by name, since two names can be one file."""
    return {stamp[0] for stamp in stamps(top, (c for c in changes if c.deletes)) if stamp}


def is_obstructed(top: Path, change: Change, leaving: set[int]) -> bool:
    """Whether something that git ignores, and no snapshot shows, lies where a new file goes."""
    if not change.adds:
        return False
    path = top
    for part in change.path.split("/"):
        path /= part
        if not (info := _look(path)):
            return False
        if not stat.S_ISDIR(info.st_mode):
            return info.st_ino not in leaving
    return any(inner.lstat().st_ino not in leaving for inner in _files_under(path))


def _files_under(folder: Path) -> Iterator[Path]:
    for path in folder.iterdir():
        yield from _files_under(path) if stat.S_ISDIR(path.lstat().st_mode) else [path]


def apply_changes(
    top: Path, changes: Sequence[Change], staged: Path, keep: Path, done: list[Change]
) -> None:
    """Move the files in `staged` into place, adding to `done`. The folder `keep` stays."""
    for number, change in sorted(enumerate(changes), key=lambda pair: not pair[1].deletes):
        path = top / change.path
        make_folders(top, change.path)
        if change.deletes:
            path.unlink()
            _remove_empty_parents(path, keep)
        else:
            _put(staged / str(number), path, change)
        done.append(change)


def make_folders(top: Path, name: str) -> None:
    for part in name.split("/")[:-1]:
        top /= part
        if not (info := _look(top)):
            top.mkdir()
        elif not stat.S_ISDIR(info.st_mode):
            raise NotADirectoryError(f"{top} is not a folder")


def _remove_empty_parents(path: Path, keep: Path) -> None:
    with suppress(OSError):
        for folder in path.parents:
            if keep.is_relative_to(folder):
                return
            folder.rmdir()


def _put(new: Path, path: Path, change: Change) -> None:
    info = _look(path)
    if info and stat.S_ISDIR(info.st_mode):
        for folder, _, _ in os.walk(path, topdown=False):
            os.rmdir(folder)
    elif info and change.adds:
        raise FileExistsError(f"{path} is in the way")
    elif info and stat.S_ISREG(info.st_mode) and not new.is_symlink():
        # git knows only the executable bit; a private file must stay private.
        mode = stat.S_IMODE(info.st_mode) & 0o777
        if change.new.mode != change.old.mode:
            mode = mode | (mode & 0o444) >> 2 if change.new.mode == "100755" else mode & ~0o111
        new.chmod(mode)
        keep_owner(new, info)
    new.replace(path)


def keep_owner(new: Path, old: os.stat_result) -> None:
    if (old.st_uid, old.st_gid) != (os.geteuid(), os.getegid()):
        with suppress(PermissionError):
            os.chown(new, old.st_uid, old.st_gid)
