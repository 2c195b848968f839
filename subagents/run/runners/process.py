"""A runner's process, as a transport for the SDK's connection.

The SDK's own launcher would run it outside the sandbox, and leave it behind if we were killed.
"""

import math
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import TypeAlias

import anyio

from coordinator import Json
from coordinator.aio import background_tasks
from coordinator.errors import describe
from coordinator.tools.processes.commands import Sink
from coordinator.tools.processes.pipes import MessageOutput, write_all
from coordinator.transcript.codec import dumps, loads

Launch: TypeAlias = Callable[[Sequence[Sink], int], Awaitable[int | None]]
"""Runs the program to its end, with these sinks for its output and this descriptor as its input."""

_EXIT_SECONDS = 3
"""For it to save its session, once its input has ended."""


class Pipes:
    def __init__(self) -> None:
        self.ending = ""
        """Why the program is gone, once it is."""
        self._to_us, self._incoming = anyio.create_memory_object_stream[Json](math.inf)
        self._outgoing, self._to_program = anyio.create_memory_object_stream[bytes](math.inf)
        self._exited = anyio.Event()

    async def send(self, message: Json) -> None:
        with suppress(anyio.ClosedResourceError, anyio.BrokenResourceError):
            self._outgoing.send_nowait(dumps(message) + b"\n")

    async def receive(self) -> Json | None:
        return await anext(self._incoming, None)

    async def close(self) -> None:
        self._outgoing.close()

    @asynccontextmanager
    async def running(self, launch: Launch) -> AsyncIterator[None]:
        """Leaving ends the program and all that it started."""
        theirs, ours = os.pipe()
        os.set_blocking(ours, False)
        with (
            open(theirs, "rb", 0),
            open(ours, "wb", 0) as stdin,
            self._incoming,
            self._outgoing,
            self._to_program,
        ):

            async def write() -> None:
                async for line in self._to_program:
                    await write_all(ours, line)
                stdin.close()

            async with background_tasks() as tasks:
                tasks.start_soon(self._run, launch, theirs)
                tasks.start_soon(write)
                yield
                await self.close()
                with anyio.move_on_after(_EXIT_SECONDS):
                    await self._exited.wait()

    async def _run(self, launch: Launch, stdin: int) -> None:
        output = MessageOutput(self._on_line)
        with self._to_us:
            try:
                self.ending = output.ending(await launch(output.sinks, stdin))
            except Exception as error:
                self.ending = describe(error)
        self._exited.set()

    def _on_line(self, line: bytes) -> None:
        with suppress(ValueError):  # banners and logs
            if isinstance(message := loads(line), dict):
                if not isinstance(error := message.get("error", {}), dict):
                    message["error"] = {"message": str(error)}
                self._to_us.send_nowait(message)
