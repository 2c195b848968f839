"""JSON mode: the session's header, then one line for each event."""

import asyncio
import sys
from collections.abc import Callable, Sequence
from typing import BinaryIO

from coordinator.modes.print import exit_code, run_prompts
from coordinator.modes.prompts import Prompt
from coordinator.session.agent import AgentSession
from coordinator.transcript.codec import dumps


class LineWriter:
    """Writes JSON lines, with one system call for all that one pass of the event loop produces."""

    def __init__(self, stream: BinaryIO, on_closed: Callable[[], None]) -> None:
        self.error: OSError | None = None
        self._stream = stream
        self._on_closed = on_closed
        self._lines: list[bytes] = []

    def write(self, record: object) -> None:
        if not self._lines:
            asyncio.get_running_loop().call_soon(self.flush)
        self._lines.append(dumps(record))

    def flush(self) -> None:
        lines, self._lines = self._lines, []
        if lines and not self.error:
            try:
                self._stream.write(b"\n".join(lines) + b"\n")
                self._stream.flush()
            except OSError as error:
                self.error = error
                self._on_closed()


async def run_json(session: AgentSession, prompts: Sequence[Prompt]) -> int:
    # With nobody reading, going on would only spend money.
    writer = LineWriter(sys.stdout.buffer, on_closed=session.activity.cancel)
    writer.write(session.transcript.header)
    session.subscribe(writer.write)
    try:
        outcome = await run_prompts(session, prompts)
    finally:
        await session.host.close_session(session)
        writer.flush()
    if writer.error:
        raise writer.error
    return exit_code(outcome)
