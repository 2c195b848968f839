"""The core for programs. Guards, listeners and the transcript see each call as one of the tool."""

from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

from coordinator import (
    AgentSession,
    Call,
    Json,
    Options,
    SessionError,
    ToolResult,
    UsageError,
    text_of,
    text_result,
)
from coordinator.session.callers import ProgramCaller
from coordinator.tools.schema import parse_arguments
from subagents.merging.results import MergeResult
from subagents.options import StartRequest
from subagents.run.request import MergeRequest, changes_of, limits_of
from subagents.run.service import TOOL
from subagents.run.team import team_of
from subagents.state.children import Child, Subagent, Workflow
from subagents.tool.arguments import Arguments, require_text
from subagents.tool.handler import handle
from subagents.tool.replies import Replies

if TYPE_CHECKING:
    from subagents.workflows.starting import WorkflowRequest

T = TypeVar("T")


def with_subagent_tool(options: Options) -> Options:
    """With no parent model, a choice of tools is for the children, and leaves the session this."""
    return options if options.tools is None else replace(options, tools=[*options.tools, TOOL])


def _merge_call(subagent: Subagent, request: MergeRequest) -> Json:
    shown: Json = {"action": "merge", "id": subagent.id}
    if request.check:
        shown["merge_check"] = request.check
    return shown


class ProgramClient:
    """A call that a guard or the core refuses raises `UsageError`."""

    def __init__(self, session: AgentSession) -> None:
        team = team_of(session)
        if team is None or TOOL not in session.tools:
            raise UsageError(
                "This session has no subagent tool; allow it in the session's tool options"
            )
        self.team = team
        self._session = session
        self._replies = Replies(team, ProgramCaller())

    def parse_start(self, fields: Json) -> StartRequest:
        """Check options that no type checker has seen, by the tool's rules."""
        arguments = parse_arguments(Arguments, {**fields, "action": "start"})
        return arguments.start_request(self.team)

    async def start(self, request: StartRequest) -> Subagent:
        shown = {"action": "start", "wait": False, **request}
        self.team.planner.approve(request)
        return await self._record(shown, lambda _: self.team.start(request), self._replies.queued)

    async def workflow(self, request: "WorkflowRequest", earlier: Subagent | None) -> Workflow:
        """Start one, or replay `earlier`."""
        from subagents.workflows.starting import start_workflow

        shown: Json = {"action": "workflow", "wait": False, "id": earlier and earlier.id}
        shown |= {"script": request.source and request.source.text, "args": request.args}
        return await self._record(
            shown,
            lambda call: start_workflow(self.team, request, earlier, call.caller, call.id),
            self._replies.queued,
        )

    async def send(self, subagent: Subagent, text: str) -> None:
        await self._record(
            {"action": "message", "id": subagent.id, "task": text},
            lambda _: self.team.send(subagent, require_text(text)),
            lambda _: self._replies.queued(subagent),
        )

    async def resume(
        self,
        subagent: Subagent,
        task: str | None = None,
        only: Collection[Child] | None = None,
        /,
        **options: object,
    ) -> None:
        """`options` are those that a retry may change. `only` chooses among a batch's failures."""
        shown: Json = {"action": "resume", "id": subagent.id, "wait": False, "task": task}
        shown |= options
        checked = parse_arguments(Arguments, shown).options
        limits, changes = limits_of(checked), changes_of(checked)
        self.team.planner.approve(checked)
        await self._record(
            shown,
            lambda _: self.team.send(subagent, task, limits=limits, changes=changes, only=only),
            lambda _: self._replies.queued(subagent),
        )

    async def each_settled(self, subagent: Subagent) -> AsyncIterator[Child]:
        """Continue what was interrupted, and at the end acknowledge the report."""
        if subagent.status == "interrupted":
            await self.resume(subagent)
        async for child in self.team.each_settled(subagent):
            yield child
        if self._session.closed or not subagent.run.settled:
            raise SessionError(f"Subagent {subagent.label} was interrupted; open its session again")
        if not subagent.run.delivered:
            await self._record(
                {"action": "wait", "id": subagent.id},
                lambda _: self.team.wait([subagent]),
                lambda _: self._replies.waited_for(subagent),
            )

    async def wait(self, subagent: Subagent) -> None:
        async for _ in self.each_settled(subagent):
            pass

    async def stop(self, subagent: Subagent) -> None:
        await self._record(
            {"action": "stop", "id": subagent.id},
            lambda _: self.team.stop([subagent], "parent"),
            lambda _: self._replies.stopped(subagent),
        )

    async def require_mergeable(self, subagent: Subagent, request: MergeRequest) -> None:
        """Refuse what `merge` would. Call it for each subagent in `request.together_with`."""
        from subagents.run.merger import require_settled

        call = Call(self._session, "merge", TOOL, _merge_call(subagent, request), ProgramCaller())
        veto = await self.team.host.extensions.veto(call)
        if veto:
            raise UsageError(veto)
        self.team.require_mergeable(subagent, request)
        require_settled(subagent)

    async def merge(
        self,
        subagent: Subagent,
        request: MergeRequest,
        instead: Callable[[], Awaitable[MergeResult]] | None = None,
    ) -> MergeResult:
        """A job delivers its tip `instead`, which the guards see as the same merge."""
        result = await self._record(
            _merge_call(subagent, request),
            lambda _: instead() if instead else self.team.merge(subagent, request),
            self._replies.merged,
        )
        for child in dict.fromkeys(result.resumed):
            await self.wait(child)
        return result

    async def discard(self, subagent: Subagent) -> str:
        shown = {"action": "discard", "id": subagent.id}
        return await self._record(shown, lambda _: self.team.discard(subagent), text_result)

    async def undo(self, subagent: Subagent | None) -> str:
        shown = {"action": "undo", "id": subagent and subagent.id}
        return await self._record(shown, lambda _: self.team.undo(subagent), text_result)

    async def reject(self, owner: Subagent, children: Sequence[Child]) -> str:
        """The guards see it as an undo."""
        shown = {"action": "undo", "id": children[0].id if len(children) == 1 else owner.id}
        merger = self.team.merger
        return await self._record(shown, lambda _: merger.reject(owner, children), text_result)

    async def call(self, arguments: Json, timeout: float) -> ToolResult:
        """For a client that speaks in the tool's own arguments and reads its text."""
        return await self._record(
            arguments,
            lambda call: handle(parse_arguments(Arguments, call.arguments), call, timeout),
            lambda result: result,
        )

    async def _record(
        self, shown: Json, work: Callable[[Call], Awaitable[T]], reply: Callable[[T], ToolResult]
    ) -> T:
        """Do `work` if the guards allow `shown`, and save its `reply` before returning."""
        done: list[T] = []

        async def run(call: Call) -> ToolResult:
            result = reply(value := await work(call))
            done.append(value)
            return result

        arguments = {key: value for key, value in shown.items() if value is not None}
        result = await self._session.call_tool(TOOL, arguments, run)
        if not done:
            raise UsageError(text_of(result["content"]))
        return done[0]
