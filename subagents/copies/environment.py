"""The user's environment: what git ignores in the project, and how a copy gets its own."""

import os
import re
import stat
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from coordinator.files import is_settled, stamp_of
from coordinator.generated import (
    CACHE_MARK,
    CMAKE_MARK,
    LIKELY_GENERATED_NAMES,
    is_by_product,
    is_cache,
    is_dependency,
)
from coordinator.vcs.paths import parents_of
from subagents.copies.files import copy_file, room_of
from subagents.copies.ignored import IgnoredPath, Survey, is_python_cache
from subagents.copies.relocation import Relocation

MOST_FILES = 50_000
MOST_BYTES = 500 << 20
_LARGEST_TEXT = 200_000
_LONG_AGO = 315_619_200
"""2 January 1980. A zip file cannot hold a much earlier time."""
_YOUNGEST_BYTECODE_NS = 3 * 10**9
"""Bytecode has its source's time in whole seconds, so it would miss an edit in that same second."""
_UNCHECKED_BYTECODE = b"\1\0\0\0"
"""With these flags, Python never compares bytecode with its source. See PEP 552."""
_MAY_NAME_PROJECT = re.compile(
    r"pyvenv\.cfg|direct_url\.json|\.env.*|__editable__.*\.py|_.*editable.*\.py|.+\.(pth|egg-link)"
)
_HOLDS_POINTERS = re.compile(r"\.?bin|lib|python[\d.t]+|site-packages|node_modules|@.+")
"""The folders on the way to those files, and to a workspace's links."""


@dataclass(frozen=True, eq=False)
class Environment:
    """The project as one snapshot saw it."""

    top: Path
    ignored: Sequence[str]
    """The topmost paths that the snapshot lacks: what git ignores, and empty folders."""
    git_folders: Sequence[Path]
    home: Path
    variables: Mapping[str, str]
    """Those that a child's commands get."""
    tree: str = ""
    """The snapshot's files. A worker, which does not have the user's, leaves it empty."""
    began: int = 0
    """When the snapshot began, in nanoseconds."""
    _modified: dict[str, int | None] = field(default_factory=dict)

    @cached_property
    def relocation(self) -> Relocation:
        return Relocation(self.top, self.home, self.variables)

    @cached_property
    def survey(self) -> Survey:
        """It reads the disk, so ask for it in a thread."""
        survey, files, size = Survey(), MOST_FILES, MOST_BYTES
        # Bytecode outside `__pycache__` can be imported even after its source was deleted.
        roots = [root for root in self.ignored if not root.endswith(".pyc")]
        for root in sorted(roots, key=self._urgency):
            dependency = is_dependency(self.top / root)
            cache = not dependency and is_cache(self.top / root)
            entries = survey.dependencies if dependency else survey.others
            if dependency:
                survey.dependency_folders.append(root)
            if dependency or cache:
                survey.generated.add(root)
            if found := self._within_limit(root, files, size):
                files -= len(found)
                size -= sum(info.st_size for _, info in found)
                survey.room += sum(room_of(info) for _, info in found)
                if is_python_cache(root):
                    entries.update(self._bytecode(root, found))
                else:
                    entries.update((p, self._entry(p, info, dependency)) for p, info in found)
            elif is_python_cache(root):
                continue
            elif cache:  # it starts empty, since a build fails on a cache that it cannot write
                entries[root] = IgnoredPath("folder")
                entries[f"{root}/{CACHE_MARK}"] = IgnoredPath("file")
            else:
                survey.in_place.append(root)
                entries.update(self._links(root))
        survey.entries = survey.dependencies | survey.others
        marks = (path for path in survey.others if path.endswith(f"/{CMAKE_MARK}"))
        survey.generated.update(map(os.path.dirname, marks))
        return survey

    def _bytecode(
        self, root: str, found: list[tuple[str, os.stat_result]]
    ) -> Iterator[tuple[str, IgnoredPath]]:
        """Other programs' files in `__pycache__`, such as Numba's, can miss a change of source."""
        for path, info in found:
            is_bytecode = path.endswith(".pyc") and os.path.dirname(path) == root
            if path == root and stat.S_ISDIR(info.st_mode):
                yield path, IgnoredPath("folder")
            elif is_bytecode and info.st_mtime_ns < self.began - _YOUNGEST_BYTECODE_NS:
                yield path, IgnoredPath("bytecode", stamp_of(info))

    def modified_at(self, path: str) -> int | None:
        """When the user last wrote a file of `tree`. None if it may have changed since `began`."""
        if path not in self._modified:
            self._modified[path] = None
            with suppress(OSError):
                info = os.lstat(f"{self.top}/{path}")
                if is_settled(info.st_ctime_ns, self.began) and info.st_mtime > _LONG_AGO:
                    self._modified[path] = info.st_mtime_ns
        return self._modified[path]

    def build_folders_beside(self, subfolder: str) -> list[str]:
        """The folders outside `subfolder` that a build there may write, as in a workspace."""
        survey, found = self.survey, []
        for root in self.ignored if subfolder else ():
            entry, name = survey.entries.get(root), os.path.basename(root)
            if not entry or entry.kind != "folder" or Path(root).is_relative_to(subfolder):
                continue
            if is_python_cache(root):  # there are many, and Python does not need to write them
                continue
            if root in survey.generated or name in LIKELY_GENERATED_NAMES or is_by_product(name):
                found.append(root)
        return found

    def _urgency(self, root: str) -> tuple[bool, bool, bool]:
        path = self.top / root
        small = os.path.isfile(path) and os.path.getsize(path) < _LARGEST_TEXT
        return not small, not is_dependency(path), is_python_cache(root)

    def _below(self, root: str, *, every_folder: bool) -> Iterator[tuple[str, os.stat_result]]:
        queue, top, home = [root], str(self.top), str(self.home)
        for path in queue:
            with suppress(OSError):
                full = f"{top}/{path}"
                if full == home:  # it holds the keys, and the copies themselves
                    continue
                info = os.lstat(full)
                if stat.S_IFMT(info.st_mode) in (stat.S_IFDIR, stat.S_IFREG, stat.S_IFLNK):
                    yield path, info
                if stat.S_ISDIR(info.st_mode) and (every_folder or _is_opened(path, root)):
                    queue += (f"{path}/{name}" for name in os.listdir(full))

    def _within_limit(self, root: str, files: int, size: int) -> list[tuple[str, os.stat_result]]:
        found = []
        for path, info in self._below(root, every_folder=True):
            found.append((path, info))
            size -= info.st_size
            if len(found) > files or size < 0:
                return []
        return found

    def _entry(self, path: str, info: os.stat_result, dependency: bool) -> IgnoredPath:
        if stat.S_ISDIR(info.st_mode):
            return IgnoredPath("folder")
        if stat.S_ISLNK(info.st_mode):
            with suppress(OSError):
                return IgnoredPath("link", target=os.readlink(self.top / path))
        elif info.st_size < _LARGEST_TEXT and _may_name_project(path):
            with suppress(OSError):
                data = (self.top / path).read_bytes()
                if b"\0" not in data and self.relocation.is_named_in(data):
                    return IgnoredPath("text", stamp_of(info))
        if dependency:
            return IgnoredPath("file", stamp_of(info))
        return IgnoredPath("build", stamp_of(info), modified=info.st_mtime_ns)

    def _links(self, root: str) -> Iterator[tuple[str, IgnoredPath]]:
        """Real folders down to whatever points at the project, and links to the rest."""
        for path, info in self._below(root, every_folder=False):
            entry = self._entry(path, info, True)
            if entry.kind == "file" or (entry.kind == "folder" and not _is_opened(path, root)):
                entry = IgnoredPath("link")
            yield path, entry

    def place(self, path: str, copy: Path, built: int) -> None:
        """Put one entry into `copy`, whose source files are dated after `built`."""
        entry, source, target = self.survey.entries[path], f"{self.top}/{path}", f"{copy}/{path}"
        if entry.kind == "folder":
            os.mkdir(target)
        elif entry.kind == "link":
            moved = entry.target and self.relocation.link_target(source, entry.target, copy)
            os.symlink(moved or source, target)
        elif entry.kind == "text":
            text = self.relocation.relocated(Path(source).read_bytes(), copy)
            Path(target).touch(os.stat(source).st_mode & 0o777 | stat.S_IWUSR)
            Path(target).write_bytes(text)
        elif entry.kind == "bytecode":
            _place_bytecode(source, target, entry)
        else:
            copy_file(source, target)
            # A later build may be from later source files, and must not pass for up to date.
            if entry.kind == "build" and not is_settled(os.stat(target).st_mtime_ns, built):
                os.utime(target, (_LONG_AGO, _LONG_AGO))

    @cached_property
    def unmovable(self) -> set[str]:
        """The build folders that would compile the user's files, so a real copy goes without them.

        Meson keeps its paths in a binary file. A CMake folder that is read in place is unchanged.
        """
        found = set()
        for path, entry in self.survey.entries.items():
            folder, _, name = path.rpartition("/")
            if folder and (name == "meson-private" or (name, entry.kind) == (CMAKE_MARK, "link")):
                found.add(folder)
        return found

    def is_brought(self, path: str) -> bool:
        """Such a file is the user's, even if the child's rules stop ignoring it."""
        entry = self.survey.entries.get(path)
        if entry and entry.kind != "folder":
            return True
        return not self.survey.generated.isdisjoint(parents_of(path))


def _may_name_project(path: str) -> bool:
    folder, _, name = path.rpartition("/")
    return f"/{folder}".endswith(("/bin", "/.bin")) or bool(_MAY_NAME_PROJECT.fullmatch(name))


def _place_bytecode(source: str, target: str, entry: IgnoredPath) -> None:
    """It is left out if Python would not notice that the copy has other source."""
    with open(source, "rb") as file:
        code = file.read()
        is_unchanged = stamp_of(os.fstat(file.fileno())) == entry.stamp
    if is_unchanged and code[4:8] != _UNCHECKED_BYTECODE:
        Path(target).write_bytes(code)


def _is_opened(folder: str, root: str) -> bool:
    return folder == root or bool(_HOLDS_POINTERS.fullmatch(folder.rpartition("/")[2]))
