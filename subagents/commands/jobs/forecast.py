"""Estimates the cost and time of the rest of a job, from the items that have just run."""

import math
from collections.abc import Sequence

from coordinator import AgentSession
from coordinator.text import counted, format_duration
from coordinator.transcript.usage import format_cost, format_dollars, sum_usage
from subagents.state.children import Child


def forecast(tried: Sequence[Child], left: int, at_once: int, session: AgentSession) -> list[str]:
    """Lines for the user."""
    rest = f"the other {counted(left, 'item')}"
    # One that the provider refused, or that the cap cut short, would make the rest look cheap.
    # A runner need not count its tokens.
    runs = [each.run for each in tried if each.usage["totalTokens"] or each.run.status == "done"]
    if session.budget.reached or not any(run.status == "done" for run in runs):
        cause = "the cap is reached" if session.budget.reached else "no item is done"
        return [f"No forecast for {rest}, since {cause}."]
    costs = [run.subagent.cost - run.spent_before for run in runs]
    seconds = sum((run.ended or 0) - (run.started or 0) for run in runs) / len(runs)
    time = f"{format_duration(seconds * math.ceil(left / at_once))} with {at_once} at once"
    lead = f"Forecast for {rest}, based on {len(runs):,}:"
    used = sum_usage(run.subagent.usage for run in runs)
    if used.get("unpriced") or used.get("unreported"):
        cause = "a model has no price" if used.get("unpriced") else "the runner has not reported it"
        return [f"{lead} about {time}. The cost is unknown, since {cause}."]
    cost, spent = sum(costs) / len(costs) * left, session.spending.combined
    spread = f"{format_dollars(min(costs))} to {format_dollars(max(costs))} each"
    spread += ", reported" if used["cost"].get("reported") else ""
    lines = [f"{lead} about {format_dollars(cost)} ({spread}), and {time}."]
    cap = None if used["cost"].get("flatRate") else session.budget.cap
    if cap and spent["cost"]["total"] + cost > cap:
        over = f"With the {format_cost(spent)} so far, that is over the cap"
        lines.append(f"{over} of {format_dollars(cap)}; give a higher --max-cost.")
    return lines
