"""Takes a job from its start, or from wherever it was left, to its output file."""

from contextlib import AbstractContextManager, nullcontext

import anyio

from coordinator import Host, Json, UsageError, counted, format_cost, one_line, text_of
from subagents import records, tags
from subagents.api import act, each_settled, require_team, start_child
from subagents.children import Child
from subagents.jobs.job import PROGRAM, START_FIELDS, Job
from subagents.jobs.output import Output
from subagents.team import Team

_LISTED_FAILURES = 10


async def run_job(host: Host, job: Job, limits: Json, *, bar: bool) -> bool:
    """True if every item is done and, where asked for, merged."""
    team = require_team(await host.open_session(job.session, program=PROGRAM))
    batch = next(iter(team.roster)) if job.session else await _begin(team, job, limits)
    output, merged = Output(job.out, batch.members), True
    try:
        with _bar(team, batch) if bar else nullcontext():
            await _work_through(team, batch, output, limits)
        output.finish()
        if job.merge:
            merged = await _merge(team, batch)
    except anyio.get_cancelled_exc_class():
        host.ui.notify(f"Interrupted after {_cost(team)}. Add -c to finish the job.")
        raise
    _summarize(team, batch, job)
    return merged and all(member.status == "done" for member in batch.members)


async def _begin(team: Team, job: Job, limits: Json) -> Child:
    session = team.session
    if "agent" not in job.fixed or "model" in job.fixed:  # else the role may name the model
        session.host.models.require_key(session.require_model())
    session.set_name(f"Job for {job.out.name}")
    job.save(session.transcript)
    fields = {name: job.fixed.get(name) for name in START_FIELDS}
    return await start_child(team, {**fields, **limits, "items": job.items})


async def _work_through(team: Team, batch: Child, output: Output, limits: Json) -> None:
    async def collect() -> None:
        async for member in each_settled(team, batch):
            output.add(member)

    # What went wrong before gets another run, but only once the interrupted one has ended.
    retry = any(member.run.settled and member.status != "done" for member in batch.members)
    await collect()
    if retry:
        await act(team.session, "resume", id=batch.id, wait=False, **limits)
        await collect()


async def _merge(team: Team, batch: Child) -> bool:
    notify = team.session.host.ui.notify
    try:
        notify(text_of((await act(team.session, "merge", id=batch.id))["content"]))
    except UsageError as error:
        notify(str(error), "error")
        return False
    return True


def _bar(team: Team, batch: Child) -> AbstractContextManager[None]:
    from subagents.jobs.progress import show_bar

    return show_bar(team.session, batch)


def _cost(team: Team) -> str:
    return format_cost(team.session.spending.combined)


def _summarize(team: Team, batch: Child, job: Job) -> None:
    notify = team.session.host.ui.notify
    left = [member for member in batch.members if member.status != "done"]
    for member in left[:_LISTED_FAILURES]:
        cause = one_line(records.read_report(member.run).get("error", ""))
        notify(f"{member.short_id} {one_line(member.item or '', 80)}: {member.status}. {cause}")
    notify(f"{tags.progress_of(batch)}. Cost: {_cost(team)}. Results: {job.out}")
    if left:
        how = "-c and a higher --max-cost" if team.session.budget.reached else "-c"
        notify(f"Add {how} to retry {counted(len(left), 'item')}.")
