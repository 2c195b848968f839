"""Where work lands: in the user's files, or on a branch. The merge queue treats both alike."""

from collections.abc import Collection, Sequence
from typing import NamedTuple, Protocol

from subagents.merging.approvals import Approved
from subagents.merging.combining import Candidates, Combination
from subagents.merging.entries import Work


class Applied(NamedTuple):
    """What a merge or an undo changed in its target."""

    summary: str = ""
    paths: Sequence[str] = ()
    undo: str = ""
    """The path of the patch that takes it back; empty if no file of the user's changed."""
    untested: Sequence[str] = ()
    """Untracked files of the user's that have changed since the tree was tested."""


class UndoneWork(NamedTuple):
    works: list[Work]
    """The newest first."""
    applied: Applied


class Target(Protocol):
    branch: str
    """Empty for the user's files."""

    async def present_tree(self) -> str: ...

    async def combine(self, candidates: Candidates, approved: Approved, start: str) -> Combination:
        """Work out what merging these children would make of the tree `start`."""

    async def land(
        self, combination: Combination, command: str, restless: Collection[str] | None
    ) -> Applied:
        """Put a combination into the target, or raise `FilesMoved` if that has changed meanwhile.

        `restless` are the paths for which it has raised that before. It is None if no check ran,
        so that only a change to the combination's own files matters.
        """

    async def undo(self, children: Collection[str], *, only_last: bool) -> UndoneWork:
        """Take back all of these children's work, or with `only_last` what one command merged."""
