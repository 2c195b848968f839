"""Puts the questions and notices of the host and its extensions to the editor."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field

from acp import RequestError, schema
from acp.connection import Connection

from coordinator.modes.acp.calls import call_update, fenced, output, text
from coordinator.modes.acp.pipe import Pipe
from coordinator.session.dialogs import UI, NoticeLevel
from coordinator.text import one_line
from coordinator.transcript.messages import Json


@dataclass(slots=True)
class EditorConnection:
    connection: Connection
    pipe: Pipe
    capabilities: schema.ClientCapabilities = field(default_factory=schema.ClientCapabilities)


class EditorUI(UI):
    """For one session. An error, or an answer of the wrong shape, counts as a refusal."""

    interactive = True

    def __init__(
        self, editor: EditorConnection, session_id: str, *, remembered: bool = False
    ) -> None:
        """With `remembered` a yes is saved, which a client that answers by itself must know."""
        self._yes_kind = "allow_always" if remembered else "allow_once"
        self.opening = False
        """An editor shows no dialog for a session that it is still waiting for."""
        self.missed_question = False
        self.in_command = False
        """Notices are the answer to a slash command."""
        self._editor = editor
        self._session_id = session_id

    def send(self, update: Json) -> None:
        self._editor.pipe.update(self._session_id, update)

    async def confirm(self, title: str, message: str = "") -> bool:
        return await self._choose(title, message, ["Yes"], "No") is not None

    async def select(self, title: str, options: Sequence[str]) -> str | None:
        title, _, message = title.partition("\n")
        return await self._choose(title, message, options, "Cancel")

    async def input(self, title: str, placeholder: str = "") -> str | None:
        return await self._ask_text(title, {"description": placeholder})

    async def editor(self, title: str, prefill: str = "") -> str | None:
        return await self._ask_text(title, {"default": prefill})

    def notify(self, message: str, level: NoticeLevel = "info") -> None:
        session = self._editor.capabilities.session
        if session and session.notices and not self.in_command:
            self.send({"sessionUpdate": "notice", "severity": level, "title": message or level})
            return
        aside = level == "info" and not self.in_command
        self.send(
            {
                "sessionUpdate": "agent_thought_chunk" if aside else "agent_message_chunk",
                "messageId": str(uuid.uuid4()),
                "content": text(f"\n\n{fenced(message)}\n\n"),
            }
        )

    async def _choose(
        self, title: str, message: str, choices: Sequence[str], refusal: str
    ) -> str | None:
        if self.opening:
            self.missed_question = True
            return None
        id, chosen = f"dialog_{uuid.uuid4().hex}", None
        call = {"toolCallId": id, "title": one_line(title), "kind": "other", "status": "pending"}
        shown = call | {"content": output(message) if message else []}
        by_id = {str(number): choice for number, choice in enumerate(choices)}
        options = [
            {"optionId": n, "name": name, "kind": "reject_once" if name == "No" else self._yes_kind}
            for n, name in by_id.items()
        ]
        options.append({"optionId": "no", "name": refusal, "kind": "reject_once"})
        self.send({"sessionUpdate": "tool_call", **shown})
        try:
            match await self._ask("session/request_permission", toolCall=shown, options=options):
                case {"outcome": {"outcome": "selected", "optionId": str(option)}}:
                    chosen = by_id.get(option)
        finally:
            self.send(call_update(id, status="failed" if chosen is None else "completed"))
        return chosen

    async def _ask_text(self, title: str, about: Json) -> str | None:
        elicitation = self._editor.capabilities.elicitation
        if self.opening or not (elicitation and elicitation.form):
            self.notify(
                f"This editor cannot ask for text, so this was declined: {title}", "warning"
            )
            return None
        properties = {"answer": {"type": "string", **about}}
        form = {"type": "object", "properties": properties, "required": ["answer"]}
        match await self._ask(
            "elicitation/create", mode="form", message=title, requestedSchema=form
        ):
            case {"action": "accept", "content": {"answer": str(answer)}}:
                return answer
        return None

    async def _ask(self, method: str, **params: object) -> object:
        params["sessionId"] = self._session_id
        try:
            return await self._editor.connection.send_request(method, params)
        except (RequestError, ConnectionError):
            return None
