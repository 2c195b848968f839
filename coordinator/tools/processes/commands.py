"""One agent's commands: starting each, reading its output, and ending what it leaves."""

import os
import socket
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import NamedTuple, TypeAlias

import anyio

from coordinator.errors import CoordinatorError
from coordinator.tools.processes.client import Guardian, ProcessTree, framed
from coordinator.tools.processes.enclosure import Enclosure, EnclosureSpec, start_enclosure

Sink: TypeAlias = Callable[[bytes], bool | None]
"""Takes a chunk of output. Returning True ends the command."""

_CHUNK = 1 << 16
_LARGEST_PIPE = 1 << 20
_LATE_OUTPUT = 0.05
"""Seconds to wait, after the shell, for helpers such as `> >(tee log)`."""
_HANDOVER = 5


class ProcessSpec(NamedTuple):
    argv: Sequence[str]
    cwd: str
    env: Mapping[str, str]
    writable: Sequence[str] | None = None
    """The only paths that Landlock lets it change; None is unconfined."""
    readable: Sequence[str] | None = None
    """The only paths that Landlock lets it read, if it is confined; None is all."""
    in_overlay: bool = False
    has_throwaway: bool = False
    """Some of its folders have overlays, whose writes are thrown away."""
    low_priority: bool = False

    def encode(self) -> bytes:
        request = {
            "argv": [os.fsencode(argument) for argument in self.argv],
            "cwd": os.fsencode(self.cwd),
            "env": {os.fsencode(name): os.fsencode(value) for name, value in self.env.items()},
            "writable": None if self.writable is None else list(map(os.fsencode, self.writable)),
            "readable": None if self.readable is None else list(map(os.fsencode, self.readable)),
            "in_overlay": self.in_overlay,
            "has_throwaway": self.has_throwaway,
            "low_priority": self.low_priority,
        }
        return framed(request)


class Processes:
    """One agent's commands, and the background jobs that they leave."""

    def __init__(self, guardian: Guardian, outer: Enclosure | None = None) -> None:
        """`outer` holds the mounts in which all of them run."""
        self._guardian = guardian
        self._outer = outer
        self._running: set[ProcessTree] = set()
        self._background: set[ProcessTree] = set()
        self._starting = 0
        self._closed = 0
        self._enclosure: Enclosure | None = None
        self._enclosing = anyio.Lock(fast_acquire=True)

    async def enclose(self, spec: EnclosureSpec, *, fresh: bool = False) -> Enclosure:
        """Start all further commands in an enclosure, which has no layers if it has no namespace.

        It stays while it fits, since commands cannot signal those of an earlier one. An overlay
        can miss what others change beneath it, so `fresh` mounts them anew if nothing is running.
        """
        closed = self._closed
        async with self._enclosing:
            old = self._enclosure
            if fresh and old and old.overlaid and self._is_idle():
                self._enclosure = None
                await old.control.end()
            while True:
                self._check_open(closed)
                if not self._guardian.has_namespaces:
                    spec = spec._replace(layers=None)
                if self._enclosure and self._enclosure.fits(spec):
                    return self._enclosure
                if enclosure := await self._new_enclosure(spec, closed):
                    self._replace_enclosure(enclosure)
                    return enclosure
                self._guardian.has_namespaces = False

    def _is_idle(self) -> bool:
        return not (self._starting or self._running or self.count_background_jobs())

    async def _new_enclosure(self, spec: EnclosureSpec, closed: int) -> Enclosure | None:
        enclosure = await start_enclosure(self._guardian, self._outer, spec.request())
        if enclosure and closed != self._closed:
            enclosure.control.channel.close()
        self._check_open(closed)
        return enclosure and enclosure._replace(spec=spec)

    def _replace_enclosure(self, enclosure: Enclosure | None) -> None:
        if self._enclosure:
            self._enclosure.control.channel.close()
        self._enclosure = enclosure

    def _check_open(self, closed: int) -> None:
        if closed != self._closed:
            raise CoordinatorError("The command was not started: its workspace was closed.")

    def _submit(self, fds: list[int]) -> None:
        (self._enclosure or self._outer or self._guardian).submit(fds)

    def count_background_jobs(self) -> int:
        for job in [job for job in self._background if not job.ending and job.gone()]:
            self._background.remove(job)
            job.channel.close()
        return len(self._background)

    async def run(
        self, command: ProcessSpec, sinks: Sequence[Sink], stdin: bytes | int, timeout: float | None
    ) -> int | None:
        """Feed `sinks` (stdout, then stderr unless they are merged) until the command exits.

        `stdin` is the whole input, or a descriptor that the caller keeps and closes.
        Returns its exit code, negative for a signal, or None if a sink or the timeout ended it.
        """
        self.count_background_jobs()
        with ExitStack() as stack:
            self._starting += 1
            try:
                job, pipes = await self._start(command, len(sinks), stdin, stack)
            finally:
                self._starting -= 1
            unfinished = dict(zip(pipes, sinks, strict=True))
            code = None
            try:
                code = await _follow(job, unfinished, timeout)
            finally:
                if code is None or job.ending:
                    await job.end()
                elif job.busy:
                    self._background.add(job)
                else:
                    job.channel.close()
                self._running.discard(job)
            for pipe, sink in unfinished.items():
                with suppress(BlockingIOError):
                    sink(os.read(pipe, _LARGEST_PIPE))
            if job.busy:  # a background job would die of SIGPIPE without a reader
                with suppress(OSError):
                    socket.send_fds(job.channel, [b"."], list(unfinished))
            return code

    async def _start(
        self, command: ProcessSpec, outputs: int, stdin: bytes | int, stack: ExitStack
    ) -> tuple[ProcessTree, list[int]]:
        closed = self._closed
        async with self._guardian.starts:
            self._check_open(closed)
            with ExitStack() as theirs:
                pipes, ends = [], []
                for _ in range(outputs):
                    pipe, end = os.pipe()
                    stack.callback(os.close, pipe)
                    theirs.callback(os.close, end)
                    os.set_blocking(pipe, False)
                    pipes.append(pipe)
                    ends.append(end)
                source = _input(stdin, theirs)
                ours, keepers = socket.socketpair()
                job = ProcessTree(ours)
                self._running.add(job)
                try:
                    with keepers:
                        self._submit([keepers.fileno(), source, ends[0], ends[-1]])
                        # macOS may discard a socket that is closed here before it has arrived.
                        with anyio.move_on_after(_HANDOVER):
                            await job.answer(0)
                    await job.send(command.encode())
                    if (answer := await job.answer(1)) != "started":
                        cause = answer.removeprefix("failed ") or "no process could be started"
                        raise CoordinatorError(f"Cannot run {command.argv[0]}: {cause}")
                except BaseException:
                    self._running.discard(job)
                    await job.end()
                    raise
        return job, pipes

    async def close(self) -> None:
        self._closed += 1
        self._replace_enclosure(None)
        jobs = self._running | self._background
        for job in jobs:
            job.ask_to_end()
        for job in jobs:
            await job.end()
        self._background -= jobs


def _input(data: bytes | int, stack: ExitStack) -> int:
    if isinstance(data, int):
        return data
    if not data:
        return stack.enter_context(open(os.devnull, "rb", 0)).fileno()
    file = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    file.write(data)
    file.seek(0)
    return file.fileno()


async def _follow(
    job: ProcessTree, unfinished: dict[int, Sink], timeout: float | None
) -> int | None:
    """Pump the pipes, removing from `unfinished` each one that needs no more reading."""
    code = None

    async def pump(pipe: int, sink: Sink) -> None:
        while True:
            await anyio.wait_readable(pipe)
            chunk = os.read(pipe, _CHUNK)
            if not chunk or sink(chunk):
                del unfinished[pipe]
                if chunk:
                    pumps.cancel_scope.cancel()
                return

    with anyio.move_on_after(timeout):
        async with anyio.create_task_group() as pumps:
            for pipe, sink in unfinished.items():
                pumps.start_soon(pump, pipe, sink)
            status, _, rest = (await job.answer(2)).partition(" ")
            code, job.busy = int(status or -9), rest == "busy"
            pumps.cancel_scope.deadline = anyio.current_time() + _LATE_OUTPUT
    return code
