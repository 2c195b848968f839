"""Where a child's tools act."""

from pathlib import Path
from typing import TYPE_CHECKING

from coordinator import Confinement, Workspace
from subagents.children import Child

if TYPE_CHECKING:
    from subagents.team import Team


async def open_workspace(team: "Team", child: Child) -> Workspace:
    writable = tuple(team.service.settings.writable)
    confinement = Confinement(child.spec.get("readonly", False), writable)
    root = Path(team.session.workspace.root)
    return team.session.host.machine.workspace(root, child.folder / "scratch", confinement)
