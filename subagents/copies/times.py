"""Dates a copy's source files, so that the user's caches are of use there and hide no change.

Python, ruff and mypy trust a cache if its source still has exactly the same time. So a Python file
that equals the user's gets the user's time.

make and Cargo trust whatever is newer than its source, and a Makefile often leaves out some of the
sources. So every other source file is dated now, which makes them build the project's code again.
"""

import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import anyio

from coordinator.vcs.store import Store
from subagents.copies.environment import Environment
from subagents.copies.files import room_of

_PYTHON_ENDINGS = (".py", ".pyi")


async def date_sources(
    store: Store, environment: Environment | None, tree: str, top: Path, paths: Iterable[str]
) -> int:
    """Date these files of `tree`, which lie in `top`. Returns the room that they take."""
    if not environment or not environment.tree:
        return 0
    differing = {change.path for change in await store.changes(environment.tree, tree)}

    def date_all() -> int:
        room = 0
        for path in paths:
            with suppress(FileNotFoundError, NotADirectoryError):  # where names ignore case
                info = os.lstat(f"{top}/{path}")
                room += room_of(info)
                if not stat.S_ISREG(info.st_mode):
                    continue
                is_the_users = path.endswith(_PYTHON_ENDINGS) and path not in differing
                modified = environment.modified_at(path) if is_the_users else None
                if modified is None:
                    os.utime(f"{top}/{path}")
                elif modified != info.st_mtime_ns:
                    os.utime(f"{top}/{path}", ns=(info.st_atime_ns, modified))
        return room

    return await anyio.to_thread.run_sync(date_all)
