"""Keeps a job's output file in step with its ledger, in whichever program its session is open."""

from collections.abc import Collection

from coordinator import CoordinatorError
from subagents.commands.jobs.job import job_in
from subagents.commands.jobs.output import update_merged
from subagents.run.team import Team
from subagents.state.children import children_of


def follow_ledger(team: Team) -> None:
    """Rewrite a line whenever its item is merged or taken back, also if that happened unseen."""
    merged: set[str] = set()

    def update() -> None:
        job = job_in(team.session.transcript)
        if job and job.out:
            team.host.checkpoints.own_files.add(job.out)
            try:
                update_merged(team.host.home, job.out, children_of(team.roster.started[0]))
            except CoordinatorError as error:
                team.host.warn(str(error))

    def on_change(children: Collection[str]) -> None:
        now = {child for child in children if team.ledger.state_of(child) == "merged"}
        if now != merged.intersection(children):
            merged.difference_update(children)
            merged.update(now)
            update()

    merged.update(child.id for child in team.roster.children if child.merge == "merged")
    team.ledger.on_change.append(on_change)
    if team.ledger.children:
        update()
