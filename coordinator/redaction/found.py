"""The user's secrets besides the providers' keys: in variables, files and addresses."""

import os
import re
import stat
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path

from coordinator.files import stamp_of
from coordinator.generated import LIKELY_GENERATED_NAMES
from coordinator.redaction.matches import Match
from coordinator.redaction.recognising import secrets_in
from coordinator.redaction.secret_files import read_addresses, read_env, read_key, reader_for
from coordinator.redaction.tracked import TrackedFiles
from coordinator.vcs.repository import common_folder

_MOST_BYTES = 1 << 20
_MOST_ENTRIES = 3000
_DEEPEST = 3
_MOST_OTHER_FILES = 40
"""Besides `.env` files. Each is looked at again whenever a text is redacted."""
_SMALL_KEY_FILE = 200
_WITH_ADDRESSES = (
    ".gitconfig", ".config/git/config", ".config/pip/pip.conf", ".pip/pip.conf",
    "Library/Application Support/pip/pip.conf", ".config/uv/uv.toml", ".condarc",
)  # fmt: skip
"""Commands need these, so they cannot be hidden, and `pip config list` prints their passwords."""


class FoundSecrets:
    """A value stays a secret after its file has changed, since earlier output may hold it."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self._env = env
        self._tracked = TrackedFiles(env)
        self._values: tuple[str, ...] = ()
        self._unchecked = frozenset[str]()
        """Those that git has not been asked about."""
        self._seen: set[str] = set()
        self._shapes_met: set[str] = set()
        self._tracked_by_shape: dict[str, set[str]] = {}
        self._stamps: dict[str, int | None] = {}
        """The files with secrets, and the folders in which new ones are looked for."""
        self._by_file: dict[str, set[str]] = {}
        """The secrets that each file with a usual name holds now."""
        self._lock = threading.RLock()  # `edit` redacts in a thread
        self._asking = threading.Lock()
        self._thread: threading.Thread | None = None
        self._add(env.items())

    def add_project(self, cwd: Path, root: Path | None) -> None:
        """`root` is that of its repository."""
        if str(cwd) in self._stamps:
            return
        self._tracked.repository = self._tracked.repository or root
        top = root or cwd
        for folder in (cwd, *(above for above in cwd.parents if above.is_relative_to(top))):
            self._watch(str(folder), str(folder / ".env"))
        home = self._env.get("HOME", "/")
        for start in {cwd, top} - {Path(home)}:
            self._watch(*_worth_reading(islice(_files_below(str(start)), _MOST_ENTRIES)))
        settings = [f"{home}/{name}" for name in _WITH_ADDRESSES]
        settings += [self._env.get("PIP_CONFIG_FILE", ""), str(common_folder(top) / "config")]
        self._watch(*filter(os.path.isfile, settings))

    def add_variables(self, env: Mapping[str, str]) -> None:
        with self._lock:
            self._add(env.items())

    def notice(self, folder: str | Path, text: str) -> None:
        """Take in the files with secrets that a path or a command names, however deep they lie."""
        words = {text, *re.split(r"""[\s'"<>|;&=()]+""", text)}
        paths = (os.path.join(folder, os.path.expanduser(w)) for w in words if reader_for(w))
        self._watch(*filter(os.path.isfile, paths))

    def values(self) -> tuple[str, ...]:
        with self._lock:
            for path in list(self._stamps):
                self._refresh(path)
            return self._values

    def by_file(self) -> dict[str, set[str]]:
        with self._lock:
            self.values()
            return dict(self._by_file)

    @property
    def met_a_shape(self) -> bool:
        return bool(self._shapes_met)

    def undecided(self, matches: Iterable[Match]) -> bool:
        """Whether git must be asked about any of these. `drop_tracked` will then do so."""
        waiting = False
        for match in matches:
            if match.shape:
                with self._lock:
                    self._shapes_met.add(match.shape)
                waiting |= match.shape not in self._tracked_by_shape
            else:
                waiting |= match.secret in self._unchecked
        return waiting and self._tracked.repository is not None

    def is_tracked_shape(self, match: Match) -> bool:
        return match.secret in self._tracked_by_shape.get(match.shape, ())

    def drop_tracked(self) -> None:
        """Waits for git, but keeps nobody waiting who does not need its answer."""
        with self._asking:
            with self._lock:
                asked = self._unchecked
                shapes = self._shapes_met - self._tracked_by_shape.keys()
            tracked = self._tracked.values_among(asked)
            by_shape = {shape: self._tracked.values_shaped(shape) for shape in shapes}
            with self._lock:
                self._values = tuple(value for value in self._values if value not in tracked)
                self._unchecked -= asked
                self._tracked_by_shape |= by_shape

    def drop_tracked_soon(self) -> None:
        if not (self._thread and self._thread.is_alive()):
            self._thread = threading.Thread(target=self.drop_tracked)
            self._thread.start()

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
                for file in _worth_reading(os.path.join(path, name) for name in os.listdir(path)):
                    if os.path.isfile(file):
                        self._watch(file)
                        self._refresh(file)
            elif stat.S_ISREG(info.st_mode):  # a password manager's pipe would block
                with open(path, encoding="utf-8-sig", errors="replace") as source:
                    text = source.read(_MOST_BYTES)
                read = reader_for(path)
                if read:
                    self._by_file[path] = self._add(read(text))
                else:
                    self._add(read_addresses(text))
        except OSError:
            self._by_file.pop(path, None)
            if self._stamps.get(path):  # gone, as with each private copy in the end
                del self._stamps[path]

    def _add(self, entries: Iterable[tuple[str, str]]) -> set[str]:
        """Returns all the secrets among the entries."""
        secrets = {secret for name, value in entries for secret in secrets_in(name, value)}
        new = secrets - self._seen
        self._seen |= new
        self._unchecked |= new
        self._values += tuple(new)
        return secrets


def _worth_reading(paths: Iterable[str]) -> list[str]:
    """The files with secrets to read before any call names them."""
    env_files, others = [], []
    for path in paths:
        read = reader_for(path)
        if read is read_env:
            env_files.append(path)
        elif read and not (read is read_key and _is_large(path)):  # a private key has a shape
            others.append(path)
    return env_files + others[:_MOST_OTHER_FILES]


def _is_large(path: str) -> bool:
    try:
        return os.path.getsize(path) > _SMALL_KEY_FILE
    except OSError:
        return False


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
