"""A session does one thing at a time: a run, a compaction or a move to another branch."""

from collections.abc import Mapping

import anyio

from coordinator.aio import Notifier
from coordinator.errors import SessionError
from coordinator.session.events import Event
from coordinator.text import one_line
from coordinator.transcript.messages import Json, ToolCall


class Activity:
    def __init__(self) -> None:
        self._scope: anyio.CancelScope | None = None
        self._ended = Notifier()
        self.escaped = False
        """The user has cancelled it, and so wants what it is waiting for stopped too."""
        self.compacting = False
        self.closed = False

    @property
    def busy(self) -> bool:
        return self._scope is not None

    def require_open(self) -> None:
        if self.closed:
            raise SessionError("The session is closed; open it again to go on")

    def begin(self) -> anyio.CancelScope:
        """Become busy at once, even if the work itself starts in another task."""
        self.require_open()
        if self._scope:
            raise SessionError("The session is busy; wait for it or abort it first")
        self._scope, self.escaped = anyio.CancelScope(), False
        return self._scope

    def end(self) -> None:
        self._scope = None
        self._ended.notify()

    def cancel(self) -> None:
        if self._scope:
            self._scope.cancel()

    async def wait(self) -> None:
        await self._ended.wait_for(lambda: not self.busy)


def describe_call(name: str, arguments: Json, width: int = 120) -> str:
    """A tool call in a few words, such as `bash pytest -q`."""
    keys = ("command", "pattern", "path", "action", "name", "id", "question", "text")
    values = [value for key in keys if isinstance(value := arguments.get(key), str)]
    return one_line(" ".join([name, *values]), width)


def activity_of(event: Event, open_calls: Mapping[str, ToolCall] | None = None) -> str | None:
    """What a session is doing after this event, or None if the event does not change that.

    `open_calls` are its calls that have no result yet, by ID.
    """
    match event["type"]:
        case "turn_start" | "compaction_end" | "auto_retry_attempt":
            return "thinking"
        case "tool_execution_start":
            return describe_call(event["toolName"], event["args"])
        case "tool_execution_end" if open_calls:
            for call in open_calls.values():
                if call["id"] != event["toolCallId"]:
                    return describe_call(call["name"], call["arguments"])
        case "compaction_start":
            return "compacting"
        case "auto_retry_start":
            attempt = f"{event['attempt']}/{event['maxAttempts']}"
            return one_line(f"retry {attempt}: {event['errorMessage']}", 120)
        case "rate_limit_wait" if "errorMessage" in event:
            return one_line(f"waiting for the provider: {event['errorMessage']}", 120)
        case "rate_limit_wait":
            return "waiting for the rate limit" if event["waiting"] else "thinking"
    return None
