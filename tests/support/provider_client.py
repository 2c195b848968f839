"""Drives `Providers.complete` against a model server, with no session in between."""

from contextlib import asynccontextmanager

from coordinator.providers.catalog.config import ModelsFile
from coordinator.providers.catalog.lookup import Catalog
from coordinator.providers.client import Providers
from coordinator.providers.request import Request, ToolSpec
from coordinator.transcript.messages import text_block, tool_calls, user_message
from tests.support.model_server import CHAT, ModelServer

TOOLS = (ToolSpec("read", "Reads a file", {"type": "object", "properties": {}}),)


class RecordingMeter:
    def __init__(self, limit=8000):
        self.limit = limit
        self.steps = []
        self.reply = None

    async def reserve(self, request):
        self.steps.append("reserve")
        return self.limit

    async def sending(self):
        self.steps.append("sending")

    def refused(self):
        self.steps.append("refused")

    def settle(self, reply):
        self.steps.append("settle")
        self.reply = reply


class Client:
    def __init__(self, server, providers, model, notices=()):
        self.server, self.providers, self.model = server, providers, model
        self.notices = notices

    async def ask(self, messages="Hello", *, meter=None, system="Be brief.", **fields):
        if isinstance(messages, str):
            messages = [user_message(messages)]
        request = Request(
            **{"model": self.model, "tools": TOOLS, **fields}, system=system, messages=messages
        )
        return await self.providers.complete(request, meter or RecordingMeter())


def catalog_of(config=None, env=None, saved=None, cache=None):
    return Catalog(config and ModelsFile.model_validate(config), env or {}, saved or {}, cache)


@asynccontextmanager
async def serving(script, api=CHAT, *, idle_timeout=300, env=None, **model):
    """`script` may also be one fixed reply. Keywords are fields of the model in models.json."""
    with ModelServer(script if callable(script) else lambda request: script) as server:
        catalog = catalog_of(server.models_json(api, **model), env)
        notices = []
        providers = Providers(catalog, idle_timeout=idle_timeout, notify=notices.append)
        try:
            yield Client(server, providers, catalog.get("local", model.get("id", "model")), notices)
        finally:
            await providers.aclose()


def results_for(reply, content=None):
    return [
        {
            "role": "toolResult",
            "toolCallId": call["id"],
            "toolName": call["name"],
            "content": [text_block("ok")] if content is None else content,
            "isError": False,
            "timestamp": 0,
        }
        for call in tool_calls(reply)
    ]


@asynccontextmanager
async def client_of(catalog, ref):
    notices = []
    providers = Providers(catalog, notify=notices.append)
    try:
        yield Client(None, providers, catalog.resolve(ref)[0], notices)
    finally:
        await providers.aclose()
