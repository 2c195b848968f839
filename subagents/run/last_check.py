"""Keeps `coordinator -p` from exiting with 0 while a child's check still fails in the folder."""

from pathlib import Path

from coordinator import Call
from coordinator.session.callers import ProgramCaller
from subagents.checks.command import describe_failure
from subagents.run.child.checking import CheckRunner
from subagents.run.team import Team
from subagents.state.children import Child


async def check_once_more(team: Team, children: list[Child]) -> str | None:
    """Run these children's checks again, since their parent may have fixed the cause itself.

    Returns the first failure.
    """
    session, root = team.session, Path(team.session.workspace.root)
    for command, child in {child.check_command: child for child in children}.items():
        call = Call(session, "check", "bash", {"command": command}, ProgramCaller())
        veto = await team.host.extensions.veto(call)
        if veto:
            return f"The check of subagent {child.label} failed, and cannot run again. {veto}"
        scratch, confinement = child.folder / "scratch", team.settings.confinement()
        workspace = team.host.machine.workspace(root, scratch, confinement)
        try:
            outcome = await CheckRunner(team.service, child, session).run(workspace)
        finally:
            await workspace.close()
        if outcome["status"] != "passed":
            return f"Subagent {child.label} left your files failing. {describe_failure(outcome)}"
    return None
