"""Builds a session's requests, and saves every reply, whatever became of it."""

import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING

from coordinator.providers.budget import Account, Purpose
from coordinator.providers.request import Request, StreamEvent
from coordinator.session.metering import SessionMeter
from coordinator.session.retry import Retrier
from coordinator.transcript.messages import AssistantMessage, Usage, now_ms, user_message
from coordinator.transcript.usage import add_usage, empty_usage

if TYPE_CHECKING:
    from coordinator.session.agent import AgentSession


class Requester:
    def __init__(self, session: "AgentSession", account: Account) -> None:
        # With no cycle, a closed session's messages are freed at once, not at the next collection.
        self._session: AgentSession = weakref.proxy(session)
        self._meter = SessionMeter(self._session, account)
        self.retrier = Retrier(session.settings.retry, session.events)
        self._announced = False

    async def reply(self, *, closing: bool) -> AssistantMessage:
        """The model's next message in the conversation."""
        session, conversation = self._session, self._session.history.conversation
        request = Request(
            model=session.require_model(),
            system=session.system_prompt,
            messages=conversation.messages,
            tools=tuple(session.tools.values()),
            thinking="off" if closing and session.account.caps else session.thinking,
            allow_tool_calls=not closing,
            foreground=session.owner is None,
            memo=conversation.memo,
            on_stream=self._on_stream if session.events.streamers else None,
            on_wait=self._on_wait,
        )
        request.thinking = request.model.clamp_thinking(request.thinking)
        while True:
            reply = await self._send(request, "closing" if closing else "turn", self._save_reply)
            if not self._meter.cut_by_cap:
                return reply
            session.account.ask_for_more()

    async def summary(self, kind: str, system: str, text: str, total: Usage) -> AssistantMessage:
        """A request outside the conversation, with no tools. Its usage also goes to `total`."""
        session, model = self._session, self._session.require_model()

        def save(reply: AssistantMessage) -> None:
            usage = reply["usage"]
            session.transcript.append(
                "usage", kind=kind, provider=model.provider, model=model.id, usage=usage
            )
            add_usage(total, usage)

        request = Request(
            model=model,
            system=system,
            messages=[user_message(text)],
            thinking=model.clamp_thinking("off"),
            foreground=session.owner is None,
            on_wait=self._on_wait,
        )
        return await self._send(request, "summary", save)

    async def _send(
        self, request: Request, purpose: Purpose, save: Callable[[AssistantMessage], object]
    ) -> AssistantMessage:
        request = self._meter.prepare(request, purpose, save)
        providers = self._session.host.providers
        return await self.retrier.run(lambda: providers.complete(request, self._meter))

    def _save_reply(self, reply: AssistantMessage) -> None:
        started, self._announced = self._announced, False
        self._session.history.add(reply, started=started)

    def _on_stream(self, event: StreamEvent, usage: Usage) -> None:
        emit = self._session.events.emit
        if not self._announced:
            self._announced = True
            model = self._session.require_model()
            pending: AssistantMessage = {
                "role": "assistant",
                "content": [],
                "api": model.api,
                "provider": model.provider,
                "model": model.id,
                "usage": empty_usage(),
                "stopReason": "pending",
                "timestamp": now_ms(),
            }
            emit({"type": "message_start", "message": pending})
        emit({"type": "message_update", "usage": usage, "assistantMessageEvent": event})

    def _on_wait(self, waiting: bool) -> None:
        self._session.events.emit({"type": "rate_limit_wait", "waiting": waiting})
