"""From what a server offers and answers to what every provider accepts."""

import base64
import hashlib
import json
import re
from pathlib import Path

from coordinator.errors import UsageError
from coordinator.providers.wire.base import unpack
from coordinator.providers.wire.schemas import flattened
from coordinator.redaction import Secrets
from coordinator.tools.images import image_block, image_type
from coordinator.tools.output import head_of
from coordinator.tools.workspace import ToolResult, text_result
from coordinator.transcript.messages import ImageContent, Json

MAX_IMAGES = 8
_LONGEST_NAME = 64


def tool_name(server: str, tool: str, *, taken: bool = False) -> str:
    name = re.sub(r"[^A-Za-z0-9_-]", "_", f"mcp__{server}__{tool}")
    if len(name) <= _LONGEST_NAME and not taken:
        return name
    digest = hashlib.sha256(json.dumps([server, tool]).encode()).hexdigest()[:8]
    return f"{name[: _LONGEST_NAME - 9]}_{digest}"


def parameters(schema: Json) -> Json:
    """The server still checks a call against the whole schema."""
    return flattened({k: v for k, v in schema.items() if k != "$schema"})


def result_of(answer: Json, secrets: Secrets, scratch: Path) -> ToolResult:
    """`scratch` gets the whole of a text that is too long to show."""
    texts: list[str] = []
    images: list[ImageContent] = []
    for block in answer.get("content", ()):
        block = block.get("resource", block)
        kind = block.get("mimeType", "")
        if "text" in block:
            texts.append(block["text"])
        elif block.get("type") == "resource_link":
            texts.append(f"[Resource {block.get('name', '')}: {block.get('uri')}]")
        elif kind.startswith("image/") and len(images) < MAX_IMAGES:
            try:
                images.append(_image(block.get("data") or block.get("blob", "")))
            except (UsageError, ValueError) as error:
                texts.append(f"[An image was left out: {error}]")
        else:
            texts.append(f"[Content of type {kind or 'unknown'} was left out]")
    if "structuredContent" in answer and not _only_repeats(answer, texts):
        structured = secrets.redact_all(answer["structuredContent"])  # before it is escaped
        texts.append(json.dumps(structured, ensure_ascii=False))
    text = head_of(secrets.redact("\n".join(texts)), scratch)
    result = text_result(
        text if text.strip() else "(no text)", is_error=bool(answer.get("isError"))
    )
    result["content"] += images
    return result


def _only_repeats(answer: Json, texts: list[str]) -> bool:
    """Whether `structuredContent` says the same as the content, as it does for most servers."""
    if not answer.get("content"):
        return False
    parsed = [unpack(text) for text in texts]
    forms = [answer["content"], texts, parsed, *texts, *parsed]
    structured = answer["structuredContent"]
    if isinstance(structured, dict) and len(structured) == 1:  # such as {"result": ...}
        [inner] = structured.values()
        if inner is not None and inner in forms:
            return True
    return structured in forms


def _image(encoded: str) -> ImageContent:
    data = base64.b64decode(encoded)
    if not image_type(data[:12]):
        raise UsageError("it is not a PNG, JPEG, GIF or WebP")
    return image_block(data, "it")
