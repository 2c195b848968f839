"""The process of a detached session. It finishes the work as print mode would, and ends.

The app talks to it on stdin, so no setting or consent is on a command line or in a file.
"""

import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import anyio

from coordinator.aio import read_chunks, read_lines
from coordinator.errors import ConfigError, describe
from coordinator.host import Host
from coordinator.modes.background.forking import write_to
from coordinator.modes.background.handover import decode_options, take_over
from coordinator.modes.background.notifying import notify_user
from coordinator.modes.background.records import JobFiles
from coordinator.modes.background.tracking import Progress, TrackedWork, WorkEnd
from coordinator.modes.process import run_command, write_out
from coordinator.modes.spending import limit_spending
from coordinator.session.agent import AgentSession
from coordinator.session.dialogs import UI
from coordinator.session.events import Event
from coordinator.transcript.codec import dumps, loads
from coordinator.transcript.directory import summarize
from coordinator.transcript.messages import Json
from coordinator.transcript.store import Transcript


class _AbsentUser(UI):
    """A question is neither granted nor declined. It waits until the app asks it again."""

    interactive = True

    def __init__(self, host: Host, session: AgentSession) -> None:
        self.questions: list[str] = []
        self._host, self._session = host, session

    async def confirm(self, title: str, message: str = "") -> bool:
        await self._wait(f"{title} {message}".strip())

    async def select(self, title: str, options: Sequence[str]) -> str | None:
        await self._wait(title)

    async def input(self, title: str, placeholder: str = "") -> str | None:
        await self._wait(title)

    async def editor(self, title: str, prefill: str = "") -> str | None:
        await self._wait(title)

    async def _wait(self, question: str) -> NoReturn:
        if not self.questions:
            self._host.spawn(notify_user, self._host, self._session, "question", question)
        self.questions.append(question)
        try:
            with self._host.providers.drain.idle():
                await anyio.Event().wait()
        finally:
            self.questions.remove(question)
        raise AssertionError


class _DetachedSession:
    def __init__(self, host: Host, session: AgentSession) -> None:
        self._host, self._session = host, session
        self._user = host.ui = _AbsentUser(host, session)
        self._asking: dict[str, str] = {}
        self._left: dict[str, str] = {}
        """The children's questions that the parent has left to the user."""
        session.subscribe(self._on_event, deltas=False)

    def progress(self) -> Progress:
        return Progress(question=next(iter([*self._user.questions, *self._left.values()]), ""))

    async def finish(self) -> WorkEnd:
        session = self._session
        limit_spending(self._host, session)
        await take_over(self._host, session)
        outcome = await session.run()
        if outcome.text:
            write_out(outcome.text)
        if outcome.status == "done" and not session.budget.reached:
            if self._left:
                return WorkEnd("asking", next(iter(self._left.values())))
            return WorkEnd("done", outcome.text, 0)
        if outcome.status in ("done", "limited"):
            return WorkEnd("limited", f"Stopped: {outcome.error or session.budget.limit_text}")
        return WorkEnd("failed", outcome.error)

    def _on_event(self, event: Event) -> None:
        """A child whose question the parent leaves open is interrupted, with that question."""
        if event["type"] != "subagent_update":
            return
        host, child, status = self._host, event["id"], event["status"]
        question = self._asking.pop(child, None)
        if status == "asking":
            self._asking[child] = f"{event['name'] or event['shortId']} {event['activity']}"
        elif status != "interrupted":
            self._left.pop(child, None)
        elif question and not self._session.closed:
            if not self._left:
                host.spawn(notify_user, host, self._session, "question", question)
            self._left[child] = question


def _require_same_trust(host: Host, plan: Json) -> None:
    if list(map(str, host.trusted_folders)) != plan["trusted"]:
        raise ConfigError("the project's configuration has changed; /reload, then try again")


async def _serve() -> int:
    channel = os.dup(0)
    messages = read_lines(read_chunks(channel), 1 << 24)

    def answer(error: str = "") -> None:
        with suppress(OSError):  # the app may be gone, with its terminal
            os.write(channel, dumps({"error": error}) + b"\n")

    async def receive() -> Json:
        with suppress(OSError):
            async for line in messages:
                return dict(loads(line or b"{}"))
        return {}

    if not (plan := await receive()):
        return 1
    options, path = decode_options(plan["options"]), Path(plan["session"])
    os.set_inheritable(plan["lock"], False)
    try:
        async with Host(options) as host:
            _require_same_trust(host, plan)
        answer()
        consents = (await receive()).get("consents", [])
        write_to(JobFiles(options.home, summarize(path).id).log)
        async with Host(options) as host:
            _require_same_trust(host, plan)
            host.consents.update(consents)
            session = await host.adopt_session(Transcript.load(path, lock=plan["lock"]))
            host.models.require_key(session.require_model())
            detached, title = _DetachedSession(host, session), summarize(path).title
            work = TrackedWork(host, session, "session", title, progress=detached.progress)
            return await work.run(detached.finish, on_listed=answer)
    except Exception as error:
        answer(describe(error))
        raise


if __name__ == "__main__":
    sys.exit(run_command(_serve))
