"""The user's environment: what git ignores in the project, and how a real copy gets its own."""

import os
import re
import shlex
import stat
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

from coordinator.files import is_settled, stamp_of
from coordinator.generated import (
    CACHE_MARK,
    CMAKE_MARK,
    LIKELY_GENERATED_NAMES,
    PYTHON_CACHE,
    is_by_product,
    is_cache,
    is_dependency,
)
from coordinator.text import counted
from coordinator.vcs.paths import parents_of
from subagents.copies.files import copy_file, room_of

MOST_FILES = 50_000
MOST_BYTES = 500 << 20
_LARGEST_TEXT = 200_000
_LARGEST_BUILD_FILE = 50 << 20
_LONGEST_SHEBANG = 127
MANY_FILES = 2000
_MOST_NAMED = 5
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


class IgnoredPath(NamedTuple):
    kind: Literal["folder", "file", "build", "bytecode", "text", "link"]
    """A `text` names the project. A `build` may have been made from its source."""
    stamp: int = 0
    target: str = ""
    """Of a link, as the original has it."""
    modified: int = 0
    """Of a `build`, in nanoseconds."""

    def is_built_after(self, time_ns: int) -> bool:
        return self.kind == "build" and not is_settled(self.modified, time_ns)


IgnoredPaths: TypeAlias = dict[str, IgnoredPath]
"""A folder comes before what it holds."""


def read_ignored_paths(saved: Mapping[str, tuple[Any, ...]]) -> IgnoredPaths:
    return {path: IgnoredPath._make(fields) for path, fields in saved.items()}


def for_next_run(placed: IgnoredPaths, built: int) -> dict[str, tuple[Any, ...]]:
    """What `place` has dated long ago is made to match no file, so that it is placed again."""
    return {
        path: tuple(IgnoredPath("build") if entry.is_built_after(built) else entry)
        for path, entry in placed.items()
    }


@dataclass(slots=True)
class Survey:
    """The ignored files and folders that a copy gets."""

    dependencies: IgnoredPaths = field(default_factory=dict)
    """These are many, and seldom change."""
    dependency_folders: list[str] = field(default_factory=list)
    others: IgnoredPaths = field(default_factory=dict)
    entries: IgnoredPaths = field(default_factory=dict)
    """Both of those."""
    in_place: list[str] = field(default_factory=list)
    """What is too large to copy, and is read through links."""
    generated: set[str] = field(default_factory=set)
    """The folders of dependencies, caches and CMake's builds."""
    room: int = 0
    """The bytes that all entries take."""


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

    def notice_of_copying(self, paths: Collection[str]) -> str:
        """What to tell the user before these entries are copied. It is empty if they are few."""
        if len(paths) < MANY_FILES:
            return ""
        counts = Counter(path.partition("/")[0] for path in paths)
        largest = [name for name, count in counts.items() if count > len(paths) // 10]
        where = f", mostly from {named(largest)}" if largest else ""
        return f"Copying {counted(len(paths), 'ignored file')} for private copies{where}."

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
                if b"\0" not in data and self._project_path.search(data):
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

    @cached_property
    def _project_names(self) -> list[bytes]:
        """The project's path, also by way of a link, if the user's shell came that way."""
        here = Path(self.variables.get("PWD", "/"))
        linked = (p for p in (here, *here.parents) if os.path.realpath(p) == str(self.top))
        return [os.fsencode(p) for p in (self.top, *linked) if p.is_absolute()]

    @cached_property
    def _project_path(self) -> re.Pattern[bytes]:
        names = map(self._pattern_for, self._project_names)
        before = rb"(?:(?<![\w.-])|(?<=\W-[A-Z]))"  # or a compiler's option, such as -I
        return re.compile(before + rb"(?:" + b"|".join(names) + rb")(?=$|[/:;,\s\"'])")

    def _pattern_for(self, name: bytes) -> bytes:
        """A name as short as `/app` also begins other things, such as the route `/app/login`."""
        if name.count(b"/") > 1:
            return re.escape(name)
        inside = b"|".join(map(re.escape, os.listdir(os.fsencode(self.top))))
        return re.escape(name) + rb"(?=(?:/(?:" + inside + rb"|)(?![\w.-]))|(?!/))"

    def place(self, path: str, copy: Path, built: int) -> None:
        """Put one entry into `copy`, whose source files are dated after `built`."""
        entry, source, target = self.survey.entries[path], f"{self.top}/{path}", f"{copy}/{path}"
        if entry.kind == "folder":
            os.mkdir(target)
        elif entry.kind == "link":
            os.symlink(self._link(source, entry.target, copy) if entry.target else source, target)
        elif entry.kind == "text":
            text = self._project_path.sub(lambda _: os.fsencode(copy), Path(source).read_bytes())
            Path(target).touch(os.stat(source).st_mode & 0o777 | stat.S_IWUSR)
            Path(target).write_bytes(_runnable(text, copy))
        elif entry.kind == "bytecode":
            _place_bytecode(source, target, entry)
        else:
            copy_file(source, target)
            # A later build may be from later source files, and must not pass for up to date.
            if entry.kind == "build" and not is_settled(os.stat(target).st_mtime_ns, built):
                os.utime(target, (_LONG_AGO, _LONG_AGO))

    def relocate_build(self, path: str, copy: Path) -> None:
        """If a placed build file is text that names the project, make it name `copy` instead.

        That is how a Makefile, CMake's cache or a list of headers comes to mean the copy's source.
        """
        _rewrite(copy / path, self._project_names, self._project_path, copy)

    def name_project_again(self, file: Path, copy: Path) -> None:
        """Reverse `relocate_build` in a file that leaves `copy` for the user."""
        name = os.fsencode(copy)
        _rewrite(file, [name], re.compile(re.escape(name)), self.top)

    def _link(self, source: str, target: str, copy: Path) -> str:
        full = Path(os.path.normpath(os.path.join(os.path.dirname(source), target)))
        if not full.is_relative_to(self.top):
            return str(full)
        return str(copy / full.relative_to(self.top)) if os.path.isabs(target) else target

    def variables_for(self, copy: Path) -> dict[str, str]:
        """The variables that name a place in the project, such as `PATH`, pointed at the copy."""
        moved = {}
        for name, value in self.variables.items():
            if name not in ("HOME", "PWD", "TMPDIR") and not name.startswith("GIT_"):
                parts = (self._moved(part, copy) for part in value.split(os.pathsep))
                if (new := os.pathsep.join(parts)) != value:
                    moved[name] = new
        return moved

    def _moved(self, path: str, copy: Path) -> str:
        if not path.startswith("/"):
            return path
        for each in (Path(os.path.normpath(path)), Path(os.path.realpath(path))):
            if each.is_relative_to(self.top) and not each.is_relative_to(self.home):
                return str(copy / each.relative_to(self.top))
        return path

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


def is_python_cache(path: str) -> bool:
    return path.rpartition("/")[2] == PYTHON_CACHE


def named(paths: Collection[str]) -> str:
    first = ", ".join(sorted(paths)[:_MOST_NAMED])
    return f"{first} and {len(paths) - _MOST_NAMED} more" if len(paths) > _MOST_NAMED else first


def _place_bytecode(source: str, target: str, entry: IgnoredPath) -> None:
    """It is left out if Python would not notice that the copy has other source."""
    with open(source, "rb") as file:
        code = file.read()
        is_unchanged = stamp_of(os.fstat(file.fileno())) == entry.stamp
    if is_unchanged and code[4:8] != _UNCHECKED_BYTECODE:
        Path(target).write_bytes(code)


def _rewrite(file: Path, names: Sequence[bytes], pattern: re.Pattern[bytes], new: Path) -> None:
    """Put `new` where `pattern` finds one of `names` in a text file. Its mode and time stay."""
    info = file.lstat()
    if not stat.S_ISREG(info.st_mode) or info.st_size > _LARGEST_BUILD_FILE:
        return
    with file.open("rb") as opened:
        start = opened.read(4096)
        data = b"" if b"\0" in start else start + opened.read()
    # The plain search is much quicker than the pattern, and most files have no match.
    if b"\0" in data or not any(name in data for name in names):
        return
    file.unlink()  # it may be read-only
    file.write_bytes(pattern.sub(lambda _: os.fsencode(new), data))
    file.chmod(stat.S_IMODE(info.st_mode))
    os.utime(file, ns=(info.st_atime_ns, info.st_mtime_ns))


def _is_opened(folder: str, root: str) -> bool:
    return folder == root or bool(_HOLDS_POINTERS.fullmatch(folder.rpartition("/")[2]))


def _runnable(script: bytes, copy: Path) -> bytes:
    """The system cuts a script's first line short, and splits it at a space."""
    first, _, rest = script.partition(b"\n")
    line = os.fsdecode(first)
    if not line.startswith(f"#!{copy}/") or "python" not in line.rpartition("/")[2]:
        return script
    if len(first) <= _LONGEST_SHEBANG and " " not in str(copy):
        return script
    program, _, options = line.removeprefix(f"#!{copy}").partition(" ")
    command = f"{shlex.quote(f'{copy}{program}')} {options}"
    return os.fsencode(f"#!/bin/sh\n''':'\nexec {command} \"$0\" \"$@\"\n'''\n") + rest
