"""Runs a new or continued job to its end, and writes its output file."""

import math
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import anyio

from coordinator import CoordinatorError, Host, StorageError, UsageError
from coordinator.files import make_private_folder
from coordinator.modes.background.tracking import TrackedWork, WorkEnd
from coordinator.session.callers import ProgramCaller
from coordinator.text import counted, one_line, printable
from coordinator.transcript.usage import format_cost
from subagents.commands.jobs.interrupting import close_interrupted, tell_of_interruption
from subagents.commands.jobs.job import Job, claim_output
from subagents.commands.jobs.output import ResultsFile, check_path
from subagents.commands.jobs.waiting import count_items, tell_of_waits
from subagents.commands.reporting import tell_report
from subagents.items.dependencies import read_dependencies
from subagents.items.templates import Item
from subagents.options import By, RetryOptions, StartRequest, set_by
from subagents.reports.cards import progress_of
from subagents.run.item_order import ItemOrder
from subagents.run.request import LIMITS, MergeRequest, changes_of, limits_of
from subagents.state.anchors import save_round
from subagents.state.children import Batch, Subagent, children_of
from subagents.state.entries import JOB_PROGRAM, RESULTS
from subagents.tool.client import ProgramClient

if TYPE_CHECKING:  # loaded only for a job with a target
    from subagents.run.fix_rounds import FixRounds
    from subagents.run.job_landing import JobLanding

_PROGRAM = ProgramCaller()


async def run_job(
    host: Host, job: Job, *, at_most: int | None, bar: bool, dry_run: bool = False
) -> int:
    """Run the job, and return the exit code.

    The code is 0 if every item is done, and merged where that was asked for. With `at_most`, only
    that many more items need to be.
    """
    with ExitStack() as claim:
        if job.out:
            claim.enter_context(claim_output(host, job.out))
            check_path(job.out, fresh=job.session is None)
        client = await job.open(host, JOB_PROGRAM)
        out = job.out or client.team.session.transcript.folder / RESULTS
        if dry_run:
            return await _JobRun(client, job, out, at_most).preview()
        # Whoever hears of the end, as the notify command does, may continue the job at once.
        return await _JobRun(client, job, out, at_most).run(bar, claim.close)


def _count_kept(batch: Subagent, *, revised: bool) -> int:
    """Count the items that have ended and will not be retried."""
    retries = revised or batch.run.settled
    return sum(m.status == "done" if retries else m.run.settled for m in children_of(batch))


class _JobRun:
    def __init__(self, client: ProgramClient, job: Job, out: Path, at_most: int | None) -> None:
        self._host = client.team.host
        self._session = client.team.session
        self._client = client
        self._roster = client.team.roster
        self._job = job
        self._out = out
        self._options = {name: job.flags[name] for name in set_by(By.CLI) if name in job.flags}
        self._limits = {name: self._options[name] for name in LIMITS if name in self._options}
        self._scheduler = self._client.team.scheduler
        self._scheduler.items_left = at_most or math.inf
        self._began = time.time()
        self._landing: JobLanding | None = None

    async def run(self, bar: bool, on_closed: Callable[[], None]) -> int:
        self._host.checkpoints.own_files.add(self._out)
        earlier = next(iter(self._roster), None)
        changes = self._changes(earlier) if earlier else {}
        kept = _count_kept(earlier, revised=bool(changes)) if earlier else 0
        if not earlier:
            self._require_key()
        await self._prepare_landing(earlier)
        if self._fix and self._fix.is_clean and not earlier:
            self._host.ui.notify("It passes, so there is nothing to fix.")
            return 0
        self._total = int(min(len(self._items(earlier)), kept + self._scheduler.items_left))
        batch = await self._batch(earlier)
        if not self._job.out:
            make_private_folder(self._out.parent)
        output = ResultsFile(self._host.home, self._out, batch.members)
        work = TrackedWork(
            self._host,
            self._session,
            "job",
            batch.task,
            output=str(self._out),
            progress=partial(count_items, batch, self._total),
        )
        finish = partial(self._finish, batch, changes, output, bar)
        return await work.run(finish, on_closed=on_closed)

    async def preview(self) -> int:
        """Take the baseline, and print what the job would do."""
        from subagents.run.job_preview import describe_job, first_tasks

        team, earlier = self._client.team, next(iter(self._roster), None)
        await self._prepare_landing(earlier)
        await team.ledger.forget_verdicts()
        if earlier:
            task, spec = earlier.runs[0].template, earlier.spec
            spec = team.planner.revise(spec, changes_of(self._options), self._items(earlier)).spec
            items = [m.whole_item or "" for m in children_of(earlier) if m.status != "done"]
        else:
            plan = team.planner.plan(self._start_request(), _PROGRAM)
            task, spec, items = plan.task, plan.spec, plan.items or []
        if self._fix:
            items = [*self._fix.files]
        if not items:
            print("No item is left to run.")
            return 0
        items = items[: int(min(len(items), self._scheduler.items_left))]
        budget, baseline = self._session.budget, self._landing.baseline if self._landing else []
        cap = budget.cap or self._host.settings.default_max_cost
        lines = describe_job(spec, items, baseline, cap, lands=bool(self._landing))
        if spec.note:
            lines.append(f"Note: {spec.note}")
        lines += first_tasks(task, items, self._fix.findings_by_file(10) if self._fix else {})
        print(printable(self._host.secrets.redact("\n".join([*lines, "Nothing was spent."]))))
        return 0

    @property
    def _fix(self) -> "FixRounds | None":
        return self._landing.fix if self._landing else None

    def _items(self, batch: Subagent | None) -> list[Item]:
        if batch:
            return [member.whole_item or "" for member in children_of(batch)]
        return [*(self._fix.files if self._fix else self._job.items)]

    async def _finish(
        self, batch: Batch, changes: RetryOptions, output: ResultsFile, bar: bool
    ) -> WorkEnd:
        unmerged, landing = 0, self._landing
        try:
            with self._bar(batch) if bar else tell_of_waits(self._host, self._roster, batch):
                if changes:
                    await self._client.resume(batch, **self._limits, **changes)
                self._retry_needed_failures(batch)
                async with landing.landing(batch) if landing else nullcontext():
                    await self._work_through(batch, output, retries=not changes)
                output.finish()
                if landing and batch.run.settled and not landing.problem:
                    unmerged = await self._deliver(batch, landing)
                    output.finish()
            await self._client.team.ledger.forget_verdicts()
            report = await tell_report(self._client.team, batch)
            if landing and landing.problem:
                return self._end_at_problem(landing.problem)
            if not batch.run.settled:
                return self._end_at_limit(batch)
        except StorageError:
            self._host.ui.notify(f"Stopped after {self._cost}.")
            raise
        except anyio.get_cancelled_exc_class():
            await close_interrupted(self._host, self._session)
            for member in batch.members:
                output.add(member)
            tell_of_interruption(self._host, self._session, "Add -c to finish the job.")
            raise
        passed = [check.command for check in report.checks if check.passed]
        if self._fix and not (self._fix.is_clean and one_line(self._fix.command) in passed):
            if report.awaits_delivery:
                self._host.ui.notify("Without the undelivered work:")
            for line in self._fix.describe_end():
                self._host.ui.notify(line)
        self._advise(batch, unmerged)
        succeeded = not unmerged and all(member.status == "done" for member in batch.members)
        if self._fix:
            succeeded = self._fix.is_clean
        if succeeded:
            return WorkEnd("done", progress_of(batch), 0)
        left = f"; {unmerged:,} not merged" if unmerged else ""
        state: Literal["limited", "failed"] = (
            "limited" if self._session.budget.reached else "failed"
        )
        return WorkEnd(state, progress_of(batch) + left)

    def _require_key(self) -> None:
        job = self._job
        by_role = "agent" in job.flags and "model" not in job.flags  # it may name the model
        if not by_role and "runner" not in job.flags:
            self._host.models.require_key(self._session.require_model())

    def _start_request(self) -> StartRequest:
        job = self._job
        if job.fix is not None:
            from subagents.run.fix_rounds import as_fix

            given = self._client.parse_start(self._options | {"task": job.flags.get("task")})
            fix = as_fix(job.fix, given)
            return self._fix.with_items(fix) if self._fix and self._fix.files else fix
        fields = self._options | {"task": job.flags["task"], "items": job.items}
        request = self._client.parse_start(fields)
        if job.flags.get("merge"):
            request["must_change"] = True
        return request

    async def _prepare_landing(self, batch: Subagent | None) -> None:
        """For a job with a target: refuse mistakes, and take the baseline, before any request."""
        job, team = self._job, self._client.team
        spec = batch.spec if batch else team.planner.plan(self._start_request(), _PROGRAM).spec
        if not job.flags.get("merge") and not spec.merges_itself:
            if "after_field" in job.flags:
                raise UsageError("--after waits for work to land, so add --merge or --branch")
            return
        if not spec.isolation:
            raise UsageError(
                f"The {job.name} does not use private copies, so it has nothing to merge; leave "
                "--merge out"
            )
        if spec.branch and not batch:
            await team.check_branch(spec, job.flags.get("task", ""), job.items)
        order = ItemOrder(*read_dependencies(job.items, job.flags.get("after_field")))
        request = MergeRequest(
            job.merge_check,
            resolve=True,
            limits=limits_of(self._limits),
            tell=self._host.ui.notify,
            no_new_failures=bool(job.flags.get("no_new_failures")),
        )
        from subagents.run.job_landing import JobLanding

        self._landing = JobLanding(team, await team.merger.command(request), spec, order)
        await self._landing.prepare(batch.id if batch else "")
        self._scheduler.item_order = order

    async def _batch(self, batch: Subagent | None) -> Batch:
        job, session, client = self._job, self._session, self._client
        job.save(session.transcript)
        if batch is None:
            session.set_name(
                f"Job for {job.out.name}" if job.out else one_line(job.fix or job.flags["task"], 60)
            )
            batch = await client.start(self._start_request())
        assert isinstance(batch, Batch)
        return batch

    def _retry_needed_failures(self, batch: Batch) -> None:
        """With `--after`, retry now the failed items that others wait for. The rest come last."""
        order = self._scheduler.item_order
        if order and batch.status == "interrupted":
            for member in order.needed_failures(batch.members):
                save_round(self._roster, batch, None, member.spec, [member], [])

    async def _work_through(self, batch: Batch, output: ResultsFile, *, retries: bool) -> None:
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
        if self._fix:  # until it has ended, its own rounds decide what is tried again
            retry = batch.run.settled and not self._fix.is_clean
        await collect()
        if retry and retries and self._scheduler.items_left and batch.run.settled:
            await client.resume(batch, **self._limits)
            await collect()

    def _changes(self, batch: Subagent) -> RetryOptions:
        """The options in this command that differ from the batch's. They apply to unfinished items.

        They are checked now, while there is still a terminal on which to show a mistake.
        """
        changes, planner, spec = changes_of(self._options), self._client.team.planner, batch.spec
        done = sum(member.status == "done" for member in children_of(batch))
        if not changes or (done == len(self._job.items) and not spec.fix):
            return {}
        revised = planner.revise(spec, changes, list(self._job.items)).spec
        if revised == spec:
            return {}
        self._client.team.service.require_key(revised)
        judges = (revised.check, revised.protect, revised.review)
        if done and judges != (spec.check, spec.protect, spec.review):
            self._host.ui.notify(f"Done before, and not checked again: {counted(done, 'item')}.")
        return changes

    async def _deliver(self, batch: Batch, landing: "JobLanding") -> int:
        """Returns how many items are done but could not be merged."""
        try:
            result = await self._client.merge(batch, landing.command.request, landing.deliver)
        except UsageError as error:
            cause = f"The results are saved, but the merge failed: {error}"
            raise CoordinatorError(cause) from error
        return sum(member.status == "done" for member in result.refused)

    def _bar(self, batch: Batch) -> AbstractContextManager[None]:
        from subagents.commands.jobs.progress import show_bar

        return show_bar(self._host, self._session, batch, self._total, self._fix)

    @property
    def _cost(self) -> str:
        return format_cost(self._session.spending.combined)

    def _end_at_problem(self, problem: str) -> WorkEnd:
        self._host.ui.notify(f"Stopped after {self._cost}. Once that is fixed, add -c to go on.")
        return WorkEnd("failed", one_line(problem, 300))

    def _end_at_limit(self, batch: Batch) -> WorkEnd:
        from subagents.commands.jobs.forecast import forecast

        notify, settings = self._host.ui.notify, self._client.team.settings
        at_once = settings.max_active
        if batch.spec.runner:
            at_once = min(at_once, settings.max_runners)
        tried = [m for m in batch.members if m.run.settled and (m.run.ended or 0) >= self._began]
        failed = [member for member in tried if member.status != "done"]
        done, left = len(tried) - len(failed), sum(m.status != "done" for m in batch.members)
        lines = [f"Ran {counted(len(tried), 'item')}: {done:,} done. Cost: {self._cost}."]
        if self._fix:
            lines.append(f"Still to fix: {self._fix.count()}.")
        lines += forecast(tried, left, at_once, self._session)
        for line in [f"{lines[0]} Results: {self._out}", *lines[1:]]:
            notify(line)
        if self._landing:
            notify("Add -c to run the rest and merge the work.")
        else:
            notify("Add -c to run the rest.")
        return WorkEnd("limited", " ".join(lines), int(bool(failed)))

    def _advise(self, batch: Batch, unmerged: int) -> None:
        """After the report, say where the results are and how the job goes on."""
        notify = self._host.ui.notify
        left = [member for member in batch.members if member.status != "done"]
        if self._fix and self._fix.is_clean:
            left = []  # other items' work has fixed their files
        notify(f"Results: {self._out}")
        if left:
            budget = self._session.budget
            how = "-c and a higher --max-cost" if budget.reached and budget.cap else "-c"
            notify(f"Add {how} to retry {counted(len(left), 'item')}.")
        elif self._fix and self._fix.files and not unmerged:
            notify("Add -c to work on the findings that are left.")
        waiting = batch.spec.isolation and not self._landing and not batch.spec.readonly
        if waiting and any(m.unmerged and m.status == "done" for m in batch.members):
            notify("Your files are unchanged. Add -c --merge to apply the work that is done.")
        is_rejected = self._client.team.ledger.held.is_rejected
        wanted = [m for m in batch.members if m.status == "done" and not is_rejected(m.id)]
        held = sum(bool(member.holds) and member.unmerged for member in wanted)
        if unmerged > held:
            notify(f"Not merged: {counted(unmerged - held, 'item')}. Add -c to try again.")
        if held:
            notify(
                "To accept held work, run `subagents merge ITEM`, or `subagents merge --held` for "
                "all of it."
            )
