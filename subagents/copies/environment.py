"""The user's environment: what git ignores in the project, and how a real copy gets its own."""

import os
import re
import shlex
import stat
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

from coordinator.files import stamp_of
from coordinator.generated import (
    CACHE_MARK,
    CMAKE_MARK,
    LIKELY_GENERATED_NAMES,
    PYTHON_CACHE,
    is_by_product,
    is_cache,
    is_dependency,
)
from coordinator.vcs.paths import parents_of
from subagents.copies.files import copy_file

MOST_FILES = 50_000
MOST_BYTES = 500 << 20
_LARGEST_TEXT = 200_000
_LARGEST_BUILD_FILE = 50 << 20
_LONGEST_SHEBANG = 127
_MAY_NAME_PROJECT = re.compile(
    r"(^|/)(\.?bin/[^/]+|pyvenv\.cfg|direct_url\.json|\.env[^/]*|__editable__[^/]*\.py"
    r"|_[^/]*editable[^/]*\.py|[^/]+\.(pth|egg-link))$"
)
_HOLDS_POINTERS = re.compile(r"\.?bin|lib|python[\d.t]+|site-packages|node_modules|@.+")
"""The folders on the way to those files, and to a workspace's links."""


class IgnoredPath(NamedTuple):
    kind: Literal["folder", "file", "build", "text", "link"]
    """A `text` names the project. A `build` may have been made from its source."""
    stamp: int = 0
    target: str = ""
    """Of a link, as the original has it."""


class Survey(NamedTuple):
    entries: dict[str, IgnoredPath]
    """What a copy gets. A folder comes before what it holds."""
    in_place: list[str]
    """What is too large to copy, and is read through links."""
    generated: set[str]
    """The folders of dependencies, caches and CMake's builds."""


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

    @cached_property
    def survey(self) -> Survey:
        """It reads the disk, so ask for it in a thread."""
        survey, files, size = Survey({}, [], set()), MOST_FILES, MOST_BYTES
        roots = [root for root in self.ignored if not root.endswith((PYTHON_CACHE, ".pyc"))]
        for root in sorted(roots, key=self._urgency):
            dependency = is_dependency(self.top / root)
            cache = not dependency and is_cache(self.top / root)
            if dependency or cache:
                survey.generated.add(root)
            if found := self._within_limit(root, files, size):
                files -= len(found)
                size -= sum(info.st_size for _, info in found)
                for path, info in found:
                    survey.entries[path] = self._entry(path, info, dependency)
            elif cache:  # it starts empty, since a build fails on a cache that it cannot write
                survey.entries[root] = IgnoredPath("folder")
                survey.entries[f"{root}/{CACHE_MARK}"] = IgnoredPath("file")
            else:
                survey.in_place.append(root)
                survey.entries.update(self._links(root))
        marks = (path for path in survey.entries if path.endswith(f"/{CMAKE_MARK}"))
        survey.generated.update(map(os.path.dirname, marks))
        return survey

    def build_folders_beside(self, subfolder: str) -> list[str]:
        """The folders outside `subfolder` that a build there may write, as in a workspace."""
        survey, found = self.survey, []
        for root in self.ignored if subfolder else ():
            entry, name = survey.entries.get(root), os.path.basename(root)
            if not entry or entry.kind != "folder" or Path(root).is_relative_to(subfolder):
                continue
            if root in survey.generated or name in LIKELY_GENERATED_NAMES or is_by_product(name):
                found.append(root)
        return found

    def _urgency(self, root: str) -> tuple[bool, bool]:
        path = self.top / root
        small = os.path.isfile(path) and os.path.getsize(path) < _LARGEST_TEXT
        return not small, not is_dependency(path)

    def _below(self, root: str, *, every_folder: bool) -> Iterator[tuple[str, os.stat_result]]:
        queue = [root]
        for path in queue:
            with suppress(OSError):
                full = f"{self.top}/{path}"
                if full == str(self.home):  # it holds the keys, and the copies themselves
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
        with suppress(OSError):
            if stat.S_ISLNK(info.st_mode):
                return IgnoredPath("link", target=os.readlink(self.top / path))
            if info.st_size < _LARGEST_TEXT and _MAY_NAME_PROJECT.search(path):
                data = (self.top / path).read_bytes()
                if b"\0" not in data and self._project_path.search(data):
                    return IgnoredPath("text", stamp_of(info))
        return IgnoredPath("file" if dependency else "build", stamp_of(info))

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
        names = map(re.escape, self._project_names)
        before = rb"(?:(?<![\w.-])|(?<=\W-[A-Z]))"  # or a compiler's option, such as -I
        return re.compile(before + rb"(?:" + b"|".join(names) + rb")(?=$|[/:;,\s\"'])")

    def place(self, path: str, copy: Path, built: float) -> None:
        """Put one entry into `copy`, whose source files were written after the time `built`."""
        entry, source, target = self.survey.entries[path], f"{self.top}/{path}", f"{copy}/{path}"
        if entry.kind == "folder":
            os.mkdir(target)
        elif entry.kind == "link":
            os.symlink(self._link(source, entry.target, copy) if entry.target else source, target)
        elif entry.kind == "text":
            text = self._project_path.sub(lambda _: os.fsencode(copy), Path(source).read_bytes())
            Path(target).touch(os.stat(source).st_mode & 0o777 | stat.S_IWUSR)
            Path(target).write_bytes(_runnable(text, copy))
        else:
            copy_file(source, target)
            # Or a build from other versions of the source would pass for up to date.
            if entry.kind == "build" and os.stat(target).st_mtime > built:
                os.utime(target, (built, built))

    def relocate_build(self, path: str, copy: Path) -> None:
        """If a placed build file is text that names the project, make it name `copy` instead.

        That is how a Makefile, CMake's cache or a list of headers comes to mean the copy's source.
        """
        _rewrite(copy / path, self._project_names, self._project_path, copy)

    def name_project_again(self, file: Path, copy: Path) -> None:
        """Take back that change in a file that leaves `copy` for the user."""
        name = os.fsencode(copy)
        _rewrite(file, [name], re.compile(re.escape(name)), self.top)

    def _link(self, source: str, target: str, copy: Path) -> str:
        full = Path(os.path.normpath(os.path.join(os.path.dirname(source), target)))
        if not full.is_relative_to(self.top):
            return str(full)
        return str(copy / full.relative_to(self.top)) if os.path.isabs(target) else target

    def variables_for(self, copy: Path) -> dict[str, str]:
        """Those that name a place in the project, such as `PATH` and `VIRTUAL_ENV`, moved."""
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
