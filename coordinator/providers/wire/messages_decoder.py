"""Streams of Anthropic's Messages API."""

from __future__ import annotations

from typing import TYPE_CHECKING

from coordinator.providers.failures import read_failure
from coordinator.providers.model import US_ONLY
from coordinator.providers.reply import Part, ReplyBuilder
from coordinator.providers.wire.base import Decoder
from coordinator.providers.wire.endings import end_reply, refusal
from coordinator.providers.wire.views import as_text, view
from coordinator.transcript.messages import Json

if TYPE_CHECKING:
    from anthropic.types import (
        ContentBlock,
        MessageDeltaUsage,
        RawContentBlockDelta,
        RawMessageStreamEvent,
        Usage,
    )
    from anthropic.types.raw_message_delta_event import Delta

_FREE_REFUSALS = (None, "cyber", "cryptanalysis", "general_harms")
"""The categories in which Anthropic does not bill a refusal that comes before any output."""


class MessagesDecoder(Decoder):
    def __init__(self, builder: ReplyBuilder) -> None:
        super().__init__(builder)
        self._parts: dict[object, Part] = {}
        self._whole_input: dict[Part, str] = {}

    def read(self, events: list[Json]) -> None:
        builder, parts = self.builder, self._parts
        for event in events:
            delta = event.get("delta")
            # Most events are text for an open block, so they are spared a view.
            if delta and (text := delta.get("text")) and (part := parts.get(event.get("index"))):
                builder.add(part, text)
            elif event.get("type") == "error" or event.get("error"):
                raise read_failure(event)
            else:
                self._event(view(event))

    def _event(self, event: RawMessageStreamEvent) -> None:
        builder = self.builder
        match event.type:
            case "content_block_delta":
                self._delta(event.index, event.delta)
            case "content_block_start":
                self._start(event.index, event.content_block)
            case "content_block_stop":
                if part := self._parts.get(event.index):
                    builder.close(part)
            case "message_start":
                message = event.message
                builder.response_id = message.id
                if opening := message.usage:
                    self._count(opening)
                    builder.served_by(_service_tier(opening))
            case "message_delta":
                if usage := event.usage:
                    self._count(usage)
                    builder.output_counted |= bool(usage.output_tokens)
                if delta := event.delta:
                    self._finish(delta)
            case "message_stop":
                builder.ended = True

    def _start(self, index: int, block: ContentBlock) -> None:
        builder = self.builder
        match block.type:
            case "tool_use":
                part = builder.open_call(block.id, block.name)
                self._whole_input[part] = as_text(block.input)
            case "text":
                part = builder.open("text")
                self._add(part, block.text)
            case "thinking":
                part = builder.open("thinking")
                self._add(part, block.thinking)
                _sign(part, block.signature)
            case "redacted_thinking":
                part = builder.open("thinking")
                part.block.update(thinkingSignature=block.data, redacted=True)
            case _:
                return
        self._parts[index] = part

    def _delta(self, index: int, delta: RawContentBlockDelta) -> None:
        if index not in self._parts:  # some compatible servers start no block for their text
            self._start(index, view({"type": delta.type.removesuffix("_delta")}))
        if not (part := self._parts.get(index)):
            return
        match delta.type:
            case "text_delta":
                self._add(part, delta.text)
            case "thinking_delta":
                self._add(part, delta.thinking)
            case "input_json_delta":
                self._add(part, delta.partial_json)
            case "signature_delta":
                _sign(part, delta.signature)

    def _add(self, part: Part, piece: str) -> None:
        if piece:
            self.builder.add(part, as_text(piece))

    def _count(self, usage: Usage | MessageDeltaUsage) -> None:
        read, written = usage.cache_read_input_tokens, usage.cache_creation_input_tokens
        details = usage.output_tokens_details
        # A gateway's closing event may hold zeros for what its opening event counted.
        self.builder.count(
            input=usage.input_tokens if read or written else usage.input_tokens or None,
            output=usage.output_tokens,
            cache_read=read or None,
            cache_write=written or None,
            reasoning=details and details.thinking_tokens,
        )

    def _finish(self, delta: Delta) -> None:
        if delta.stop_reason == "refusal":
            self._refuse(delta)
        elif delta.stop_reason:
            end_reply(self.builder, as_text(delta.stop_reason))
            for part, arguments in self._whole_input.items():
                if not part.pieces:
                    self._add(part, arguments)

    def _refuse(self, delta: Delta) -> None:
        builder, details = self.builder, delta.stop_details
        builder.stop_with(refusal(details.explanation if details else None))
        if builder.output or any(part.pieces for part in builder.parts):
            return
        if builder.input or builder.cache_read or builder.cache_write:
            builder.exact = builder.output_counted = True
        if details and details.category in _FREE_REFUSALS:
            builder.bill(0)


def _service_tier(usage: Usage) -> str:
    """The tier's name in `Price.service_tiers`. Anthropic's own `service_tier` changes no rate."""
    words = []
    if usage.speed == "fast":
        words.append("fast")
    if usage.inference_geo == "us":
        words.append(US_ONLY)
    return " ".join(words)


def _sign(part: Part, signature: str) -> None:
    if signature:
        part.block["thinkingSignature"] = part.block.get("thinkingSignature", "") + signature
