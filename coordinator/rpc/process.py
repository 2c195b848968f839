"""Starts and ends one `coordinator --mode rpc` process."""

import os
import sys
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import IO

import anyio
from anyio.abc import Process

from coordinator.errors import CoordinatorError
from coordinator.text import one_line

# With -P, a `coordinator` package in the project cannot stand in for the installed one.
_PROGRAM = ("-P", "-c", "from coordinator.cli import main; raise SystemExit(main())")
_EXIT_SECONDS = 15
_TAIL_BYTES = 4096
_FRAME = " \n|+-"  # what Python draws around the traceback of an exception group


class RpcError(CoordinatorError):
    """A host could not be started, or refused a command."""


class HostExited(RpcError):
    """The host's process has ended."""

    def __init__(self, code: int, stderr: str) -> None:
        how = f"exited with code {code}" if code >= 0 else f"was ended by signal {-code}"
        last_line = stderr.rstrip(_FRAME).rpartition("\n")[2].lstrip(_FRAME)
        cause = one_line(last_line, 1000) if code > 0 else ""
        super().__init__(f"The host {how}: {cause}" if cause else f"The host {how}")
        self.code = code
        self.stderr = stderr
        """The end of what it wrote there."""


class HostProcess:
    def __init__(self, process: Process, stderr: IO[bytes]) -> None:
        assert process.stdin and process.stdout
        self.pid = process.pid
        self.output = process.stdout
        self._input = process.stdin
        self._process = process
        self._stderr = stderr
        self._stderr_start = os.fstat(stderr.fileno()).st_size
        self._writing = anyio.Lock()

    async def write(self, line: bytes) -> None:
        """A host that is gone is no error here: whoever reads its output learns why."""
        async with self._writing:
            with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError, OSError):
                await self._input.send(line + b"\n")

    async def wait(self) -> HostExited:
        code = await self._process.wait()
        descriptor = self._stderr.fileno()
        start = max(self._stderr_start, os.fstat(descriptor).st_size - _TAIL_BYTES)
        return HostExited(code, os.pread(descriptor, _TAIL_BYTES, start).decode(errors="replace"))

    async def stop(self) -> None:
        """Ask it to shut down, and kill it if it does not. Works in a cancelled scope too."""
        with anyio.move_on_after(_EXIT_SECONDS, shield=True):
            await self._input.aclose()
            await self._process.wait()
        with anyio.move_on_after(_EXIT_SECONDS, shield=True):
            if self._process.returncode is None:
                with suppress(ProcessLookupError):
                    self._process.kill()
            await self._process.wait()


@asynccontextmanager
async def start_host(
    arguments: Sequence[str], cwd: Path | None, env: Mapping[str, str] | None, log: Path | None
) -> AsyncIterator[HostProcess]:
    # A file needs no reader, and unlike a pipe no stray grandchild can hold it open.
    with open(log, "a+b", opener=_private) if log else tempfile.TemporaryFile() as stderr:
        try:
            with anyio.CancelScope(shield=True):  # or a process could be left with no owner
                process = await anyio.open_process(
                    [sys.executable, *_PROGRAM, "--mode", "rpc", *arguments],
                    cwd=cwd,
                    env=env,
                    stderr=stderr,
                    start_new_session=True,  # Ctrl+C is the application's to act on
                )
        except OSError as error:
            raise RpcError(f"Cannot start a host in {cwd or '.'}: {error.strerror}") from error
        async with process:
            yield HostProcess(process, stderr)


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
