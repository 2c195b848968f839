"""One JSON object on each line, where only LF ends a line."""

from collections.abc import AsyncIterable, AsyncIterator

MAX_LINE_BYTES = 64 << 20
"""The longest line that a host reads."""
LINE_TOO_LONG = f"a line may have at most {MAX_LINE_BYTES >> 20} MiB"


async def read_lines(chunks: AsyncIterable[bytes], limit: float) -> AsyncIterator[bytes | None]:
    """The lines that are not blank. One over `limit` is None, as soon as that is known."""
    parts: list[bytes] = []
    size = 0
    async for chunk in chunks:
        pieces = chunk.split(b"\n")
        for number, piece in enumerate(pieces, 1):
            if size <= limit:
                size += len(piece)
                parts.append(piece)
                if size > limit:
                    parts.clear()
                    yield None
            if number < len(pieces):
                line, parts, size = b"".join(parts).strip(), [], 0
                if line:
                    yield line
    if line := b"".join(parts).strip():
        yield line
