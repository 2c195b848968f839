"""Reports a job's progress and its waits for the provider, so that it does not seem to hang."""

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

import anyio

from coordinator import Host
from coordinator.modes.background.tracking import Progress
from subagents.reports.unmerged import queue_facts
from subagents.state.children import Batch, Run
from subagents.state.roster import Roster

_SECONDS_BETWEEN_NOTICES = 60
_HOLDUPS = ("rate_limit", "outage")


def count_items(batch: Batch, total: int | None = None) -> Progress:
    """Count the items that have ended. Pass `total` if the job stops before its last item."""
    statuses = Counter(member.status for member in batch.members)
    failed = statuses["failed"] + statuses["limited"] + statuses["stopped"]
    total = (batch.run.unfinished and total) or len(batch.members)
    return Progress(statuses["done"], failed, total, phase=", ".join(queue_facts(batch)))


def holdup(batch: Batch) -> str | None:
    """What the batch waits for, if none of its running items is getting anywhere."""
    activity = None
    for member in batch.members:
        if member.status == "running":
            if member.run.delay not in _HOLDUPS:
                return None
            activity = member.run.activity
    return activity


@contextmanager
def tell_of_waits(host: Host, roster: Roster, batch: Batch) -> Iterator[None]:
    """Print a notice when the job is waiting. This is for a job with no progress bar."""
    told = -math.inf

    def on_change(run: Run) -> None:
        nonlocal told
        if run.delay not in _HOLDUPS:
            return
        if anyio.current_time() - told > _SECONDS_BETWEEN_NOTICES and (wait := holdup(batch)):
            told = anyio.current_time()
            host.ui.notify(f"The job is {wait}")

    roster.on_change.append(on_change)
    try:
        yield
    finally:
        roster.on_change.remove(on_change)
