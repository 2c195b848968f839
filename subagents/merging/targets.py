"""Where work lands: on a job's tip, in the user's files, or on a branch."""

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


class UndoneWork(NamedTuple):
    works: list[Work]
    """The newest first."""
    applied: Applied


class Target(Protocol):
    branch: str
    """The branch that its work is for; empty for the user's files."""
    is_tip: bool

    async def present_tree(self) -> str: ...

    async def combine(self, candidates: Candidates, approved: Approved, start: str) -> Combination:
        """Work out what merging these children would make of the tree `start`."""

    async def land(self, combination: Combination, command: str) -> Applied:
        """Put a combination into the target, or raise `FilesMoved` if it no longer fits."""


class Destination(Target, Protocol):
    """A target that the user sees: their files, or a branch."""

    async def undo(self, children: Collection[str], *, only_last: bool) -> UndoneWork:
        """Take back all of these children's work, or with `only_last` what one command merged."""
