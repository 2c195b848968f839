"""Notices that a model keeps making the same failing call."""

from collections.abc import Sequence

from coordinator.transcript.codec import dumps
from coordinator.transcript.messages import AssistantMessage, ToolResultMessage, tool_calls

WARN_AFTER = 3
END_AFTER = 5
REPEATING = "coordinator.repeating"
WARNING = (
    f"[System notice] This same call has now failed {WARN_AFTER} times in a row. Try another way, "
    "or report what blocks you; repeating it will end your run."
)


class RepeatedFailures:
    def __init__(self) -> None:
        self.count = 0
        """How many turns in a row have made the same calls, all of which failed."""
        self._calls = b""

    def add_turn(self, reply: AssistantMessage, results: Sequence[ToolResultMessage]) -> None:
        if not results or not all(result["isError"] for result in results):
            self.count = 0
            return
        calls = dumps([(call["name"], call["arguments"]) for call in tool_calls(reply)])
        self.count = self.count + 1 if calls == self._calls else 1
        self._calls = calls
