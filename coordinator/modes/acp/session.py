"""One of the editor's sessions. Each has its own host, since folder, trust and servers differ."""

import asyncio
from collections.abc import Callable, Sequence
from itertools import takewhile

import anyio
from acp.schema import StopReason
from anyio.abc import TaskGroup, TaskStatus

from coordinator.errors import CoordinatorError, ModelError, SessionError, describe
from coordinator.host import Host
from coordinator.modes.acp import choices
from coordinator.modes.acp.dialogs import EditorConnection, EditorUI
from coordinator.modes.acp.saved import find_saved
from coordinator.modes.acp.updates import Updates
from coordinator.modes.prompts import UserPrompt
from coordinator.modes.running_commands import RunningCommands
from coordinator.modes.spending import limit_spending
from coordinator.resources.options import Options
from coordinator.resources.trust import decide_trust
from coordinator.session.agent import AgentSession
from coordinator.session.loop import Outcome
from coordinator.text import counted
from coordinator.transcript.context import message_of
from coordinator.transcript.entries import Entry
from coordinator.transcript.messages import Json, is_fragment


class EditorSession:
    """An editor expects no reply outside a turn, so a turn lasts until children have reported."""

    _host: Host
    _session: AgentSession
    _updates: Updates

    def __init__(
        self,
        id: str,
        options: Options,
        new_host: Callable[[Options], Host],
        editor: EditorConnection,
        tasks: TaskGroup,
    ) -> None:
        self._id = id
        self._options = options
        self._new_host = new_host
        self._tasks = tasks
        self._ui = EditorUI(editor, id)
        self._trust_ui = EditorUI(editor, id, remembered=True)
        self._held = RunningCommands()
        """The task that keeps the host open."""
        self._changing = anyio.Lock(fast_acquire=True)
        self._turn: tuple[anyio.CancelScope, asyncio.Future[StopReason]] | None = None
        self._open = False
        self._chosen: dict[str, str] = {}

    async def open(self, *, saved: bool) -> None:
        async with self._changing:
            await self._tasks.start(self._hold, saved)
            self._open = True

    async def close(self) -> None:
        """Unfinished children are left to be continued."""
        if self._turn:
            self._turn[0].cancel()
            await asyncio.wait([self._turn[1]])
        async with self._changing:
            self._open = False
            await self._held.cancel()

    async def replay(self) -> None:
        await self._ready()
        self._updates.replay()
        self._offer()

    async def configuration(self) -> list[Json]:
        await self._ready()
        return choices.config_options(self._host, self._session)

    async def choose(self, option: str, value: str) -> None:
        await self._ready()
        choices.choose(self._host, self._session, option, value)
        self._chosen[option] = value

    async def prompt(self, prompt: UserPrompt) -> StopReason:
        while self._turn:
            if not self._turn[0].cancel_called:
                raise SessionError("The session is busy; wait for its answer or cancel it")
            await asyncio.wait([self._turn[1]])
        scope, answer = self._turn = anyio.CancelScope(), asyncio.Future[StopReason]()
        # In a task of its own, since the SDK cancels a request in a way that no shield holds off.
        self._tasks.start_soon(self._take_turn, prompt, scope, answer)
        try:
            return await asyncio.shield(answer)
        except asyncio.CancelledError:
            await self.cancel()
            raise

    async def cancel(self) -> None:
        """As Esc does: a child that the model waits for stops, and background children go on."""
        if self._turn:
            self._turn[0].cancel()
            if not self._changing.locked():
                await self._session.abort()
                if count := self._session.unfinished_children:
                    left = counted(count, "background child", "background children")
                    self._ui.notify(f"{left} still at work; reports come with your next message")

    async def _ready(self) -> None:
        """Start the host again, if it was ended for a change of trust."""
        async with self._changing:
            if not self._open:
                raise SessionError("The session is closed; load it again to go on")
            if not self._held.labels:
                await self._tasks.start(self._hold, self._session.transcript.saved)
                chosen, self._chosen = self._chosen, {}
                for option, value in chosen.items():
                    choices.choose(self._host, self._session, option, value)
                self._offer()

    async def _hold(self, saved: bool, *, task_status: TaskStatus[None]) -> None:
        host, ui = self._new_host(self._options), self._ui
        host.ui, ui.opening = ui, True
        host.add_extension(choices.add_compact, "compact")
        with self._held.track("host") as scope:
            async with host:
                if saved:
                    session = await host.open_session(find_saved(host.directory, self._id))
                else:
                    session = await host.adopt_session(host.directory.create(id=self._id))
                self._host, self._session, self._updates = host, session, Updates(session, ui)
                limit_spending(host, session, ask=True)
                session.subscribe(self._updates.on_event)
                self._updates.send_if_new(choices.available_commands(host))
                ui.opening = False
                task_status.started()
                with scope:
                    await self._updates.report_progress()

    async def _take_turn(
        self, prompt: UserPrompt, scope: anyio.CancelScope, answer: asyncio.Future[StopReason]
    ) -> None:
        try:
            reason: StopReason = "cancelled"
            with scope:
                await self._ready()
                if self._ui.missed_question:
                    await self._ask_for_trust()
                reason = await self._run(prompt)
            answer.set_result("cancelled" if scope.cancel_called else reason)
        except Exception as error:
            answer.set_exception(error)
        finally:
            answer.cancel()
            self._turn = None

    async def _ask_for_trust(self) -> None:
        """The session opened without the project's configuration. A yes opens it again with it."""
        answers = await decide_trust(self._options.cwd, self._options, self._trust_ui)
        if any(answers.values()):
            with anyio.CancelScope(shield=True):
                async with self._changing:
                    await self._held.cancel()
                await self._ready()
        self._ui.missed_question = False

    async def _run(self, prompt: UserPrompt) -> StopReason:
        host, session, updates = self._host, self._session, self._updates
        typed = prompt.typed or ""
        attached = prompt.redacted(host.secrets).text.removesuffix(typed)
        updates.forget_ended_children()
        try:
            if (text := await self._expand(typed)) is None:
                return "end_turn"
            try:
                host.models.require_key(session.require_model())
            except ModelError as error:
                raise ModelError(f"{describe(error)} (/login is in the terminal app)") from None
            before = session.transcript.leaf
            outcome = await session.prompt(attached + text, prompt.images)
            if outcome.status == "failed" and _only_declined(session.transcript.branch, before):
                await session.branch(before)  # `refusal` tells the editor that the prompt is gone
                self._ui.notify(outcome.error, "warning")
                return "refusal"
            return self._stop_reason(outcome)
        finally:
            updates.flush()

    async def _expand(self, typed: str) -> str | None:
        if not typed.startswith("/"):
            return typed
        self._ui.in_command = True
        try:
            return await self._host.expand(self._session, typed)
        finally:
            self._ui.in_command = False
            self._offer()

    def _offer(self) -> None:
        self._updates.send_if_new(choices.available_commands(self._host))
        options = choices.config_options(self._host, self._session)
        self._updates.send_if_new(
            {"sessionUpdate": "config_option_update", "configOptions": options}
        )

    def _stop_reason(self, outcome: Outcome) -> StopReason:
        budget = self._session.budget
        if outcome.status == "failed":
            raise CoordinatorError(outcome.error)
        if outcome.status == "aborted":
            return "cancelled"
        if outcome.limit == "output_limit":
            return "max_tokens"
        if outcome.status == "limited" or budget.reached:
            self._ui.notify(f"Stopped: {outcome.error or budget.limit_text}", "warning")
            return "max_turn_requests"
        return "end_turn"


def _only_declined(branch: Sequence[Entry], since: str | None) -> bool:
    """Whether the model declined a prompt before any work or report that dropping it would hide."""
    entries = takewhile(lambda entry: entry["id"] != since, reversed(branch))
    match [message for entry in entries if (message := message_of(entry))]:
        case [{"errorKind": "declined"}, *between, {"role": "user"}]:
            return all(each["role"] == "assistant" and is_fragment(each) for each in between)
    return False
