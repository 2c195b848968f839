"""Takes a job from its start, or from wherever it was left, to its output file."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from typing import Literal, NamedTuple, cast

import anyio

from coordinator import AgentSession, CoordinatorError, Host, Json, StorageError, UsageError
from coordinator.modes.background.tracking import TrackedWork, WorkEnd
from coordinator.text import counted, one_line
from coordinator.transcript.usage import format_cost
from subagents.commands.jobs.continuing import close_interrupted, tell_of_interruption
from subagents.commands.jobs.job import PROGRAM, START_FIELDS, Job, claim_output
from subagents.commands.jobs.output import ResultsFile, check_path
from subagents.commands.jobs.waiting import count_items, tell_of_waits
from subagents.reports.cards import progress_of
from subagents.run.batches import remarks_on
from subagents.run.request import Changes, MergeRequest, limits_of
from subagents.state.children import Batch, Child, Subagent, children_of
from subagents.state.entries import read_report
from subagents.tool.client import ProgramClient

_LISTED_FAILURES = 10


class ItemLimits(NamedTuple):
    max_turns: int | None
    timeout: float | None


async def run_job(
    host: Host, job: Job, limits: ItemLimits, *, at_most: int | None, bar: bool
) -> int:
    """The exit code: 0 if every item, or `at_most` more, are done and, where asked for, merged."""
    with ExitStack() as claim:
        claim.enter_context(claim_output(host, job.out))
        check_path(job.out, fresh=job.session is None)
        session = await host.open_session(job.session, program=PROGRAM)
        # Whoever hears of the end, as the notify command does, may continue the job at once.
        return await _JobRun(host, session, job, limits, at_most).run(bar, claim.close)


def _count_kept(batch: Subagent, *, revised: bool) -> int:
    """How many items stay ended. Those that are to be retried wait again."""
    retries = revised or batch.run.settled
    return sum(m.status == "done" if retries else m.run.settled for m in children_of(batch))


class _JobRun:
    def __init__(
        self, host: Host, session: AgentSession, job: Job, limits: ItemLimits, at_most: int | None
    ) -> None:
        self._host = host
        self._session = session
        self._client = ProgramClient(session)
        self._roster = self._client.team.roster
        self._job = job
        self._limits = limits
        self._scheduler = self._client.team.scheduler
        self._scheduler.items_left = at_most or math.inf
        self._began = time.time()
        if job.max_active:
            self._client.team.service.set_max_active(job.max_active)

    async def run(self, bar: bool, on_closed: Callable[[], None]) -> int:
        self._host.checkpoints.own_files.add(self._job.out)
        earlier = next(iter(self._roster), None)
        changes = self._changes(earlier) if earlier else {}
        kept = _count_kept(earlier, revised=bool(changes)) if earlier else 0
        self._total = int(min(len(self._job.items), kept + self._scheduler.items_left))
        batch = await self._batch(earlier)
        output = ResultsFile(self._job.out, batch.members)
        work = TrackedWork(
            self._host,
            self._session,
            "job",
            batch.task,
            output=str(self._job.out),
            progress=partial(count_items, batch, self._total),
        )
        finish = partial(self._finish, batch, changes, output, bar)
        return await work.run(finish, on_closed=on_closed)

    async def _finish(self, batch: Batch, changes: Json, output: ResultsFile, bar: bool) -> WorkEnd:
        unmerged = 0
        try:
            with self._bar(batch) if bar else tell_of_waits(self._host, self._roster, batch):
                await self._work_through(batch, changes, output)
            output.finish()
            if not batch.run.settled:
                return self._end_at_limit(batch)
            if self._job.merge:
                unmerged = await self._merge_all(batch)
                output.finish()
        except StorageError:
            self._host.ui.notify(f"Stopped after {self._cost}.")
            raise
        except anyio.get_cancelled_exc_class():
            await close_interrupted(self._host, self._session)
            for member in batch.members:
                output.add(member)
            tell_of_interruption(self._host, self._session, "Add -c to finish the job.")
            raise
        self._summarize(batch, unmerged)
        if not unmerged and all(member.status == "done" for member in batch.members):
            return WorkEnd("done", progress_of(batch), 0)
        left = f"; {unmerged:,} not merged" if unmerged else ""
        state: Literal["limited", "failed"] = (
            "limited" if self._session.budget.reached else "failed"
        )
        return WorkEnd(state, progress_of(batch) + left)

    async def _batch(self, batch: Subagent | None) -> Batch:
        job, session, client = self._job, self._session, self._client
        if batch and job.merge and not batch.spec.isolation:
            raise UsageError(
                f"The job for {job.out} works in this folder, so it has nothing to merge"
            )
        job.save(session.transcript)
        if batch is None:
            by_role = "agent" in job.fixed and "model" not in job.changes  # it may name the model
            if not by_role and "runner" not in job.fixed:
                self._host.models.require_key(session.require_model())
            session.set_name(f"Job for {job.out.name}")
            fields = {name: job.fixed.get(name) for name in START_FIELDS} | self._limits._asdict()
            fields["merge_check"] = job.merge_check
            batch = await client.start(
                client.parse_start({**fields, **job.changes, "items": job.items})
            )
        assert isinstance(batch, Batch)
        return batch

    async def _work_through(self, batch: Batch, changes: Json, output: ResultsFile) -> None:
        client = self._client

        async def collect() -> None:
            if batch.status == "interrupted":
                await client.resume(batch)
            async for member in client.team.each_settled(batch):
                output.add(member)
            if batch.run.settled or self._scheduler.items_left:
                await client.wait(batch)

        # What went wrong before gets another run, but only once the interrupted one has ended.
        retry = any(member.run.settled and member.status != "done" for member in batch.members)
        if changes:
            await client.resume(batch, None, *self._limits, **changes)
        await collect()
        if retry and not changes and self._scheduler.items_left:
            await client.resume(batch, None, *self._limits)
            await collect()

    def _changes(self, batch: Subagent) -> Json:
        """What this command gives for the items that are not done, if the batch has it otherwise.
        A mistake shows now, while there is a terminal to show it."""
        changes, planner, spec = self._job.changes, self._client.team.planner, batch.spec
        done = sum(member.status == "done" for member in children_of(batch))
        if not changes or done == len(self._job.items):
            return {}
        revised = planner.revise(spec, cast(Changes, changes), self._job.items).spec
        if revised == spec:
            return {}
        self._client.team.service.require_key(revised)
        if done and (revised.check, revised.protect) != (spec.check, spec.protect):
            self._host.ui.notify(f"Done before, and not checked again: {counted(done, 'item')}.")
        return changes

    async def _merge_all(self, batch: Batch) -> int:
        """Returns how many items are done but could not be merged."""
        limits, notify = limits_of(None, *self._limits), self._host.ui.notify
        request = MergeRequest(self._job.merge_check, resolve=True, limits=limits, tell=notify)
        try:
            result = await self._client.merge(batch, request)
        except UsageError as error:
            cause = f"The results are saved, but the merge failed: {error}"
            raise CoordinatorError(cause) from error
        return sum(member.status == "done" for member in result.refused)

    def _bar(self, batch: Batch) -> AbstractContextManager[None]:
        from subagents.commands.jobs.progress import show_bar

        return show_bar(self._host, self._session, batch, self._total)

    @property
    def _cost(self) -> str:
        return format_cost(self._session.spending.combined)

    def _end_at_limit(self, batch: Batch) -> WorkEnd:
        from subagents.commands.jobs.forecast import forecast

        notify, settings = self._host.ui.notify, self._client.team.settings
        at_once = settings.max_active
        if batch.spec.runner:
            at_once = min(at_once, settings.max_runners)
        tried = [m for m in batch.members if m.run.settled and (m.run.ended or 0) >= self._began]
        failed = [member for member in tried if member.status != "done"]
        done, left = len(tried) - len(failed), sum(m.status != "done" for m in batch.members)
        self._list_failures(failed)
        lines = [f"Ran {counted(len(tried), 'item')}: {done:,} done. Cost: {self._cost}."]
        lines += forecast(tried, left, at_once, self._session)
        for line in [*remarks_on(batch), f"{lines[0]} Results: {self._job.out}", *lines[1:]]:
            notify(line)
        notify(f"Add -c to run the rest{', and then merge' * self._job.merge}.")
        return WorkEnd("limited", " ".join(lines), int(bool(failed)))

    def _list_failures(self, members: Sequence[Child]) -> None:
        for member in members[:_LISTED_FAILURES]:
            item = one_line(member.item or "", 80)
            cause = one_line(read_report(member.run).get("error", ""))
            self._host.ui.notify(f"{member.short_id} {item}: {member.status}. {cause}")

    def _summarize(self, batch: Batch, unmerged: int) -> None:
        notify = self._host.ui.notify
        left = [member for member in batch.members if member.status != "done"]
        blocked = read_report(batch.run).get("error") if left else None
        if blocked:
            notify(blocked)
        else:
            self._list_failures(left)
        for line in remarks_on(batch):
            notify(line)
        notify(f"{progress_of(batch)}. Cost: {self._cost}. Results: {self._job.out}")
        if left:
            how = "-c and a higher --max-cost" if self._session.budget.reached else "-c"
            notify(f"Add {how} to retry {counted(len(left), 'item')}.")
        waiting = batch.spec.isolation and not self._job.merge and not batch.spec.readonly
        if waiting and any(m.unmerged and m.status == "done" for m in batch.members):
            notify("Your files are unchanged. Add -c --merge to apply the work that is done.")
        if unmerged:
            notify(f"Not merged: {counted(unmerged, 'item')}. Add -c to try again.")
