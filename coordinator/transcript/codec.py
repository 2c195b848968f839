"""JSON as bytes, for transcripts, requests and protocols."""

import json
from typing import Any

import orjson

from coordinator.transcript.messages import Json


def dumps(value: object) -> bytes:
    try:
        return orjson.dumps(value)
    except orjson.JSONEncodeError:
        # orjson refuses lone surrogates and integers beyond 64 bits, which JSON allows.
        text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
        return mend_surrogates(text).encode()


def loads(data: bytes | str) -> Any:
    """Raises ValueError for anything that is not JSON."""
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError:
        try:
            return json.loads(data)  # accepts the escaped lone surrogates that JavaScript writes
        except RecursionError:
            raise ValueError("JSON nested too deeply") from None


def mend_surrogates(text: str) -> str:
    """Join surrogate pairs and replace lone surrogates with U+FFFD."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def merged(base: Json, changes: Json) -> Json:
    """Objects merge key by key; any other value replaces the one before it."""
    result = dict(base)
    for key, value in changes.items():
        both = isinstance(value, dict) and isinstance(base.get(key), dict)
        result[key] = merged(base[key], value) if both else value
    return result
