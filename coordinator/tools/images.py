"""Which files a model can view."""

from coordinator.errors import UsageError
from coordinator.providers.images import fit_image
from coordinator.transcript.messages import ImageContent

MAX_IMAGE = 50_000_000


def image_type(head: bytes) -> str | None:
    """The media type of an image that models can view, from its first 12 bytes."""
    if head.startswith(b"\x89PNG\r\n\x1a\n"):
        return "image/png"
    if head.startswith(b"\xff\xd8\xff"):
        return "image/jpeg"
    if head.startswith((b"GIF87a", b"GIF89a")):
        return "image/gif"
    return "image/webp" if head.startswith(b"RIFF") and head[8:12] == b"WEBP" else None


def image_block(data: bytes, name: str) -> ImageContent:
    """Shrunk if need be. Raises UsageError for an image that is damaged or beyond shrinking."""
    if len(data) > MAX_IMAGE:
        raise UsageError(f"{name} is too large: an image can have at most {MAX_IMAGE:,} bytes.")
    try:
        return fit_image(data)
    except ValueError as error:
        raise UsageError(f"{name} {error}.") from None
