"""The result of a merge. It is a separate module, so that using it does not load the merge code."""

from collections.abc import Sequence
from typing import NamedTuple

from subagents.state.children import Child

STORAGE_FOLDER = "worktrees"


class MergeResult(NamedTuple):
    text: str
    """What happened, what to do about each refusal, and how to undo it."""
    merged: list[Child]
    refused: dict[Child, list[str]]
    """The paths at fault, for each child of which nothing was merged."""
    undo: str | None
    """The path of the patch that takes it back; of the last one, if children were sent back."""
    changed: bool = False
    resumed: Sequence[Child] = ()
    """The children that were sent back, each of which has a new report."""
    summary: str = ""
    """The text without the commands that undo it, for a reader who has a key for that."""
