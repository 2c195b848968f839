"""A job's progress bar, on a terminal's stderr. It erases itself when the job ends."""

import time
from collections import Counter
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from rich.progress_bar import ProgressBar
from rich.table import Column, Table
from rich.text import Text

from coordinator import AgentSession, Host
from coordinator.modes.live import live_view
from coordinator.text import counted, format_duration
from coordinator.transcript.usage import format_cost, format_dollars
from subagents.commands.jobs.waiting import holdup
from subagents.reports.unmerged import queue_facts
from subagents.state.children import Batch

if TYPE_CHECKING:  # loaded only for a fix
    from subagents.run.fix_rounds import FixRounds


class _Bar:
    def __init__(
        self, session: AgentSession, batch: Batch, total: int, fix: "FixRounds | None"
    ) -> None:
        self._fix = fix
        self._total = total
        self._session = session
        self._batch = batch
        self._began = time.monotonic()
        self._done_before = 0 if fix else sum(member.status == "done" for member in batch.members)

    def view(self) -> Table:
        total = self._total
        statuses = Counter(member.status for member in self._batch.members)
        unhappy = {s: statuses[s] for s in ("failed", "limited", "stopped") if statuses[s]}
        settled = statuses["done"] + sum(unhappy.values())
        cost, cap = format_cost(self._session.spending.combined), self._session.budget.cap
        count = f"{settled:,}/{total:,}"
        if self._fix:
            total, left = len(self._fix.at_start), len(self._fix.left)
            settled, count = max(0, total - left), f"{left:,} of {counted(total, 'finding')} left"
        facts = [
            count,
            *(f"{count:,} {status}" for status, count in unhappy.items()),
            f"{cost} of {format_dollars(cap)}" if cap else cost,
        ]
        facts += queue_facts(self._batch)
        if wait := holdup(self._batch):
            facts.append(wait)
        elif (ours := settled - self._done_before) > 0 and settled < total:
            seconds = (time.monotonic() - self._began) / ours * (total - settled)
            facts.append(f"{format_duration(seconds)} left")
        facts.append(f"{statuses['running']} running")
        row = Table.grid(Column(max_width=30), Column(no_wrap=True), padding=(0, 1))
        row.add_row(ProgressBar(total, settled), Text(" · ".join(facts)))
        return row


def show_bar(
    host: Host, session: AgentSession, batch: Batch, total: int, fix: "FixRounds | None" = None
) -> AbstractContextManager[None]:
    return live_view(host, _Bar(session, batch, total, fix).view)
