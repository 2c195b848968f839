"""Reads which part of a request a provider refused, and proposes how to do without it."""

import base64
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from coordinator.providers.images import fit_image
from coordinator.providers.model import RESPONSES
from coordinator.providers.wire.encoding import PromptHead
from coordinator.providers.wire.repairs import Repairs, image_key, listed, thinking_key
from coordinator.providers.wire.schemas import plain
from coordinator.text import counted
from coordinator.transcript.messages import Content, ImageContent, Json, ModelMessage, text_block

_LEFT_OUT = text_block("(an image was left out here, because the provider refused it)")
_SMALLEST_REPLY, _USEFUL_REPLY = 256, 4096
_LIMIT_FIELDS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_UNKNOWN = (
    r"unsupported|not support|unknown|unrecogni[sz]ed|unexpected|not (permitted|allowed|enabled)"
    r"|extra (inputs|fields)|extraneous|additional properties"
)
_NO_IMAGES = (
    r"(not|n't|no endpoints found that) support\w* (image|vision|multi-?modal)(?! (type|format))"
    r"|image(_url| inputs?|s) (is|are) (not|only) supported|not a multi-?modal|required for image"
    r"|unknown variant .image_url"
)
_THINKING = (
    r"signature|encrypted.content|thinking\W+(or \W?redacted_thinking\W+)?block"
    r"|reasoning_details|\brs_\w+|type .reasoning"
)
_NOT_THE_REQUEST = r"api.key|credit|billing|quota|usage limit|model.{0,60}not (found|exist)"
# The words of a refusal, the `compat` field that cures it, its value, and what that means.
_COMPAT: tuple[tuple[str, str, object, str], ...] = (
    (r"use .max_completion_tokens", "maxTokensField", "max_completion_tokens", ""),
    (
        rf"(?=.*max_completion_tokens)(?!.*max_tokens).*({_UNKNOWN})",
        "maxTokensField",
        "max_tokens",
        "",
    ),
    (r"thinking.type.enabled.{0,40}not supported", "forceAdaptiveThinking", True, ""),
    (r"adaptive.{0,60}(not supported|does not match)", "forceAdaptiveThinking", False, ""),
    (r"eager_input_streaming", "supportsEagerToolInputStreaming", False, ""),
    (r"prompt_cache_breakpoint", "supportsExplicitPromptCacheMode", False, ""),
    (r"cache_control", "cacheControlFormat", "none", "no cache breakpoints are sent"),
    (r"\bdeveloper\b|unexpected message role", "supportsDeveloperRole", False, ""),
    (r"missing.{0,20}thought.signature", "requiresThoughtSignature", True, ""),
    (
        r"missing .?reasoning_content|reasoning_content.{0,40}(missing|must be passed)",
        "requiresReasoningContentOnAssistantMessages",
        True,
        "",
    ),
    (
        rf"(?=.*messages)(?=.*reasoning).*({_UNKNOWN})",
        "supportsThinkingReplay",
        False,
        "earlier thinking is left out",
    ),
    (r"tool.call.id.{0,120}length (of )?9", "requiresShortToolCallIds", True, ""),
    (
        r"role .user. after role .tool|roles must alternate",
        "requiresAssistantAfterToolResult",
        True,
        "",
    ),
    (r"content.{0,80}\b(null|nil)\b", "requiresNonNullAssistantContent", True, ""),
)


class Proposal(NamedTuple):
    change: Repairs
    effect: str


class RefusedRequest:
    """One refused request. Only a part that the provider names is changed.

    A proposal is kept only if the next try is accepted.
    """

    def __init__(
        self,
        message: str,
        status: int | None,
        head: PromptHead,
        messages: Sequence[ModelMessage],
        options: Json,
    ) -> None:
        self._message, self._text, self._status = message, message[:4000].lower(), status
        if self._text.startswith(("<!doctype", "<html")):
            self._text = ""  # a proxy's page says nothing about the request
        self._head, self._repairs = head, head.repairs
        self._messages, self._options = messages, options

    def output_limit(self, asked: int) -> tuple[int, float] | None:
        """A lower limit that the provider names, and for how many seconds it will hold."""
        text = re.sub(r"(?<=\d),(?=\d{3}\b)|https?://\S+", "", self._text)
        if match := re.search(r"can only afford (\d+)", text):
            limit, seconds, least = int(match[1]), 300.0, _SMALLEST_REPLY  # until a top-up
        elif "context" in text:
            window = re.search(r"(?:context length (?:is|of)|\d >) (\d+)", text)
            used = re.search(
                r"(\d+) (?:in the messages|input tokens|tokens from the input|\+ \d+ >)", text
            )
            if not (window and used):
                return None
            limit, seconds, least = int(window[1]) - int(used[1]), 0, _USEFUL_REPLY
        elif re.search(r"max\w*[_ ]?tokens|(output|completion) tokens|maximum tokens", text):
            numbers = map(int, re.findall(r"(?<![\w.-])\d{4,7}(?![\w-])", text))  # not a status
            limit = max((n for n in numbers if n < asked), default=0) - ("exclusive" in text)
            seconds, least = float("inf"), _SMALLEST_REPLY
            if "budget_tokens" in text:
                return None
        else:
            return None
        return (limit, seconds) if least <= limit < asked else None

    def proposal(self) -> Proposal | None:
        """May decode images: call it in a worker thread."""
        for proposal in self._proposals():
            if proposal and self._repairs.plus(proposal.change) is not self._repairs:
                return proposal
        return None

    def _says(self, pattern: str) -> bool:
        return bool(re.search(pattern, self._text, re.DOTALL))

    def _proposals(self) -> Iterator[Proposal | None]:
        if self._status == 413 or self._says(r"too many images|at most \d+ image|images? per"):
            images = self._images(self._messages)
            yield self._fitted_images()
            yield self._without_images(images[: len(images) // 2])
        if self._status == 413:
            return
        yield self._named_tool()
        compat = self._head.encoder.model.compat
        for words, name, value, effect in _COMPAT:
            if compat.get(name) != value and name not in self._repairs.compat and self._says(words):
                effect = (
                    effect or f'requests now follow "compat": {{"{name}": {json.dumps(value)}}}'
                )
                yield Proposal(Repairs(compat={name: value}), effect)
        if self._says(_THINKING):
            yield self._without_thinking()
        if self._says(_NO_IMAGES) and self._images(self._messages):
            yield Proposal(Repairs(compat={"supportsImages": False}), "images are left out")
        if self._says(r"image|media.type"):
            yield from self._image_steps()
        if self._status not in (400, 422, None) or self._says(_NOT_THE_REQUEST):
            return
        yield self._named_field()
        if self._says(r"schema|function.declarations"):
            yield self._plain_tools([tool.name for tool in self._head.offered.specs])

    def _named_field(self) -> Proposal | None:
        # Without these a request could pass its cap, or go where the user did not allow it.
        kept = {*_LIMIT_FIELDS, "provider", "type", "budget_tokens"}
        if self._head.model.api == RESPONSES:
            kept.add("store")
        text = self._text.replace("summaries", "summary").replace(
            "reasoning is mandatory", "reasoning unsupported"
        )
        if not re.search(rf"{_UNKNOWN}|invalid|must be|deprecated|only", text):
            return None
        inner = [
            (key, f"{name}.{key}")
            for name, value in self._options.items()
            if isinstance(value, dict) and name not in kept
            for key in value
        ]
        for word, field in (*inner, *((name, name) for name in self._options)):
            if word not in kept and re.search(
                rf"\b{re.escape(word).replace('_', '[_ ]?')}\b", text
            ):
                return Proposal(Repairs(fields=frozenset([field])), f"{field} is no longer sent")
        return None

    def _named_tool(self) -> Proposal | None:
        names = [tool.name for tool in self._head.offered.specs]
        most = re.search(
            r"tools.{0,80}?maximum (?:length|number of items is|is) (\d+)"
            r"|(?:at most|maximum of) (\d+) (?:tools|function)",
            self._text,
        )
        if most and 0 < (count := int(most[1] or most[2])) < len(names):
            return Proposal(Repairs(compat={"maxTools": count}), f"{count} tools are sent")
        if self._says("eager_input_streaming"):
            return None
        index = re.search(r"function_declarations\[(\d+)", self._text) or re.search(
            r"\btools[.\[](\d+)", self._text
        )
        quoted = re.search(
            r"(?:schema|parameters) for (?:function|tool) \W?([\w-]+)", self._message
        )
        name = quoted[1] if quoted else None
        if name not in names and index and int(index[1]) < len(names):
            name = names[int(index[1])]
        if name is None or name not in names:
            return None
        # A server that has refused a few will refuse more, and each costs a request.
        many = len(self._repairs.plain_tools) >= 3
        if self._plain_tools([name]):
            return self._plain_tools(names if many else [name])
        if all("__" not in n for n in (name, *self._repairs.dropped_tools)) and (
            self._repairs.dropped_tools or len(names) == 1
        ):
            return None  # an agent that has lost its own tools would only pretend to work
        return Proposal(Repairs(dropped_tools=frozenset([name])), f"the tool {name} is left out")

    def _plain_tools(self, names: Sequence[str]) -> Proposal | None:
        specs = self._head.offered.specs
        changed = [t.name for t in specs if t.name in names and plain(t.parameters) != t.parameters]
        effect = f"a simpler schema is sent for {listed(changed)}"
        return Proposal(Repairs(plain_tools=frozenset(changed)), effect) if changed else None

    def _without_thinking(self) -> Proposal:
        keys = frozenset(
            thinking_key(block)
            for block in _blocks(self._messages)
            if block["type"] == "thinking" or "thoughtSignature" in block
        )
        return Proposal(Repairs(thinking=keys), "earlier thinking is left out")

    def _image_steps(self) -> Iterator[Proposal | None]:
        yield self._fitted_images()
        replies = (i for i, message in enumerate(self._messages) if message["role"] == "assistant")
        yield self._without_images(self._images(self._messages[max(replies, default=0) :]))
        yield self._without_images(self._images(self._messages))

    def _images(self, messages: Sequence[ModelMessage]) -> list[ImageContent]:
        """Those that were sent, as the transcript holds them."""
        return [
            block
            for block in (_blocks(messages) if self._head.sees_images else ())
            if block["type"] == "image" and self._repairs.images.get(image_key(block)) != _LEFT_OUT
        ]

    def _without_images(self, images: Sequence[ImageContent]) -> Proposal:
        change = Repairs(images=dict.fromkeys(map(image_key, images), _LEFT_OUT))
        return Proposal(change, f"it gets a note in place of {counted(len(images), 'image')}")

    def _fitted_images(self) -> Proposal:
        """Tools check their images, but extensions, programs and older sessions may not have."""
        changed: dict[int, Content] = {}
        for image in self._images(self._messages):
            try:
                fitted = fit_image(base64.b64decode(image["data"]))
            except ValueError:
                changed[image_key(image)] = _LEFT_OUT
            else:
                if (fitted["data"], fitted["mimeType"]) != (image["data"], image["mimeType"]):
                    changed[image_key(image)] = fitted
        effect = f"it gets a smaller copy or a note in place of {counted(len(changed), 'image')}"
        return Proposal(Repairs(images=changed), effect)


def _blocks(messages: Sequence[ModelMessage]) -> Iterator[Any]:
    for message in messages:
        if not isinstance(message["content"], str):
            yield from message["content"]
