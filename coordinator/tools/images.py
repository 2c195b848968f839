"""Which files a model can view. An image that a provider refuses would fail every later request."""

import base64
import struct
from contextlib import suppress

from coordinator.errors import UsageError
from coordinator.transcript.messages import ImageContent

MAX_IMAGE = 3_750_000
"""In base64 this is the 5 MB that the strictest provider takes."""
MAX_SIDE = 8000
_JPEG_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}


def image_type(head: bytes) -> str | None:
    """The media type of an image that models can view, from its first 12 bytes."""
    if head.startswith(b"\x89PNG\r\n\x1a\n"):
        return "image/png"
    if head.startswith(b"\xff\xd8\xff"):
        return "image/jpeg"
    if head.startswith((b"GIF87a", b"GIF89a")):
        return "image/gif"
    return "image/webp" if head.startswith(b"RIFF") and head[8:12] == b"WEBP" else None


def image_block(data: bytes, kind: str, name: str) -> ImageContent:
    """Raises UsageError for an image that is too large to send."""
    if len(data) > MAX_IMAGE or _longest_side(data, kind) > MAX_SIDE:
        raise UsageError(
            f"{name} is too large: an image may have {MAX_IMAGE:,} bytes and {MAX_SIDE} pixels "
            "a side. Use a smaller copy."
        )
    return {"type": "image", "data": base64.b64encode(data).decode(), "mimeType": kind}


def _longest_side(data: bytes, kind: str) -> int:
    """In pixels, or 0 if the header does not say."""
    sides: tuple[int, ...] = (0,)
    with suppress(struct.error, IndexError):
        if kind == "image/png" and data[12:16] == b"IHDR":
            sides = struct.unpack_from(">II", data, 16)
        elif kind == "image/gif":
            sides = struct.unpack_from("<HH", data, 6)
        elif kind == "image/jpeg":
            at = 2
            while data[at] == 0xFF and data[at + 1] not in _JPEG_FRAMES:
                at += 2 + int.from_bytes(data[at + 2 : at + 4])
            sides = struct.unpack_from(">HH", data, at + 5) if data[at] == 0xFF else sides
        elif data[12:16] == b"VP8X":
            sides = tuple(int.from_bytes(data[at : at + 3], "little") + 1 for at in (24, 27))
        elif data[12:16] == b"VP8L":
            (bits,) = struct.unpack_from("<I", data, 21)
            sides = (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
        elif data[12:16] == b"VP8 ":
            sides = tuple(side & 0x3FFF for side in struct.unpack_from("<HH", data, 26))
    return max(sides)
