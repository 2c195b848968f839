"""Reads the user's repository. It is written to only when the user has asked for a branch."""

import os
import re
import time
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from coordinator import Host, UsageError
from coordinator.disk import read_if_there, replace_file
from coordinator.files import make_private_folder
from coordinator.generated import is_dependency
from coordinator.tools.workspace import Confinement
from coordinator.vcs.cache import Cache
from coordinator.vcs.git import Git, GitError, commit_at, init_git_folder, joined
from coordinator.vcs.repository import common_folder, find_top, git_folder
from coordinator.vcs.scanning import scan
from coordinator.vcs.spelling import Spelling
from coordinator.vcs.store import IN_ONE_PACK
from coordinator.vcs.trees import read_tree
from coordinator.vcs.writer import Writer, has_cut_off_write, lock_files
from subagents.copies.environment import Environment
from subagents.copies.git_view import GitView, read_view
from subagents.merging.storage import CopyStorage, storage_folder

_OLDEST_GIT = (2, 38)
"""The first with `merge-tree --write-tree`."""
_TRACKED_BUT_IGNORED = ("ls-files", "-z", "--cached", "--ignored", "--exclude-standard")


class Snapshot(NamedTuple):
    """The project at one moment: all that a copy is made from."""

    tree: str
    git: GitView
    environment: Environment


def top_of(folder: Path) -> Path:
    top = find_top(folder)
    if not top:
        raise UsageError(
            f"Isolation needs a git repository, and {folder} is not in one. "
            "Leave isolation out, or run `git init` there."
        )
    return top


class Repository:
    def __init__(self, host: Host, top: Path) -> None:
        machine, home = host.machine, host.home
        env = host.secrets.environment(host.options.env)
        self.top = top
        self.storage = CopyStorage(machine, storage_folder(home, top))
        self.snapshots_begun = 0
        self.writes = 0
        """How often this process has set out to write the user's files."""
        self._host = host
        self._home = home
        self._env = env
        self._shared: tuple[int, int, Snapshot] | None = None
        self._committed: tuple[str, dict[str, str]] = "", {}
        self._old_blobs: Cache[str, bytes] = Cache(16 << 20)
        """Those that only history has. A report and each step of a merge ask for the same."""
        self._whole_trees: Cache[str, str] = Cache(1000)
        self._user_ignore = Path(
            env.get("XDG_CONFIG_HOME") or Path(env.get("HOME", "/"), ".config"), "git/ignore"
        )
        # Its configuration can name programs, and a child that is not isolated can change it.
        self._reader = machine.workspace(top, self.storage.folder, Confinement(readonly=True))
        places = {"GIT_DIR": str(top / ".git"), "GIT_WORK_TREE": str(top)}
        self._theirs = Git(self._reader, top, places, {"core.fsmonitor": "false"})
        self._unconfined = machine.workspace(top, self.storage.folder)
        quiet = {"core.fsmonitor": "false", "core.hooksPath": os.devnull, "core.fsync": "committed"}
        self.committer = Git(self._unconfined, top, places, quiet)
        """For commands that read no file of the work tree, and so run no filter."""
        store = self.storage.store
        self._ours = store.over(top, store.folder / "index", store.folder / "ignore")

    async def open(self) -> None:
        version = await self._theirs.line("version")
        if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST_GIT:
            raise GitError(f"Isolation needs git 2.38 or later, and this is {version}")
        asked = ("rev-parse", "--show-object-format", "--git-path", "hooks")
        self._hashing, hooks = (await self._theirs.line(*asked)).split("\n", 1)
        self.hooks_folder = self.top / hooks
        self.common_folder = common_folder(self.top).resolve()
        self._own = git_folder(self.top).resolve()
        self.storage.store.history = [self.common_folder / "objects"]
        chosen, name = await self._theirs.attempt("config", "--path", "core.excludesFile")
        if chosen:
            self._user_ignore = self.top / os.fsdecode(name[:-1])
        make_private_folder(self.storage.folder)
        await self.storage.enter()

    async def close(self) -> None:
        self.storage.leave()
        await self._reader.close()
        await self._unconfined.close()

    @asynccontextmanager
    async def locked(self, *, sweep: bool = True) -> AsyncIterator[None]:
        """Take the storage's lock, and first finish what a killed process left undone.

        `sweep` also looks for the copies that it left, among the folders of all children.
        """
        async with self.storage.locked():
            if sweep:
                await self.storage.sweep()
            if has_cut_off_write(self._home, self.top):
                async with self.writer():
                    pass
            yield

    def writer(self) -> AbstractAsyncContextManager[Writer]:
        """The writer of the user's files. The caller holds the storage's lock."""
        self.writes += 1
        return lock_files(self._home, self.top, self._unconfined, self._host.ui.notify)

    async def subfolder(self, folder: Path) -> str:
        if folder == self.top:
            return ""
        name = str(folder.relative_to(self.top))
        if (await self._theirs.attempt("check-ignore", "-q", f"./{name}", allow=(1, 128)))[0]:
            raise UsageError(f"Cannot isolate {folder}: the repository at {self.top} ignores it")
        return name

    async def snapshot(self) -> str:
        """Save the present files, uncommitted and untracked ones too. The caller holds the lock."""
        ours, store = self._ours, self.storage.store.folder
        init_git_folder(store, self._hashing, shallow=self._shallow())
        replace_file(store / "ignore", self._ignore(await self._untracked_dependencies()))
        (store / "index.lock").unlink(missing_ok=True)  # left by a git that was killed
        first = {} if (store / "index").exists() else IN_ONE_PACK  # it stores every file
        await scan(replace(ours, settings={**ours.settings, **first}), skip_unreadable=True)
        held = set(await ours.paths(*_TRACKED_BUT_IGNORED))
        spelling = Spelling(self.top)
        tracked = set(map(spelling.on_disk, await self._theirs.paths(*_TRACKED_BUT_IGNORED)))
        if stale := held - tracked:
            await ours("update-index", "-z", "--force-remove", "--stdin", stdin=joined(stale))
        if missing := [path for path in tracked - held if self._is_file(path)]:
            await ours("update-index", "-z", "--add", "--replace", "--stdin", stdin=joined(missing))
        return await self.storage.store.tree_of(ours, store / "index")

    async def _untracked_dependencies(self) -> list[Path]:
        """They are the user's environment and not their work, even if no rule ignores them."""
        found = [path for path in self.top.iterdir() if is_dependency(path)]
        asked = [f":(literal){path.name}" for path in found]
        tracked = await self._theirs.paths("ls-files", "-z", "--", *asked) if found else []
        names = {path.partition("/")[0] for path in tracked}
        return [path for path in found if path.name not in names]

    def _is_file(self, name: str) -> bool:
        path = self.top / name
        return path.parent.resolve() == path.parent and (path.is_symlink() or path.is_file())

    async def shared_snapshot(self, asked: int) -> Snapshot:
        """One that began after `snapshots_begun` was `asked`. The caller holds the lock."""
        if not self._shared or self._shared[0] <= asked or self._shared[1] != self.writes:
            self.snapshots_begun += 1
            began = time.time_ns()
            tree = await self.snapshot()
            view = await read_view(
                self._theirs,
                self._own,
                self.common_folder,
                self._hashing,
                self._shallow(),
                self._ignore(),
            )
            others = await self._ours.paths("ls-files", "-z", "--others", "--directory")
            ignored = [path.removesuffix("/") for path in others]
            folders = [self._own, self.common_folder]
            environment = Environment(
                self.top, ignored, folders, self._home, self._env, tree, began
            )
            self._shared = self.snapshots_begun, self.writes, Snapshot(tree, view, environment)
        return self._shared[2]

    async def head(self) -> str:
        return await commit_at(self._theirs, "HEAD")

    async def tip_of(self, branch: str) -> str:
        """The commit that a branch points to; empty if there is no such branch."""
        return await commit_at(self.committer, f"refs/heads/{branch}")

    async def tree_of(self, commit: str) -> str:
        """Its tree, of which the store then has every file. The caller holds the lock.

        In a partial clone, the files that were never fetched are left out of it.
        """
        if not commit:
            raise UsageError("Cannot start from HEAD: the repository has no commit yet")
        store, tree = self.storage.store, await self.whole_tree_of(commit)
        marker = self._marker_of(tree)
        if not marker.exists():
            await store.unpack(await store.pack([tree], [await self.snapshot()]))
            unfetched = await store.unfetched(tree)
            self.note_stored(tree, await store.with_changes(tree, unfetched) if unfetched else tree)
        return marker.read_text() or tree

    def note_stored(self, whole_tree: str, tree: str) -> None:
        """Note what `tree_of` gives for a commit that was made from the store's `tree`."""
        replace_file(self._marker_of(whole_tree), tree.encode())

    def _marker_of(self, whole_tree: str) -> Path:
        return self.storage.store.folder / "whole" / whole_tree

    async def whole_tree_of(self, commit: str) -> str:
        """`commit` is a hash, and not a name that could move."""
        tree = self._whole_trees.get(commit)
        if not tree:
            tree = await self._theirs.line("rev-parse", f"{commit}^{{tree}}")
            self._whole_trees.put(commit, tree)
        return tree

    async def committed(self, commit: str) -> dict[str, str]:
        """The blob of each of its files."""
        if commit != self._committed[0]:
            try:
                files = (await read_tree(self._theirs, commit)).files() if commit else {}
            except GitError:  # the user has rewritten it away
                files = {}
            self._committed = commit, {path: version.blob for path, version in files.items()}
        return self._committed[1]

    async def filtered(self, paths: Iterable[str]) -> list[str]:
        """Those that `git add` would pass through a program first."""
        found = await self._theirs("check-attr", "-z", "--stdin", "filter", stdin=joined(paths))
        fields = os.fsdecode(found).split("\0")
        pairs = zip(fields[:-1:3], fields[2::3], strict=True)
        return [path for path, value in pairs if value not in ("unspecified", "unset")]

    async def with_lf(self, path: str, content: bytes) -> str:
        """Its blob in the store with LF for CRLF, or empty if `git add` would not convert it."""
        if await self.filtered([path]):
            return ""
        theirs = await self._theirs("hash-object", "--stdin", f"--path={path}", stdin=content)
        plain = content.replace(b"\r\n", b"\n")
        ours = await self._ours("hash-object", "-w", "--stdin", stdin=plain)
        return ours.decode().strip() if ours == theirs else ""

    async def read_blob(self, blob: str) -> bytes:
        """From the store or from history. It is empty if neither has it."""
        content = self._old_blobs.get(blob)
        if content is None:
            content = (await self.storage.store.read([blob])).get(blob)
        if content is None and blob:
            found, content = await self._theirs.attempt("cat-file", "blob", blob, allow=[128])
            if found:  # a partial clone may fetch it later
                self._old_blobs.put(blob, content, len(content) + len(blob))
        return content or b""

    def _shallow(self) -> bytes:
        return read_if_there(self.common_folder / "shallow")

    def _ignore(self, folders: Sequence[Path] = ()) -> bytes:
        files = (self._user_ignore, self.common_folder / "info/exclude")
        patterns = [read_if_there(path).removeprefix(b"\xef\xbb\xbf") for path in files]
        for folder in (self._home, *folders):  # the home holds the keys, and the copies themselves
            if not folder.is_relative_to(self.top):
                continue
            inside = os.fsencode(folder.relative_to(self.top))
            patterns.append(b"/" + re.sub(rb"([\\*?\[ ])", rb"\\\1", inside))
        return b"\n".join([*patterns, b""])
