"""Keeps a job's output file up to date with its ledger, whichever program has the session open."""

import asyncio
import time
from collections.abc import Collection

from coordinator import CoordinatorError
from subagents.commands.jobs.job import job_in
from subagents.commands.jobs.output import update_merged
from subagents.run.team import Team
from subagents.state.children import children_of

_REST = 20
"""After a rewrite, pause this many times as long as it took. That keeps a large job fast."""


class OutputFollower:
    """Rewrites an item's line whenever the item is merged or taken back.

    It also catches up on changes that were made while it was not running.
    """

    def __init__(self, team: Team) -> None:
        self._team = team
        self._merged = {child.id for child in team.roster.children if child.merge == "merged"}
        self._timer: asyncio.TimerHandle | None = None
        self._rests_until = 0.0
        team.ledger.on_change.append(self._on_change)
        if team.ledger.children:
            self._update()

    def close(self) -> None:
        if self._timer:
            self._update()

    def _on_change(self, children: Collection[str]) -> None:
        now = {child for child in children if self._team.ledger.state_of(child) == "merged"}
        if now == self._merged.intersection(children):
            return
        self._merged.difference_update(children)
        self._merged.update(now)
        pause = self._rests_until - time.monotonic()
        if pause <= 0:
            self._update()
        elif not self._timer:
            self._timer = asyncio.get_running_loop().call_later(pause, self._update)

    def _update(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer, team, began = None, self._team, time.thread_time()
        job = job_in(team.session.transcript)
        if job and job.results:
            team.host.checkpoints.own_files.add(job.results)
            try:
                update_merged(team.host.home, job.results, children_of(team.roster.started[0]))
            except CoordinatorError as error:
                team.host.warn(str(error))
        self._rests_until = time.monotonic() + _REST * (time.thread_time() - began)
