"""Runs long work so that other processes can watch it, stop it or take it over."""

import os
import time
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from typing import NamedTuple

import anyio

from coordinator.aio import background_tasks, read_chunks, read_lines
from coordinator.errors import describe
from coordinator.host import Host
from coordinator.modes.background import forking
from coordinator.modes.background.notifying import StuckWatch, notify_user
from coordinator.modes.background.records import (
    POLL_SECONDS,
    JobFiles,
    JobRecord,
    State,
    is_claimed,
)
from coordinator.modes.process import intercept_signals
from coordinator.modes.stopping import OrderlyStop, waiting_for
from coordinator.session.activity import activity_of
from coordinator.session.agent import AgentSession
from coordinator.session.events import Event, RelatedUpdate
from coordinator.text import one_line
from coordinator.transcript.usage import format_cost, known_cost

_REFRESH_SECONDS = 0.5
_SHOWN_CHILDREN = 8


class Progress(NamedTuple):
    done: int = 0
    failed: int = 0
    total: int | None = None
    question: str = ""
    """What it waits for the user to answer."""
    phase: str = ""
    """What it does besides running children, such as testing their work."""


class WorkEnd(NamedTuple):
    state: State
    text: str
    code: int = 1
    """For the command to exit with."""


class TrackedWork:
    """One job, or one detached session. `run` closes the session."""

    def __init__(
        self,
        host: Host,
        session: AgentSession,
        kind: str,
        title: str,
        *,
        output: str | None = None,
        progress: Callable[[], Progress] = Progress,
    ) -> None:
        self._host, self._session, self._progress = host, session, progress
        self._drain = host.providers.drain
        self._files = JobFiles(host.home, session.id)
        self._stuck = StuckWatch(host, session)
        self._stop = OrderlyStop(host)
        self._in_terminal = kind != "session" and not forking.will_detach()
        self._activity = ""
        self._children: dict[str, RelatedUpdate] = {}
        self._began, self._done_before = anyio.current_time(), progress().done
        self._record = JobRecord(
            id=session.id,
            kind=kind,
            title=one_line(host.secrets.redact(title)),
            cwd=session.workspace.root,
            session=str(session.transcript.path),
            output=output,
            extensions=[str((host.cwd / p).resolve()) for p in host.options.extension_paths],
            pid=os.getpid(),
            started=time.time(),
            ended=None,
            state="running",
            text="",
            done=0,
            failed=0,
            total=None,
            running=0,
            children=[],
            cost=0,
            costText="",
            maxCost=session.budget.cap,
            secondsLeft=None,
        )

    async def run(
        self,
        work: Callable[[], Awaitable[WorkEnd]],
        on_listed: Callable[[], None] = lambda: None,
        on_closed: Callable[[], None] = lambda: None,
    ) -> int:
        """Returns the exit code. Under `--detach`, it first leaves the terminal.

        `on_closed` comes before any other process learns of the end.
        """
        ending = None
        try:
            with ExitStack() as stack:
                # The lock outlasts the session, or the next writer's files could be removed here.
                stack.callback(os.close, self._session.transcript.share_lock())
                pipe = self._listen(stack)
                stack.callback(self._session.subscribe(self._on_event, deltas=False))
                stack.enter_context(intercept_signals(self._stop.on_signal))
                self._leave_terminal()
                on_listed()
                try:
                    ending = await self._supervise(work, pipe)
                except Exception as error:
                    ending = WorkEnd("failed", describe(error))
                    raise
                finally:
                    await self._close(ending)
                    on_closed()
        finally:
            if ending:
                await self._announce(ending)
        return ending.code if ending else self._stop.exit_code

    def _listen(self, stack: ExitStack) -> int | None:
        """Work that stays in its terminal can do without, as it must in a read-only home."""
        try:
            pipe = stack.enter_context(self._files.listening())
            if self._in_terminal:
                self._files.log.unlink(missing_ok=True)  # an earlier run's
            self._record = self._now()
            self._files.save(self._record)
        except OSError as error:
            if not self._in_terminal:
                raise
            self._host.warn(f"`subagents jobs` and `stop` will not find this job: {error}")
            return None
        return pipe

    def _leave_terminal(self) -> None:
        log, short = self._files.log, self._session.id[:8]
        if forking.will_detach():
            how = f"`subagents attach {short}` shows it, and `subagents stop {short}` ends it"
            forking.leave_terminal(log, f"Detached as {short}: {how}.")

    async def _supervise(
        self, work: Callable[[], Awaitable[WorkEnd]], pipe: int | None
    ) -> WorkEnd | None:
        async with background_tasks() as self._tasks:
            if pipe is not None:
                self._tasks.start_soon(self._obey, pipe)
            self._tasks.start_soon(self._refresh)
            with self._stop.scope:
                return await work()
        return None

    async def _close(self, ending: WorkEnd | None) -> None:
        with anyio.CancelScope(shield=True):
            await self._host.close_session(self._session)
        state, text, _ = ending or WorkEnd("stopped", "Stopped.")
        record = self._now()
        record.update({"state": state, "text": self._host.secrets.redact(text), "children": []})
        record.update({"ended": time.time(), "running": 0, "secondsLeft": None})
        self._save(record)

    async def _announce(self, ending: WorkEnd) -> None:
        facts = {"state": ending.state, "output": self._record["output"]}
        await notify_user(self._host, self._session, "ended", ending.text, **facts)

    async def _obey(self, pipe: int) -> None:
        async for order in read_lines(read_chunks(pipe), 100):
            if order == b"stop":
                self._stop.begin()
            elif order == b"stop_now":
                self._stop.now()
            elif order == b"hand_over" and not self._drain.reason:
                self._drain.begin("hand_over")
                self._tasks.start_soon(self._hand_over)

    async def _hand_over(self) -> None:
        while self._drain.reason == "hand_over":
            if not is_claimed(self._files.taker):  # it has given up
                self._drain.cancel()
            elif not self._drain.in_flight:
                self._stop.scope.cancel()
                return
            else:
                await anyio.sleep(POLL_SECONDS)

    async def _refresh(self) -> None:
        while True:
            await anyio.sleep(_REFRESH_SECONDS)
            self._stuck.check(self._record["state"] in ("running", "stuck"), self._doing)
            if (record := self._now()) != self._record:
                self._save(record)

    def _save(self, record: JobRecord) -> None:
        self._record = record
        with suppress(OSError):  # a full disk is reported by what cannot do without it
            self._files.save(record)

    def _on_event(self, event: Event) -> None:
        if event["type"] == "turn_end":
            self._activity = ""
        elif event["type"] != "subagent_update":
            open_calls = self._session.history.conversation.open_calls
            self._activity = activity_of(event, open_calls) or self._activity
        elif event["status"] in ("running", "asking") and event["activity"]:
            self._children[event["id"]] = event
        else:
            self._children.pop(event["id"], None)

    def _doing(self) -> str:
        return next((child["activity"] for child in self._children.values()), self._activity)

    def _now(self) -> JobRecord:
        progress, record, session = self._progress(), self._record.copy(), self._session
        record["done"], record["failed"], record["total"] = progress[:3]
        spent = session.spending.combined
        record["cost"], record["costText"] = known_cost(spent), format_cost(spent)
        record["running"] = session.unfinished_children
        record["secondsLeft"] = self._seconds_left(progress)
        record["children"] = [
            self._host.secrets.redact(f"{child['name'] or child['shortId']}: {child['activity']}")
            for child in list(self._children.values())[:_SHOWN_CHILDREN]
        ]
        if self._drain.reason:
            record["state"], text = "stopping", waiting_for(self._drain.in_flight)
        elif progress.question:
            record["state"], text = "asking", progress.question
        elif self._stuck.text:
            record["state"], text = "stuck", self._stuck.text
        else:
            record["state"], text = "running", progress.phase if progress.total else self._activity
        record["text"] = self._host.secrets.redact(text)
        return record

    def _seconds_left(self, progress: Progress) -> int | None:
        settled = progress.done + progress.failed
        if not progress.total or progress.done <= self._done_before:
            return None
        if settled >= progress.total:  # what is left is no item, and its time is unknown
            return None
        each = (anyio.current_time() - self._began) / (settled - self._done_before)
        return round(each * (progress.total - settled))
