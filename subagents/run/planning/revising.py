"""Handles a `resume` that changes the options of a child, or of a batch's unfinished members."""

from typing import NamedTuple

from coordinator import UsageError
from coordinator.session.callers import Caller
from coordinator.transcript.codec import dumps
from subagents.options import RetryOptions
from subagents.run.planning.planner import Plan, Planner
from subagents.state.children import Limits, Subagent, children_of
from subagents.state.spec import Spec


class Revision(NamedTuple):
    specs: dict[Subagent, Spec]
    """Empty if all stay as they are."""
    limits: Limits


async def revise(
    planner: Planner, subagent: Subagent, changes: RetryOptions, caller: Caller
) -> Revision:
    """A member that was changed by itself keeps what these changes leave out."""
    affected = [subagent, *(child for child in children_of(subagent) if child.status != "done")]
    before = {each: each.spec for each in affected}
    items = [item for child in children_of(subagent) if (item := child.whole_item)]
    by_content: dict[bytes, Plan] = {}
    plans: dict[int, Plan] = {}  # members mostly share one spec
    for spec in before.values():
        if id(spec) in plans:
            continue
        if (key := dumps(spec.to_json())) not in by_content:
            plan = by_content[key] = planner.revise(spec, changes, items)
            plan.task = subagent.task
            await planner.ask_consent(plan, caller, max(1, len(before) - 1))
            planner.apply_consent(plan)
        plans[id(spec)] = by_content[key]
    if any(each.spec != spec for each, spec in before.items()):
        raise UsageError(f"Another call changed {subagent.label} meanwhile; resume it again")
    specs = {each: plans[id(spec)].spec for each, spec in before.items()}
    return Revision(specs if specs != before else {}, plans[id(before[subagent])].limits)
