"""Brings unread reports and questions into the parent's conversation, once and within limits."""

import math
from collections.abc import Iterable

import anyio

from coordinator import AgentSession, Entry, Host
from coordinator.text import counted
from subagents.reports import cards
from subagents.reports.tags import TaggedText, room_for_cards, size_of
from subagents.settings import SubagentSettings
from subagents.state import entries
from subagents.state.children import Run
from subagents.state.roster import Roster

_GATHER_SECONDS = 0.3
_WAKE_GAP_SECONDS = 60.0


class Delivery:
    """Nothing here awaits between choosing a report and saving it, so none is chosen twice."""

    def __init__(
        self, session: AgentSession, roster: Roster, settings: SubagentSettings, host: Host
    ) -> None:
        self._host = host
        self._session = session
        self._roster = roster
        self._settings = settings
        self._used = 0
        self._share: float | None = None
        self._unsynced = False
        self._last_wake = -math.inf
        self._alarm: anyio.CancelScope | None = None

    def observe(self, entry: Entry) -> None:
        message = entry.get("message")
        if message and message["role"] == "assistant":
            self.begin_turn()
        elif entries.deliveries_in(entry):
            self._unsynced = True

    def begin_turn(self, *, for_program: bool = False) -> None:
        self._used, self._share = 0, math.inf if for_program else None

    def pack(self, runs: Iterable[Run], *, blocking: bool = False) -> TaggedText:
        """As many of these reports, and of the new questions, as this turn still has room for."""
        packed, limit = TaggedText(), self._settings.max_report_characters
        room = self._room(blocking)
        for run in runs:
            if not self._take_room(card := cards.report_card(run, limit), room):
                break
            packed.parts.append(card)
            packed.delivers.append(run)
        questions = self._new_questions()
        for shown, run in enumerate(questions):
            card = cards.card(run, (run.question or "")[:limit])
            how = f"Answer with action message and id {run.subagent.short_id}."
            if not self._take_room(card, room, len(how)):
                left = counted(len(questions) - shown, "more question")
                packed.parts.append(f"{left} unread; call wait to get more.")
                break
            self._roster.set_question_shown(run, True)
            packed.parts += [card, how]
        return packed

    def pack_unread(self) -> TaggedText:
        packed = self.pack(self._roster.unread)
        if left := len(self._roster.unread) - len(packed.delivers):
            packed.parts.append(f"{counted(left, 'more report')} unread; call wait to get more.")
        return packed

    def deliver(self) -> bool:
        """Add a message with what is unread, if there is any and it fits."""
        news = self._new_questions()
        packed = self.pack_unread() if news or self._roster.unread else TaggedText()
        if not packed.delivers and not any(run.question_shown for run in news):
            return False
        self._session.add_message(packed.message(entries.DELIVERY, self._host.secrets))
        return True

    async def sync(self) -> None:
        if self._unsynced:
            self._unsynced = False
            await self._session.sync()

    def wake_when_due(self) -> None:
        """Call it after any change. Turns cost money, so it gathers and spaces them."""
        session = self._session
        if not session.wakes or session.quiet or session.busy or session.closed:
            return
        if (delay := self._wake_delay()) is not None:
            deadline = anyio.current_time() + max(delay, _GATHER_SECONDS)
            if self._alarm is None:
                self._alarm = anyio.CancelScope(deadline=deadline)
                self._host.spawn(self._wake_at, self._alarm)
            self._alarm.deadline = min(self._alarm.deadline, deadline)

    def deliver_if_due(self) -> bool:
        if self._wake_delay() != 0 or not self.deliver():
            return False
        self._last_wake = anyio.current_time()
        return True

    async def _wake_at(self, alarm: anyio.CancelScope) -> None:
        with alarm:
            await anyio.sleep_forever()
        self._alarm, session = None, self._session
        if not (session.quiet or session.busy or session.closed):
            self.begin_turn()
            if self.deliver_if_due():
                session.wake()
            self.wake_when_due()

    def _wake_delay(self) -> float | None:
        unread = self._roster.unread
        if self._new_questions() or any(run.status != "done" for run in unread):
            return 0
        if not unread:
            return None
        due = self._last_wake + _WAKE_GAP_SECONDS if self._roster.active else 0
        return max(0.0, due - anyio.current_time())

    def _new_questions(self) -> list[Run]:
        return [run for run in self._roster.asking if not run.question_shown]

    def _take_room(self, card: cards.Card, room: float, more: int = 0) -> bool:
        """A turn's first card always fits, or it would never be read."""
        size = size_of(card) + more
        if self._used and self._used + size > room:
            return False
        self._used += size
        return True

    def _room(self, blocking: bool) -> float:
        if self._share is None:
            session = self._session
            window = session.model.context_window if session.model else math.inf
            self._share = room_for_cards(window - session.context_tokens)
        return self._share if blocking else min(self._share, self._settings.max_batch_bytes)
