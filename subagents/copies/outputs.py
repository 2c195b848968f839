"""The ignored files that a child wrote on purpose. No merge brings them, so they are kept."""

import os
import re
import shutil
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from coordinator import Json
from coordinator.disk import remove
from coordinator.generated import CMAKE_MARK, is_by_product, is_generated
from coordinator.vcs.paths import parents_of
from subagents.copies.files import copy_file, is_folder, walk

_PACKAGE_MANIFEST = re.compile(r"\.dist-info/METADATA$|node_modules/[^.].*/package\.json$")


MOST_KEPT = 2 << 30
"""Once a repository's children have this much kept, no more large outputs are."""
SMALL_OUTPUT = 10 << 20


def named_by(calls: Iterable[tuple[str, Json]], root: str, subfolder: str) -> set[str]:
    """The paths that these calls gave to `write` and `edit`, from the top of the copy."""
    given = (str(arguments.get("path")) for tool, arguments in calls if tool in ("write", "edit"))
    inside = (os.path.relpath(os.path.join(root, path), root) for path in given)
    return {os.path.normpath(os.path.join(subfolder, path)) for path in inside}


def on_purpose(files: Path, written: Iterable[str], named: Collection[str]) -> list[str]:
    """All but dependencies, caches and the like, unless a file tool `named` the file."""

    @cache
    def is_made_by_tools(folder: str) -> bool:
        if os.path.exists(files / folder / CMAKE_MARK):  # it would be of no use in another copy
            return True
        return is_by_product(os.path.basename(folder)) or is_generated(files / folder)

    def is_wanted(path: str) -> bool:
        if path in named:
            return True
        if is_by_product(os.path.basename(path)):
            return False
        return not any(map(is_made_by_tools, parents_of(path)))

    wanted = filter(is_wanted, written)
    return sorted(p for p in wanted if (files / p).is_file() and not (files / p).is_symlink())


def keep(files: Path, written: Iterable[str], named: Collection[str], folder: Path) -> list[str]:
    """Move those written on purpose from `files` to `folder`."""
    paths = on_purpose(files, written, named)
    for path in paths:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(files / path, folder / path)
    return paths


def has_packages(written: Iterable[str]) -> bool:
    """Whether these ignored files show that a Python or Node package was installed."""
    return any(map(_PACKAGE_MANIFEST.search, written))


def drop_if_no_room(folder: Path, kept: list[str], spared: Collection[str]) -> list[str]:
    """Delete a child's largest outputs if too much is kept beside `folder`. Returns their paths.

    The `spared` paths always stay, and so do as many of the others as fit in `SMALL_OUTPUT`.
    """
    sizes = {path: _size_of([folder / path]) for path in kept if path not in spared}
    total = sum(sizes.values())
    if total <= SMALL_OUTPUT:
        return []
    all_kept = (Path(top, name) for top, _, names in os.walk(folder.parent) for name in names)
    if _size_of(path for path in all_kept if not path.is_relative_to(folder)) <= MOST_KEPT:
        return []
    dropped = []
    for path in sorted(sizes, key=lambda path: sizes[path], reverse=True):
        if total > SMALL_OUTPUT:
            (folder / path).unlink(missing_ok=True)
            total -= sizes[path]
            dropped.append(path)
    return dropped


def _size_of(files: Iterable[Path]) -> int:
    total = 0
    for path in files:
        with suppress(FileNotFoundError):
            total += path.lstat().st_size
    return total


def put_back(folder: Path, files: Path, tracked: Collection[str]) -> list[str]:
    """Copy a child's kept files from `folder` to `files`. Returns those that had a place there."""
    kept, placed = walk(folder), []
    for path in kept:
        blocked = any(os.path.islink(files / p) or p in tracked for p in parents_of(path))
        if not (is_folder(kept, path) or path in tracked or blocked):
            (files / path).parent.mkdir(parents=True, exist_ok=True)
            remove(files / path)
            copy_file(str(folder / path), str(files / path))
            placed.append(path)
    return placed
