"""Server-sent events, for all three wire APIs."""

from codecs import BOM_UTF8

from coordinator.providers.failures import Failure, read_failure
from coordinator.transcript.codec import loads
from coordinator.transcript.messages import Json

DONE: Json = {"type": "[DONE]"}
MAX_EVENT_BYTES = 64 << 20
_MAX_STRAY_LINES = 200


class EventParser:
    """Turns the bytes of one response, cut anywhere, into the JSON objects of its events."""

    __slots__ = ("_data", "_held", "_line", "_stray")

    def __init__(self) -> None:
        self._line: list[bytes] = []
        self._data: list[bytes] = []
        self._held = 0
        self._stray: list[bytes] = []

    def feed(self, chunk: bytes) -> list[Json]:
        self._held += len(chunk)
        if self._held > MAX_EVENT_BYTES:
            raise Failure(f"The server sent over {MAX_EVENT_BYTES >> 20} MB in one event", "fatal")
        end = chunk.rfind(b"\n") + 1
        if not end:
            self._line.append(chunk)
            return []
        self._line.append(chunk[:end])
        lines = b"".join(self._line).removeprefix(BOM_UTF8).splitlines()
        self._line = [chunk[end:]]
        events: list[Json] = []
        data = self._data
        for line in lines:
            if not line:
                if data:
                    payload = b"\n".join(data)
                    data.clear()
                    try:
                        event = DONE if payload == b" [DONE]" else loads(payload)
                    except ValueError:
                        event = _not_json(payload)
                    if type(event) is dict:
                        events.append(event)
            elif line[:5] == b"data:":
                data.append(line[5:])
            elif not line.startswith((b"event:", b":", b"id:", b"retry:")):
                self._stray.append(line.removeprefix(b"error:"))
                del self._stray[_MAX_STRAY_LINES:]
        if events:
            self._held = 0
        return events

    def close(self) -> list[Json]:
        """The last event, if the server left out the blank line after it."""
        return self.feed(b"\n\n") if self._data or any(self._line) else []

    def stray_failure(self) -> Failure | None:
        """What the body said outside any event: a plain error object, or a proxy's page."""
        text = b"\n".join(self._stray).decode(errors="replace").strip()
        if text.startswith("<"):
            return Failure("The server sent a web page: check its address", "fatal", refused=True)
        return read_failure(text) if text.endswith(("}", "]")) else None


def _not_json(payload: bytes) -> Json | None:
    text = payload.decode(errors="replace").strip()
    if text == "[DONE]":
        return DONE
    if not text.startswith("{"):
        return None  # a keep-alive
    # Skipping it would leave a hole in the reply. As an event, it comes after those before it.
    error = {"type": "api_error", "message": "The server sent an event that is cut off or not JSON"}
    return {"type": "error", "error": error}
