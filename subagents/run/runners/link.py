"""One process of a runner: its session, the prompt under way, and what has come of that."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

import anyio
from anyio.abc import TaskGroup, TaskStatus

from coordinator import CoordinatorError, Json
from coordinator.aio import Notifier, background_tasks
from coordinator.errors import describe
from subagents.run.runners.calls import RunnerCall, dig
from subagents.run.runners.client import Client, SignInNeeded
from subagents.run.runners.cost import CostLog
from subagents.run.runners.process import Launch, Pipes
from subagents.run.runners.steps import Steps

SIGNED_OUT = "signed out"
_CANCEL_SECONDS = 5
_ONLY_ALWAYS = "This call was not run: the runner offered no way to allow it just once."
_CANCELLED = "This call was not run, since its turn was being cancelled."


class PromptEnd(NamedTuple):
    """How a prompt ended: the protocol's stop reason, or a failure."""

    reason: str
    error: str = ""


class RunnerLink:
    def __init__(self, root: str, veto: Callable[[RunnerCall], Awaitable[str | None]]) -> None:
        self.steps = Steps(root)
        self.changed = Notifier()
        self.ending: PromptEnd | None = PromptEnd("end_turn")
        """None while a prompt is under way."""
        self.usable = False
        """It can take another prompt."""
        self.has_history = False
        """Its session was loaded or has had a prompt. A new one may have an earlier one's ID."""
        self._root = root
        self._veto = veto
        self._pipes = Pipes()
        self._cost: CostLog | None = None
        self._cancelling = self._troubled = False
        self._leave, self._gone = anyio.Event(), anyio.Event()

    @property
    def session(self) -> str:
        return self._client.session

    async def open(self, tasks: TaskGroup, launch: Launch, earlier: str | None) -> None:
        await tasks.start(self._live, launch)
        self.has_history = await self._client.open_session(self._root, earlier)
        self.usable = True

    async def close(self) -> None:
        """Returns once all its processes have ended."""
        self._leave.set()
        await self._gone.wait()

    async def _live(self, launch: Launch, *, task_status: TaskStatus[None]) -> None:
        """Shielded, since only `close` may end it: it needs a moment to save its session."""
        try:
            with anyio.CancelScope(shield=True):
                async with self._pipes.running(launch), background_tasks() as self._tasks:
                    self._client = Client(self._pipes, self._on_update, self._permit)
                    task_status.started()
                    await self._leave.wait()
                    await self._client.close()
        finally:
            self._gone.set()

    def send(self, text: str, cost: CostLog) -> None:
        cost.prompting()
        self.has_history = True
        self._cost, self.ending = cost, None
        self._cancelling = self._troubled = False
        self._tasks.start_soon(self._prompt, text, cost)

    async def cancel(self) -> None:
        """End the prompt under way, if any. A runner that does not obey is no longer usable."""
        if not self.ending:
            self._cancelling = True
            await self._client.cancel()
            with anyio.move_on_after(_CANCEL_SECONDS):
                await self.changed.wait_for(lambda: self.ending)
            self.usable = self.usable and bool(self.ending)

    async def _prompt(self, text: str, cost: CostLog) -> None:
        try:
            answer = await self._client.prompt(text)
            cost.answered(dig(answer, "usage"))
            self.ending = PromptEnd("trouble" if self._troubled else str(dig(answer, "stopReason")))
        except CoordinatorError as error:
            reason = SIGNED_OUT if isinstance(error, SignInNeeded) else "error"
            self.ending, self.usable = PromptEnd(reason, describe(error)), False
        self.changed.notify()

    def _on_update(self, update: Json) -> None:
        match update["sessionUpdate"]:
            case "usage_update" if self._cost and dig(update, "cost", "currency") == "USD":
                self._cost.report(update["cost"]["amount"])
            case _ if self.ending:
                return
            case "agent_message_chunk" | "agent_thought_chunk":
                self.steps.add_text(update)
            case "tool_call" | "tool_call_update" as kind:
                self.steps.update_call(update, announced=kind == "tool_call")
            case "session_info_update":
                # Codex ends its turn as usual after a provider's failure, and tells only here.
                status = dig(update, "_meta", "codex", "threadStatus", "type")
                self._troubled |= status == "systemError"
        self.changed.notify()

    async def _permit(self, fields: Json, once: bool) -> bool:
        if self.ending:
            return False
        call = self.steps.update_call(fields)
        call.asked = True
        self.changed.notify()
        refusal = await self._veto(call) if once else _ONLY_ALWAYS
        call.refusal = refusal or (_CANCELLED if self._cancelling else "")
        self.changed.notify()
        return not call.refusal
