"""Why a child needs the user, and the orders in which the list can show children."""

import time
from collections import Counter
from collections.abc import Callable
from enum import IntEnum

from coordinator import AgentSession
from subagents.run.team import Team
from subagents.state.children import Batch, Child, Subagent, Workflow
from subagents.ui import backlog

STUCK_SECONDS = 120
FAILURES = ("failed", "limited")


class Need(IntEnum):
    """The most urgent first."""

    QUESTION = 0
    FAILURE = 1
    STUCK = 2
    UNMERGED = 3
    NONE = 4


def live_session(team: Team | None, child: Subagent) -> AgentSession | None:
    agent = team and team.agent_of(child)
    return agent.session if agent else None


def silence(team: Team | None, child: Subagent) -> float:
    """Seconds since a running child's model or command last gave anything."""
    session = live_session(team, child) if child.run.status == "running" else None
    return max(0.0, time.time() - backlog.last_heard(session)) if session else 0.0


def is_merging(team: Team, child: Subagent) -> bool:
    batch = child.batch if isinstance(child, Child) and child.unmerged else None
    return child in team.merging or batch in team.merging


def need_of(team: Team | None, child: Subagent) -> Need:
    if isinstance(child, Workflow):  # its children are not alike, so each has its own need
        return Need.FAILURE if child.status in FAILURES else Need.NONE
    if isinstance(child, Batch):
        return _shared_need(child)
    run = child.run
    if run.question and not run.settled:
        return Need.QUESTION
    if run.unfinished:
        stuck = not run.delay and silence(team, child) >= STUCK_SECONDS
        return Need.STUCK if stuck else Need.NONE
    return _need_after_end(child)


def _need_after_end(child: Child) -> Need:
    merge = child.merge
    if merge == "refused" or (child.status in FAILURES and merge != "discarded"):
        return Need.FAILURE
    return Need.UNMERGED if child.unmerged else Need.NONE


def _shared_need(batch: Batch) -> Need:
    """What several of its items need is best dealt with for all of them at once."""
    counts = Counter(_need_after_end(m) for m in batch.members if m.run.settled)
    return min((need for need, count in counts.items() if count > 1), default=Need.NONE)


def _by_need(team: Team | None, child: Subagent) -> tuple[float, ...]:
    return need_of(team, child), child.run.settled


ORDERS: dict[str, Callable[[Team | None, Subagent], tuple[float, ...]] | None] = {
    "start": None,
    "need": _by_need,
    "cost": lambda team, child: (-child.cost,),
    "time": lambda team, child: (-child.elapsed(time.time()),),
    # In steps, or the children that stream would swap places with each word.
    "idle": lambda team, child: (-(silence(team, child) // 2), child.run.status != "running"),
}
