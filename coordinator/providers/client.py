"""The one point at which every model request is admitted, sent and settled."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

import anyio
import anyio.to_thread

from coordinator.aio import Lull
from coordinator.errors import ModelError, describe
from coordinator.providers import rate_headers
from coordinator.providers.admission.drain import Drain
from coordinator.providers.admission.gate import RateGate
from coordinator.providers.admission.warmup import CacheClaim, Warmup
from coordinator.providers.catalog.credentials import Access
from coordinator.providers.catalog.lookup import Catalog
from coordinator.providers.estimate import estimate_tokens
from coordinator.providers.failures import Failure
from coordinator.providers.http.certificates import import_aiohttp
from coordinator.providers.http.discovery import ModelDiscovery
from coordinator.providers.mending.mender import Draft, LearnedRepairs
from coordinator.providers.model import SCRIPTED, Model
from coordinator.providers.reply import ReplyBuilder
from coordinator.providers.request import Meter, Request
from coordinator.providers.scripted import play
from coordinator.providers.wire.base import Encoder
from coordinator.providers.wire.encoding import EncodedPrompt
from coordinator.redaction import Secrets
from coordinator.text import one_line
from coordinator.transcript.messages import AssistantMessage, user_message

if TYPE_CHECKING:
    from coordinator.providers.http.transport import Endpoint

_MIN_ROOM = 4096
_CONTROL_OUTPUT = 16  # the least that the Responses API takes
_UNSEEN_TOKENS = 512  # framing, and what may have joined the system prompt since it was counted


class _MeterFailed(Exception):
    """Carries the meter's exception past the handler that turns the others into replies."""

    def __init__(self, error: Exception) -> None:
        self.error = error


class Providers:
    def __init__(
        self,
        catalog: Catalog,
        *,
        idle_timeout: float | None = 300,
        notify: Callable[[str], None] = lambda _: None,
    ) -> None:
        self.catalog = catalog
        self.drain = Drain()
        self.lull = Lull()
        """Replies are not read while it is on."""
        self._secrets = Secrets(catalog.secrets, catalog.secret_variables, shortest=8)
        self._idle = idle_timeout or math.inf
        self._learned = LearnedRepairs(lambda text: notify(self._shown(text)))
        self._gates: defaultdict[str, RateGate] = defaultdict(RateGate)
        self._discovery = ModelDiscovery(catalog)
        self._warmup = Warmup()
        self._endpoints: dict[tuple[str, str, Access], Endpoint] = {}
        self._connecting = anyio.Lock()

    async def complete(self, request: Request, meter: Meter) -> AssistantMessage:
        """Raises only cancellation and what the meter raises. Other failures become replies."""
        await self.drain.admit()
        await self._discovery.learn(request.model)
        limit = await meter.reserve(request)
        builder = ReplyBuilder(request)
        reply = None
        try:
            draft = Draft(self._learned, request, builder)
            await self._produce(request, meter, draft, builder, limit)
            reply = draft.finish()
            if (
                builder.stop == "length"
                and max(_free_tokens(request, draft.prompt), _MIN_ROOM) < limit
            ):
                reply["cutByWindow"] = True
        except _MeterFailed as failed:
            reply = self._failed(builder, failed.error)
            raise failed.error from failed.error.__cause__
        except Exception as error:
            reply = self._failed(builder, error)
        finally:
            reply = reply or builder.abandon()
            reply["thinkingLevel"] = request.model.clamp_thinking(request.thinking)
            meter.settle(reply)
        return reply

    def holdup(self, model: Model) -> str | None:
        """Why requests to the model wait, if that is not its rate limit."""
        failure = self._gates[model.ref].failure
        if failure is None or (failure.throttled and (failure.status or 429) < 500):
            return None
        return self._shown(failure)

    async def aclose(self) -> None:
        with anyio.move_on_after(2, shield=True):
            while self._endpoints:
                await self._endpoints.popitem()[1].aclose()

    async def _produce(
        self,
        request: Request,
        meter: Meter,
        draft: Draft,
        builder: ReplyBuilder,
        limit: int,
    ) -> None:
        model, prompt = request.model, draft.prompt
        builder.limit = limit
        if model.api == SCRIPTED:
            await self.drain.admit()
            with self.drain.busy():
                await _announce(meter)
                await play(self.catalog.scripts[model.id], request, builder)
            return

        self._fit_window(request, prompt, builder)
        if draft.fresh and self.catalog.is_guessed(model):
            self._learned.say_once(
                f"{model.ref} is not a model that this version knows. It is sent as written, with "
                f"a window of {model.context_window:,} tokens unless models.json sets one"
            )
        endpoint = await self._endpoint(prompt.head.encoder)
        with CacheClaim(self._warmup, model) as claim:
            await claim.wait(prompt.prefixes(draft.fresh), may_wait=not request.foreground)
            await self._send(request, meter, endpoint, draft, builder, claim.begun)
        if builder.cache_read or builder.cache_write:
            self._warmup.caching_providers.add(model.provider)

    def _fit_window(self, request: Request, prompt: EncodedPrompt, builder: ReplyBuilder) -> None:
        free = _free_tokens(request, prompt)
        self._discovery.require_room(request.model, free)
        builder.limit = min(builder.limit, max(free, _MIN_ROOM))

    async def _send(
        self,
        request: Request,
        meter: Meter,
        endpoint: "Endpoint",
        draft: Draft,
        builder: ReplyBuilder,
        on_begin: Callable[[], None],
    ) -> None:
        """Pass the gate and stream the reply, again for as long as the provider says "not now"."""
        model = request.model
        gate, window = self._gates[model.ref], model.context_window
        ticket = gate.ticket(request.foreground, request.on_wait, request.patience)
        ticket.suspect = request.suspect
        prompt = draft.prompt

        def on_progress() -> None:
            on_begin()
            if builder.size and not ticket.served:  # an overload may still follow the first event
                tokens = builder.input + builder.cache_write if builder.input else prompt.tokens
                gate.space_out(rate_headers.spacing(builder.headers, tokens))
                gate.serve(ticket)

        try:
            while True:
                await gate.enter(ticket)
                if ticket.streak:
                    await self._discovery.learn(model)  # its server may not have answered before
                if model.context_window != window:
                    self._fit_window(request, prompt, builder)
                await self.drain.admit()
                with self.drain.busy():
                    await _announce(meter)
                    try:
                        await draft.send(endpoint, self._idle, on_progress)
                    except Failure as failure:
                        if failure.kind != "transient" or not builder.waive(failure):
                            raise
                        control = gate.wants_control(ticket, failure)
                        if control and await self._serves_control(request, meter, endpoint):
                            ticket.suspect = True
                            gate.serve(ticket)
                            raise
                        gate.refuse(ticket, failure)
                        with _metering():
                            meter.refused()
                    else:
                        gate.leave(ticket, succeeded=True)
                        return
        finally:
            request.suspect = ticket.suspect
            gate.leave(ticket)

    async def _serves_control(self, request: Request, meter: Meter, endpoint: "Endpoint") -> bool:
        """Whether the provider takes on the same system prompt and tools with a trivial task.

        The reservation of the request, which was refused and so is free, pays for that.
        """
        task = [user_message("Say OK")]
        control = replace(request, messages=task, thinking="off", memo={}, on_stream=None)
        builder = ReplyBuilder(control)
        builder.limit = _CONTROL_OUTPUT
        try:
            await Draft(self._learned, control, builder).send_once(endpoint, self._idle, _nothing)
        except Failure as failure:
            return not (builder.waive(failure) and failure.kind == "transient")
        finally:
            if builder.sent:
                with _metering():
                    meter.count_control(builder.abandon())
        return True

    async def _endpoint(self, encoder: Encoder) -> "Endpoint":
        model = encoder.model
        access = await self.catalog.credentials.access(model)
        key = (model.cloud or model.api, model.base_url, access)
        if key not in self._endpoints:
            async with self._connecting:
                if key not in self._endpoints:
                    self._endpoints[key] = await anyio.to_thread.run_sync(
                        _open_endpoint, encoder, access, self.catalog, abandon_on_cancel=True
                    )
                    self._endpoints[key].lull = self.lull
        return self._endpoints[key]

    def _failed(self, builder: ReplyBuilder, error: Exception) -> AssistantMessage:
        failure = error if isinstance(error, Failure) else Failure(describe(error), "fatal")
        if failure.status == 401:
            self.catalog.credentials.forget()
        reply = builder.abandon(failure)
        reply["errorMessage"] = self._shown(failure)
        reply["errorKind"] = failure.kind
        if failure.blocking or isinstance(error, ModelError):  # its key cannot be had
            reply["blocking"] = True
        if failure.retry_after is not None and failure.kind == "transient":
            reply["retryAfterMs"] = math.ceil(failure.retry_after * 1000)
        return reply

    def _shown(self, failure: Failure | str) -> str:
        text = self._secrets.redact(str(failure))
        if isinstance(failure, Failure) and failure.cure:
            return f"{one_line(text, 300)} ({failure.cure})"
        return one_line(text, 600)


def _free_tokens(request: Request, prompt: EncodedPrompt) -> int:
    """Some servers refuse a request whose output limit reaches past the context window."""
    counted, estimated = 0, prompt.tokens
    if request.counted:
        messages, counted = request.counted
        estimated = _UNSEEN_TOKENS + sum(map(estimate_tokens, request.messages[messages:]))
    return request.model.context_window - counted - estimated * 4 // 3


def _open_endpoint(encoder: Encoder, access: Access, catalog: Catalog) -> "Endpoint":
    import_aiohttp()
    if encoder.model.cloud:
        from coordinator.providers.http.clouds import CloudEndpoint

        keep_private = catalog.credentials.keep_private
        return CloudEndpoint(encoder.model, encoder.path, access, catalog.env, keep_private)
    from coordinator.providers.http.transport import Endpoint

    headers = encoder.headers(access.key) | dict(access.headers)
    return Endpoint(encoder.model.base_url, encoder.path, headers)


def _nothing() -> None:
    pass


async def _announce(meter: Meter) -> None:
    with _metering():
        await meter.sending()


@contextmanager
def _metering() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise _MeterFailed(error) from None
