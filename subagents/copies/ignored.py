"""The list of the ignored files that a copy gets."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

from coordinator.files import is_settled
from coordinator.generated import PYTHON_CACHE
from coordinator.text import counted

MANY_FILES = 2000
_MOST_NAMED = 5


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


def notice_of_copying(paths: Collection[str]) -> str:
    """What to tell the user before these entries are copied. It is empty if they are few."""
    if len(paths) < MANY_FILES:
        return ""
    counts = Counter(path.partition("/")[0] for path in paths)
    largest = [name for name, count in counts.items() if count > len(paths) // 10]
    where = f", mostly from {named(largest)}" if largest else ""
    return f"Copying {counted(len(paths), 'ignored file')} for private copies{where}."


def is_python_cache(path: str) -> bool:
    return path.rpartition("/")[2] == PYTHON_CACHE


def named(paths: Collection[str]) -> str:
    first = ", ".join(sorted(paths)[:_MOST_NAMED])
    return f"{first} and {len(paths) - _MOST_NAMED} more" if len(paths) > _MOST_NAMED else first
