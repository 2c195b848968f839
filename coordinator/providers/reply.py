"""A reply while it streams: its blocks, its token counts and the events that announce them."""

import math
import os
from collections.abc import Container, Mapping
from typing import Any, Literal, cast

from coordinator.providers.estimate import BYTES_PER_TOKEN
from coordinator.providers.failures import Failure
from coordinator.providers.model import FREE
from coordinator.providers.request import Request
from coordinator.transcript.codec import dumps, loads, mend_surrogates
from coordinator.transcript.messages import (
    AssistantContent,
    AssistantMessage,
    Cost,
    Json,
    StopReason,
    Usage,
    now_ms,
)
from coordinator.transcript.usage import empty_usage

Kind = Literal["text", "thinking", "toolcall"]
_CUT_OFF = "The reply reached its output limit before these arguments were complete"


class Part:
    """One content block. Its pieces are joined once, which keeps long blocks linear."""

    __slots__ = ("block", "closed", "half", "index", "kind", "pieces")

    def __init__(self, kind: Kind, index: int, block: Json) -> None:
        self.kind, self.index, self.block = kind, index, block
        self.pieces: list[str] = []
        self.closed = False
        self.half = ""


class ReplyBuilder:
    def __init__(self, request: Request) -> None:
        self.model = request.model
        self.parts: list[Part] = []
        self.size = 0
        """Grows with every piece of content, and not with keep-alives."""
        self.stop: Literal["stop", "length"] | None = None
        self.failure: Failure | None = None
        self.ended = False
        """The server has sent its last event."""
        self.response_id: str | None = None
        self.input = self.output = self.cache_read = self.cache_write = self.reasoning = 0
        self.output_counted = False
        self.exact = False
        """Even a count of zero is meant, where from a server it means "not counted"."""
        self.sent = False
        """The provider may be charging for this request."""
        self.billed: float | None = None
        """The dollars that the provider says it charges."""
        asked = self.model.service_tier_at(request.thinking)
        # A server that names no tier may have ignored the request for a cheaper one.
        self._service_tier = "" if asked == "flex" else asked
        self.headers: Mapping[str, str] = {}
        self.input_estimate = 0
        self.limit = 0
        self.earlier_ids: Container[str] = ()
        self._ids: set[str] = set()
        self._listener = request.on_stream
        self._usage_so_far: Usage | None = None
        self._timestamp = now_ms()

    @property
    def begun(self) -> bool:
        return bool(self.size or self.input or self.cache_read or self.cache_write)

    def open(self, kind: Literal["text", "thinking"]) -> Part:
        return self._open(kind, {"type": kind, kind: ""})

    def open_call(self, id: object, name: object) -> Part:
        if not id or not isinstance(id, str) or id in self._ids or id in self.earlier_ids:
            id = f"call_{os.urandom(12).hex()}"
        self._ids.add(id)
        name = str(name or "")
        block = {"type": "toolCall", "id": id, "name": name, "arguments": {}}
        return self._open("toolcall", block, id=id, toolName=name)

    def add(self, part: Part, piece: str) -> None:
        part.pieces.append(piece)
        self.size += len(piece)
        if self._listener is None:
            return
        if part.half or not piece.isascii():
            # The first half of a surrogate pair waits for the second.
            piece = part.half + piece
            part.half = piece[-1] if "\ud800" <= piece[-1:] <= "\udbff" else ""
            piece = mend_surrogates(piece.removesuffix(part.half))
        if piece:
            self._emit({"type": f"{part.kind}_delta", "contentIndex": part.index, "delta": piece})

    def close(self, part: Part) -> None:
        """End a text or thinking block. Calls end with the reply, whose stop reason they need."""
        if part.closed or part.kind == "toolcall":
            return
        part.closed = True
        text = part.block[part.kind] = _joined(part)
        if self._listener:
            self._emit({"type": f"{part.kind}_end", "contentIndex": part.index, "content": text})

    def count(self, **tokens: object) -> None:
        """Take the provider's running totals. One that is absent or malformed changes nothing."""
        for name, value in tokens.items():
            if type(value) is int and value >= 0:
                setattr(self, name, value)
        self._usage_so_far = None

    def bill(self, *dollars: object) -> None:
        """Take the provider's own figure for the cost, in parts, unless one is malformed."""
        parts = [part for part in dollars if isinstance(part, int | float) and 0 <= part < math.inf]
        if len(parts) == len(dollars):
            self.billed, self._usage_so_far = sum(parts), None

    def served_by(self, service_tier: object) -> None:
        """Take the tier that the provider names. The reply is billed at that tier's rates."""
        if isinstance(service_tier, str) and service_tier not in ("", "auto"):
            self._service_tier, self._usage_so_far = service_tier, None
            self.model.served_tiers.add(service_tier)

    def waive(self, failure: Failure) -> bool:
        """Count nothing if the provider refused before any output. Returns whether it did."""
        if not failure.refused or self.size or self.billed or (self.output_counted and self.output):
            return False
        self.count(input=0, output=0, cache_read=0, cache_write=0)
        self.sent = self.ended = self.output_counted = False
        self.response_id = self.billed = None
        return True

    def stop_with(self, failure: Failure) -> None:
        """The provider has ended the reply as unusable. Read on: its count may follow."""
        self.failure = self.failure or failure
        self.stop = "stop"

    def finish(self) -> AssistantMessage:
        if self.failure:
            raise self.failure
        self.model.served_tiers.add(self._service_tier)
        reason: StopReason = self.stop or "stop"
        for part in self.parts:
            self.close(part)
            if part.kind == "toolcall":
                cut = self.stop == "length" and part is self.parts[-1]
                _read_arguments(part, cut)
                reason = "toolUse" if reason == "stop" else reason
                if self._listener:
                    call = part.block
                    self._emit(
                        {"type": "toolcall_end", "contentIndex": part.index, "toolCall": call}
                    )
        return self._message(reason)

    def abandon(self, failure: Failure | None = None) -> AssistantMessage:
        """What has arrived, as a failed reply or, with no failure, an aborted one."""
        self._listener = None
        if failure:
            self.waive(failure)
        for part in self.parts:
            self.close(part)
            if part.kind == "toolcall":
                _read_arguments(part, cut=False)
        message = self._message("error" if failure else "aborted")
        believable = self.output or self.exact or not self.size
        if self.stop and self.ended and self.output_counted and believable:
            message["counted"] = True
        return message

    def _open(self, kind: Kind, block: Json, **fields: str) -> Part:
        part = Part(kind, len(self.parts), block)
        self.parts.append(part)
        self.size += 1
        if self._listener:
            self._emit({"type": f"{kind}_start", "contentIndex": part.index, **fields})
        return part

    def _emit(self, event: Any) -> None:
        if self._usage_so_far is None:
            self._usage_so_far = self._usage(self.input, self.output)
        if self._listener:
            self._listener(event, self._usage_so_far)

    def _usage(self, input: int, output: int) -> Usage:
        read, written = self.cache_read, self.cache_write
        total = input + output + read + written
        if not total and not self.billed:
            return empty_usage()
        price = self.model.price
        usage: Usage = {
            "input": input,
            "output": output,
            "cacheRead": read,
            "cacheWrite": written,
            "totalTokens": total,
            "cost": (price or FREE).on(self._service_tier).cost(input, output, read, written),
        }
        if self.reasoning:
            usage["reasoning"] = self.reasoning
        if self.billed is not None:
            _scale(usage["cost"], self.billed)
            usage["billed"] = True
        elif price is None:
            usage["unpriced"] = True
        return usage

    def _message(self, reason: StopReason) -> AssistantMessage:
        input, output = self.input, self.output
        no_input = self.sent and not (input or self.cache_read or self.cache_write)
        no_output = self.size > 0 and not (self.output_counted and output)
        if self.exact:
            no_input = no_output = False
        if no_input:
            input = self.input_estimate
        if no_output:
            output = max(output, min(-(-self.size // BYTES_PER_TOKEN), self.limit))
        usage = self._usage(input, output)
        if (no_input or no_output) and self.billed is None:
            usage["estimated"] = True
        message: AssistantMessage = {
            "role": "assistant",
            "content": cast(list[AssistantContent], [part.block for part in self.parts]),
            "api": self.model.api,
            "provider": self.model.provider,
            "model": self.model.id,
            "usage": usage,
            "stopReason": reason,
            "timestamp": self._timestamp,
        }
        if isinstance(self.response_id, str):
            message["responseId"] = self.response_id
        return message


def _scale(cost: Cost, total: float) -> None:
    """Make the parts add up to the provider's total. With no price, all of it counts as output."""
    factor = total / cost["total"] if cost["total"] else 0
    for kind in ("input", "cacheRead", "cacheWrite"):
        cost[kind] *= factor
    cost["output"] = cost["output"] * factor if cost["total"] else total
    cost["total"] = total


def _joined(part: Part) -> str:
    text = "".join(part.pieces)
    return text if text.isascii() else mend_surrogates(text)


def _read_arguments(part: Part, cut: bool) -> None:
    text = _joined(part).strip()
    try:
        # Encoding once more replaces lone surrogates, which no tool could write to a file.
        arguments = loads(dumps(loads(text))) if text or cut else None
    except (ValueError, RecursionError) as error:
        problem = _CUT_OFF if cut else f"The arguments are not complete, valid JSON: {error}"
        part.block["argumentsError"] = problem
        return
    if isinstance(arguments, dict):
        part.block["arguments"] = arguments
    elif arguments is not None:
        part.block["argumentsError"] = "The arguments must be a JSON object"
