"""Dates a copy's source files, so that the user's caches are of use there and hide no change.

Python, ruff and mypy trust a cache if its source still has exactly the same time. So a Python file
that equals the user's gets the user's time.

make and Cargo trust whatever is newer than its source, and a Makefile often leaves out some of the
sources. So every other source file is dated now, which makes them build the project's code again.
So are the Python files, if a makefile may have any among its sources.
"""

import os
import re
import stat
import time
from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import anyio

from coordinator.disk import read_if_there
from coordinator.vcs.paths import with_parents
from coordinator.vcs.store import Store
from coordinator.vcs.trees import GitTree
from subagents.copies.environment import Environment
from subagents.copies.files import Stamps, room_of, signed_stamp

_PYTHON_ENDINGS = (".py", ".pyi")
_MAKEFILES = ("Makefile", "makefile", "GNUmakefile", "Makefile.in", "CMakeLists.txt", "meson.build")
_NAMES_PYTHON = re.compile(
    rb"""
    \.(pyi?|mk)\b  # an included `.mk` file might name some
    | (?<!\$)\*(?![.*/\w])  # a pattern for files with any ending
    | \$[({]shell\s.*\b(find|ls)\b  # a command that lists files
    """,
    re.VERBOSE,
)
_RECIPE = re.compile(rb"^\t(?!\s*[\w.-]+(\s+=|\s*[:+?]=|=\S*$)).*", re.MULTILINE)
"""A line that starts with a tab only runs files, unless it sets one of make's variables."""
_COMMENT = re.compile(rb"^#.*", re.MULTILINE)
_BACKDATING_NS = 1_100_000_000
"""Python and git compare whole seconds. An edit must not get the second that its file had."""


class Dated(NamedTuple):
    room: int
    """The bytes that the files take."""
    touched: Stamps
    """The new stamps of those that got another time."""


def last_build_time(environment: Environment | None) -> int:
    """What was built before this time is older than every source file that is dated from now on."""
    return environment.began - _BACKDATING_NS if environment else 0


async def date_sources(
    store: Store,
    environment: Environment | None,
    tree: str,
    top: Path,
    paths: Collection[str],
    limiter: anyio.CapacityLimiter | None = None,
) -> Dated:
    """Date these files of `tree`, which lie in `top`, and their folders."""
    if not environment or not environment.tree:
        return Dated(0, {})
    differing = {change.path for change in await store.changes(environment.tree, tree)}
    as_the_users = {path for path in paths if path.endswith(_PYTHON_ENDINGS)} - differing
    if as_the_users and _may_build_from_python(await store.tree(environment.tree), environment.top):
        as_the_users = set()

    def date_all() -> Dated:
        room, touched, now = 0, {}, time.time_ns() - _BACKDATING_NS
        for path in paths:
            with suppress(FileNotFoundError, NotADirectoryError):  # where names ignore case
                info = os.lstat(f"{top}/{path}")
                room += room_of(info)
                modified = (environment.modified_at(path) if path in as_the_users else None) or now
                if stat.S_ISREG(info.st_mode) and modified != info.st_mtime_ns:
                    os.utime(f"{top}/{path}", ns=(info.st_atime_ns, modified))
                    touched[path] = signed_stamp(os.lstat(f"{top}/{path}"))
        folders = {path.rpartition("/")[0] for path in paths} - {""}
        for folder in with_parents(folders):  # a make rule may depend on a folder
            with suppress(FileNotFoundError, NotADirectoryError):
                os.utime(f"{top}/{folder}", ns=(now, now), follow_symlinks=False)
        return Dated(room, touched)

    return await anyio.to_thread.run_sync(date_all, limiter=limiter)


@lru_cache(maxsize=2)
def _may_build_from_python(tree: GitTree, project: Path) -> bool:
    for path in tree.files():
        with suppress(OSError):
            if os.path.basename(path) in _MAKEFILES and _names_python(project / path):
                return True
    return False


def _names_python(makefile: Path) -> bool:
    text = re.sub(rb"\\\r?\n", b" ", read_if_there(makefile))  # a continued line is no recipe
    if "makefile" in makefile.name.lower():
        text = _RECIPE.sub(b"", text)
    return bool(_NAMES_PYTHON.search(_COMMENT.sub(b"", text)))
