"""Small asynchronous building blocks."""

import asyncio
import contextlib
import math
import os
import stat
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterator

import anyio
import anyio.lowlevel
from anyio.abc import TaskGroup

from coordinator.errors import UsageError

MAX_STDIN_BYTES = 64 << 20


class Notifier:
    """An event that can fire many times. Each `notify` wakes the tasks that are waiting then."""

    __slots__ = ("_event",)

    def __init__(self) -> None:
        self._event: anyio.Event | None = None

    def notify(self) -> None:
        event, self._event = self._event, None
        if event:
            event.set()

    async def wait(self) -> None:
        self._event = self._event or anyio.Event()
        await self._event.wait()

    async def wait_for(self, condition: Callable[[], object]) -> None:
        """Return once `condition` holds. If it does already, no other task gets to run."""
        while not condition():
            await self.wait()


class Lull:
    """A short while in which bulk work waits, so that something urgent has the event loop."""

    def __init__(self) -> None:
        self.on = False
        self._ended = Notifier()

    def begin(self, seconds: float) -> None:
        """One that is on is not made longer, so the work always gets its turn."""
        if not self.on:
            self.on = True
            asyncio.get_running_loop().call_later(seconds, self._end)

    def _end(self) -> None:
        self.on = False
        self._ended.notify()

    async def wait(self) -> None:
        """For the end of the one that is on."""
        await self._ended.wait()


class PausableTimeout:
    """A cancel scope with a deadline, whose clock stands still while any pause lasts."""

    def __init__(self, seconds: float) -> None:
        self.scope = anyio.CancelScope(deadline=anyio.current_time() + seconds)
        self._pauses = 0
        self._left_when_paused = seconds

    @property
    def left(self) -> float:
        if self._pauses:
            return self._left_when_paused
        return self.scope.deadline - anyio.current_time()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        self._left_when_paused, self.scope.deadline = self.left, math.inf
        self._pauses += 1
        try:
            yield
        finally:
            self._pauses -= 1
            if not self._pauses:
                self.scope.deadline = anyio.current_time() + self._left_when_paused


async def read_chunks(descriptor: int) -> AsyncIterator[bytes]:
    """Read a pipe or a file to its end, and stay cancellable meanwhile."""
    # A plain file never blocks. At its end, macOS's kqueue would never call it readable.
    is_plain_file = stat.S_ISREG(os.fstat(descriptor).st_mode)
    while True:
        if is_plain_file:
            await anyio.lowlevel.checkpoint()
        else:
            with contextlib.suppress(OSError):  # /dev/null cannot be polled
                await anyio.wait_readable(descriptor)
        if not (chunk := os.read(descriptor, 1 << 16)):
            return
        yield chunk


async def read_stdin(descriptor: int = 0) -> bytes:
    """All of it, which must not be endless."""
    data = bytearray()
    async for chunk in read_chunks(descriptor):
        data += chunk
        if len(data) > MAX_STDIN_BYTES:
            raise UsageError(f"stdin is over {MAX_STDIN_BYTES >> 20} MB; give less of it")
    return bytes(data)


class LineSplitter:
    """Cuts a stream at each LF into stripped lines, and skips the blank ones.

    A line of over `limit` bytes is given as None, as soon as that is known, and is not kept.
    """

    def __init__(self, limit: float) -> None:
        self._limit = limit
        self._parts: list[bytes] = []
        self._size = 0

    def feed(self, chunk: bytes) -> list[bytes | None]:
        lines: list[bytes | None] = []
        for index, part in enumerate(chunk.split(b"\n")):
            if index:
                if line := b"".join(self._parts).strip():
                    lines.append(line)
                self._parts, self._size = [], 0
            if self._size <= self._limit:
                self._size += len(part)
                self._parts.append(part)
                if self._size > self._limit:
                    self._parts.clear()
                    lines.append(None)
        return lines


async def read_lines(chunks: AsyncIterable[bytes], limit: float) -> AsyncIterator[bytes | None]:
    """The lines as `LineSplitter` gives them. The last one needs no line end."""
    splitter = LineSplitter(limit)
    async for chunk in chunks:
        for line in splitter.feed(chunk):
            yield line
    for line in splitter.feed(b"\n"):
        yield line


@contextlib.asynccontextmanager
async def background_tasks() -> AsyncIterator[TaskGroup]:
    """Leaving cancels the tasks. The block's own exception comes out as it is, not in a group."""
    failure = None
    async with anyio.create_task_group() as tasks:
        try:
            yield tasks
        except Exception as error:
            failure = error
        tasks.cancel_scope.cancel()
    if failure:
        raise failure
