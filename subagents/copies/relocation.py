"""Makes what names the user's project name a real copy instead: texts, links and variables."""

import os
import re
import shlex
import stat
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

_LARGEST_BUILD_FILE = 50 << 20
_LONGEST_SHEBANG = 127


@dataclass(frozen=True, eq=False)
class Relocation:
    top: Path
    home: Path
    variables: Mapping[str, str]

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

    def is_named_in(self, text: bytes) -> bool:
        return bool(self._project_path.search(text))

    def relocated(self, text: bytes, copy: Path) -> bytes:
        """A short text or a script, with `copy` wherever it names the project."""
        return _runnable(self._project_path.sub(lambda _: os.fsencode(copy), text), copy)

    def relocate_build(self, path: str, copy: Path) -> None:
        """If a placed build file is text that names the project, make it name `copy` instead.

        That is how a Makefile, CMake's cache or a list of headers comes to mean the copy's source.
        """
        _rewrite(copy / path, self._project_names, self._project_path, copy)

    def name_project_again(self, file: Path, copy: Path) -> None:
        """Reverse `relocate_build` in a file that leaves `copy` for the user."""
        name = os.fsencode(copy)
        _rewrite(file, [name], re.compile(re.escape(name)), self.top)

    def link_target(self, source: str, target: str, copy: Path) -> str:
        """Where the link at `source`, which leads to `target`, must lead in `copy`."""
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
