"""Reads a folder of a child's files into the store."""

import os
import shutil
import stat
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import TypeVar

import anyio

from coordinator.tools.machine import Machine
from coordinator.tools.workspace import Confinement
from coordinator.vcs.git import Git, GitError, joined
from coordinator.vcs.scanning import scan
from coordinator.vcs.spelling import Spelling
from coordinator.vcs.store import Store
from subagents.copies.files import is_folder, walk

T = TypeVar("T")
_ATTEMPTS = 3


async def retrying(read: Callable[[], Awaitable[T]]) -> T:
    """A running command can remove a file that has just been listed."""
    for _ in range(_ATTEMPTS - 1):
        with suppress(GitError):
            return await read()
    return await read()


class Checkout:
    """Reads a child's files with a git setup of our own.

    The child may write anything in `files`, so our git never uses the `.git` there. It has its own
    index beside that folder, and the store's configuration. It is sandboxed when it reads what a
    child wrote.
    """

    def __init__(self, machine: Machine, store: Store, folder: Path) -> None:
        self.folder = folder
        self.files = folder / "files"
        self.index = folder / "index"
        """Holds the tree that the child started from, with no times, so git skips no file."""
        self.ignore = folder / "ignore"
        self.started = folder / "started"
        """Touched just before the child's first call."""
        self._machine = machine
        self._store = store

    async def save_paths(
        self, changed: Iterable[str], tracked: Collection[str]
    ) -> tuple[str | None, list[str]]:
        """The index's tree with these files as they are now, and those of them that git ignores.

        The tree is None if nothing else has changed. `tracked` are the paths in the index.
        """
        present, gone, spelling = [], [], Spelling(self.files)
        for path in sorted(changed):
            if self._is_file(path) and spelling.is_exact(path):
                present.append(path)
            elif path in tracked:
                gone.append(path)
        if not present and not gone:
            return None, []
        index = self.folder / "saving"
        shutil.copyfile(self.index, index)
        async with self._git(index) as git:
            ignored = await ignored_among(git, [path for path in present if path not in tracked])
            if gone:
                await git("update-index", "-z", "--force-remove", "--stdin", stdin=joined(gone))
            if written := [path for path in present if path not in ignored]:
                options = ("-z", "--add", "--replace", "--stdin")
                await git("update-index", *options, stdin=joined(written))
        plain = self._store.over(self.files, index)  # this step reads none of the child's files
        tree = await plain.line("write-tree") if gone or written else None
        index.unlink()
        return tree, sorted(ignored)

    def _is_file(self, name: str) -> bool:
        path = self.files / name
        with suppress(OSError):
            kind = stat.S_IFMT(path.lstat().st_mode)
            real = os.path.realpath(self.files) + str(path.parent)[len(str(self.files)) :]
            return kind in (stat.S_IFREG, stat.S_IFLNK) and os.path.realpath(path.parent) == real
        return False

    async def save(self) -> str:
        """The tree of all the files, for a folder of which this process knows nothing."""
        async with self._git(self.index) as git:
            await retrying(lambda: scan(git))
            return await self._store.tree_of(git, self.index)

    async def ignored_since_start(self) -> list[str]:
        """After `save`."""
        async with self._git(self.index) as git:
            saved = set(await git.paths("ls-files", "-z"))
        stamps = await anyio.to_thread.run_sync(walk, self.files)
        since = self.started.stat().st_ctime_ns if self.started.exists() else 0
        others = (path for path in stamps if path not in saved and not is_folder(stamps, path))
        return [path for path in others if (self.files / path).lstat().st_ctime_ns >= since]

    @asynccontextmanager
    async def _git(self, index: Path) -> AsyncIterator[Git]:
        confinement = Confinement(writable=(str(self._store.folder / "objects"),))
        runner = self._machine.workspace(self.folder, self.folder, confinement)
        index.with_suffix(".lock").unlink(missing_ok=True)  # left by a git that was killed
        try:
            yield self._store.over(self.files, index, self.ignore, runner)
        finally:
            await runner.close()


async def ignored_among(git: Git, paths: Collection[str]) -> set[str]:
    ignored = {path for path in paths if ".git" in path.split("/")}
    if asked := [f"./{path}" for path in paths if path not in ignored]:
        # It refuses literal pathspecs, and the dot keeps a name from passing for a magic one.
        git = Git(git.runner, git.files, {**git.env, "GIT_LITERAL_PATHSPECS": "0"}, git.settings)
        _, found = await git.attempt(
            "check-ignore", "-z", "--no-index", "--stdin", stdin=joined(asked)
        )
        ignored.update(path[2:] for path in os.fsdecode(found).split("\0")[:-1])
    return ignored
