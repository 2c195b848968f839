"""Runs `subagents review`: keeps the screen up to date, and accepts, rejects or retries work.

The job's session is opened only while one of those steps runs. The rest of the time it is only
read. So you can watch a running job, and other commands work while the screen is open.
"""

import argparse
import os
import time
from collections.abc import Callable
from contextlib import suppress

import anyio

from coordinator import UI, CoordinatorError, Host, UsageError
from coordinator.aio import background_tasks
from coordinator.errors import describe
from coordinator.modes.process import write_out
from coordinator.transcript.store import has_writer
from coordinator.ui.drawing import drawing_on_stdout
from subagents.commands import host_for_folder
from subagents.commands.children.changes import open_for_changes, tell_parent
from subagents.commands.finding import Found
from subagents.commands.reporting import find_job, say_report, subjects_of
from subagents.review.building import build_report
from subagents.review.diffs import Diffs
from subagents.review.screen import ReviewApp, ReviewScreen
from subagents.review.steps import Step, take_step
from subagents.run.request import MergeRequest

_POLL_SECONDS = 1
_REST = 10
"""After reading the job, pause this many times as long as that took, to leave it the CPU."""
_DOING = {"accept": "Merging…", "reject": "Rejecting…", "retry": "Retrying…", "check": "Checking…"}


async def review(args: argparse.Namespace) -> int:
    """Run the screen. The exit code is 1 if the checks fail once rejected work is taken out."""
    async with host_for_folder(args) as host:
        found = find_job(host, args)
        if not (os.isatty(0) and os.isatty(1)):
            raise UsageError("`subagents review` needs a terminal; here, run `subagents report`")
        with drawing_on_stdout():
            return await Review(host, args, found).run()


class _Told(UI):
    """Passes notices on to a function, since stderr belongs to the screen."""

    def __init__(self, tell: Callable[[str], None]) -> None:
        self._tell = tell

    def notify(self, message: str, level: str = "info") -> None:
        self._tell(message)


class Review:
    def __init__(self, host: Host, args: argparse.Namespace, found: Found) -> None:
        self._host = host
        self._args = args
        self._found = found
        self._diffs = Diffs(host)
        self._reading = anyio.Lock()
        self._screen = ReviewScreen(host, self._begin, "".join(found.ids[:1]))
        self.app = ReviewApp(self._screen)

    async def run(self, size: tuple[int, int] | None = None) -> int:
        """Run the screen until the user quits. Given a `size`, it runs without a terminal."""
        await self._read()
        self._host.ui = _Told(lambda message: None)  # each reading would repeat its warnings
        async with background_tasks() as self._tasks:
            self._tasks.start_soon(self._follow)
            self._tasks.start_soon(self._exit_when_cancelled)
            with anyio.CancelScope(shield=True):  # it ends by `exit`, which restores the terminal
                await self.app.run_async(headless=size is not None, size=size)
        was_interrupted = bool(self._screen.doing)
        await self._read()
        checks = self._report.needs_check and not was_interrupted and not self._is_in_use
        if checks:
            write_out("Running the checks on what is left.")
            await self._take(Step("check", []), write_out)
            await self._read()
        say_report(self._report)
        results = self._report.checks if checks else []
        return int(any(not each.passed and not each.failed_before for each in results))

    async def _exit_when_cancelled(self) -> None:
        try:
            await anyio.sleep_forever()
        finally:
            if self.app.is_running:
                self.app.exit()

    async def _read(self) -> None:
        async with self._reading:
            self._is_in_use = has_writer(self._found.session)
            roster, self._ledger = await self._found.read(self._host)
            self._seen = self._state()
            subjects = subjects_of(self._found, roster)
            self._subjects = [subject.id for subject in subjects]
            self._report = await build_report(
                self._host, roster, self._ledger, subjects, self._diffs
            )
            self._screen.show_report(self._report, self._ledger, is_in_use=self._is_in_use)

    def _state(self) -> list[int]:
        """A value that changes whenever another command has done something to the job."""
        paths = (self._found.session, self._ledger.path)
        return [path.stat().st_size for path in paths if path.exists()]

    async def _follow(self) -> None:
        pause = 0.0
        while True:
            await anyio.sleep(max(_POLL_SECONDS, pause))
            if self._is_in_use or has_writer(self._found.session) or self._state() != self._seen:
                began = time.monotonic()
                with suppress(CoordinatorError):  # the last report stays on the screen
                    await self._read()
                pause = _REST * (time.monotonic() - began)

    def _begin(self, step: Step) -> None:
        self._screen.doing, self._screen.said = _DOING[step.kind], []
        self._screen.changed()
        self._tasks.start_soon(self._take_on_screen, step)

    async def _take_on_screen(self, step: Step) -> None:
        def tell(text: str) -> None:
            self._screen.said += text.splitlines()
            if self.app.is_running:
                self._screen.changed()

        try:
            await self._take(step, tell)
        except (CoordinatorError, OSError) as error:
            tell(describe(error))
        await self._read()
        self._screen.doing = ""

    async def _take(self, step: Step, tell: Callable[[str], None]) -> None:
        args, path, runs_code = self._args, self._found.session, step.kind != "reject"
        async with open_for_changes(args, path, _Told(tell), runs_code=runs_code) as (client, job):
            tolerant = bool(job.flags.get("no_new_failures"))
            said: list[str] = []

            def tell_and_keep(text: str) -> None:
                said.append(text)
                tell(text)

            request = MergeRequest(
                job.merge_check, resolve=True, tell=tell_and_keep, no_new_failures=tolerant
            )
            await take_step(client, step, self._subjects, request)
            if said:
                tell_parent(client, "review", "\n".join(said))
