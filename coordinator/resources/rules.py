"""Claude Code's `.claude/rules` and Cursor's `.cursor/rules`, and when each rule applies."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from coordinator.errors import ConfigError, UsageError
from coordinator.resources.folders import walk_visible
from coordinator.resources.front_matter import read_front_matter
from coordinator.text import one_line
from coordinator.tools.search.globs import Glob

_CURSOR_SUFFIX = ".mdc"
_RULE_FOLDERS = {".claude/rules": ".md", ".cursor/rules": _CURSOR_SUFFIX}
_PATTERN = re.compile(r"(?:\{[^{}]*\}|[^,])+")
"""One of a list of patterns with commas between. A comma inside braces is part of its pattern."""


class PathPatterns:
    """A path matches if it, or a folder on its way, fits a pattern and no `!pattern`."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self.patterns = patterns
        self._wanted = [Glob(each) for each in patterns if not each.startswith("!")]
        self._excluded = [Glob(each[1:]) for each in patterns if each.startswith("!")]

    def match(self, path: Path) -> bool:
        names = [str(each) for each in (path, *path.parents[:-1])]
        if any(glob.matches(name) for glob in self._excluded for name in names):
            return False
        return any(glob.matches(name) for glob in self._wanted for name in names)


@dataclass(frozen=True, slots=True)
class InstructionFile:
    path: Path
    folder: Path
    """The folder that it is for, where its patterns start."""
    text: str | None = None
    """What a rule tells the model. None for a file that is sent whole."""
    only_for: PathPatterns | None = None

    def applies_to(self, paths: Sequence[Path]) -> bool:
        if self.only_for is None:
            return True
        below = (path for path in paths if path.is_relative_to(self.folder))
        return any(self.only_for.match(path.relative_to(self.folder)) for path in below)


def rule_paths(folder: Path, may_read: Callable[[Path], bool]) -> Iterator[Path]:
    """The folder's rule files. `may_read` is asked about subfolders too, which may be links."""
    for name, suffix in _RULE_FOLDERS.items():
        if not os.path.isdir(f"{folder}/{name}") or not may_read(folder / name):
            continue
        for parent, subfolders, names in walk_visible(folder / name):
            subfolders[:] = [each for each in subfolders if may_read(parent / each)]
            visible = (parent / each for each in names if each[0] != ".")
            paths = (path for path in visible if path.suffix.lower() == suffix)
            yield from (path for path in paths if os.path.isfile(path) and may_read(path))


def read_rule(path: Path, folder: Path) -> InstructionFile | None:
    """None for a Cursor rule that applies only when the user attaches it."""
    fields, text = read_front_matter(path)
    if path.suffix.lower() != _CURSOR_SUFFIX:
        return InstructionFile(path, folder, text, _patterns(path, fields.get("paths")))
    if str(fields.get("alwaysApply")).lower() == "true":
        return InstructionFile(path, folder, text)
    patterns = _patterns(path, fields.get("globs"))
    if patterns:
        return InstructionFile(path, folder, text, patterns)
    if fields.get("description"):
        subject = one_line(str(fields["description"]), 500)
        return InstructionFile(path, folder, f"Read this file if it fits your task: {subject}")
    return None


def _patterns(path: Path, value: object) -> PathPatterns | None:
    texts = value if isinstance(value, list) else [value or ""]
    if not all(isinstance(text, str) for text in texts):
        raise ConfigError(f"{path}: its patterns must be text, or a list of texts")
    found = [each.strip(" \n\"'") for text in texts for each in _PATTERN.findall(str(text))]
    patterns = [each for each in found if each]
    try:
        return PathPatterns(patterns) if patterns else None
    except UsageError as error:
        raise ConfigError(f"{path}: {error}") from error
