"""Tells a copy's own git of new and deleted files, since many tools ask git which files exist."""

import shlex
from collections.abc import Sequence

from coordinator import Workspace
from coordinator.tools.workspace import ShellCommand
from coordinator.vcs.git import GitError

_TIMEOUT = 120
_ADD = "git add --intent-to-add --force --sparse --pathspec-from-file=- --pathspec-file-nul"
_DROP_DELETED = "git ls-files -z --deleted :/ | git update-index -z --remove --stdin"


async def update_index(workspace: Workspace, new: Sequence[str], *, drop_deleted: bool) -> None:
    """Add the names of the `new` files, so that `git grep` and `git diff` show them.

    The paths are from the workspace's root. Nothing is staged for them.
    """
    lines = [_DROP_DELETED] if drop_deleted else []
    if new:
        lines.append(f"printf '%s\\0' {shlex.join(new)} | GIT_LITERAL_PATHSPECS=1 {_ADD}")
    result = await workspace.run_command(ShellCommand(" &&\n".join(lines), _TIMEOUT))
    if result.exit_code != 0:
        raise GitError(f"Cannot update the index of the private copy: {result.output[-500:]}")


class ChildIndex:
    """Keeps the index of a child's copy up to date for its checks.

    Most work only edits files, and then no command is needed.
    """

    def __init__(self) -> None:
        self.may_list_deleted_files = False
        self._dropped: set[str] = set()

    async def update(
        self, workspace: Workspace, new: Sequence[str], deleted: Sequence[str]
    ) -> None:
        """`new` and `deleted` are the files that the child's work adds and deletes."""
        restored = self._dropped.difference(deleted)
        if new or deleted or restored or self.may_list_deleted_files:
            await update_index(workspace, [*new, *sorted(restored)], drop_deleted=True)
        self._dropped = set(deleted)
        self.may_list_deleted_files = bool(new)  # the child may remove them again
