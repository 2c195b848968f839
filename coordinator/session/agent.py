"""`AgentSession`, the front of one conversation, and the three types that refer back to it."""

from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal, Protocol, TypeAlias, TypeVar

import anyio

from coordinator.errors import SessionError, UsageError
from coordinator.providers.admission.budget import Account, Budget
from coordinator.providers.model import Model
from coordinator.providers.request import ToolSpec
from coordinator.session.activity import Activity
from coordinator.session.branching import change_branch
from coordinator.session.callers import Caller
from coordinator.session.calls import CallRunner
from coordinator.session.choices import ModelChoice
from coordinator.session.compaction import Compactor
from coordinator.session.events import CompactionResult, Emitter, Listener
from coordinator.session.history import History
from coordinator.session.keepalive import Keepalive
from coordinator.session.loop import AgentLoop, Limit, LimitKind, Outcome, WrapUp
from coordinator.session.postponed import admit, postponed_calls
from coordinator.session.queues import Queues
from coordinator.session.requester import Requester
from coordinator.session.retry import Retrier
from coordinator.session.run import run_to_end
from coordinator.session.services import Services
from coordinator.tools.foreground import ForegroundWorkspace
from coordinator.tools.workspace import OnUpdate, ToolResult, Workspace, text_result
from coordinator.transcript.messages import (
    ImageContent,
    Json,
    Message,
    ThinkingLevel,
    ToolCall,
    Usage,
    user_message,
)
from coordinator.transcript.store import Transcript
from coordinator.transcript.usage import Spending, capped_cost

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Call:
    """One use of a tool."""

    session: "AgentSession"
    id: str
    name: str
    arguments: Json
    caller: Caller
    on_update: OnUpdate | None = None


RunTool: TypeAlias = Callable[[Call], Awaitable[ToolResult | str]]


@dataclass(frozen=True, slots=True, eq=False)
class Tool(ToolSpec):
    """A tool that a session can offer its model."""

    run: RunTool
    """What it raises goes to the model as an error. If it can change no files, its result is
    saved as soon as it returns, before any other task runs."""
    readonly: bool = False
    recover: Callable[[Call, bool], ToolResult | str | None] | None = None
    """Answers a call that has no result; the flag is True after a crash. With None, the model
    is told that the outcome is unknown."""
    changes: Literal["anything", "workspace", "path", "nothing"] = "anything"
    """Which files a checkpoint must watch during a call, unless the tool is `readonly`."""

    @property
    def can_run_readonly(self) -> bool:
        """It changes no file itself, or only through a workspace, which can refuse that."""
        return self.readonly or self.changes in ("nothing", "workspace")


class Hooks(Protocol):
    """Where extensions take part in a session."""

    async def before_turn(self, session: "AgentSession") -> None: ...
    async def before_idle(self, session: "AgentSession") -> None: ...
    async def after_branch(self, session: "AgentSession") -> None: ...
    async def texts_to_keep(self, session: "AgentSession") -> list[str | None]: ...
    async def veto(self, call: Call) -> str | None: ...
    def related_usage(self, session: "AgentSession") -> Usage: ...
    def related_unfinished(self, session: "AgentSession") -> int: ...


class AgentSession:
    """Made by `Host.open_session`.

    Parts that call back into it are made for each use. With no cycle, a closed child's messages
    are freed at once, not at the next collection.
    """

    def __init__(
        self,
        services: Services,
        hooks: Hooks,
        transcript: Transcript,
        choice: ModelChoice,
        tools: dict[str, Tool],
        workspace: Workspace,
        *,
        owner: "AgentSession | None" = None,
        budget: Budget | None = None,
        label: str = "",
        wakes: bool = False,
    ) -> None:
        self.settings = settings = services.settings
        self.transcript = transcript
        self.tools = tools
        self.workspace = workspace
        self.owner = owner
        """The session that delegated to this one."""
        self.label = label
        """What to call a child in a dialog."""
        self.wakes = wakes
        """It stays open between prompts, so background work may wake it. Otherwise a run lasts
        until all such work is done."""
        self.quiet = True
        """Nothing may wake it until the user writes: so it opens, and so any failure leaves it."""
        self.checkpoints = services.checkpoints
        """Each is awaited after `/undo` or `/redo` has changed the files."""
        self.in_place = True
        """Its built-in tools can change the user's own files."""
        self.state: dict[str, Any] = {}
        """For extensions, each under its own name."""
        self.budget = budget or Budget(None, lambda: capped_cost(self.spending.combined))
        transcript.on_error = self.budget.stop
        self.account = Account(self.budget, top=owner is None)
        self.events = Emitter(services.warn)
        self.history = History(transcript, self.events)
        self.queues = Queues(settings, self.events)
        self.activity = Activity()
        self.requester = Requester(
            choice,
            self.history,
            self.events,
            self.account,
            Retrier(settings.retry, self.events),
            services.providers,
            services.syncer,
            foreground=owner is None,
        )
        if owner is None and settings.cache_warming != "off":
            self.requester.keepalive = Keepalive(services.spawn, self._will_go_on)
        self._services = services
        self._hooks = hooks
        self._choice = choice
        self._wrap_up = WrapUp()

    @property
    def id(self) -> str:
        return self.transcript.id

    @property
    def top(self) -> "AgentSession":
        """The session at the top of this one's chain of owners."""
        return self.owner.top if self.owner else self

    @property
    def model(self) -> Model | None:
        return self._choice.model

    @property
    def thinking(self) -> ThinkingLevel:
        return self._choice.thinking

    @property
    def system_prompt(self) -> str:
        return self.requester.system_prompt

    @property
    def busy(self) -> bool:
        return self.activity.busy

    @property
    def compacting(self) -> bool:
        return self.activity.compacting

    @property
    def closed(self) -> bool:
        return self.activity.closed

    @property
    def context_tokens(self) -> int:
        return self.requester.context_tokens

    @property
    def spending(self) -> Spending:
        return Spending(self.transcript.usage, self._hooks.related_usage(self))

    @property
    def unfinished_children(self) -> int:
        return self._hooks.related_unfinished(self)

    def subscribe(self, listener: Listener, *, deltas: bool = True) -> Callable[[], None]:
        """Returns the function that unsubscribes. Without `deltas`, streaming costs less."""
        return self.events.subscribe(listener, deltas=deltas)

    def require_model(self) -> Model:
        return self._choice.require_model()

    def set_model(self, model: Model) -> None:
        self._choice.model = model
        self.set_thinking(self.thinking)

    def set_thinking(self, level: ThinkingLevel) -> None:
        """Takes the nearest level that the model has."""
        before = self.thinking
        self._choice.set_thinking(level)
        self._choice.save(self.transcript)
        if self.thinking != before:
            self.events.emit({"type": "thinking_level_changed", "level": self.thinking})

    def set_name(self, name: str) -> None:
        self.transcript.append("session_info", lazy=True, name=name)
        self.events.emit({"type": "session_info_changed", "name": name})

    def recover(self) -> None:
        """For the host, on opening: answer the calls that a crash cut off."""
        self._calls().answer_open_calls(crashed=True)
        self._choice.save(self.transcript)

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
            self._services.spawn(self._run, self.activity.begin(), [user_message(text, images)])

    def wake(self) -> None:
        """Start a run in the background, to answer what was added or queued while idle."""
        if not self.busy and not self.closed:
            self._services.spawn(self._run, self.activity.begin(), ())

    async def abort(self, *, leaving: bool = False) -> None:
        """End the run, as Esc does. With `leaving`, the children that it waits for go on."""
        self.quiet, self.activity.escaped = True, not leaving
        self.activity.cancel()
        await self.activity.wait()

    async def wait_idle(self) -> None:
        """Wait for the end of the run that `send` began."""
        await self.activity.wait()

    def wrap_up(
        self, reason: str, *, kind: LimitKind = "other_limit", closing_turn: bool = True
    ) -> None:
        """End the run as `limited`, after one more turn in which the model can only answer."""
        self._wrap_up.request(Limit(kind, reason), closing_turn=closing_turn)

    @property
    def planning(self) -> bool:
        """Whether plan mode is on, in which it and its children may change nothing."""
        return isinstance(self.workspace, ForegroundWorkspace) and self.workspace.readonly

    def spend_again(self) -> None:
        """The user asks for more work, which ends a stop such as that after a storage error."""
        if self.owner is None:
            self.budget.spend_again()

    def add_message(self, message: Message, *, at_boundary: bool = False) -> None:
        """Save a message for the model: now, or with `at_boundary` when no turn is under way."""
        if at_boundary and self.busy:
            self.history.held.append(message)
        else:
            self.history.add(message)

    async def call_tool(self, name: str, arguments: Json, run: RunTool | None = None) -> ToolResult:
        """Use one of the session's tools without a model. `run` stands in for the tool's own."""
        self.activity.require_open()
        result = await self._calls(run).run_for_program(name, arguments)
        with anyio.CancelScope(shield=True):  # it is saved, so the caller must get it
            await self.sync()
        return result

    def checkpoint(self, path: str | None = None) -> AbstractAsyncContextManager[None]:
        """What a block changes in the user's folder, or only at `path`, can be undone."""
        top = self.top
        return self.checkpoints.watch(top.workspace.root, top.transcript, self.transcript, path)

    def checkpoint_write(
        self, files: Collection[Path], covers: Sequence[str]
    ) -> AbstractAsyncContextManager[None]:
        """The same for a merge into `files`, whose ledger entries are named by `covers`."""
        cwd, owner = self.top.workspace.root, self.top.transcript
        return self.checkpoints.watch_write(cwd, owner, self.transcript, files, covers)

    async def sync(self) -> None:
        """Return once all that is saved so far would survive a power cut."""
        await self._services.syncer.sync(self.transcript)

    async def compact(self, instructions: str = "") -> CompactionResult:
        return await self._exclusively(lambda: self._compactor().compact("manual", instructions))

    async def branch(self, entry_id: str | None, *, summarize: bool = False) -> None:
        """Continue from an earlier entry, or with None from the start. Nothing is deleted."""
        self.quiet = True
        await self._exclusively(lambda: self._branch(entry_id, summarize))

    async def _branch(self, entry_id: str | None, summarize: bool) -> None:
        async def on_moved() -> None:
            await self._hooks.after_branch(self)
            self._calls().answer_open_calls()

        await change_branch(self.history, entry_id, self.requester if summarize else None, on_moved)
        self._choice.save(self.transcript)

    async def _exclusively(self, work: Callable[[], Awaitable[T]]) -> T:
        scope = self.activity.begin()
        self.spend_again()
        try:
            with scope:
                return await work()
            raise SessionError("Aborted")
        finally:
            self.activity.end()
            self.history.add_held()
            if self.queues and not scope.cancel_called:
                self.wake()

    async def _run(self, scope: anyio.CancelScope, prompts: Sequence[Message]) -> Outcome:
        self.quiet = False
        if prompts:
            self.spend_again()
        return await run_to_end(self._loop(), scope, prompts, self._become_idle)

    def _become_idle(self, outcome: Outcome) -> None:
        self._wrap_up, self.quiet = WrapUp(), self.quiet or outcome.status != "done"
        self.activity.end()

    def _will_go_on(self) -> bool:
        """Another request will follow, with no word from the user."""
        woken = self.wakes and not self.quiet and self.unfinished_children > 0
        return not self.closed and (self.busy or woken)

    def _loop(self) -> AgentLoop:
        return AgentLoop(
            self.history,
            self.queues,
            self.events,
            self.requester,
            self._calls(),
            self._compactor(),
            self._wrap_up,
            sync=self.sync,
            tools=lambda: tuple(self.tools.values()),
            before_turn=partial(self._hooks.before_turn, self),
            before_idle=partial(self._hooks.before_idle, self),
        )

    def _compactor(self) -> Compactor:
        services = self._services
        return Compactor(
            self.settings.compaction,
            self.history,
            self.requester,
            self.events,
            self.activity,
            services.warn,
            services.warn_once,
            partial(self._hooks.texts_to_keep, self),
        )

    def _calls(self, run: RunTool | None = None) -> CallRunner:
        secrets, warn = self._services.secrets, self._services.warn
        execute = partial(self._execute, run)
        held = partial(postponed_calls, self.transcript)
        return CallRunner(self.history, self.events, secrets, warn, execute, self._recover, held)

    async def _execute(
        self, run: RunTool | None, block: ToolCall, caller: Caller, on_update: OnUpdate | None
    ) -> ToolResult | str:
        if (stand_in := self.requester.stand_in) and stand_in.made(block["id"]):
            return await stand_in.result(block)
        call = Call(self, block["id"], block["name"], block["arguments"], caller, on_update)
        if (tool := self.tools.get(call.name)) is None:
            names = ", ".join(self.tools) or "none"
            raise UsageError(f"There is no tool {call.name!r}. Your tools: {names}")
        if unreadable := block.get("argumentsError"):
            raise UsageError(f"This call was not run: {unreadable}")
        if self.planning and not tool.can_run_readonly:
            raise UsageError("Plan mode is on, so this call was not run")
        drain = self._services.providers.drain
        if reason := await admit(drain, self.transcript, call.id, partial(self._hooks.veto, call)):
            return text_result(reason, is_error=True)
        with drain.busy():
            async with self._checkpoint_for(tool, call):
                return await (run or tool.run)(call)

    def _checkpoint_for(self, tool: Tool, call: Call) -> AbstractAsyncContextManager[None]:
        reaches = tool.changes == "anything" or (self.in_place and tool.changes != "nothing")
        if tool.readonly or not reaches:
            return nullcontext()
        return self.checkpoint(str(call.arguments.get("path")) if tool.changes == "path" else None)

    def _recover(self, block: ToolCall, caller: Caller, crashed: bool) -> ToolResult | str | None:
        call = Call(self, block["id"], block["name"], block["arguments"], caller)
        tool = self.tools.get(call.name)
        return tool.recover(call, crashed) if tool and tool.recover else None
