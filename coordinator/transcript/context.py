"""From a branch of entries to the messages that a model is sent."""

from collections.abc import Iterable, Sequence
from typing import Any

from coordinator.transcript.entries import Entry, seconds_of
from coordinator.transcript.messages import (
    THINKING_LEVELS,
    BashExecutionMessage,
    Message,
    ModelMessage,
    ThinkingLevel,
    ToolCall,
    ToolResultMessage,
    is_fragment,
    text_block,
    tool_calls,
)
from coordinator.transcript.usage import empty_usage

UNKNOWN_OUTCOME = (
    "This call was interrupted and its outcome is unknown: it may have run in full, in part or not "
    "at all. Check its effects before you repeat it."
)
_SUMMARY_LEADS = {
    "compactionSummary": "The earlier part of this conversation was replaced by this summary:",
    "branchSummary": "The user went back from a branch of this conversation. Its summary:",
}


def message_of(entry: Entry) -> Message | None:
    """The message that an entry adds to the conversation, if any."""
    kind = entry["type"]
    if kind == "message":
        role: str = entry["message"]["role"]
        return None if role == "system" else entry["message"]
    fields: tuple[str, ...]
    if kind == "custom_message":
        role, fields = "custom", ("customType", "content", "display", "details")
    elif kind == "compaction":
        role, fields = "compactionSummary", ("summary", "tokensBefore")
    elif kind == "branch_summary" and entry.get("summary"):
        role, fields = "branchSummary", ("summary", "fromId")
    else:
        return None
    message: Any = {name: value for name, value in entry.items() if name in fields}
    message.update(role=role, timestamp=int(seconds_of(entry) * 1000))
    built: Message = message
    return built


def build_context(branch: Sequence[Entry]) -> list[tuple[Entry, Message]]:
    """The messages in force at the end of a branch, after compaction and context edits."""
    selected = list(branch)
    for at in range(len(branch) - 1, -1, -1):
        if (compaction := branch[at])["type"] == "compaction":
            first = compaction.get("firstKeptEntryId")
            start = next((i for i in range(at - 1, -1, -1) if branch[i]["id"] == first), at)
            kept = (entry for entry in branch[start:] if entry["type"] != "compaction")
            selected = [compaction, *kept]
            break
    edits = {e["targetId"]: e.get("replacement") for e in selected if e["type"] == "context_edit"}
    context = []
    for entry in selected:
        message = message_of(entry)
        if message and entry["id"] in edits:
            message = _edited(message, edits[entry["id"]])
        if message:
            context.append((entry, message))
    return context


def _edited(message: Any, replacement: Any) -> Message | None:
    if replacement is None:
        return None
    changes = {"content": replacement["content"]} if "content" in message else {}
    edited: Message = message | changes
    return edited


def choices_of(branch: Sequence[Entry]) -> tuple[tuple[str, str] | None, ThinkingLevel | None]:
    """The provider and model ID, and the thinking level, that a branch ends with."""
    model, level = None, None
    for entry in branch:
        if entry["type"] == "model_change":
            model = entry["provider"], entry["modelId"]
        elif entry["type"] == "thinking_level_change" and entry["thinkingLevel"] in THINKING_LEVELS:
            level = entry["thinkingLevel"]
    return model, level


def inherited(message: Message) -> Message:
    """A copy for another session's file, where it must not be paid for a second time."""
    if message["role"] in ("assistant", "toolResult") and "usage" in message:
        copy: Any = {**message, "usage": empty_usage()}
        message = copy
    return message


def for_model(message: Message) -> ModelMessage | None:
    text: Any
    match message["role"]:
        case "user" | "toolResult":
            return message
        case "assistant":
            return None if is_fragment(message) else message
        case "custom":
            text = message["content"]
        case "bashExecution" if not message.get("excludeFromContext"):
            text = _command_text(message)
        case "compactionSummary" | "branchSummary":
            text = f"{_SUMMARY_LEADS[message['role']]}\n<summary>\n{message['summary']}\n</summary>"
        case _:
            return None
    return {"role": "user", "content": text, "timestamp": message.get("timestamp", 0)}


def _command_text(message: BashExecutionMessage) -> str:
    lines = [f"The user ran: {message['command']}", message.get("output") or "(no output)"]
    if message.get("cancelled"):
        lines.append("(cancelled)")
    elif code := message.get("exitCode"):
        lines.append(f"(exit code {code})")
    if path := message.get("fullOutputPath"):
        lines.append(f"(shortened; all of it is in {path})")
    return "\n".join(lines)


class Conversation:
    """The messages for the next request. It only grows, and is valid whatever the file holds:
    each tool call is followed by one result, in call order, before any other message."""

    def __init__(self, messages: Iterable[Message] = ()) -> None:
        self.messages: list[ModelMessage] = []
        self.memo: dict[str, Any] = {}
        self.open_calls: dict[str, ToolCall] = {}
        """The last reply's calls that have no result yet."""
        self._results: dict[str, ToolResultMessage | None] = {}
        self._deferred: list[ModelMessage] = []
        for message in messages:
            self.add(message)

    @property
    def awaits_reply(self) -> bool:
        return bool(self.messages) and self.messages[-1]["role"] != "assistant"

    def add(self, saved: Message) -> None:
        message = for_model(saved)
        if message is None:
            return
        if message["role"] == "assistant":
            self.close_calls()
            self.messages.append(message)
            self.open_calls = {call["id"]: call for call in tool_calls(message)}
            self._results = dict.fromkeys(self.open_calls)
        elif message["role"] == "user":
            (self._deferred if self.open_calls else self.messages).append(message)
        elif self.open_calls.pop(message["toolCallId"], None):
            self._results[message["toolCallId"]] = message
            if not self.open_calls:
                self.close_calls()

    def close_calls(self) -> None:
        """Stop waiting for results, and tell the model of each missing one."""
        for call_id, result in self._results.items():
            self.messages.append(result or unknown_result(self.open_calls[call_id]))
        self.messages += self._deferred
        self.open_calls, self._results, self._deferred = {}, {}, []


def unknown_result(call: ToolCall) -> ToolResultMessage:
    return {
        "role": "toolResult",
        "toolCallId": call["id"],
        "toolName": call["name"],
        "content": [text_block(UNKNOWN_OUTCOME)],
        "isError": True,
        "timestamp": 0,
    }
