"""What a child has streamed and not yet saved, for a viewer that opens meanwhile, and when."""

import time
from collections.abc import Iterator

from coordinator import AgentSession, Event
from coordinator.transcript.entries import seconds_of

_BACKLOG = "subagents.backlog"
_WATCHED = "subagents.watched"
_SIGNS_OF_LIFE = ("message_", "tool_execution_", "compaction_", "subagent_")


class _Backlog:
    def __init__(self) -> None:
        self.reply: list[Event] = []
        self.outputs: dict[str, Event] = {}
        self.heard = time.time()

    def on_event(self, event: Event) -> None:
        if event["type"].startswith(_SIGNS_OF_LIFE):
            self.heard = time.time()
        if event["type"] == "message_update":
            if event["assistantMessageEvent"]["type"] in ("text_delta", "thinking_delta"):
                self.reply.append(event)
        elif event["type"] == "tool_execution_update":
            self.outputs[event["toolCallId"]] = event
        elif event["type"] == "tool_execution_end":
            self.outputs.pop(event["toolCallId"], None)
        elif event["type"] == "message_start" and event["message"]["role"] == "assistant":
            self.reply = [event]
        elif event["type"] == "message_end" and event["message"]["role"] == "assistant":
            self.reply = []


def watch(session: AgentSession) -> None:
    """Only children that someone can look at pay for an event per delta."""
    session.state[_WATCHED] = True


async def keep_backlog(session: AgentSession) -> None:
    if session.owner and _WATCHED in session.top.state:
        backlog = session.state[_BACKLOG] = _Backlog()
        session.subscribe(backlog.on_event)


def last_heard(session: AgentSession) -> float:
    backlog: _Backlog | None = session.state.get(_BACKLOG)
    return backlog.heard if backlog else seconds_of(session.transcript.entries[-1])


def missed_events(session: AgentSession) -> Iterator[Event]:
    if backlog := session.state.get(_BACKLOG):
        yield from backlog.reply
        yield from backlog.outputs.values()
