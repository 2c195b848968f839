"""Sends a refused request again without the part that was refused, and remembers what helped."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING

import anyio
import anyio.to_thread

from coordinator.providers.failures import Failure
from coordinator.providers.reply import ReplyBuilder
from coordinator.providers.request import Request
from coordinator.providers.wire.encoding import EncodedPrompt, PromptHead
from coordinator.providers.wire.repairs import NO_REPAIRS, Repairs
from coordinator.transcript.messages import AssistantMessage, text_of

if TYPE_CHECKING:
    from coordinator.providers.http.transport import Endpoint

MAX_TRIES = 24
_CALL_AS_TEXT = r'(?m)^\s*<tool_call>\s*(?:\{[^\0]{0,2000}?"name":\s*"|<function=)([\w-]+)'


class LearnedRepairs:
    """What each model has refused in this process."""

    def __init__(self, notify: Callable[[str], None]) -> None:
        self.repairs: dict[str, Repairs] = {}
        self.output_limits: dict[str, tuple[int, float]] = {}
        """Each limit, and until when it holds."""
        self.heads = lru_cache(maxsize=64)(PromptHead)
        self._notify = notify
        self._said: set[str] = set()

    def say_once(self, message: str, topic: str = "") -> None:
        if (topic or message) not in self._said:
            self._said.add(topic or message)
            self._notify(message)


class Draft:
    """One request, in the form in which it is to be sent next."""

    def __init__(self, learned: LearnedRepairs, request: Request, builder: ReplyBuilder) -> None:
        self._learned, self._request, self._builder = learned, request, builder
        self._ref = request.model.ref
        self._level = request.model.clamp_thinking(request.thinking)
        self._changes: list[tuple[Repairs, str, str]] = []
        self._limit: tuple[int, float] | None = None
        self._encode(learned.repairs.get(self._ref, NO_REPAIRS))

    async def send(self, endpoint: "Endpoint", idle: float, on_begin: Callable[[], None]) -> None:
        """Stream the reply. Raises the first Failure that no change to the request can cure."""
        before_outage: tuple[int, Repairs] | None = None
        while True:
            try:
                await self.send_once(endpoint, idle, on_begin)
            except Failure as failure:
                if failure.kind == "transient" and not before_outage:
                    before_outage = len(self._changes), self.prompt.head.repairs
                if await self._mend(failure):
                    continue
                # Or the end of an outage would pass for proof that these guesses were right.
                if before_outage and self._changes[before_outage[0] :]:
                    del self._changes[before_outage[0] :]
                    self._encode(before_outage[1])
                raise
            return self._remember()

    async def send_once(
        self, endpoint: "Endpoint", idle: float, on_begin: Callable[[], None]
    ) -> None:
        self._builder.stop = self._builder.failure = None  # an earlier try may have left them
        self._builder.ended = False
        decoder = self.prompt.head.encoder.decoder(self._builder)
        await endpoint.stream(self._body(), decoder, idle, on_begin)

    def finish(self) -> AssistantMessage:
        """The reply. Raises Failure if it is a call that the server did not read as one."""
        reply, offered = self._builder.finish(), self.prompt.head.offered
        reply["prefixHash"] = self.prompt.prefix_hash
        if offered.aliases:
            offered.restore_names(reply["content"])
        if reply["stopReason"] == "stop" and self._request.allow_tool_calls:
            text = text_of(reply["content"]).rstrip()
            if text.endswith(("</tool_call>", "}")) and "<tool_call>" in text:
                called = re.findall(_CALL_AS_TEXT, text)
                if any(tool.name in called for tool in offered.specs):
                    raise Failure(
                        f"{self._ref} wrote a tool call as text: its server does not parse tool "
                        "calls. Start llama.cpp with --jinja, or vLLM with "
                        "--enable-auto-tool-choice and --tool-call-parser, or use another model",
                        "fatal",
                    )
        return reply

    def _body(self) -> list[bytes]:
        builder = self._builder
        limit = self._limit or self._learned.output_limits.get(self._ref)
        if limit and (self._limit or limit[1] > anyio.current_time()):
            builder.limit = min(builder.limit, limit[0])
        return self.prompt.body(self._level, builder.limit, self._request.allow_tool_calls)

    async def _mend(self, failure: Failure) -> bool:
        """Whether there is another form to try."""
        builder, request, head = self._builder, self._request, self.prompt.head
        answered = failure.refused and (failure.status or failure.kind != "transient")
        if not answered or builder.begun or failure.throttled or failure.status == 401:
            return False
        if failure.kind == "declined":  # a blocked request is never altered to get it through
            return False
        if len(self._changes) >= MAX_TRIES:
            return False
        from coordinator.providers.mending.refusals import RefusedRequest

        builder.sent = False
        options = self.prompt.options(self._level, builder.limit, request.allow_tool_calls)
        refusal = RefusedRequest(
            failure.provider_message, failure.status, head, request.messages, dict(options)
        )
        if failure.kind != "transient" and (limit := refusal.output_limit(builder.limit)):
            self._limit = limit[0], anyio.current_time() + limit[1]
            effect = f"replies may have {limit[0]:,} tokens"
            self._changes.append((NO_REPAIRS, effect, str(failure)))
            return True
        if failure.kind == "overflow" and failure.status != 413:
            return False
        proposal = await anyio.to_thread.run_sync(refusal.proposal, abandon_on_cancel=True)
        if proposal:
            self._changes.append((*proposal, str(failure)))
            self._encode(head.repairs.plus(proposal.change))
        return proposal is not None

    def _remember(self) -> None:
        learned, ref = self._learned, self._ref
        if self._limit and self._limit[1] > anyio.current_time():
            learned.output_limits[ref] = self._limit
        for change, effect, cause in self._changes:
            learned.repairs[ref] = learned.repairs.get(ref, NO_REPAIRS).plus(change)
            if change is NO_REPAIRS:  # announced once, although the number may keep changing
                topic = f"{ref} output limit"
            else:  # each lost image is news
                topic = f"{ref} {effect} {sorted(change.images)}"
            learned.say_once(f"{ref} refused a request, so {effect}. It said: {cause}", topic)

    def _encode(self, repairs: Repairs) -> None:
        request = self._request
        # Taking the prompt out while it grows keeps a half-encoded one from being used again.
        prompt: EncodedPrompt | None = request.memo.pop("prompt", None)
        self.fresh = not (prompt and prompt.head.repairs is repairs and prompt.continues(request))
        if prompt is None or self.fresh:
            head = self._learned.heads(request.model, request.system, tuple(request.tools), repairs)
            for notice in head.offered.notices:
                self._learned.say_once(notice)
            prompt = EncodedPrompt(head)
        prompt.extend(request.messages)
        self.prompt = request.memo["prompt"] = prompt
        self._builder.earlier_ids, self._builder.input_estimate = prompt.call_ids, prompt.tokens
