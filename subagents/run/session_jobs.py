"""A job inside an open session, as the tool, Python and MCP start one.

It is a batch that lands and delivers its own work before it reports. So it is waited for, stopped
and resumed as any batch is, also after a crash.
"""

from collections.abc import Sequence
from typing import NamedTuple

from coordinator import AgentSession, Call, UsageError
from coordinator.session.callers import Caller, ProgramCaller
from subagents.items.dependencies import read_dependencies
from subagents.items.templates import Item
from subagents.options import StartRequest
from subagents.run.item_order import ItemOrder
from subagents.run.job_landing import JobLanding
from subagents.run.request import MergeRequest
from subagents.run.service import TOOL, RunItems
from subagents.run.team import TEAM, Team
from subagents.state.children import Batch, RunResult
from subagents.state.spec import Spec


class PreparedJob(NamedTuple):
    request: StartRequest
    """With the items, which for a fix are known only now. It has none if there is nothing to do."""
    spec: Spec
    baseline: list[str]
    findings: dict[str, str]
    """For a fix: the first findings of each file."""


async def prepare_job(team: Team, request: StartRequest, caller: Caller) -> PreparedJob:
    """Refuse a job's mistakes and take its baseline. Nothing is saved or spent."""
    if request.get("is_job"):
        team.require_may_change("start a job")
    await team.host.tools_ready(team.session)
    plan = team.planner.plan(request, caller)
    spec, items = plan.spec, plan.items or []
    if not spec.is_job:
        return PreparedJob(request, spec, [], {})
    if spec.readonly:
        raise UsageError("A job must change files, so its children cannot be read-only")
    if spec.branch:
        await team.check_branch(spec, plan.task, () if spec.fix else items)
    landing, _ = await _prepared_landing(team, spec, items, "")
    if not landing.fix:
        return PreparedJob(request, spec, landing.baseline, {})
    if landing.fix.is_clean:
        await team.ledger.forget_verdicts()
    findings = landing.fix.findings_by_file(10)
    return PreparedJob(landing.fix.with_items(request), spec, landing.baseline, findings)


async def run_job(session: AgentSession, batch: Batch, run_items: RunItems) -> RunResult | None:
    """Run the items, land their work and deliver it. None leaves the batch interrupted."""
    team: Team = session.state[TEAM]
    team.require_may_change("continue a job")
    items = [member.whole_item or "" for member in batch.members]
    landing, order = await _prepared_landing(team, batch.spec, items, batch.id)
    async with landing.landing(batch):
        await run_items(order)
    if landing.problem:
        await team.ledger.forget_verdicts()
        cause = f"{landing.problem}\nOnce that is fixed, resume the job."
        return RunResult("failed", landing.command.text, cause, reason="stopped_early")
    if not all(member.run.settled for member in batch.members):
        return None

    merge = Call(session, "merge", TOOL, {"action": "merge", "id": batch.id}, ProgramCaller())
    veto = await team.host.extensions.veto(merge)
    if veto:
        return RunResult("failed", landing.command.text, veto, reason="vetoed")
    merged = await landing.deliver()
    succeeded = not merged.refused and all(member.status == "done" for member in batch.members)
    lines = [merged.text]
    if landing.fix:
        succeeded = landing.fix.is_clean
        lines = [*landing.fix.describe_end(), *lines]
    if succeeded:
        return RunResult("done", "\n".join(lines))
    is_limited = any(member.status == "limited" for member in batch.members)
    return RunResult(
        "limited" if is_limited else "failed", "\n".join(lines), reason="items_not_done"
    )


async def _prepared_landing(
    team: Team, spec: Spec, items: Sequence[Item], batch_id: str
) -> tuple[JobLanding, ItemOrder]:
    order = ItemOrder(*read_dependencies(items, spec.after_field))
    command = await team.merger.command(MergeRequest(resolve=True, in_background=True))
    landing = JobLanding(team, command, spec, order)
    try:
        await landing.prepare(batch_id)
    except UsageError as error:  # nobody has seen the command's output yet
        raise UsageError(f"{error}\n{command.text}".strip()) from None
    return landing, order
