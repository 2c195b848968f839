"""Looks at what lies at a path in the user's folder, and says where nothing may be written.

Paths are relative to the top of that folder, with `/` between their parts.
"""

import hashlib
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from coordinator.vcs.changes import ABSENT, Change, Version
from coordinator.vcs.objects import blob_header
from coordinator.vcs.spelling import Spelling

STAGE = ".coordinator-stage"
"""The folder, at the top of the user's files, that holds new versions during a write."""
NEVER_ENTERED = frozenset({".git", STAGE})
_GIT_MODES = (ABSENT, "100644", "100755", "120000")


def parents_of(path: str) -> Iterator[str]:
    """The folders that hold `path`, the nearest first."""
    while path := path.rpartition("/")[0]:
        yield path


def with_parents(paths: Iterable[str]) -> set[str]:
    """The paths, and all the folders that hold them."""
    return {each for path in paths for each in (path, *parents_of(path))}


def look_at(top: str | Path, paths: Iterable[str]) -> dict[str, os.stat_result]:
    """The `lstat` of each path that exists, and is spelled on disk exactly as it is given.

    Nothing is found through a link, or in a `.git`.
    """
    spelling, found = Spelling(top), look_at_any_spelling(top, paths)
    return {path: info for path, info in found.items() if spelling.is_exact(path)}


def look_at_any_spelling(top: str | Path, paths: Iterable[str]) -> dict[str, os.stat_result]:
    """Like `look_at`, but where names ignore case, `button.txt` also finds `Button.txt`."""
    found, is_real = {}, {"": True}
    for path in paths:
        folder, _, name = path.rpartition("/")
        if folder not in is_real:
            whole = os.path.join(top, folder)
            may_enter = NEVER_ENTERED.isdisjoint(folder.split("/"))
            is_real[folder] = may_enter and os.path.realpath(whole) == whole
        if is_real[folder] and name not in NEVER_ENTERED:
            with suppress(OSError):
                found[path] = os.lstat(f"{top}/{path}")
    return found


def version_at(path: Path, info: os.stat_result, hashing: str = "sha1") -> Version:
    """The full mode of what lies at `path`, and the name that git would give its content.

    A folder has no content, and neither has a file that cannot be read.
    """
    name = ""
    with suppress(OSError):
        if stat.S_ISLNK(info.st_mode):
            target = os.readlink(os.fsencode(path))
            name = hashlib.new(hashing, blob_header(len(target)) + target).hexdigest()
        elif stat.S_ISREG(info.st_mode):
            digest = hashlib.new(hashing, blob_header(info.st_size))
            with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
                name = hashlib.file_digest(file, lambda: digest).hexdigest()
    return Version(f"{info.st_mode:o}", name)


def is_forbidden(change: Change) -> bool:
    """Whether a merge must refuse this change, because of its name or its kind of file.

    git does not check a cluster worker's trees as they arrive, so a name can be anything.
    """
    parts = change.path.casefold().split("/")
    # macOS ignores some invisible characters in a name, and Windows trailing dots and spaces.
    plain_parts = ["".join(filter(str.isprintable, part)).rstrip(". ") for part in parts]
    if ".git" in plain_parts or not {"", ".", "..", STAGE}.isdisjoint(parts):
        return True
    return change.new.mode not in _GIT_MODES


def deleted_inodes(top: Path, changes: Iterable[Change]) -> set[int]:
    """The files that these changes delete. Not by name, since two names can be one file."""
    deleted = look_at(top, (change.path for change in changes if change.deletes))
    return {info.st_ino for info in deleted.values()}


def is_obstructed(top: Path, change: Change, leaving: set[int]) -> bool:
    """Whether something that git ignores, and no snapshot shows, lies where a new file goes.

    `leaving` are the inodes of the files that will be deleted first.
    """
    if not change.adds:
        return False
    path = top
    for part in change.path.split("/"):
        path /= part
        if not os.path.lexists(path):
            return False
        info = path.lstat()
        if not stat.S_ISDIR(info.st_mode):
            return info.st_ino not in leaving
    return any(inner.lstat().st_ino not in leaving for inner in _files_under(path))


def _files_under(folder: Path) -> Iterator[Path]:
    for path in folder.iterdir():
        if stat.S_ISDIR(path.lstat().st_mode):
            yield from _files_under(path)
        else:
            yield path
