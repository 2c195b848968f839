"""An editor's side of ACP mode, on the official client library."""

import math
import os
from contextlib import asynccontextmanager

import anyio
from acp import connect_to_agent, schema, spawn_agent_process
from acp.connection import StreamDirection

from coordinator import Host, Options
from coordinator.aio import Notifier, read_chunks, read_lines
from coordinator.modes.acp.server import serve
from coordinator.transcript.codec import dumps, loads
from tests.support.place import BIN


class Editor:
    """Keeps all that arrives. `answers` names the options to pick in the coming dialogs."""

    def __init__(self, place):
        self.place = place
        self.messages = []
        self.questions = []
        self.answers = []
        self._arrived = Notifier()

    def observe(self, event):
        if event.direction is StreamDirection.INCOMING:
            self.messages.append(event.message)
            self._arrived.notify()

    async def session_update(self, **_):
        pass

    async def request_permission(self, tool_call, options, **_):
        self.questions.append(tool_call.title)
        if not self.answers:
            await anyio.sleep_forever()
        name = self.answers.pop(0)
        chosen = next(option.option_id for option in options if option.name == name)
        return {"outcome": {"outcome": "selected", "optionId": chosen}}

    async def create_elicitation(self, message, **_):
        self.questions.append(message)
        return {"action": "accept", "content": {"answer": self.answers.pop(0)}}

    async def new(self, cwd=None, servers=()):
        cwd = str(cwd or self.place.cwd)
        return (await self.agent.new_session(cwd=cwd, mcp_servers=list(servers))).session_id

    async def load(self, id):
        return await self.agent.load_session(cwd=str(self.place.cwd), session_id=id, mcp_servers=[])

    async def say(self, id, *blocks):
        blocks = [{"type": "text", "text": b} if isinstance(b, str) else b for b in blocks]
        return (await self.agent.prompt(session_id=id, prompt=blocks)).stop_reason

    def updates(self, kind=None, session=None):
        sent = [m["params"] for m in self.messages if m.get("method") == "session/update"]
        updates = [each["update"] for each in sent if session in (None, each["sessionId"])]
        return [update for update in updates if kind in (None, update["sessionUpdate"])]

    def text(self, kind="agent_message_chunk", session=None):
        return "".join(update["content"].get("text", "") for update in self.updates(kind, session))

    def calls(self):
        """Each tool call, as its updates have left it."""
        calls = {}
        for update in self.updates():
            if update["sessionUpdate"] == "tool_call":
                calls[update["toolCallId"]] = dict(update)
            elif update["sessionUpdate"] == "tool_call_update":
                calls[update["toolCallId"]] |= update
        return list(calls.values())

    async def until(self, condition):
        await self._arrived.wait_for(condition)

    def check_against_schema(self):
        """Strictly: the client itself drops what it cannot read."""
        for message in self.messages:
            if message.get("method") == "session/update":
                schema.SessionNotification.model_validate(message["params"])


@asynccontextmanager
async def editor_process(place, *flags):
    editor = Editor(place)
    command = (str(BIN / "coordinator"), "--mode", "acp", *flags)
    with anyio.fail_after(120):
        async with spawn_agent_process(
            editor, *command, env=place.env, cwd=place.root, observers=[editor.observe]
        ) as (editor.agent, editor.process):
            editor.hello = await editor.agent.initialize(protocol_version=1)
            yield editor
    editor.check_against_schema()


class _Transport:
    def __init__(self, lines, source):
        self.write = lines.send_nowait
        self._lines = read_lines(read_chunks(source), math.inf)

    async def send(self, message):
        self.write(dumps(message) + b"\n")

    async def receive(self):
        return loads(await anext(self._lines, b"null"))

    async def close(self):
        pass


@asynccontextmanager
async def editor_in_process(place, setup=None, capabilities=None, **options):
    """The same server behind a real pipe, without the cost of starting Python."""
    editor, (source, sink) = Editor(place), os.pipe()
    os.set_blocking(sink, False)
    lines, chunks = anyio.create_memory_object_stream(math.inf)
    settings = {"retry": {"baseDelayMs": 0}}

    def new_host(options):
        host = Host(options)
        if setup:
            host.add_extension(setup)
        return host

    options = Options(cwd=place.root, env=place.env, settings=settings, **options)
    transport = _Transport(lines, source)
    editor.write = transport.write
    editor.agent = connect_to_agent(
        editor, transport, use_unstable_protocol=True, observers=[editor.observe]
    )
    try:
        with anyio.fail_after(60), chunks:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(serve, options, new_host, chunks, sink)
                with lines:
                    await editor.agent.initialize(
                        protocol_version=1, client_capabilities=capabilities
                    )
                    yield editor
    finally:
        await editor.agent.close()
        os.close(source)
        os.close(sink)
    editor.check_against_schema()
