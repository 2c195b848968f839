"""The plan for a private copy, and the interface of each *way* of making one, such as overlays."""

import os
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Protocol

from coordinator import CoordinatorError, Workspace, text_of
from coordinator.tools.workspace import Confinement
from subagents.copies.environment import Environment
from subagents.copies.git_view import GitView


class SetupFailed(CoordinatorError):
    """The `setup` command failed in a copy."""


@dataclass(frozen=True, slots=True)
class CopyPlan:
    """What a copy is made from. It is plain data, since it is sent to cluster workers."""

    tree: str
    """The files, in the store."""
    git: GitView
    subfolder: str
    confinement: Confinement
    """From the settings. A way adds what its copies need."""
    setup: str | None
    setup_timeout: float
    environment: Environment | None = None
    """The user's project and what git ignores in it. A worker has none."""
    child: str = ""
    """Whose work the copy holds, if a crash leaves it behind."""
    kept: Path | None = None
    """A folder of ignored files from the child's last run, to put back."""

    def build_folders(self, top: Path, resolve: Callable[[str], str]) -> list[str]:
        """What a child in a subfolder may also write: the copy's dependencies and build folders.

        `resolve` follows links as the child sees them.
        """
        beside = self.environment.build_folders_beside(self.subfolder) if self.environment else []
        folders = (os.path.join(resolve(str(top)), each) for each in beside)
        # The tree may have a link where the user has a folder, and it could lead anywhere.
        return [folder for folder in folders if resolve(folder) == folder]

    def setup_confinement(self, top: Path) -> Confinement:
        """`setup` is the user's command, so it may write the whole copy and the package caches."""
        writable = (*self.confinement.writable, str(top))
        return replace(self.confinement, writable=writable, fills_caches=True)


class Notices(NamedTuple):
    """The functions through which a `Way` tells the user something."""

    tell: Callable[[str], None] = lambda _: None
    warn: Callable[[str], None] = lambda _: None


class Copy(Protocol):
    """A private view of the project, until it is released."""

    def workspace(self, scratch: Path, *, readonly: bool) -> Workspace:
        """One for the child, and one for each child of its own."""

    async def save(self) -> str:
        """Put the present files into the store, and return their tree. Commands may be running."""

    def ignored_written(self) -> Iterable[str]:
        """After `keep`: the ignored files that were written."""

    async def keep(self, folder: Path, named: Collection[str]) -> list[str]:
        """After the last `save`: `outputs.keep` for the ignored files that were written."""

    async def release(self, *, saved: bool = True) -> None:
        """Its workspaces are closed. If it could not be `saved`, its files must not be lost."""


class Way(Protocol):
    """A method of making private copies. Each repository has its own instance."""

    async def open(self, plan: CopyPlan) -> Copy:
        """A copy in which `setup` has run."""

    async def close(self, *, keep: bool = False) -> None:
        """With `keep`, what a later run can use is left in the cache."""


async def set_up(workspace: Workspace, plan: CopyPlan) -> None:
    """Run the plan's `setup` in a workspace that may write the whole copy, and close that."""
    try:
        arguments = {"command": plan.setup, "timeout": plan.setup_timeout}
        result = await workspace.call("bash", arguments)
    finally:
        await workspace.close()
    if result.get("isError"):
        raise SetupFailed(f"subagents.setup failed: {text_of(result['content'])[-1500:]}")
