"""Reads several events at a time from each stream, while many streams are open.

A provider sends a few words at a time, and waking up for them costs more than decoding them. So
with many streams, each one is left alone for a moment after a short read. That can delay the end of
a reply by that moment. It needs Linux, where lowering `SO_RCVLOWAT` wakes the socket's reader.
"""

import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import aiohttp

from coordinator.aio import Lull

MANY_STREAMS = 12
_PAUSE_SECONDS = 0.1
_SHORT_READ = 4096
_WAKING_BYTES = 16_384


class ReadBatcher:
    """One for all the streams of an endpoint, so that they wake together."""

    def __init__(self) -> None:
        self._streams = 0
        self._pause = Lull()

    @contextmanager
    def stream(self) -> Iterator[None]:
        self._streams += 1
        try:
            yield
        finally:
            self._streams -= 1

    def should_pause(self, chunk: bytes) -> bool:
        is_busy = self._streams >= MANY_STREAMS
        return is_busy and len(chunk) < _SHORT_READ and sys.platform == "linux"

    async def pause(self, response: aiohttp.ClientResponse) -> None:
        """Let what arrives for this response collect in the kernel."""
        transport = response.connection.transport if response.connection else None
        connection = transport.get_extra_info("socket") if transport else None
        if connection is None:  # the whole response has arrived
            return
        _wake_at(connection, _WAKING_BYTES)
        try:
            self._pause.begin(_PAUSE_SECONDS)
            await self._pause.wait()
        finally:
            _wake_at(connection, 1)


def _wake_at(connection: socket.socket, size: int) -> None:
    with suppress(OSError):  # it has been closed
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, size)
