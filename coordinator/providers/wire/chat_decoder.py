"""Streams of chat completions, with the liberties that compatible servers take."""

from __future__ import annotations

from typing import TYPE_CHECKING

from coordinator.providers.failures import read_failure
from coordinator.providers.reply import Part, ReplyBuilder
from coordinator.providers.wire.base import Decoder, unpack
from coordinator.providers.wire.endings import end_reply, known_failure, refusal
from coordinator.providers.wire.openai_usage import count_usage
from coordinator.providers.wire.sse import DONE
from coordinator.providers.wire.views import as_text, plain, view
from coordinator.transcript.codec import dumps
from coordinator.transcript.messages import Json

if TYPE_CHECKING:
    from openai.types import CompletionUsage
    from openai.types.chat import ChatCompletionChunk
    from openai.types.chat.chat_completion_chunk import ChoiceDelta, ChoiceDeltaToolCall

REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_text")


class ChatDecoder(Decoder):
    def __init__(self, builder: ReplyBuilder) -> None:
        super().__init__(builder)
        self._text: Part | None = None
        self._thinking: Part | None = None
        self._details: list[Json] = []
        self._refused = False
        self._calls: dict[tuple[object, object], Part] = {}

    def read(self, events: list[Json]) -> None:
        builder = self.builder
        builder.response_id = builder.response_id or events[0].get("id")
        for event in events:
            if self._text and (text := _only_text(event)):
                builder.add(self._text, text)
            elif event is DONE:
                self._end()
            else:
                chunk: ChatCompletionChunk = view(event)
                builder.served_by(chunk.service_tier)
                if usage := chunk.usage:
                    self._count(usage)
                if event.get("error") or event.get("object") == "error":
                    raise read_failure(event)
                for choice in (chunk.choices or ())[:1]:
                    if delta := choice.delta:
                        self._delta(delta)
                    if reason := choice.finish_reason:
                        self._finish(as_text(reason), plain(choice))

    def _delta(self, delta: ChoiceDelta) -> None:
        fields = plain(delta)
        self._reasoning(fields)
        self._refused |= bool(delta.refusal)
        if type(fields.get("content")) is list:
            self._chunks(fields["content"])
        elif text := delta.content or delta.refusal:
            self._text = self._text or self.builder.open("text")
            self.builder.add(self._text, as_text(text))
        for fragment in delta.tool_calls or ():
            self._call(fragment)

    def _count(self, usage: CompletionUsage) -> None:
        input = usage.prompt_tokens, usage.prompt_tokens_details
        output = usage.completion_tokens, usage.completion_tokens_details
        count_usage(self.builder, usage, input, output)

    def _end(self) -> None:
        self.builder.ended = True
        if not self.builder.stop and self.builder.model.compat.get("supportsFinishReason") is False:
            self._finish("stop", {})

    def _finish(self, reason: str, choice: Json) -> None:
        if choice.get("error"):
            raise read_failure(choice)
        if self._refused:
            self.builder.stop_with(refusal("".join(self._text.pieces) if self._text else None))
        # OpenRouter may say "stop" where the vendor's own reason is a failure.
        if failure := known_failure(as_text(choice.get("native_finish_reason"))):
            self.builder.stop_with(failure)
        end_reply(self.builder, reason)
        if self._details:
            for detail in self._details:
                for field in ("text", "summary"):
                    if isinstance(detail.get(field), list):
                        detail[field] = "".join(detail[field])
            self._thought().block["thinkingSignature"] = dumps(self._details).decode()

    def _thought(self) -> Part:
        self._thinking = self._thinking or self.builder.open("thinking")
        return self._thinking

    def _reasoning(self, delta: Json) -> None:
        for field in REASONING_FIELDS:
            if text := delta.get(field):
                part = self._thought()
                part.block.setdefault("thinkingSignature", field)  # where to send it back
                self.builder.add(part, as_text(text))
                break
        for detail in delta.get("reasoning_details") or ():
            self._detail(detail)

    def _detail(self, detail: Json) -> None:
        """OpenRouter streams a signed reasoning block in pieces, and wants it back whole."""
        last = self._details[-1] if self._details else None
        same = last and all(last.get(name) == detail.get(name) for name in ("type", "index"))
        if last is None or not same or "data" in detail or last.get("signature"):
            last = {}
            self._details.append(last)
        for name, value in detail.items():
            if name in ("text", "summary"):
                last.setdefault(name, []).append(value or "")
            elif value is not None:
                last[name] = value

    def _chunks(self, chunks: list[Json]) -> None:
        """Mistral's reasoning models send content as a list of typed chunks."""
        for chunk in chunks:
            for inner in chunk.get("thinking") or ():
                self.builder.add(self._thought(), inner.get("text") or "")
            if text := chunk.get("text"):
                self._text = self._text or self.builder.open("text")
                self.builder.add(self._text, text)

    def _call(self, fragment: ChoiceDeltaToolCall) -> None:
        """Neither `index` nor `id` alone tells calls apart: servers repeat and omit both."""
        index, id, function = fragment.index, fragment.id or None, fragment.function
        name, arguments = (function.name, as_text(function.arguments)) if function else (None, "")
        call = self._calls.get((index, id))
        if call is None and not (id and name):
            call = self._calls.get((index, None))
        if call is None and not (id or name or arguments):
            return
        if call is None or _starts_another(call, name, arguments):
            call = self.builder.open_call(id, name or (call and call.block["name"]))
        for key in ((index, id), (index, None), (None, id), (None, None)):
            self._calls[key] = call
        if name:
            call.block["name"] = str(name)
        if arguments:
            self.builder.add(call, arguments)
        google = (plain(fragment).get("extra_content") or {}).get("google")
        if google and google.get("thought_signature"):
            call.block["thoughtSignature"] = google["thought_signature"]


def _only_text(event: Json) -> str | None:
    """The text of an event that holds nothing else. Most do, so they are spared a view."""
    try:
        choice = event["choices"][0]
        delta = choice["delta"]
        text = delta["content"]
    except (LookupError, TypeError):
        return None
    if len(delta) > 1 + ("role" in delta) or choice.get("finish_reason"):
        return None
    failed = "error" in event or event.get("object") == "error"
    return None if failed or event.get("usage") or type(text) is not str else text


def _starts_another(call: Part, name: str | None, arguments: str) -> bool:
    if name and call.block["name"] and name != call.block["name"]:
        return True
    if not call.pieces or not call.pieces[-1].rstrip().endswith("}"):
        return False
    opens = arguments.lstrip().startswith("{")
    # Without a name, "}{" is far likelier to lie inside a string, and parsing there is quadratic.
    worth_parsing = name or len(call.pieces) < 1000
    return bool(opens and worth_parsing and unpack("".join(call.pieces)) is not None)
