"""Runs the merge queue's checks on a tree, in a private copy that is thrown away."""

from collections.abc import Sequence

from coordinator import AgentSession, Call, Workspace
from coordinator.session.callers import ProgramCaller
from coordinator.text import one_line
from subagents.checks.command import run_check_for_findings, unrunnable
from subagents.checks.findings.model import Findings
from subagents.checks.outcome import CheckOutcome
from subagents.checks.slots import met_another_check
from subagents.copies.ways import SetupFailed
from subagents.run.service import Service
from subagents.state.spec import IsolationKind, Spec

_NO_FINDINGS = Findings([], complete=False, capped=False)


async def run_checks_on(
    service: Service,
    session: AgentSession,
    spec: Spec,
    batch: str,
    tree: str,
    commands: Sequence[str],
) -> list[tuple[CheckOutcome, Findings]]:
    """Run each command in turn, once the guards have seen it. HEAD is that of the batch's base.

    A command that edits the tree's files has tested another tree, so it gives no verdict. The
    commands after it are not run, and get no result.
    """
    copies = await service.workspaces.copies(session)
    tip = service.workspaces.ledger(session).tip_of(batch)
    head = tip.base.head if tip else ""
    kind, scratch = spec.isolation or "worktree", session.transcript.folder / "scratch"
    results: list[tuple[CheckOutcome, Findings]] = []
    try:
        async with copies.workspace_on(tree, scratch, kind, head, batch) as workspace:
            before = await copies.tree_in(workspace)  # `setup` may have changed some files
            for command in commands:
                result = await _run_one(service, session, workspace, command, kind)
                _, edited = await copies.added_and_edited(before, await copies.tree_in(workspace))
                if edited:
                    files = one_line(", ".join(edited), 200)
                    reason = (
                        "it must leave the files as they are (turn off any automatic fixes, as "
                        f"with ruff's --no-fix), but changes {files}"
                    )
                    return [*results, (unrunnable(command, reason), _NO_FINDINGS)]
                results.append(result)
    except SetupFailed as error:  # a change can break the build that it runs
        return [(_setup_failure(command, error), _NO_FINDINGS) for command in commands]
    return results


async def _run_one(
    service: Service, session: AgentSession, workspace: Workspace, command: str, kind: IsolationKind
) -> tuple[CheckOutcome, Findings]:
    call = Call(session, "check", "bash", {"command": command}, ProgramCaller())
    veto = await service.host.extensions.veto(call)
    if veto:
        return unrunnable(command, veto), _NO_FINDINGS
    timeout = service.settings.check_timeout
    async with service.core_for(kind):
        outcome, findings = await run_check_for_findings(workspace, command, timeout)
    if not met_another_check(outcome):
        return outcome, findings
    async with service.core_for(kind, alone=True):
        return await run_check_for_findings(workspace, command, timeout)


def _setup_failure(command: str, error: SetupFailed) -> CheckOutcome:
    reason = "its copy could not be set up"
    return {"status": "failed", "command": command, "reason": reason, "output": str(error)}
