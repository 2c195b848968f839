"""The agent loop: request a reply, run its calls, and repeat until there is nothing to answer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from coordinator.errors import LimitReached
from coordinator.session.calls import answer_open_calls, run_calls
from coordinator.session.compaction import compact_at_threshold, make_room
from coordinator.transcript.entries import Entry
from coordinator.transcript.messages import (
    AssistantMessage,
    Message,
    custom_message,
    is_fragment,
    text_of,
)

if TYPE_CHECKING:
    from coordinator.session.agent import AgentSession

LIMIT = "coordinator.limit"
_WRAP_UP = (
    "[System notice] You must stop now: {reason}. Call no tools in this reply, and give your "
    "final answer: what is done, what you found, and what remains."
)


@dataclass(frozen=True, slots=True)
class Outcome:
    """How a run ended."""

    status: Literal["done", "failed", "aborted", "limited"]
    text: str = ""
    """The final answer. A limited run may have one too."""
    error: str = ""
    """Why the status is not `done`."""


async def run_loop(session: "AgentSession", prompts: Sequence[Message]) -> Outcome:
    history, emit, extensions = session.history, session.events.emit, session.host.extensions
    answer_open_calls(session)
    session.compaction_failed = False
    if not prompts and not history.conversation.awaits_reply:
        await extensions.run(lambda api: api.on_before_idle, session)
    while (prompts := prompts or _queued(session)) or history.conversation.awaits_reply:
        emit({"type": "turn_start"})
        for message in prompts:
            history.add(message)
        prompts = ()
        session.save_held_messages()
        try:
            reply = await _next_reply(session)
        except LimitReached as limit:
            return Outcome("limited", error=session.limit or str(limit))
        if session.limit:
            answer_open_calls(session, refusal=f"This call was not run: {session.limit}.")
        results = await run_calls(session)
        emit({"type": "turn_end", "message": reply, "toolResults": results})
        if session.limit:
            text = "" if is_fragment(reply) else text_of(reply["content"])
            return Outcome("limited", text, session.limit)
        if is_fragment(reply):
            return Outcome("failed", error=reply.get("errorMessage", "The request failed"))
        if not history.conversation.awaits_reply and not session.queues:
            await extensions.run(lambda api: api.on_before_idle, session)
    return _final_answer(session)


def _queued(session: "AgentSession") -> Sequence[Message]:
    steering = session.queues.take_steering()
    if steering or session.history.conversation.awaits_reply:
        return steering
    return session.queues.take_follow_up()


async def _next_reply(session: "AgentSession") -> AssistantMessage:
    while True:
        await session.host.extensions.run(lambda api: api.on_turn_boundary, session)
        if reason := session.limit:
            return await _closing_reply(session, reason)
        try:
            await compact_at_threshold(session)
            reply = await session.requester.reply(closing=False)
            if reply.get("errorKind") == "overflow" and await make_room(session):
                reply = await session.requester.reply(closing=False)
            return reply
        except LimitReached as limit:
            # A child that has not begun has nothing to wrap up, so nothing is spent on that.
            begun = session.account.started or session.owner is None
            session.wrap_up(str(limit), closing_turn=begun)


async def _closing_reply(session: "AgentSession", reason: str) -> AssistantMessage:
    if not session.may_close:
        raise LimitReached(reason)
    notice = custom_message(LIMIT, _WRAP_UP.format(reason=reason), {"reason": reason})
    entry = session.history.add(notice | {"display": False})
    try:
        return await session.requester.reply(closing=True)
    except LimitReached:
        # Left in the context, it would seem to be about the next prompt.
        session.transcript.append("context_edit", targetId=entry["id"], replacement=None)
        session.history.rebuild()
        raise


def _final_answer(session: "AgentSession") -> Outcome:
    messages = session.history.conversation.messages
    if not messages or (last := messages[-1])["role"] != "assistant":
        return Outcome("done")
    if last["stopReason"] == "length":
        return Outcome("limited", text_of(last["content"]), "the reply hit the output limit")
    return Outcome("done", text_of(last["content"]))


def limit_in(entries: Sequence[Entry]) -> str | None:
    """The limit for which the model was told to wrap up in these entries, if any."""
    notices = (entry for entry in entries if entry.get("customType") == LIMIT)
    return next((str(notice["details"]["reason"]) for notice in notices), None)
