"""An RPC server in the test's own process, behind a real pipe, with a scripted model."""

import itertools
import json
import math
import os
from contextlib import asynccontextmanager, suppress

import anyio

from coordinator.aio import read_chunks, read_lines
from coordinator.modes.rpc.server import serve
from tests.support.place import PRICE


class Wire:
    """The client's end. It speaks plain JSON, so that tests see what other clients see."""

    def __init__(self, host, source):
        self.host = host
        self.records = []
        self.input, self.chunks = anyio.create_memory_object_stream(math.inf)
        self._lines = read_lines(read_chunks(source), math.inf)
        self._ids = itertools.count(1)

    def write(self, data):
        self.input.send_nowait(
            data if isinstance(data, bytes) else json.dumps(data).encode() + b"\n"
        )

    def post(self, type, **fields):
        id = f"r{next(self._ids)}"
        self.write({"id": id, "type": type, **fields})
        return id

    async def read(self):
        self.records.append(json.loads(await anext(self._lines)))
        return self.records[-1]

    async def find(self, start=0, **fields):
        """The first record from `start` on that has these fields; it waits for one to come."""
        index = start
        while True:
            record = self.records[index] if index < len(self.records) else await self.read()
            if fields.items() <= record.items():
                return record
            index += 1

    async def reply(self, id):
        return await self.find(type="response", id=id)

    async def ask(self, type, **fields):
        response = await self.reply(self.post(type, **fields))
        assert response["success"], response
        assert response["command"] == type
        return response.get("data")

    async def refusal(self, type, **fields):
        response = await self.reply(self.post(type, **fields))
        assert not response["success"], response
        return response["error"]

    async def run(self, message, **fields):
        start = len(self.records)
        assert await self.ask("prompt", message=message, **fields) == {"disposition": "started"}
        return await self.find(start, type="agent_settled")

    def types(self):
        return [record["type"] for record in self.records]


@asynccontextmanager
async def serving(place, script, *, setup=None, **options):
    """Leaving ends the server's input, and reads its output to the end."""
    host = place.host(**options)
    source, sink = os.pipe()
    os.set_blocking(sink, False)
    wire = Wire(host, source)

    async def open_session():
        if setup:
            host.add_extension(setup)
        model = host.models.add_scripted(script, price=PRICE)
        return await host.open_session(model=model, wakes=True)

    async def server():
        try:
            with wire.chunks:
                await serve(host, open_session, wire.chunks, sink)
        finally:
            os.close(sink)

    try:
        with anyio.fail_after(60):
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(server)
                with wire.input:
                    yield wire
                with suppress(StopAsyncIteration):
                    while True:
                        await wire.read()
    finally:
        os.close(source)
