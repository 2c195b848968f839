"""A session's side of the budget: bounding a request, and saving caps and reservations."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from coordinator.providers.admission.budget import Account, Purpose, dearest_rates
from coordinator.providers.model import Model
from coordinator.providers.request import Request
from coordinator.session.history import History
from coordinator.transcript.codec import dumps
from coordinator.transcript.entries import custom_data
from coordinator.transcript.messages import (
    AssistantMessage,
    ModelMessage,
    is_fragment,
    text_block,
    text_of,
)
from coordinator.transcript.store import Transcript
from coordinator.transcript.sync import Syncer
from coordinator.transcript.usage import add_usage, empty_usage, usage_of

CAP = "coordinator.cap"
RESERVATION = "coordinator.reservation"
_IMAGE_TOKENS = 6000
_FRAMING_TOKENS = 800  # the providers' own tool-use preamble
_MESSAGE_TOKENS = 16
_CUT_NOTE = "\n[cut to fit the cost limit]"


def saved_cap(transcript: Transcript) -> float | None:
    caps = (custom_data(entry, CAP) for entry in reversed(transcript.entries))
    return next((float(cap["usd"]) for cap in caps if cap), None)


def count_lost_request(transcript: Transcript, *, save: bool = True) -> None:
    """Charge in full for a request that was reserved and sent, but cut off by a crash.

    A reader passes `save=False`, and gets the same total without changing the file.
    """
    for entry in reversed(transcript.entries):
        if reservation := custom_data(entry, RESERVATION):
            if not reservation["usd"]:
                return
            usage = empty_usage()
            usage["cost"]["total"] = usage["cost"]["output"] = reservation["usd"]
            usage["estimated"] = True
            if save:
                who = {key: reservation[key] for key in ("provider", "model")}
                transcript.append("usage", kind="lost_request", usage=usage, lazy=False, **who)
            else:
                add_usage(transcript.usage, usage)
            return
        if usage_of(entry) is not None:
            return


def _most_tokens(messages: Sequence[ModelMessage]) -> int:
    """No tokenizer makes more than one token of a byte."""
    total = 0
    for message in messages:
        content = message["content"]
        blocks = [text_block(content)] if isinstance(content, str) else content
        sizes = (_IMAGE_TOKENS if b["type"] == "image" else len(dumps(b)) for b in blocks)
        total += _MESSAGE_TOKENS + sum(sizes)
    return total


class InputBound:
    """The most input tokens that a session's next request can have."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._preamble: tuple[str, list[str]] | None = None

    def of(self, request: Request, purpose: Purpose) -> int:
        count, tokens = 0, 0
        if purpose != "summary" and (measured := self._history.measured_by(request.model)):
            count, tokens, _ = measured
        if not count or self._preamble != _preamble_of(request):
            tools = [(tool.name, tool.description, tool.parameters) for tool in request.tools]
            tokens += _FRAMING_TOKENS + len(dumps([request.system, tools]))
        return tokens + _most_tokens(request.messages[count:])

    def note_sent(self, request: Request) -> None:
        """The provider's next count will cover this system prompt and these tools."""
        self._preamble = _preamble_of(request)


@dataclass(slots=True)
class RequestMeter:
    """Admits and settles one request, and each retry of it."""

    request: Request
    """In a form that the budget can pay for."""
    purpose: Purpose
    account: Account
    bound: InputBound
    transcript: Transcript
    syncer: Syncer
    save_reply: Callable[[AssistantMessage], object]
    cut_by_cap: bool = False
    """The reply stopped at an output limit that a cap had lowered."""
    _shortened: bool = False
    _reserved: tuple[int, int] | None = None
    """The most input and output tokens, under a cap."""

    def __post_init__(self) -> None:
        if self.purpose == "closing" and self.account.caps:
            tokens = self.bound.of(self.request, self.purpose)
            excess = tokens - self.account.closing_input(self.request.model, tokens)
            if excess > 0:
                self.request, self._shortened = _shortened(self.request, excess), True

    async def reserve(self, request: Request) -> int:
        self.account.budget.require_storage()
        await self.account.budget.keep_default_limit(self.purpose)
        if not self.account.caps:
            return 1 if self.purpose == "refresh" else request.model.max_tokens
        tokens = self.bound.of(request, self.purpose)
        limit = await self.account.reserve(request.model, tokens, self.purpose)
        self._reserved = tokens, limit
        if self.purpose != "summary":
            self.bound.note_sent(request)
        return limit

    async def sending(self) -> None:
        self.account.budget.require_storage()
        if usd := self.account.in_flight:
            self._save_reservation(usd)
            await self.syncer.sync(self.transcript)

    def refused(self) -> None:
        if self.account.in_flight:
            self._save_reservation(0)  # or a crash during the wait would be charged in full

    def count_control(self, reply: AssistantMessage) -> None:
        who = {"provider": reply["provider"], "model": reply["model"]}
        self.transcript.append("usage", kind="probe", usage=reply["usage"], lazy=False, **who)

    def _save_reservation(self, usd: float) -> None:
        model = self.request.model
        data = {"usd": usd, "provider": model.provider, "model": model.id}
        self.transcript.append_custom(RESERVATION, data)

    def settle(self, reply: AssistantMessage) -> None:
        reserved, self._reserved = self._reserved, None
        if self._shortened:
            reply["shortened"] = True
        try:
            if reserved:
                _assume_the_worst(reply, self.request.model, *reserved)
                cut = reply["stopReason"] == "length" and self.purpose == "turn"
                # A reply can also be cut by the context window, or by the server's own limit.
                used_up = reply["usage"]["output"] >= reserved[1] * 0.9
                if cut and used_up and self.account.lowered:
                    self.cut_by_cap, reply["stopReason"] = True, "error"
                    reply["errorMessage"] = "Cut off at an output limit that the cost limit lowered"
            self.save_reply(reply)
        finally:
            self.account.settle(reply["usage"]["cost"]["total"])


def _assume_the_worst(reply: AssistantMessage, model: Model, tokens: int, limit: int) -> None:
    """Under a cap, what a provider did not report is charged at the most that it can have been."""
    usage = reply["usage"]
    if usage.get("billed"):
        return
    broken_off = is_fragment(reply) and usage["totalTokens"] and not reply.get("counted")
    if not (usage.get("estimated") or broken_off):
        return
    # Thinking is billed although little or none of it is streamed.
    thinks = reply.get("thinkingLevel", "off") != "off"
    output = limit if thinks else min(limit, len(dumps(reply["content"])))
    input_rate, output_rate = dearest_rates(model, tokens)
    cost = usage["cost"]
    cost["output"] = max(cost["output"], output * output_rate)
    if usage.get("estimated") and not usage["cacheRead"] + usage["cacheWrite"]:
        cost["input"] = max(cost["input"], tokens * input_rate)
    cost["total"] = cost["input"] + cost["output"] + cost["cacheRead"] + cost["cacheWrite"]
    usage["estimated"] = True


def _preamble_of(request: Request) -> tuple[str, list[str]]:
    return request.system, [tool.name for tool in request.tools]


def _shortened(request: Request, excess: int) -> Request:
    """Cut the long texts that the model has not seen yet; the transcript keeps them whole."""
    messages: list[Any] = list(request.messages)
    seen = max(
        (i for i, m in enumerate(messages) if m["role"] == "assistant"), default=len(messages)
    )
    unseen = range(seen + 1, len(messages) - 1)  # the last one asks for the closing answer
    share = (_most_tokens([messages[i] for i in unseen]) - excess) // max(1, len(unseen)) - 100
    for index in unseen:
        text = text_of(messages[index]["content"])
        if _most_tokens([messages[index]]) > share:
            while text and len(dumps(text)) > share:
                text = text[: len(text) * 3 // 4]
            messages[index] = messages[index] | {"content": [text_block(text + _CUT_NOTE)]}
    return replace(request, messages=messages, memo={})
