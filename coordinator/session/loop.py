"""The agent loop: request a reply, run its calls, and repeat until there is nothing to answer."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from coordinator.errors import LimitReached
from coordinator.providers.request import ToolSpec
from coordinator.session.calls import CallRunner
from coordinator.session.compaction import Compactor
from coordinator.session.events import Emitter
from coordinator.session.history import History
from coordinator.session.postponed import settle_postponed
from coordinator.session.queues import Queues
from coordinator.session.repeats import END_AFTER, REPEATING, WARN_AFTER, WARNING, RepeatedFailures
from coordinator.session.requester import Requester
from coordinator.transcript.entries import Entry
from coordinator.transcript.messages import (
    AssistantMessage,
    Message,
    custom_message,
    is_fragment,
    text_of,
)

LIMIT = "coordinator.limit"
_WRAP_UP = (
    "[System notice] You must stop now: {reason}. Call no tools in this reply, and give your "
    "final answer: what is done, what you found, and what remains."
)

LimitKind: TypeAlias = Literal[
    "cost_limit", "output_limit", "turn_limit", "time_limit", "repeat_limit", "other_limit"
]


class Limit(NamedTuple):
    """Why a run must end before its work is done."""

    kind: LimitKind
    text: str
    """For the model and the user, such as "the turn limit of 3 is reached"."""


@dataclass(frozen=True, slots=True)
class Outcome:
    """How a run ended."""

    status: Literal["done", "failed", "aborted", "limited"]
    text: str = ""
    """The final answer. A limited run may have one too."""
    error: str = ""
    """Why the status is not `done`."""
    limit: LimitKind | None = None
    """Which limit ended a `limited` run."""


@dataclass(slots=True)
class WrapUp:
    """A request that the run end as `limited`. The first limit stands."""

    limit: Limit | None = None
    closing_turn: bool = True

    def request(self, limit: Limit, *, closing_turn: bool) -> None:
        self.limit = self.limit or limit
        self.closing_turn = closing_turn


@dataclass(frozen=True, slots=True)
class AgentLoop:
    """Made for one run."""

    history: History
    queues: Queues
    events: Emitter
    requester: Requester
    calls: CallRunner
    compactor: Compactor
    wrap_up: WrapUp
    sync: Callable[[], Awaitable[None]]
    tools: Callable[[], Sequence[ToolSpec]]
    before_turn: Callable[[], Awaitable[object]]
    before_idle: Callable[[], Awaitable[object]]

    async def run(self, prompts: Sequence[Message]) -> Outcome:
        history, emit = self.history, self.events.emit
        repeats = RepeatedFailures()
        await settle_postponed(self.calls, self.sync, prompted=bool(prompts))
        self.calls.answer_open_calls()
        if not prompts and not history.conversation.awaits_reply:
            await self.before_idle()
        while (prompts := prompts or self._queued()) or history.conversation.awaits_reply:
            emit({"type": "turn_start"})
            for message in prompts:
                history.add(message)
            prompts = ()
            history.add_held()
            self._stop_repeating(repeats.count)
            try:
                reply = await self._next_reply()
            except LimitReached as error:
                return _limited(self.wrap_up.limit or Limit("cost_limit", str(error)))
            if self.wrap_up.limit:
                self.calls.refuse_open_calls(f"This call was not run: {self.wrap_up.limit.text}.")
            results = await self.calls.run_open_calls()
            emit({"type": "turn_end", "message": reply, "toolResults": results})
            repeats.add_turn(reply, results)
            if self.wrap_up.limit:
                text = "" if is_fragment(reply) else text_of(reply["content"])
                return _limited(self.wrap_up.limit, text)
            if is_fragment(reply):
                return Outcome("failed", error=reply.get("errorMessage", "The request failed"))
            if not history.conversation.awaits_reply and not self.queues:
                await self.before_idle()
        return self._final_answer()

    def _stop_repeating(self, failures: int) -> None:
        if failures == WARN_AFTER:
            self.history.add(custom_message(REPEATING, WARNING))
        elif failures >= END_AFTER and not self.wrap_up.limit:
            limit = Limit("repeat_limit", f"the same call failed {failures} times in a row")
            self.wrap_up.request(limit, closing_turn=True)

    def _queued(self) -> Sequence[Message]:
        steering = self.queues.take_steering()
        if steering or self.history.conversation.awaits_reply:
            return steering
        return self.queues.take_follow_up()

    async def _next_reply(self) -> AssistantMessage:
        requester = self.requester
        while True:
            await self.before_turn()
            if self.wrap_up.limit:
                return await self._closing_reply(self.wrap_up.limit)
            try:
                await self.compactor.at_threshold(self.tools())
                reply = await requester.reply(self.tools())
                if await self.compactor.make_room_for(reply):
                    reply = await requester.reply(self.tools())
                return reply
            except LimitReached as error:
                # A child that has not begun has nothing to wrap up, so nothing is spent on that.
                begun = requester.account.started or requester.foreground
                self.wrap_up.request(Limit("cost_limit", str(error)), closing_turn=begun)

    async def _closing_reply(self, limit: Limit) -> AssistantMessage:
        if not self.wrap_up.closing_turn:
            raise LimitReached(limit.text)
        if self.requester.can_close_from_cache():
            reply = await self._ask_to_close(limit, forbid_calls=False)
            if is_fragment(reply) or (reply["stopReason"] == "stop" and text_of(reply["content"])):
                return reply
            self.calls.refuse_open_calls(f"This call was not run: {limit.text}.")
        return await self._ask_to_close(limit, forbid_calls=True)

    async def _ask_to_close(self, limit: Limit, *, forbid_calls: bool) -> AssistantMessage:
        details = {"kind": limit.kind, "reason": limit.text}
        notice = custom_message(LIMIT, _WRAP_UP.format(reason=limit.text), details)
        entry = self.history.add(notice | {"display": False})
        try:
            return await self.requester.reply(self.tools(), closing=True, forbid_calls=forbid_calls)
        except LimitReached:
            # Left in the context, it would seem to be about the next prompt.
            self.history.drop(entry["id"])
            raise

    def _final_answer(self) -> Outcome:
        messages = self.history.conversation.messages
        if not messages or (last := messages[-1])["role"] != "assistant":
            return Outcome("done")
        if last["stopReason"] == "length":
            limit = Limit("output_limit", "the reply hit the output limit")
            return _limited(limit, text_of(last["content"]))
        return Outcome("done", text_of(last["content"]))


def _limited(limit: Limit, answer: str = "") -> Outcome:
    return Outcome("limited", answer, limit.text, limit.kind)


def limit_in(entries: Sequence[Entry]) -> Limit | None:
    """Find the limit for which the model was told to wrap up in these entries, if any."""
    for entry in entries:
        if entry.get("customType") == LIMIT:
            details = entry["details"]
            kind = details.get("kind", "other_limit")  # releases up to 0.2 saved no kind
            return Limit(kind, str(details["reason"]))
    return None
