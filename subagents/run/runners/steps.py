"""Cuts a runner's stream of updates into steps: what it said, and then one call."""

from dataclasses import dataclass, field
from typing import NamedTuple

from coordinator import Json
from coordinator.transcript.messages import AssistantContent
from subagents.run.runners.calls import RunnerCall

_MOST_TEXT = 4 << 20


@dataclass(slots=True)
class _Passage:
    thought: bool
    message_id: str | None
    parts: list[str] = field(default_factory=list)


class RunnerStep(NamedTuple):
    said: list[AssistantContent]
    call: RunnerCall | None


class Steps:
    """Holds the updates that have arrived from a runner and are not saved yet."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._queue: list[_Passage | RunnerCall] = []
        self._calls: dict[str, RunnerCall] = {}
        self._left_running: set[RunnerCall] = set()
        self._size = 0

    @property
    def overflowing(self) -> bool:
        return self._size > _MOST_TEXT

    def add_text(self, update: Json) -> None:
        if self.overflowing or not (text := update["content"].get("text")):
            return
        key = update["sessionUpdate"] == "agent_thought_chunk", update.get("messageId")
        last = self._queue[-1] if self._queue else None
        if not isinstance(last, _Passage) or (last.thought, last.message_id) != key:
            self._queue.append(last := _Passage(*key))
        last.parts.append(text)
        self._size += len(text)

    def update_call(self, fields: Json, *, announced: bool = False) -> RunnerCall:
        call = self._calls.get(fields["toolCallId"])
        if call is None or (announced and call.finished):  # some models use an ID again
            call = self._calls[fields["toolCallId"]] = RunnerCall(self._root)
            self._queue.append(call)
        call.update(fields)
        if call.finished and call in self._left_running:
            self._left_running.remove(call)
            self._queue.append(call)
        return call

    def leave_running(self, call: RunnerCall) -> None:
        """It becomes a step once more when it ends."""
        self._left_running.add(call)

    @property
    def next_call(self) -> RunnerCall | None:
        return next((c for c in self._queue if isinstance(c, RunnerCall) and c.known), None)

    @property
    def has_finished_call(self) -> bool:
        return any(isinstance(each, RunnerCall) and each.finished for each in self._queue)

    def take(self) -> RunnerStep:
        """Up to `next_call`. Without one it takes all, so the prompt must have ended."""
        call = self.next_call
        end = self._queue.index(call) if call else len(self._queue)
        passages = [each for each in self._queue[:end] if isinstance(each, _Passage)]
        unknown = [each for each in self._queue[:end] if call and isinstance(each, RunnerCall)]
        self._queue[: end + 1] = unknown
        self._size -= sum(len(part) for passage in passages for part in passage.parts)
        return RunnerStep(_content(passages), call)


def _content(passages: list[_Passage]) -> list[AssistantContent]:
    """An adapter's own warnings have no message ID, and must not become part of a report."""
    identified = any(each.message_id and not each.thought for each in passages)
    content: list[AssistantContent] = []
    for passage in passages:
        if not (text := "".join(passage.parts).strip()):
            continue
        if passage.thought or (identified and not passage.message_id):
            content.append({"type": "thinking", "thinking": text})
        else:
            content.append({"type": "text", "text": text})
    return content
