"""Finds what the foreground agent's commands did to hooks and configuration, and can put it back.

These files make other programs run code outside the sandbox, so a change needs the user's consent.
Landlock cannot protect them, and neither can a mount while they do not exist.
"""

import glob
import os
import re
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from coordinator.files import stamp_of
from coordinator.tools.editing.writing import open_folder
from coordinator.tools.processes.views import View
from coordinator.tools.sandbox import git_data
from coordinator.tools.sandbox.config_changes import CONFIGURATION, STATE
from coordinator.tools.sandbox.layers import within

_LARGEST = 4 << 20
_GIT_CONFIG = ("config", "config.worktree")
_RUNS_CODE = re.compile(
    rb"(?im)^(?:\s*\[.*\])?\s*(?:(?:\w*(?:path|command|cmd|program|pack|proxy)|fsmonitor|editor"
    rb"|pager|askpass|helper|driver|textconv|external|clean|smudge|process)\s*=|[\w-]+\s*=\s*\"?!).*"
)
"""The lines of git's configuration that name a program, or another file of configuration."""


class _File(NamedTuple):
    stamp: int
    mode: int
    content: bytes | None
    """For a link, its target. None if it is too large to keep, or cannot be read."""


class ConfigurationWatch:
    def __init__(self, project: str, sessions: str) -> None:
        """The `sessions` folder is left out, since it changes while a command runs."""
        self._sessions = sessions
        self._project = project
        self._git: list[str] = []
        self._tops: list[str] = []
        self._accepted: dict[str, _File] = {}
        self._at_start: dict[str, _File] | None = None

    def accept(self, is_writable: Callable[[str], bool]) -> None:
        """Take the files as they are now to be what the user wants.

        Those that a command cannot write are left out, since others must have changed them.
        """
        folders = list(filter(os.path.isdir, git_data.git_paths(self._project)))
        modules = [path for git in folders for path in glob.glob(f"{glob.escape(git)}/modules/*")]
        self._git = [*folders, *modules]
        tops = [f"{git}/{name}" for git in self._git for name in ("hooks", *_GIT_CONFIG)]
        tops += [f"{self._project}/{name}" for name in CONFIGURATION]
        self._tops = list(filter(is_writable, {*tops, *map(os.path.realpath, tops)}))
        self._accepted = self._read()
        if self._at_start is None:
            self._at_start = self._accepted

    def as_at_start(self, paths: list[str]) -> list[str]:
        """Those of the paths that exist and are as the first `accept` found them."""
        first, now = self._at_start or {}, self._read()
        return [
            path
            for path in paths
            if path in first
            and self._meaning(path, first[path]) == self._meaning(path, now.get(path))
        ]

    def changes(self) -> list[str]:
        """The paths that were added, changed or removed since `accept`."""
        before, now = self._accepted, self._read()
        # The checkpoints bring back a repository that was deleted.
        deleted = [git for git in self._git if not os.path.exists(f"{git}/HEAD")]
        return [
            path
            for path in sorted(before.keys() | now.keys())
            if self._meaning(path, before.get(path)) != self._meaning(path, now.get(path))
            and not any(within(path, git) for git in deleted)
        ]

    def put_back(self, paths: list[str], keep_in: Path) -> list[str]:
        """Undo the changes to `paths`, and return those for which that failed.

        The user may have made a change, so each file that is taken away is copied to `keep_in`.
        """
        now, failed = self._read(), []
        for path in sorted(paths, key=lambda path: path in self._accepted):  # additions first
            try:
                self._put_back(path, now.get(path), keep_in / path.lstrip("/"))
            except OSError:
                failed.append(path)
        return failed

    def _put_back(self, path: str, new: _File | None, copy: Path) -> None:
        old, name = self._accepted.get(path), os.path.basename(path)
        if any(file and file.content is None for file in (old, new)):
            raise OSError("there is no copy of it")
        with open_folder(View(), os.path.dirname(path), create=True) as folder:
            if new:
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(new.content or b"")
                os.unlink(name, dir_fd=folder)
            if old and stat.S_ISLNK(old.mode):
                os.symlink(old.content or b"", name, dir_fd=folder)
            elif old:
                flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
                with open(os.open(name, flags, 0o600, dir_fd=folder), "wb") as file:
                    file.write(old.content or b"")
                    os.fchmod(file.fileno(), stat.S_IMODE(old.mode))

    def _meaning(self, path: str, file: _File | None) -> object:
        """What counts as a change. Git writes its configuration for everyday things too."""
        folder, name = os.path.split(path)
        if folder in self._git and name in _GIT_CONFIG:
            return sorted(map(bytes.strip, _RUNS_CODE.findall((file and file.content) or b"")))
        if file is None:
            return None
        return file.stamp if file.content is None else (file.mode, file.content)

    def _read(self) -> dict[str, _File]:
        files = {}
        for top in self._tops:
            for path, info in _files_under(top):
                if within(path, self._sessions) and not within(self._project, self._sessions):
                    continue
                known = self._accepted.get(path)
                if known and known.stamp == stamp_of(info):
                    files[path] = known
                else:
                    files[path] = _File(stamp_of(info), info.st_mode, _content(path, info))
        return files


def _files_under(top: str) -> Iterator[tuple[str, os.stat_result]]:
    """Files and links. No link is followed."""
    queue = [top]
    for path in queue:
        with suppress(OSError):
            info = os.lstat(path)
            if stat.S_ISREG(info.st_mode) or stat.S_ISLNK(info.st_mode):
                yield path, info
            elif stat.S_ISDIR(info.st_mode):
                names = sorted(set(os.listdir(path)) - STATE)
                queue += [f"{path}/{name}" for name in names if not name.endswith(".sample")]


def _content(path: str, info: os.stat_result) -> bytes | None:
    with suppress(OSError):
        if stat.S_ISLNK(info.st_mode):
            return os.fsencode(os.readlink(path))
        if info.st_size <= _LARGEST:
            return Path(path).read_bytes()
    return None
