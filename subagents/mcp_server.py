"""Serves one session's `subagent` tool to an MCP client."""

import contextlib
import math
from collections import Counter
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any, cast

import anyio
from mcp import types
from mcp.server import Server, ServerRequestContext
from mcp.server.stdio import stdio_server

from coordinator import AgentSession, Host, Json, SessionInUse, ToolResult, text_of, text_result
from coordinator.aio import read_chunks, read_lines
from coordinator.errors import describe
from coordinator.tools.schema import parameters_of
from coordinator.transcript.usage import format_cost
from subagents.options import FOR_RETRY, OPTIONS, By, set_by
from subagents.run.request import forbidden_to
from subagents.run.roles import list_roles
from subagents.run.runners.choosing import list_runners
from subagents.state.children import Child
from subagents.tool.arguments import Arguments
from subagents.tool.client import ProgramClient

PROGRAM = "subagents mcp"
_WAIT_SECONDS = 45.0  # clients commonly give up after 60
_GRACE_SECONDS = 3.0
_PROGRESS_SECONDS = 1.0

_INSTRUCTIONS = "Runs child agents in this project that survive restarts and keep to a budget."
_DESCRIPTION = f"""\
Delegate to child agents that read, edit and run commands in this project, each with a fresh \
context. A child sees only its task: give the goal, the paths, the constraints and what to report. \
To run several at once, start each with wait:false and then call wait; or give one start items.
Give a writing child a check, such as its tests: a failure goes back to it, and it is done only \
once that passes.
No call blocks for more than 50 seconds. A child that is still running then goes on: call wait \
again, and do not start it again. Reports come only as the results of your calls.
Actions:
start: run task; returns the report, or with wait:false the id at once.
wait: block for id, or all, up to timeout, and get unread reports; with id it repeats a report. It \
also continues children that a restart interrupted.
status: state of id, or all unfinished.
message: steer id with task.
resume: give id a new task with its history; retries a batch's failures. Can change \
{", ".join(set_by(By.MCP, FOR_RETRY))}.
stop: end id's run; it stays resumable.
merge: apply an isolated child's changes to the project, if the checks pass on the result; what \
conflicts or fails then goes back to its child.
diff, discard: show those changes; drop them.
undo: take back id's merged changes, or the last merge.
workflow: run a Python script that starts children, for loops or branches between them; it has one \
id and one report. First call it with no script, for the guide.
job: run `subagents fix` or `run` with args. Better than starts to make a failing command pass, \
or to change many files: it tests and lands the work. First call it with no args, for the guide.
Only status="done" means it finished. Tag attributes are evidence from its transcript; check its \
claims against them."""
_SLOW = ("merge", "job")
"""These run checks, which may take longer than a client waits."""
_STILL_GOING = {
    "stop": "It is still stopping. Call wait with its id for the report.",
    "merge": "The merge is still under way. Call merge with the same id for its outcome.",
    "job": "The job is under way. Call job with the same args for its id; that starts no other.",
}


def _input_schema(*, runners: bool) -> Json:
    schema = parameters_of(Arguments)
    fields = schema["properties"]
    for name, option in OPTIONS.items():
        fields[name]["description"] = option.help
        if By.MCP not in option.by or (name == "runner" and not runners):
            del fields[name]
    return schema


async def adopt_session(host: Host, reference: str | None) -> AgentSession:
    """The session asked for, else the folder's newest MCP session that no other server holds."""
    # With `wakes` it does not wait for the servers in `mcp.json`, which would outlast a client's
    # patience for the handshake. No model is woken, since this session never gets a prompt.
    if reference is None:
        for summary in host.directory.summaries():
            if summary.program == PROGRAM and summary.cwd == str(host.cwd):
                with contextlib.suppress(SessionInUse):
                    return await host.open_session(summary.path, wakes=True)
    return await host.open_session(reference, wakes=True, program=PROGRAM)


@dataclass(slots=True)
class _PendingCall:
    over: anyio.Event = field(default_factory=anyio.Event)
    result: ToolResult = field(default_factory=lambda: text_result("Interrupted", is_error=True))


class _Handlers:
    def __init__(self, session: AgentSession, wait_seconds: float) -> None:
        self._session = session
        self._client = ProgramClient(session)
        self._team = self._client.team
        self._wait_seconds = wait_seconds
        self._deadline = wait_seconds + min(wait_seconds, _GRACE_SECONDS)
        self._pending: dict[str, _PendingCall] = {}

    async def list_tools(
        self, context: ServerRequestContext[Any], params: types.PaginatedRequestParams | None
    ) -> types.ListToolsResult:
        service = self._team.service
        tool = types.Tool(
            name="subagent",
            description=f"{_DESCRIPTION}\n{list_roles(service.roles)}{list_runners(service.settings)}",
            input_schema=_input_schema(runners=bool(service.settings.runners)),
        )
        return types.ListToolsResult(tools=[tool])

    async def call_tool(
        self, context: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        async with anyio.create_task_group() as group:
            if "progress_token" in (context.meta or {}):
                group.start_soon(self._report_progress, context)
            result = await self._answer(params.name, params.arguments or {})
            group.cancel_scope.cancel()
        text = types.TextContent(text=text_of(result["content"]))
        return types.CallToolResult(content=[text], is_error=result.get("isError", False))

    async def _answer(self, name: str, arguments: Json) -> ToolResult:
        # The session has the children's tools too, and for itself they are not confined.
        if name != "subagent":
            return text_result(f"There is no tool {name!r}, only subagent", is_error=True)
        if forbidden := " and ".join(forbidden_to(By.MCP, arguments)):
            cause = f"{forbidden} cannot be used over MCP; put what the child needs in task"
            return text_result(cause, is_error=True)
        action = str(arguments.get("action"))
        if action not in ("merge", "job", "status", "wait", "diff"):
            self._pending.clear()  # new work would make a kept outcome untrue
        with anyio.move_on_after(self._deadline):
            return await (self._slow_call if action in _SLOW else self._call)(arguments)
        return text_result(_STILL_GOING.get(action, "This took too long. Call status, then wait."))

    async def _call(self, arguments: Json) -> ToolResult:
        try:
            return await self._client.call(arguments, self._wait_seconds)
        except Exception as error:
            return text_result(describe(error), is_error=True)

    async def _slow_call(self, arguments: Json) -> ToolResult:
        """The work outlives a call that runs out of time, and the next call gets its outcome."""
        key = str(arguments.get("id") or (arguments.get("args"), arguments.get("items")))
        pending = self._pending.get(key)
        if pending is None:
            pending = self._pending[key] = _PendingCall()
            self._team.host.spawn(self._finish, pending, arguments)
        await pending.over.wait()
        self._pending.pop(key, None)
        return pending.result

    async def _finish(self, pending: _PendingCall, arguments: Json) -> None:
        pending.result = await self._call(arguments)
        pending.over.set()

    async def _report_progress(self, context: ServerRequestContext[Any]) -> None:
        sent, last = 0, ""
        while True:
            if (state := self._state()) != last:
                sent, last = sent + 1, state
                await context.session.report_progress(sent, message=state)
            await anyio.sleep(_PROGRESS_SECONDS)

    def _state(self) -> str:
        roster = self._team.roster
        runs = [run for run in roster.active if isinstance(run.subagent, Child)]
        counts = [f"{n} {status}" for status, n in Counter(run.status for run in runs).items()]
        doing = [f"{run.subagent.label}: {run.activity}" for run in runs[:3] if run.activity]
        return " · ".join([*counts, f"{format_cost(roster.usage)} spent", *doing])


def build_server(session: AgentSession, wait_seconds: float = _WAIT_SECONDS) -> Server[Any]:
    handlers = _Handlers(session, wait_seconds)
    return Server(
        "subagents",
        version=version("subagent-coordinator"),
        instructions=_INSTRUCTIONS,
        on_list_tools=handlers.list_tools,
        on_call_tool=handlers.call_tool,
    )


async def serve(session: AgentSession, source: int, sink: int) -> None:
    """Until the client closes its end of `source`."""
    server = build_server(session)
    # The SDK's own reader blocks a thread, which would keep a signal from ending the process.
    stdin = cast(anyio.AsyncFile[str], _lines(source))
    with open(sink, "w", encoding="utf-8", closefd=False) as stdout:
        async with stdio_server(stdin, anyio.wrap_file(stdout)) as (requests, replies):
            await server.run(requests, replies, server.create_initialization_options())


async def _lines(descriptor: int) -> AsyncIterator[str]:
    async for line in read_lines(read_chunks(descriptor), math.inf):
        yield (line or b"").decode(errors="replace")
