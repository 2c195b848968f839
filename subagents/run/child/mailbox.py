"""What passes between a child at work and its parent, and the tools that only children have."""

import re
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cache

from pydantic import BaseModel, Field

from coordinator import (
    AgentSession,
    Call,
    Entry,
    Json,
    Tool,
    ToolResult,
    text_of,
    text_result,
    typed_tool,
)
from coordinator.aio import Notifier
from coordinator.transcript.messages import user_message
from subagents.run import prompts
from subagents.state.children import Child
from subagents.state.entries import ASK, GIVE_UP, NOTHING_TO_CHANGE, details_of
from subagents.state.roster import Roster

MAILBOX = "subagents.mailbox"
_SAYS_NOTHING_TO_CHANGE = re.compile(r"^[#*_` ]*NOTHING TO CHANGE[*_`]*(:|$)", re.MULTILINE)


class Mailbox:
    def __init__(
        self, child: Child, roster: Roster, idle: Callable[[], AbstractContextManager[None]]
    ) -> None:
        """The wait for an answer takes place inside `idle`."""
        self._child = child
        self._roster = roster
        self._idle = idle
        self._answered = Notifier()

    @property
    def has_notes(self) -> bool:
        return bool(self._child.inbox)

    def report_progress(self, text: str) -> None:
        self._roster.set_activity(self._child.run, text)

    async def ask(self, question: str) -> None:
        """Return once the child has a message to read."""
        if not self.has_notes:
            run = self._child.run
            both = f"{run.question}\n{question}" if run.status == "asking" else question
            with self._idle():
                self._roster.ask(run, both)
                await self._answered.wait()

    def on_note(self) -> None:
        if self._child.status == "asking":
            self._answered.notify()
            self._roster.answer(self._child.run)

    def take_notes(self) -> tuple[str, Json]:
        """The unread messages, and the details that mark them as read in the same entry."""
        notes = self._child.inbox
        self._roster.drop_notes(self._child, {note["id"] for note in notes})
        text = "\n\n".join(f"{prompts.SENDERS[note['by']]}\n{note['text']}" for note in notes)
        return text, {"subagentNotes": notes}

    def deliver_notes(self, session: AgentSession) -> None:
        if self.has_notes:
            text, details = self.take_notes()
            session.add_message(user_message(text) | {"details": details})


class _ProgressArguments(BaseModel):
    text: str


class _AskArguments(BaseModel):
    question: str = Field(min_length=1)


class _GiveUpArguments(BaseModel):
    reason: str


class _NothingToChangeArguments(BaseModel):
    reason: str = Field(min_length=1)


async def _report_progress(arguments: _ProgressArguments, call: Call) -> str:
    mailbox: Mailbox = call.session.state[MAILBOX]
    mailbox.report_progress(arguments.text)
    return "Noted."


async def _ask_parent(arguments: _AskArguments, call: Call) -> ToolResult:
    mailbox: Mailbox = call.session.state[MAILBOX]
    crossed = mailbox.has_notes
    await mailbox.ask(arguments.question)
    text, details = mailbox.take_notes()
    if crossed:
        text = f"Your question was not sent, since this came first. Ask again if need be.\n{text}"
    return text_result(text or "The answer is in another result.", details=details)


def _unanswered(call: Call, crashed: bool) -> ToolResult:
    return text_result("No answer yet. It will come as a message.")


async def _give_up(arguments: _GiveUpArguments, call: Call) -> ToolResult:
    call.session.wrap_up("it gave up", closing_turn=False)
    return _given_up(call, False)


def _given_up(call: Call, crashed: bool) -> ToolResult:
    reason = str(call.arguments.get("reason") or "").strip() or "it gave no reason"
    return text_result("Your run has ended as failed.", details={"gaveUp": reason})


def gave_up(entries: Sequence[Entry]) -> str | None:
    """The reason, if the child gave up in these entries."""
    return next(filter(None, (details_of(entry).get("gaveUp") for entry in entries)), None)


async def _nothing_to_change(arguments: _NothingToChangeArguments, call: Call) -> ToolResult:
    return _confirmed(call, False)


def _confirmed(call: Call, crashed: bool) -> ToolResult:
    return text_result("Noted. Now give your report.", details={"nothingToChange": True})


def confirmed_no_change(entries: Sequence[Entry], *, in_text: bool) -> bool:
    """Whether the child said that nothing needs to change. A runner says it `in_text`."""
    if not in_text:
        return any(details_of(entry).get("nothingToChange") for entry in entries)
    messages = [entry["message"] for entry in entries if "message" in entry]
    said = [text_of(message["content"]) for message in messages if message["role"] == "assistant"]
    return any(_SAYS_NOTHING_TO_CHANGE.search(text) for text in said)


@cache
def child_tools() -> dict[str, Tool]:
    progress = typed_tool(
        "report_progress",
        "Show a one-line status during a long task. Nobody answers it, and it is not your report.",
        _ProgressArguments,
        _report_progress,
        readonly=True,
    )
    ask = typed_tool(
        ASK,
        "Ask the agent that started you, and wait for its answer. Only for what blocks you and "
        "you can neither find out nor safely assume.",
        _AskArguments,
        _ask_parent,
        readonly=True,
        recover=_unanswered,
    )
    give_up = typed_tool(
        GIVE_UP,
        "End your run as failed, when you cannot do the task. Say why, and what you left changed.",
        _GiveUpArguments,
        _give_up,
        readonly=True,
        recover=_given_up,
    )
    nothing_to_change = typed_tool(
        NOTHING_TO_CHANGE,
        "Confirm that the files are already as the task wants them, and say how you know. If you "
        "could not do the task, call give_up instead.",
        _NothingToChangeArguments,
        _nothing_to_change,
        readonly=True,
        recover=_confirmed,
    )
    return {tool.name: tool for tool in (progress, ask, give_up, nothing_to_change)}
