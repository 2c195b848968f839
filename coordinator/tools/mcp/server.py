"""One server's life: a single connection that all agents share, made again when it drops."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module
from typing import TYPE_CHECKING

import anyio
import anyio.to_thread

from coordinator.aio import Notifier
from coordinator.errors import CoordinatorError
from coordinator.tools.mcp.config import ConnectionSpec
from coordinator.tools.processes.client import Guardian
from coordinator.transcript.messages import Json

if TYPE_CHECKING:
    from coordinator.tools.mcp.connection import McpConnection
    from coordinator.tools.mcp.oauth import SignIn

_LEAVE_SECONDS = 3


async def load_sdk() -> None:
    """In a thread, since the import takes most of a second."""
    await anyio.to_thread.run_sync(import_module, "coordinator.tools.mcp.connection")


@dataclass(eq=False)
class _Link:
    """One attempt to connect, and the connection that it led to."""

    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    settled: anyio.Event = field(default_factory=anyio.Event)
    ended: anyio.Event = field(default_factory=anyio.Event)
    changed: Notifier = field(default_factory=Notifier)
    tools_stale: bool = False
    connection: "McpConnection | None" = None
    leaving: bool = False
    error: str = ""

    def on_tools_changed(self) -> None:
        self.tools_stale = True
        self.changed.notify()

    def leave(self) -> None:
        self.leaving = True
        self.changed.notify()
        if self.connection:
            self.scope.deadline = anyio.current_time() + _LEAVE_SECONDS
        else:
            self.scope.cancel()


class Server:
    """`on_change` is told when its tools change, and when it fails."""

    def __init__(
        self,
        name: str,
        launch: ConnectionSpec,
        sign_in: "SignIn",
        guardian: Guardian,
        spawn: Callable[..., None],
        on_change: Callable[["Server"], None],
    ) -> None:
        self.name = name
        self.launch = launch
        self.sign_in = sign_in
        self.tools: list[Json] = []
        """The last list that it gave. It outlasts a drop, so that a call can reconnect."""
        self._guardian = guardian
        self._spawn = spawn
        self._on_change = on_change
        self._calls = 0
        self._retired = False
        self._link = self._start()

    @property
    def connecting(self) -> bool:
        return not self._link.settled.is_set()

    @property
    def error(self) -> str:
        return self._link.error

    async def settled(self) -> None:
        await self._link.settled.wait()

    async def ended(self) -> None:
        await self._link.ended.wait()

    def reconnect(self) -> None:
        """Does nothing while it is connected or connecting."""
        if self._link.error or self._link.leaving:
            self._link = self._start()

    def retire(self) -> None:
        """Disconnect once the calls under way have their answers."""
        self._retired = True
        if not self._calls:
            self._link.leave()

    async def call(self, tool: str, arguments: Json) -> Json:
        from coordinator.tools.mcp.connection import ConnectionLost

        self._calls += 1
        try:
            try:
                return await self._call(tool, arguments)
            except ConnectionLost as drop:
                if drop.may_have_run:
                    raise
                return await self._call(tool, arguments)
        except CoordinatorError as error:
            raise CoordinatorError(f"MCP server {self.name}: {error}") from error
        finally:
            self._calls -= 1
            if self._retired:
                self.retire()

    async def _call(self, tool: str, arguments: Json) -> Json:
        from coordinator.tools.mcp.connection import ConnectionLost

        self.reconnect()
        link = self._link
        await link.settled.wait()
        if link.connection is None:
            raise CoordinatorError(link.error or "it was disconnected")
        try:
            return await link.connection.call(tool, arguments)
        except ConnectionLost as drop:
            link.leave()
            if not drop.may_have_run:
                raise
            await link.ended.wait()  # only then is it known how a program ended
            cause = f"{link.error or drop}. The call may have run."
            raise ConnectionLost(cause, may_have_run=True) from drop

    def _start(self) -> _Link:
        link = _Link()
        self._spawn(self._hold, link)
        return link

    async def _hold(self, link: _Link) -> None:
        from coordinator.tools.mcp.connection import cause_of, connect

        try:
            with link.scope:
                self._allow(link, self.launch.timeout)
                changed = link.on_tools_changed
                async with connect(self.launch, self._guardian, self.sign_in, changed) as made:
                    await self._follow(link, made)
            if not link.leaving:
                link.error = f"no answer within {self.launch.timeout:g} s"
        except Exception as error:
            link.error = cause_of(error, self.sign_in)
        finally:
            link.connection = None
            link.settled.set()
            link.ended.set()
        if link.error and link is self._link and not self._retired:
            self._on_change(self)

    async def _follow(self, link: _Link, connection: "McpConnection") -> None:
        while not link.leaving:
            link.tools_stale = False
            self._allow(link, self.launch.timeout)
            self.tools = await connection.list_tools()
            self._allow(link, math.inf)
            link.connection = connection
            self._on_change(self)
            link.settled.set()
            await link.changed.wait_for(lambda: link.tools_stale or link.leaving)

    def _allow(self, link: _Link, seconds: float) -> None:
        if not link.leaving:
            link.scope.deadline = anyio.current_time() + seconds
