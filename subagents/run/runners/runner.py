"""A runner in the place of a child's model and tools.

The session's own loop asks it for each reply and each result. So messages, limits and the saving of
the conversation are the same as for any child.
"""

import re
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import anyio

from coordinator import (
    AgentSession,
    Call,
    CoordinatorError,
    Outcome,
    StorageError,
    ToolResult,
    UsageError,
    text_of,
    text_result,
)
from coordinator.aio import background_tasks
from coordinator.errors import describe
from coordinator.session.callers import ModelCaller
from coordinator.session.calls import result_message
from coordinator.text import last_state, one_line
from coordinator.tools.machine import LocalWorkspace
from coordinator.tools.mcp.config import ServerEntry
from coordinator.tools.processes.commands import Sink
from coordinator.tools.workspace import redacted
from coordinator.transcript.messages import AssistantContent, AssistantMessage, ToolCall, now_ms
from coordinator.transcript.usage import empty_usage
from subagents.run.runners.briefing import PROMPTED, Position, mark_of, position_in, prompt_for
from subagents.run.runners.calls import RunnerCall
from subagents.run.runners.choosing import find_runner, require_allowed
from subagents.run.runners.client import SignInNeeded
from subagents.run.runners.cost import CostLog
from subagents.run.runners.link import SIGNED_OUT, PromptEnd, RunnerLink
from subagents.run.runners.steps import RunnerStep
from subagents.run.service import Owner, Service
from subagents.state.entries import GIVE_UP
from subagents.state.spec import Spec

_OVERTAKEN_SECONDS = 5
_GIVING_UP = re.compile(r"^[#*_` ]*GIVE UP[*_`]*(?::[*_`]*(?=\s|$)|:|$)", re.MULTILINE)
"""Models dress it in Markdown, and often write a sentence before it."""
_STILL_RUNNING = "[Still running, while the runner goes on]"
_FAILURES = {"refusal": "its model refused to go on", "cancelled": "it cancelled its own turn"}


class Runner:
    """Drives another coding agent for one run."""

    def __init__(
        self, service: Service, owner: Owner, spec: Spec, session: AgentSession, told: list[str]
    ) -> None:
        """`told` is what a model would have in its system prompt."""
        assert isinstance(session.workspace, LocalWorkspace)
        self._workspace = session.workspace
        self._host = service.host
        self._started = service.started_runners
        self._session = session
        self._model = session.require_model()
        self._settings = find_runner(service.settings, spec.runner or "")
        self._instructions = "\n\n".join(filter(None, told))
        self._require_allowed = partial(require_allowed, service, owner, spec)
        self._link: RunnerLink | None = None
        self._closing = False
        self._calls: dict[str, RunnerCall] = {}
        """The calls of the last reply, by our IDs."""

    @property
    def flags(self) -> list[str]:
        return self._workspace.agent_flags

    async def run(self) -> Outcome:
        """The session's `run`. The process lasts only that long, so a check has the files alone."""
        session = self._session
        async with (
            session.checkpoint() if session.in_place else nullcontext(),
            background_tasks() as self._tasks,
        ):
            session.requester.stand_in = self
            try:
                return await session.run()
            finally:
                session.requester.stand_in = None
                with anyio.CancelScope(shield=True):
                    await self._end_process()

    async def reply(self, *, closing: bool) -> AssistantMessage:
        drain, link = self._host.providers.drain, self._link
        position = position_in(self._session.transcript.branch)
        if not link or position.unsent or drain.reason:
            await self._interrupt()
            await drain.admit()
            try:
                with drain.busy():
                    link = await self._prompt(position_in(self._session.transcript.branch))
            except StorageError:
                raise
            except CoordinatorError as error:
                lasting = isinstance(error, UsageError | SignInNeeded)
                blocking = lasting or self._model.id not in self._started
                return self._failure([], describe(error)) | {"blocking": blocking}
        self._closing, steps = closing, link.steps
        with drain.busy():
            await link.changed.wait_for(lambda: steps.next_call or link.ending or steps.overflowing)
        if steps.overflowing:
            steps.take()
            return self._failure([], "it wrote over 4 MB in one message")
        if closing and steps.next_call:  # it had its turn, and did not use it to answer
            await self._interrupt()
            return self._message([])
        step = steps.take()
        return self._calling(step) if step.call else self._last(step, link.ending or PromptEnd(""))

    def made(self, call_id: str) -> bool:
        return call_id in self._calls

    async def result(self, block: ToolCall) -> ToolResult:
        link, call = self._link, self._calls[block["id"]]
        assert link
        with self._host.providers.drain.busy():
            over = link.changed.wait_for
            await over(lambda: call.finished or link.ending or link.steps.has_finished_call)
            with anyio.move_on_after(_OVERTAKEN_SECONDS):
                await over(lambda: call.finished or link.ending)
        if call.finished or link.ending:
            return self._result(call, block)
        link.steps.leave_running(call)  # such as a server, which would hold up all later steps
        return text_result(_STILL_RUNNING)

    async def _prompt(self, position: Position) -> RunnerLink:
        session, link, root = self._session, self._link, self._workspace.root
        self._require_allowed([cap.name for cap in session.account.caps])
        await session.budget.keep_default_limit("turn")
        if not link or not link.usable:
            await self._end_process()
            link = self._link = RunnerLink(root, self._veto)
            await link.open(self._tasks, self._launch, position.loadable_in(root))
            self._started.add(self._model.id)
        text = prompt_for(position, link.session if link.has_history else None, self._instructions)
        session.budget.require_storage()
        session.transcript.append_custom(PROMPTED, mark_of(link.session, root, self._instructions))
        cost = CostLog(session.transcript, self._model.id, link.session, self._settings.flat_rate)
        if link.has_history:
            cost.continue_total()
        link.send(self._host.secrets.redact(text), cost)
        return link

    async def _launch(self, sinks: Sequence[Sink], stdin: int) -> int | None:
        given, workspace, env = self._settings, self._workspace, self._host.options.env
        entry = ServerEntry.model_validate(given.model_dump())
        filled = entry.launch(env, {}, Path(workspace.root), self._host.options.user_home)
        self._host.secrets.add_variables(filled.env)
        return await workspace.run_agent(filled.argv, filled.env, given.writable, sinks, stdin)

    async def _veto(self, call: RunnerCall) -> str | None:
        if self._closing:
            return "This call was not run, since a limit is reached."
        caller = ModelCaller(self._session.history.last_reply_id or "")
        for block in call.blocks():
            seen = Call(self._session, block["id"], block["name"], block["arguments"], caller)
            if reason := await self._host.extensions.veto(seen):
                return reason
        return None

    async def _interrupt(self) -> None:
        """End the prompt under way, and save the steps that the loop has not asked for."""
        if not (link := self._link):
            return
        with self._host.providers.drain.busy():
            await link.cancel()
        history = self._session.history
        while (step := link.steps.take()).call:
            history.add(self._calling(step))
            for block in list(history.conversation.open_calls.values()):
                history.add(result_message(block, self._result(step.call, block)))
        if step.said:
            history.add(self._message(step.said) | {"stopReason": "aborted"})

    async def _end_process(self) -> None:
        if link := self._link:
            try:
                await self._interrupt()
            finally:
                self._link = None
                await link.close()

    def _result(self, call: RunnerCall, block: ToolCall) -> ToolResult:
        secrets, scratch = self._host.secrets, self._session.transcript.folder / "scratch"
        return redacted(secrets, call.result(block, secrets, scratch))

    def _calling(self, step: RunnerStep) -> AssistantMessage:
        assert step.call
        blocks = step.call.blocks()
        self._calls = {block["id"]: step.call for block in blocks}
        return self._message([*step.said, *blocks]) | {"stopReason": "toolUse"}

    def _last(self, step: RunnerStep, ending: PromptEnd) -> AssistantMessage:
        text = text_of(step.said)
        if ending.reason == "max_tokens":
            return self._message(step.said) | {"stopReason": "length"}
        if ending.reason == "max_turn_requests":
            self._session.wrap_up(
                "the runner's own turn limit is reached", kind="turn_limit", closing_turn=False
            )
        elif ending.reason != "end_turn":
            last = "".join(str(b.get("text") or b.get("thinking")) for b in step.said[-1:])
            cause = ending.error or _FAILURES.get(ending.reason) or last[-1000:]
            failure = self._failure(step.said, cause or f"it stopped with {ending.reason}")
            return failure | {"blocking": ending.reason == SIGNED_OUT}
        elif _GIVING_UP.search(text) and not self._closing:
            reason = {"reason": _GIVING_UP.sub("", text, 1).strip()}
            call: ToolCall = {
                "type": "toolCall",
                "id": f"end_{now_ms()}",
                "name": GIVE_UP,
                "arguments": reason,
            }
            return self._message([call]) | {"stopReason": "toolUse"}
        return self._message(step.said)

    def _failure(self, said: list[AssistantContent], cause: str) -> AssistantMessage:
        cause = one_line(self._host.secrets.redact(last_state(cause)), 1500)
        text = f"Runner {self._model.id} failed: {cause}"
        return self._message(said) | {"stopReason": "error", "errorMessage": text}

    def _message(self, content: list[AssistantContent]) -> AssistantMessage:
        return {
            "role": "assistant",
            "content": self._host.secrets.redact_all(content),
            "api": self._model.api,
            "provider": self._model.provider,
            "model": self._model.id,
            "usage": empty_usage(),
            "stopReason": "stop",
            "timestamp": now_ms(),
        }
