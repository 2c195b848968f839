"""`AgentSession`: the front of one conversation."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import anyio

from coordinator.errors import SessionError, StorageError, describe
from coordinator.providers.budget import Account, Budget
from coordinator.providers.model import Model
from coordinator.session.activity import Activity
from coordinator.session.branching import move_to
from coordinator.session.calls import call_directly
from coordinator.session.compaction import compact
from coordinator.session.events import AgentSettled, CompactionResult, Emitter, Listener
from coordinator.session.history import History
from coordinator.session.loop import Outcome, run_loop
from coordinator.session.queues import Queues
from coordinator.session.requester import Requester
from coordinator.session.tool import Tool
from coordinator.tools.workspace import ToolResult, Workspace
from coordinator.transcript.context import choices_of, message_of
from coordinator.transcript.messages import ImageContent, Json, Message, ThinkingLevel, user_message
from coordinator.transcript.store import Transcript
from coordinator.transcript.usage import Spending, sum_usage

if TYPE_CHECKING:
    from coordinator.host import Host

T = TypeVar("T")


class AgentSession:
    """Made by `Host.open_session`."""

    def __init__(
        self,
        host: "Host",
        transcript: Transcript,
        *,
        model: Model | None,
        thinking: ThinkingLevel,
        tools: dict[str, Tool],
        workspace: Workspace,
        owner: "AgentSession | None" = None,
        budget: Budget | None = None,
        label: str = "",
        wakes: bool = False,
    ) -> None:
        self.host = host
        self.settings = host.settings
        self.transcript = transcript
        self.model = model
        self.thinking = model.clamp_thinking(thinking) if model else thinking
        self.tools = tools
        self.workspace = workspace
        self.system_prompt = ""
        self.owner = owner
        """The session that delegated to this one."""
        self.label = label
        """What to call a child in a dialog."""
        self.wakes = wakes
        """It stays open between prompts, so background work may wake it. Otherwise a run lasts
        until all such work is done."""
        self.quiet = True
        """Nothing may wake it until the user writes: so it opens, and so any failure leaves it."""
        self.state: dict[str, Any] = {}
        """For extensions, each under its own name."""
        self.limit: str | None = None
        self.may_close = True
        self.compacting = self.compaction_failed = False
        self.closed = False
        self.budget = budget or Budget(None, lambda: self.spending.combined["cost"]["total"])
        self.account = Account(self.budget, top=owner is None)
        self.events = Emitter(host.warn)
        self.history = History(transcript, self.events)
        self.queues = Queues(self.settings, self.events)
        self.activity = Activity()
        self.requester = Requester(self, self.account)
        self._held: list[Message] = []

    @property
    def id(self) -> str:
        return self.transcript.id

    @property
    def top(self) -> "AgentSession":
        """The session at the top of this one's chain of owners."""
        return self.owner.top if self.owner else self

    @property
    def busy(self) -> bool:
        return self.activity.busy

    @property
    def context_tokens(self) -> int:
        return self.history.context_tokens(self.system_prompt)

    @property
    def spending(self) -> Spending:
        related = self.host.extensions.each(lambda api: api.add_related)
        return Spending(self.transcript.usage, sum_usage(source.usage(self) for source in related))

    @property
    def unfinished_children(self) -> int:
        related = self.host.extensions.each(lambda api: api.add_related)
        return sum(source.unfinished(self) for source in related)

    def subscribe(self, listener: Listener, *, deltas: bool = True) -> Callable[[], None]:
        """Returns the function that unsubscribes. Without `deltas`, streaming costs less."""
        return self.events.subscribe(listener, deltas=deltas)

    def require_model(self) -> Model:
        return self.model or self.host.missing_model()

    def set_model(self, model: Model) -> None:
        self.model = model
        self.set_thinking(self.thinking)

    def set_thinking(self, level: ThinkingLevel) -> None:
        """Takes the nearest level that the model has."""
        before = self.thinking
        self.thinking = self.model.clamp_thinking(level) if self.model else level
        self.record_choices()
        if self.thinking != before:
            self.events.emit({"type": "thinking_level_changed", "level": self.thinking})

    def set_name(self, name: str) -> None:
        self.transcript.append("session_info", lazy=True, name=name)
        self.events.emit({"type": "session_info_changed", "name": name})

    def record_choices(self) -> None:
        """Save the model and the thinking level, unless the branch already ends with them."""
        if model := self.model:
            saved_model, saved_level = choices_of(self.transcript.branch)
            append = self.transcript.append
            if saved_model != (model.provider, model.id):
                append("model_change", lazy=True, provider=model.provider, modelId=model.id)
            if saved_level != self.thinking:
                append("thinking_level_change", lazy=True, thinkingLevel=self.thinking)

    async def prompt(self, text: str, images: list[ImageContent] | None = None) -> Outcome:
        """Send a message and wait until the session is idle again."""
        return await self.run([user_message(text, images)])

    async def run(self, prompts: Sequence[Message] = ()) -> Outcome:
        """Like `prompt`. With no message, it continues from the last saved entry."""
        return await self._run(self.activity.begin(), prompts)

    def send(
        self, text: str, images: list[ImageContent] | None = None, *, follow_up: bool = False
    ) -> None:
        """Start a run in the background or, while busy, queue a steering or follow-up message."""
        if self.busy:
            self.queues.put(user_message(text, images), follow_up=follow_up)
        else:
            self.host.spawn(self._run, self.activity.begin(), [user_message(text, images)])

    def wake(self) -> None:
        """Start a run in the background, to answer what was added or queued while idle."""
        if not self.busy and not self.closed:
            self.host.spawn(self._run, self.activity.begin(), ())

    async def abort(self, *, leaving: bool = False) -> None:
        """End the run, as Esc does. With `leaving`, the children that it waits for go on."""
        self.quiet, self.activity.escaped = True, not leaving
        self.activity.cancel()
        await self.activity.wait()

    async def wait_idle(self) -> None:
        """Wait for the end of the run that `send` began."""
        await self.activity.wait()

    def wrap_up(self, reason: str, *, closing_turn: bool = True) -> None:
        """End the run as `limited`, after one more turn in which the model can only answer."""
        self.limit, self.may_close = self.limit or reason, closing_turn

    def add_message(self, message: Message, *, at_boundary: bool = False) -> None:
        """Save a message for the model: now, or with `at_boundary` when no turn is under way."""
        if at_boundary and self.busy:
            self._held.append(message)
        else:
            self.history.add(message)

    def save_held_messages(self) -> None:
        while self._held:
            self.history.add(self._held.pop(0))

    async def call_tool(self, name: str, arguments: Json) -> ToolResult:
        """Use one of the session's tools without a model."""
        return await call_directly(self, name, arguments)

    async def sync(self) -> None:
        """Return once all that is saved so far would survive a power cut."""
        await self.host.syncer.sync(self.transcript)

    async def compact(self, instructions: str = "") -> CompactionResult:
        return await self._exclusively(lambda: compact(self, "manual", instructions))

    async def branch(self, entry_id: str | None, *, summarize: bool = False) -> None:
        """Continue from an earlier entry, or with None from the start. Nothing is deleted."""
        self.quiet = True
        await self._exclusively(lambda: move_to(self, entry_id, with_summary=summarize))

    async def _exclusively(self, work: Callable[[], Awaitable[T]]) -> T:
        scope = self.activity.begin()
        try:
            with scope:
                return await work()
            raise SessionError("Aborted")
        finally:
            self.activity.end()
            self.save_held_messages()
            if self.queues and not scope.cancel_called:
                self.wake()

    async def _run(self, scope: anyio.CancelScope, prompts: Sequence[Message]) -> Outcome:
        outcome, start = Outcome("aborted", error="Aborted"), len(self.transcript.entries)
        self.quiet = False
        self.events.emit({"type": "agent_start"})
        try:
            with scope:
                outcome = await run_loop(self, prompts)
        except Exception as error:
            outcome = Outcome("failed", error=describe(error))
        finally:
            try:
                self.save_held_messages()
            except StorageError as error:
                outcome = Outcome("failed", error=describe(error))
            self._settle(outcome, start)
        return outcome

    def _settle(self, outcome: Outcome, start: int) -> None:
        self.limit, self.quiet = None, self.quiet or outcome.status != "done"
        self.activity.end()
        messages = [m for entry in self.transcript.entries[start:] if (m := message_of(entry))]
        self.events.emit({"type": "agent_end", "messages": messages, "willRetry": False})
        aborted = outcome.status == "aborted"
        event: AgentSettled = {
            "type": "agent_settled",
            "aborted": aborted,
            "status": outcome.status,
        }
        if outcome.error:
            event["errorMessage"] = outcome.error
        self.events.emit(event)
