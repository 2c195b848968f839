"""Runs the merge queue's checks on a tree, in a private copy that is thrown away."""

from collections.abc import Sequence

from coordinator import AgentSession, Call
from coordinator.session.callers import ProgramCaller
from subagents.checks.command import run_check_for_findings, unrunnable
from subagents.checks.findings.model import Findings
from subagents.checks.outcome import CheckOutcome
from subagents.copies.ways import SetupFailed
from subagents.run.service import Service
from subagents.state.spec import Spec

_NO_FINDINGS = Findings([], complete=False, capped=False)


async def run_checks_on(
    service: Service,
    session: AgentSession,
    spec: Spec,
    batch: str,
    tree: str,
    commands: Sequence[str],
) -> list[tuple[CheckOutcome, Findings]]:
    """Run each command in turn, once the guards have seen it. HEAD is that of the batch's base."""
    copies, tip = (
        await service.workspaces.copies(session),
        service.workspaces.ledger(session).tip_of(batch),
    )
    kind, scratch = spec.isolation or "worktree", session.transcript.folder / "scratch"
    results = []
    try:
        async with copies.workspace_on(
            tree, scratch, kind, tip.base.head if tip else ""
        ) as workspace:
            for command in commands:
                call = Call(session, "check", "bash", {"command": command}, ProgramCaller())
                veto = await service.host.extensions.veto(call)
                if veto:
                    results.append((unrunnable(command, veto), _NO_FINDINGS))
                    continue
                async with service.core_for(kind):
                    timeout = service.settings.check_timeout
                    results.append(await run_check_for_findings(workspace, command, timeout))
    except SetupFailed as error:  # a change can break the build that it runs
        reason, output = "its copy could not be set up", str(error)
        return [
            (
                {"status": "failed", "command": each, "reason": reason, "output": output},
                _NO_FINDINGS,
            )
            for each in commands
        ]
    return results
