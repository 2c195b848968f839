"""Streams of OpenAI's Responses API."""

from __future__ import annotations

from typing import TYPE_CHECKING

from coordinator.providers.failures import read_failure
from coordinator.providers.reply import Part, ReplyBuilder
from coordinator.providers.wire.base import Decoder
from coordinator.providers.wire.endings import end_reply, refusal
from coordinator.providers.wire.openai_usage import count_usage
from coordinator.providers.wire.views import as_text, plain, view
from coordinator.transcript.codec import dumps
from coordinator.transcript.messages import Json

if TYPE_CHECKING:
    from openai.types.responses import (
        Response,
        ResponseOutputItem,
        ResponseStreamEvent,
        ResponseUsage,
    )


class ResponsesDecoder(Decoder):
    def __init__(self, builder: ReplyBuilder) -> None:
        super().__init__(builder)
        self._parts: dict[tuple[object, ...], Part] = {}
        self._refusal: Part | None = None

    def read(self, events: list[Json]) -> None:
        for event in events:
            if event.get("type") == "error" or event.get("error"):
                raise read_failure(event)
            self._event(view(event))

    def _event(self, event: ResponseStreamEvent) -> None:
        match event.type:
            case "response.output_text.delta":
                self._delta("message", event.output_index, event.item_id, event.delta)
            case "response.refusal.delta":
                self._delta("message", event.output_index, event.item_id, event.delta)
                self._refusal = self._find("message", event.output_index, event.item_id)
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                self._delta("reasoning", event.output_index, event.item_id, event.delta)
            case "response.function_call_arguments.delta":
                self._delta("function_call", event.output_index, event.item_id, event.delta)
            case "response.output_item.added":
                self._open(event.item, event.output_index)
            case "response.output_item.done":
                self._done(event.item, event.output_index)
            case "response.reasoning_summary_part.added":
                part = self._find("reasoning", event.output_index, event.item_id)
                if part and part.pieces:
                    self.builder.add(part, "\n\n")
            case "response.created":
                self.builder.response_id = event.response.id
                self.builder.served_by(event.response.service_tier)
            case "response.completed" | "response.incomplete" | "response.failed":
                self._finish(event.type, event.response)

    def _delta(self, item_type: str, index: int, id: str, piece: str) -> None:
        part = self._find(item_type, index, id) or self._open(
            view({"type": item_type, "id": id}), index
        )
        if part and piece:
            self.builder.add(part, as_text(piece))

    def _find(self, item_type: str, index: int, id: str | None) -> Part | None:
        """Servers differ in which of the index and the item's ID they send, and keep steady."""
        parts = self._parts
        found = parts.get((item_type, index, id)) or parts.get((item_type, None, id))
        return found or parts.get((item_type, index, None))

    def _open(self, item: ResponseOutputItem, index: int) -> Part | None:
        if item.type == "function_call":
            part = self.builder.open_call(item.call_id, item.name)
        elif item.type in ("message", "reasoning"):
            part = self.builder.open("text" if item.type == "message" else "thinking")
        else:
            return None
        for place in (index, None):
            for id in (_id_of(item), None):
                self._parts[item.type, place, id] = part
        return part

    def _done(self, item: ResponseOutputItem, index: int) -> None:
        part = self._find(item.type, index, _id_of(item))
        if part is None or part.closed:
            part = self._open(item, index)
        if part is None:
            return
        whole = ""
        if item.type == "function_call":
            whole = as_text(item.arguments)
            part.block["name"] = part.block["name"] or item.name or ""
            if whole and part.pieces:
                part.pieces[:] = [whole]
            if item.id:
                part.block["thoughtSignature"] = item.id
        elif item.type == "reasoning":
            whole = "\n\n".join(p.text or "" for p in item.summary or item.content or ())
            part.block["thinkingSignature"] = dumps(plain(item)).decode()
        elif item.type == "message":
            texts = (p.refusal if p.type == "refusal" else p.text for p in item.content or ())
            whole = "\n\n".join(text or "" for text in texts)
            if any(p.type == "refusal" for p in item.content or ()):
                self._refusal = part
            labels = {"v": 1, "id": item.id, "phase": item.phase}
            part.block["textSignature"] = dumps({k: v for k, v in labels.items() if v}).decode()
        if whole and not part.pieces:
            self.builder.add(part, whole)
        self.builder.close(part)
        part.closed = True

    def _count(self, usage: ResponseUsage) -> None:
        input = usage.input_tokens, usage.input_tokens_details
        output = usage.output_tokens, usage.output_tokens_details
        count_usage(self.builder, usage, input, output)

    def _finish(self, kind: str, response: Response) -> None:
        builder = self.builder
        if usage := response.usage:
            self._count(usage)
        builder.served_by(response.service_tier)
        if kind == "response.failed" or response.error:
            if builder.output:  # the count is final, so a cap need not assume the worst
                builder.stop, builder.ended = "stop", True
            raise read_failure(plain(response).get("error") or {"message": "The response failed"})
        if not builder.parts:
            for index, item in enumerate(response.output or ()):
                self._done(item, index)
        self._keep_encrypted_reasoning(response)
        if self._refusal:
            builder.stop_with(refusal("".join(self._refusal.pieces)))
        reason = response.incomplete_details and response.incomplete_details.reason
        usual = "length" if kind == "response.incomplete" else "stop"
        end_reply(builder, as_text(reason) or usual)
        builder.ended = True

    def _keep_encrypted_reasoning(self, response: Response) -> None:
        """Keep each reasoning item's `encrypted_content`, which may come only in the last event."""
        for index, item in enumerate(response.output or ()):
            if item.type == "reasoning" and item.encrypted_content:
                part = self._find(item.type, index, item.id)
                if part and item.encrypted_content not in part.block.get("thinkingSignature", ""):
                    part.block["thinkingSignature"] = dumps(plain(item)).decode()


def _id_of(item: ResponseOutputItem) -> str | None:
    return item.id or (item.call_id if item.type == "function_call" else None)
