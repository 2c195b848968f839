"""The paths that a project denies to all agents."""

from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from coordinator.tools.sandbox.layers import within

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec


class DeniedPaths(NamedTuple):
    """Plain data, since it travels to cluster workers.

    The patterns are those of a `.gitignore` at the root of the file system.
    """

    project: str = ""
    """The top of the repository, for which a private copy stands."""
    reads: tuple[str, ...] = ()
    edits: tuple[str, ...] = ()

    def denies_reading(self, path: str) -> bool:
        return matches(self.reads, path)

    def denies_editing(self, path: str) -> bool:
        """What an agent cannot read, it cannot change either."""
        return matches(self.edits, path) or matches(self.reads, path)

    def original_of(self, path: str, copy: str) -> str:
        """The user's path for one that may lie in a private copy."""
        return self.project + path[len(copy) :] if copy and within(path, copy) else path


def matches(patterns: tuple[str, ...], path: str) -> bool:
    """`path` is absolute. Case is ignored, as it is by some file systems."""
    return bool(patterns) and _compiled(tuple(patterns)).match_file(path.lower())


@lru_cache(64)
def _compiled(patterns: tuple[str, ...]) -> "GitIgnoreSpec":
    from pathspec import GitIgnoreSpec

    return GitIgnoreSpec.from_lines(pattern.lower() for pattern in patterns)
