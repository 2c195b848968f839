"""The session that commands act on, the long commands at work in it, and the sessions left."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Literal, TypeAlias

import anyio

from coordinator.errors import UsageError
from coordinator.rpc.records import ChildUpdate, Record
from coordinator.session.agent import AgentSession
from coordinator.session.events import Event

JobKind: TypeAlias = Literal["bash", "slash", "other"]
MAX_JOBS = 64


class Jobs:
    """Commands that go on while later ones are handled."""

    def __init__(self) -> None:
        self._running: dict[anyio.CancelScope, tuple[JobKind, anyio.Event]] = {}

    @contextmanager
    def track(self, kind: JobKind) -> Iterator[anyio.CancelScope]:
        """Yields the scope that `cancel` cancels. The caller enters it."""
        if len(self._running) >= MAX_JOBS:
            raise UsageError(f"{MAX_JOBS} long commands are running; wait for one or abort them")
        scope, ended = anyio.CancelScope(), anyio.Event()
        self._running[scope] = kind, ended
        try:
            yield scope
        finally:
            del self._running[scope]
            ended.set()

    async def cancel(self, only: JobKind | None = None) -> None:
        for scope, (kind, _) in self._running.items():
            if only in (None, kind):
                scope.cancel()
        await self.wait(only)

    async def wait(self, only: JobKind | None = None) -> None:
        for kind, ended in list(self._running.values()):
            if only in (None, kind):
                await ended.wait()


class Seat:
    def __init__(self, session: AgentSession, send: Callable[[Record], None]) -> None:
        self.session = session
        self.send = send
        self.jobs = Jobs()
        self._host = session.host
        self._unsubscribe = {session: session.subscribe(send)}
        # Without it, a switch could pick a session that is just being closed.
        self._changing = anyio.Lock()

    async def switch(self, open_session: Callable[[], Awaitable[AgentSession]]) -> None:
        """If the other session cannot be opened, the present one goes on undisturbed."""
        async with self._changing:
            old, new = self.session, await open_session()
            if new is old:
                return
            old.activity.cancel()
            await self.jobs.cancel()
            await old.abort(leaving=True)
            old.queues.clear()
            self.session = new
            self._listen(old, lambda event: self._hear_left(old, event))
            self._listen(new, self.send)
            path = str(new.transcript.path)
            self.send({"type": "session_changed", "sessionId": new.id, "sessionFile": path})
        await self._close_if_done(old)

    def _listen(self, session: AgentSession, listener: Callable[[Event], None]) -> None:
        if unsubscribe := self._unsubscribe.get(session):
            unsubscribe()
        self._unsubscribe[session] = session.subscribe(listener)

    def _hear_left(self, session: AgentSession, event: Event) -> None:
        if event["type"] == "subagent_update":
            update: ChildUpdate = {**event, "sessionId": session.id}
            self.send(update)
            if event["status"] not in ("queued", "running"):
                self._host.spawn(self._close_if_done, session)

    async def _close_if_done(self, session: AgentSession) -> None:
        async with self._changing:
            if session is self.session or session.closed or session.unfinished_children:
                return
            await self._host.close_session(session)
            self._unsubscribe.pop(session)()
