"""The one point at which every model request is admitted, sent and settled."""

import math
from collections import defaultdict
from collections.abc import Callable
from functools import lru_cache, partial

import anyio
import anyio.to_thread

from coordinator.errors import describe
from coordinator.providers.catalog import Catalog
from coordinator.providers.credentials import Access
from coordinator.providers.draft import Draft
from coordinator.providers.failures import Failure
from coordinator.providers.gate import RateGate
from coordinator.providers.model import SCRIPTED, Model
from coordinator.providers.prompt import Head, Prompt
from coordinator.providers.request import Meter, Request
from coordinator.providers.scripted import play
from coordinator.providers.transport import Connection
from coordinator.providers.warmup import Turn, Warmup
from coordinator.text import one_line
from coordinator.transcript.messages import AssistantMessage

_MIN_ROOM = 4096


class _MeterFailed(Exception):
    """Carries the meter's exception past the handler that turns the others into replies."""

    def __init__(self, error: Exception) -> None:
        self.error = error


class Providers:
    def __init__(self, catalog: Catalog, *, idle_timeout: float | None = 300) -> None:
        self.catalog = catalog
        self._idle = idle_timeout or math.inf
        self._heads = lru_cache(maxsize=64)(Head)
        self._gates: defaultdict[str, RateGate] = defaultdict(RateGate)
        self._warmup = Warmup()
        self._connections: dict[tuple[str, str, Access], Connection] = {}
        self._connecting = anyio.Lock()

    async def complete(self, request: Request, meter: Meter) -> AssistantMessage:
        """Raises only cancellation and what the meter raises. Other failures become replies."""
        limit = await meter.reserve(request)
        draft = Draft(request)
        reply = None
        try:
            prompt = await self._produce(request, meter, draft, limit)
            reply = draft.finish()
            reply["prefixHash"] = prompt.prefix_hash
        except _MeterFailed as failed:
            reply = self._failed(draft, failed.error)
            raise failed.error from failed.error.__cause__
        except Exception as error:
            reply = self._failed(draft, error)
        finally:
            reply = reply or draft.abandon()
            reply["thinkingLevel"] = request.model.clamp_thinking(request.thinking)
            meter.settle(reply)
        return reply

    async def aclose(self) -> None:
        with anyio.move_on_after(2, shield=True):
            while self._connections:
                await self._connections.popitem()[1].aclose()

    async def _produce(self, request: Request, meter: Meter, draft: Draft, limit: int) -> Prompt:
        model = request.model
        # Taking the prompt out while it grows keeps a half-encoded one from being used again.
        prompt: Prompt | None = request.memo.pop("prompt", None)
        fresh = prompt is None or not prompt.continues(request)
        if prompt is None or fresh:
            prompt = Prompt(self._heads(model, request.system, tuple(request.tools)))
        prompt.extend(request.messages)
        request.memo["prompt"] = prompt
        draft.earlier_ids, draft.input_estimate = prompt.call_ids, prompt.tokens
        if model.api == SCRIPTED:
            draft.limit = limit
            await _announce(meter)
            await play(self.catalog.scripts[model.id], request, draft)
            return prompt

        # Some servers refuse a request whose output limit reaches past the context window.
        draft.limit = min(limit, max(model.context_window - prompt.tokens * 4 // 3, _MIN_ROOM))
        connection = await self._connection(model, prompt.head.wire.sdk)
        with Turn(self._warmup, model) as turn:
            await turn.wait(prompt.prefixes(fresh), may_wait=not request.foreground)
            await self._send(request, meter, connection, prompt, draft, turn.begun)
        if draft.cache_read or draft.cache_write:
            self._warmup.caching_providers.add(model.provider)
        return prompt

    async def _send(
        self,
        request: Request,
        meter: Meter,
        connection: Connection,
        prompt: Prompt,
        draft: Draft,
        on_begin: Callable[[], None],
    ) -> None:
        """Pass the gate and stream the reply, again for as long as the provider says "not now"."""
        gate = self._gates[request.model.provider]
        ticket = gate.ticket(request.foreground, request.on_wait)
        level = request.model.clamp_thinking(request.thinking)
        try:
            await gate.enter(ticket)
            await _announce(meter)
            while True:
                body = prompt.body(level, draft.limit, request.allow_tool_calls)
                try:
                    await connection.stream(prompt.head.wire, body, draft, self._idle, on_begin)
                except Failure as failure:
                    if not failure.throttled or draft.begun:
                        raise
                    draft.sent = False
                    gate.refuse(ticket, failure)
                else:
                    gate.leave(ticket, succeeded=True)
                    return
                await gate.enter(ticket)
        finally:
            gate.leave(ticket)

    async def _connection(self, model: Model, sdk: str) -> Connection:
        key = (sdk, model.base_url, await self.catalog.credentials.access(model))
        if key not in self._connections:
            async with self._connecting:
                if key not in self._connections:
                    self._connections[key] = await anyio.to_thread.run_sync(
                        partial(Connection, *key), abandon_on_cancel=True
                    )
        return self._connections[key]

    def _failed(self, draft: Draft, error: Exception) -> AssistantMessage:
        failure = error if isinstance(error, Failure) else Failure(describe(error), "fatal")
        credentials = self.catalog.credentials
        if failure.status == 401:
            credentials.forget()
        reply = draft.abandon(failure)
        reply["errorMessage"] = one_line(credentials.redact(str(failure)), 600)
        reply["errorKind"] = failure.kind
        if failure.retry_after is not None and failure.kind == "transient":
            reply["retryAfterMs"] = math.ceil(failure.retry_after * 1000)
        return reply


async def _announce(meter: Meter) -> None:
    try:
        await meter.sending()
    except Exception as error:
        raise _MeterFailed(error) from None
