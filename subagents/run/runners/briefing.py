"""Builds a runner's next prompt: the new messages, or all of them if its session was lost."""

import zlib
from collections.abc import Sequence
from typing import NamedTuple

from coordinator import Entry, Json, Message, custom_data, text_of
from coordinator.session.activity import describe_call
from coordinator.text import one_line
from coordinator.transcript.context import message_of
from coordinator.transcript.messages import is_fragment, tool_calls

PROMPTED = "subagents.prompted"
_RECAP = 40_000
_INTERRUPTED = (
    "[System notice] You were interrupted. A call that was under way may have run in full, in part "
    "or not at all, so check its effects before you repeat it. Your task still stands."
)
_LOST = (
    "[System notice] You have worked on this before, but that session could not be loaded. This is "
    "what happened in it, and your changes are still in the files:"
)
_NEWS = "[New messages]"
"""Also keeps a message that starts with a slash from being taken for the runner's own command."""


class Position(NamedTuple):
    """How far a runner has come in a conversation."""

    mark: Json
    """Of the last prompt that it answered; empty if there is none."""
    seen: list[Message]
    unsent: list[str]

    def loadable_in(self, root: str) -> str | None:
        """opencode would go on in a session's old folder, which may be another child's by now."""
        return self.mark["session"] if self.mark.get("root") == root else None


def mark_of(session: str, root: str, instructions: str) -> Json:
    """The data of the entry that is saved before each prompt."""
    return {"session": session, "root": root, "instructions": _digest(instructions)}


def _digest(instructions: str) -> int:
    return zlib.crc32(instructions.encode(errors="replace"))


def position_in(branch: Sequence[Entry]) -> Position:
    """A prompt counts once it has a reply: until then the runner may not have saved it."""
    answered, sent, prompt = dict[str, object](), 0, None
    messages: list[Message] = []
    for entry in branch:
        if mark := custom_data(entry, PROMPTED):
            prompt = mark, len(messages)
        elif message := message_of(entry):
            messages.append(message)
            if prompt and message["role"] == "assistant" and not is_fragment(message):
                answered, sent = prompt
    unsent = [text for message in messages[sent:] if (text := _for_runner(message))]
    seen = [*messages[:sent], *(m for m in messages[sent:] if not _for_runner(m))]
    return Position(answered, seen, unsent)


def prompt_for(position: Position, session: str | None, instructions: str) -> str:
    """The text of the next prompt. `session` is the runner's session, or None if that is new."""
    remembers = session is not None and position.mark.get("session") == session
    instructed = remembers and position.mark["instructions"] == _digest(instructions)
    parts = [] if instructed else [instructions]
    if position.mark:
        parts += [] if remembers else [_LOST, _recap(position.seen)]
        last = position.seen[-1]
        if last["role"] != "assistant" or is_fragment(last):
            parts.append(_INTERRUPTED)
    if position.unsent:
        parts += [_NEWS if position.mark else "Your task:", *position.unsent]
    return "\n\n".join(parts)


def _for_runner(message: Message) -> str:
    if message["role"] == "user" or message["role"] == "custom":
        return text_of(message["content"])
    return ""


def _recap(messages: list[Message]) -> str:
    """All that it was told, and as many of its latest steps as fit."""
    lines, room = [], _RECAP
    for message in reversed(messages):
        if told := _for_runner(message):
            lines.append(f"You were told:\n{told}")
        elif room > 0 and (line := _step(message)):
            room -= len(line)
            lines.append(line if room > 0 else "[Earlier steps are left out]")
    return "\n".join(reversed(lines))


def _step(message: Message) -> str:
    if message["role"] == "toolResult":
        verb = "failed" if message["isError"] else "gave"
        return f"It {verb}: {one_line(text_of(message['content']), 500)}"
    if message["role"] != "assistant":
        return ""
    said = [f"You said: {text[:4000]}"] if (text := text_of(message["content"])) else []
    calls = (describe_call(call["name"], call["arguments"], 500) for call in tool_calls(message))
    return "\n".join([*said, *(f"You called: {call}" for call in calls)])
