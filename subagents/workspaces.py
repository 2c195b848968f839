"""Where a child's tools act: its owner's folder, or a private copy that is merged later."""

from pathlib import Path
from typing import TYPE_CHECKING

from coordinator import Confinement, ToolResult, UsageError, Workspace
from subagents.children import Child, Evidence, Spec

if TYPE_CHECKING:
    from subagents.team import Team


def check_isolation(team: "Team", spec: Spec) -> None:
    """Refuse a start whose isolation cannot work here."""


async def open_workspace(team: "Team", child: Child) -> Workspace:
    """Called each time a run gets its slot, also when it continues after a restart."""
    writable = tuple(team.service.settings.writable)
    confinement = Confinement(child.spec.get("readonly", False), writable)
    root = Path(team.session.workspace.root)
    return team.session.host.machine.workspace(root, child.folder / "scratch", confinement)


async def after_run(team: "Team", child: Child, workspace: Workspace, *, ended: bool) -> Evidence:
    """What the closed workspace shows. `ended` is False for a run that is left interrupted."""
    return {"flags": await workspace.late_flags()}


async def diff(team: "Team", child: Child) -> str:
    """The changes that a merge would bring, as a unified diff; empty if there are none."""
    return ""


async def merge(team: "Team", child: Child) -> ToolResult:
    """Apply a child's or a batch's changes to its owner's files."""
    raise UsageError(f"Subagent {child.label} has no isolated changes to merge")
