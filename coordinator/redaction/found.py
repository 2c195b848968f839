"""The user's secrets besides the providers' keys: in variables, `.env` files and addresses."""

import os
import re
import stat
import subprocess
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path

from coordinator.files import stamp_of
from coordinator.generated import LIKELY_GENERATED_NAMES
from coordinator.redaction.recognising import secrets_in
from coordinator.vcs.repository import common_folder

_MOST_BYTES = 1 << 20
_MOST_ENTRIES = 3000
_DEEPEST = 3
_GIT_SECONDS = 3
_TEMPLATES = (".example", ".sample", ".template", ".dist")
_WITH_ADDRESSES = (
    ".gitconfig", ".config/git/config", ".config/pip/pip.conf", ".pip/pip.conf",
    "Library/Application Support/pip/pip.conf", ".config/uv/uv.toml", ".condarc",
)  # fmt: skip
"""Commands need these, so they cannot be hidden, and `pip config list` prints their passwords."""
_ENTRY = (
    r"(?m)^[ \t]*(?:#[ \t]*)?(?:export[ \t]+)?([\w.-]+)[ \t]*=[ \t]*"
    r"""(?:"((?:\\[\s\S]|[^"\\])*+)"|'([^']*+)'|(.*))"""
)


class FoundSecrets:
    """A value stays a secret after its file has changed, since earlier output may hold it."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self._env = env
        self._began = int(time.time())
        self._values: tuple[str, ...] = ()
        self._unchecked = frozenset[str]()
        """Those that git has not been asked about."""
        self._seen: set[str] = set()
        self._repository: Path | None = None
        self._stamps: dict[str, int | None] = {}
        """The files with secrets, and the folders in which new `.env` files are looked for."""
        self._lock = threading.RLock()  # `edit` redacts in a thread
        self._asking = threading.Lock()
        self._thread: threading.Thread | None = None
        self._add(env.items())

    def add_project(self, cwd: Path, root: Path | None) -> None:
        """`root` is that of its repository."""
        if str(cwd) in self._stamps:
            return
        self._repository = self._repository or root
        top = root or cwd
        for folder in (cwd, *(above for above in cwd.parents if above.is_relative_to(top))):
            self._watch(str(folder), str(folder / ".env"))
        home = self._env.get("HOME", "/")
        for start in {cwd, top} - {Path(home)}:
            self._watch(*filter(_is_env_file, islice(_files_below(str(start)), _MOST_ENTRIES)))
        settings = [f"{home}/{name}" for name in _WITH_ADDRESSES]
        settings += [self._env.get("PIP_CONFIG_FILE", ""), str(common_folder(top) / "config")]
        self._watch(*filter(os.path.isfile, settings))

    def add_variables(self, env: Mapping[str, str]) -> None:
        with self._lock:
            self._add(env.items())

    def notice(self, folder: str | Path, text: str) -> None:
        """Take in the `.env` files that a path or a command names, however deep they lie."""
        if ".env" in text:
            words = (text, *re.split(r"""[\s'"<>|;&=()]+""", text))
            paths = (os.path.join(folder, os.path.expanduser(w)) for w in words if _is_env_file(w))
            self._watch(*filter(os.path.isfile, paths))

    def values(self) -> tuple[str, ...]:
        with self._lock:
            for path in list(self._stamps):
                self._refresh(path)
            return self._values

    def undecided(self, text: str | bytes) -> bool:
        """Whether it holds a value that git must be asked about, which most runs never see."""
        if not (self._repository and (values := self._unchecked)):
            return False
        if isinstance(text, bytes):
            return any(os.fsencode(value) in text for value in values)
        return any(value in text for value in values)

    def drop_tracked(self) -> None:
        """Waits for git, but keeps nobody waiting who does not need its answer."""
        with self._asking:
            if asked := self._unchecked:
                tracked = self._tracked({value for value in asked if "\n" not in value})
                with self._lock:
                    self._values = tuple(value for value in self._values if value not in tracked)
                    self._unchecked -= asked

    def drop_tracked_soon(self) -> None:
        if not (self._thread and self._thread.is_alive()):
            self._thread = threading.Thread(target=self.drop_tracked)
            self._thread.start()

    def _tracked(self, values: set[str]) -> set[str]:
        # As of the start, so that an agent cannot make a secret public by committing it.
        revision = f"HEAD@{{{self._began}}}"
        command = ["git", "-c", "core.fsmonitor=false", "grep", "--no-color", "-FohI", "-f", "-"]
        with suppress(OSError, subprocess.TimeoutExpired):
            done = subprocess.run(
                [*command, "--no-line-number", "--no-column", revision, "--"],
                input=os.fsencode("\n".join(values)),
                capture_output=True,
                cwd=self._repository,
                env={**self._env, "GIT_NO_LAZY_FETCH": "1"},
                timeout=_GIT_SECONDS,
            )
            return values & {*os.fsdecode(done.stdout).split("\n")}
        return set()

    def _watch(self, *paths: str) -> None:
        with self._lock:
            for path in map(os.path.normpath, paths):
                self._stamps.setdefault(path, None)

    def _refresh(self, path: str) -> None:
        try:
            info = os.stat(path)
            stamp = stamp_of(info)
            if self._stamps.get(path) == stamp:
                return
            self._stamps[path] = stamp
            if stat.S_ISDIR(info.st_mode):
                for name in filter(_is_env_file, os.listdir(path)):
                    if os.path.isfile(file := os.path.join(path, name)):
                        self._watch(file)
                        self._refresh(file)
            elif stat.S_ISREG(info.st_mode):  # a password manager's pipe would block
                with open(path, encoding="utf-8-sig", errors="replace") as source:
                    text = source.read(_MOST_BYTES)
                self._add(_entries(text) if _is_env_file(path) else _addresses(text))
        except OSError:
            if self._stamps.get(path):  # gone, as with each private copy in the end
                del self._stamps[path]

    def _add(self, entries: Iterable[tuple[str, str]]) -> None:
        new = {secret for name, value in entries for secret in secrets_in(name, value)} - self._seen
        self._seen |= new
        self._unchecked |= new
        self._values += tuple(new)


def _is_env_file(path: str) -> bool:
    if ".env" not in path:
        return False
    name = os.path.basename(path)
    named = name.startswith((".env.", ".env-", ".env_", ".envrc")) or name.endswith(".env")
    return named and not name.endswith(_TEMPLATES)


def _files_below(top: str) -> Iterator[str]:
    """Every entry, the nearest first."""
    queue = [(top, 0)]
    for folder, depth in queue:
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                yield entry.path
                skipped = entry.name.startswith(".") or entry.name in LIKELY_GENERATED_NAMES
                wanted = depth < _DEEPEST and not skipped
                if wanted and entry.is_dir(follow_symlinks=False):
                    queue.append((entry.path, depth + 1))


def _entries(text: str) -> Iterator[tuple[str, str]]:
    """Those in comments too: an old key is often still a good one."""
    for name, double, single, bare in re.findall(_ENTRY, text):
        yield name, double or single or re.split(r"\s#", bare)[0]
        if "\\" in double:
            yield name, re.sub(r'\\(["\\$])', r"\1", double)


def _addresses(text: str) -> Iterator[tuple[str, str]]:
    """As entries with no name, so that only a password inside one counts."""
    return (("", found) for found in re.findall(r"(?i)://\S+|authorization:.*", text))
