"""What a child has streamed and not yet saved, for a viewer that opens in the middle of it."""

from collections.abc import Iterator

from coordinator import AgentSession, Event

_BACKLOG = "subagents.backlog"
_WATCHED = "subagents.watched"


class _Backlog:
    def __init__(self) -> None:
        self.reply: list[Event] = []
        self.outputs: dict[str, Event] = {}

    def on_event(self, event: Event) -> None:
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


def missed_events(session: AgentSession) -> Iterator[Event]:
    if backlog := session.state.get(_BACKLOG):
        yield from backlog.reply
        yield from backlog.outputs.values()
