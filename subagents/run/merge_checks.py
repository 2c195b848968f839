"""Runs the merge queue's checks on a tree, in a private copy that is thrown away."""

from collections.abc import Sequence

from coordinator import AgentSession, Call
from coordinator.session.callers import ProgramCaller
from subagents.checks.command import run_check, unrunnable
from subagents.checks.outcome import CheckOutcome
from subagents.copies.ways import SetupFailed
from subagents.run.service import Service
from subagents.state.children import Subagent


async def run_checks_on(
    service: Service, session: AgentSession, subagent: Subagent, tree: str, commands: Sequence[str]
) -> list[CheckOutcome]:
    """Run the commands in order, until one does not pass. The guards see each of them first."""
    copies = await service.workspaces.copies(session)
    kind, scratch = subagent.spec.isolation or "worktree", subagent.folder / "merge" / "scratch"
    outcomes: list[CheckOutcome] = []
    try:
        async with copies.workspace_on(tree, scratch, kind) as workspace:
            for command in commands:
                call = Call(session, "check", "bash", {"command": command}, ProgramCaller())
                veto = await service.host.extensions.veto(call)
                if veto:
                    outcome = unrunnable(command, veto)
                else:
                    async with service.core_for(kind):
                        timeout = service.settings.check_timeout
                        outcome = await run_check(workspace, command, timeout)
                outcomes.append(outcome)
                if outcome["status"] != "passed":
                    break
    except SetupFailed as error:  # a change can break the build that it runs
        reason = "its copy could not be set up"
        return [
            {"status": "failed", "command": commands[0], "reason": reason, "output": str(error)}
        ]
    return outcomes
