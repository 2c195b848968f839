"""Where a program starts children and finds them again."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, Self, TypeVar, Unpack, overload

from pydantic import TypeAdapter

from coordinator import UI, AgentSession, Host, Json, Options, UsageError
from coordinator.session.callers import ProgramCaller
from coordinator.tools.schema import parse_arguments
from coordinator.transcript.usage import known_cost
from subagents.api.handle import FixResult, Handle, Result
from subagents.api.options import Items, check_options, items_of
from subagents.items.templates import Item
from subagents.options import FOR_WORKFLOW, OPTIONS, StartOptions
from subagents.run.request import limits_of
from subagents.state.children import Subagent
from subagents.state.entries import read_report
from subagents.tool.arguments import Arguments
from subagents.tool.client import ProgramClient, with_subagent_tool

T = TypeVar("T")


class Subagents:
    """The children of one session. `Subagents.open()` makes the host and the session too."""

    def __init__(self, session: AgentSession) -> None:
        self.session = session
        self._client = ProgramClient(session)

    @classmethod
    @asynccontextmanager
    async def open(
        cls,
        options: Options | None = None,
        *,
        session: Path | str | None = None,
        ui: UI | None = None,
    ) -> AsyncIterator[Self]:
        """Leaving ends all processes. Reopen `session` to continue the unfinished children."""
        async with Host(with_subagent_tool(options or Options()), ui) as host:
            yield cls(await host.open_session(session, program="python"))

    @property
    def cost(self) -> float | None:
        """The US dollars that the session and its children have spent; None as for a result."""
        return known_cost(self.session.spending.combined)

    @overload
    async def run(self, task: str, **options: Unpack[StartOptions]) -> Result[str]: ...
    @overload
    async def run(
        self, task: str, schema: type[T], **options: Unpack[StartOptions]
    ) -> Result[T]: ...
    async def run(self, task: str, schema: Any = None, **options: Any) -> Result[Any]:
        """Start one child and wait for it."""
        return await (await self._start(task, schema, None, options)).result()

    @overload
    async def map(
        self, task: str, items: Items, **options: Unpack[StartOptions]
    ) -> list[Result[str]]: ...
    @overload
    async def map(
        self, task: str, items: Items, schema: type[T], **options: Unpack[StartOptions]
    ) -> list[Result[T]]: ...
    async def map(
        self, task: str, items: Items, schema: Any = None, **options: Any
    ) -> list[Result[Any]]:
        """One child for each item, which fills the task's `{item}` or `{field}`. Waits for all."""
        listed = items_of(items, task)
        return await (await self._start(task, schema, listed, options)).results() if listed else []

    @overload
    async def start(
        self, task: str, *, items: Items | None = None, **options: Unpack[StartOptions]
    ) -> Handle[str]: ...
    @overload
    async def start(
        self,
        task: str,
        schema: type[T],
        *,
        items: Items | None = None,
        **options: Unpack[StartOptions],
    ) -> Handle[T]: ...
    async def start(
        self,
        task: str,
        schema: Any = None,
        *,
        items: Items | None = None,
        **options: Any,
    ) -> Handle[Any]:
        """Start a child, or with `items` a batch, and return once that is saved."""
        listed = None if items is None else items_of(items, task)
        if listed == []:
            raise UsageError("A batch needs at least one item")
        return await self._start(task, schema, listed, options)

    async def fix(self, command: str, task: str = "", **options: Unpack[StartOptions]) -> FixResult:
        """Do what `subagents fix` does: one child for each file, until `command` passes."""
        from subagents.run.fix_rounds import as_fix
        from subagents.run.session_jobs import prepare_job

        check_options(options, OPTIONS)
        request = as_fix(command, self._client.parse_start({"task": task, **options}))
        request["is_job"] = True
        job = await prepare_job(self._client.team, request, ProgramCaller())
        if not job.request["items"]:
            return FixResult(True, "The command passes, so there is nothing to fix.", [])
        batch = await self._client.start(job.request)
        results = await Handle[str](self._client, batch, None).results()
        report = read_report(batch.run)
        text = f"{report.get('error', '')}\n{report['text']}".strip()
        return FixResult(batch.status == "done", text, results, batch.id)

    async def workflow(
        self,
        script: str | os.PathLike[str],
        *args: str,
        name: str | None = None,
        max_cost: float | None = None,
        timeout: float | None = None,
    ) -> Result[Any]:
        """Run a script's text, a .py file or a saved workflow. A known `name` replays that one."""
        from subagents.tool.workflow import source_of
        from subagents.workflows.starting import WorkflowRequest

        limits = {"max_cost": max_cost, "timeout": timeout}
        check_options(limits, FOR_WORKFLOW)
        given = {"action": "workflow", "args": args, **limits}
        checked, team = parse_arguments(Arguments, given), self._client.team
        source = source_of(team, os.fspath(script))
        request = WorkflowRequest(
            source, list(checked.args or ()), limits_of(checked.options), name
        )
        workflow = await self._client.workflow(request, self._look_up(name) if name else None)
        return await Handle[Any](self._client, workflow, None).result()

    @overload
    def find(self, reference: str) -> Handle[str] | None: ...
    @overload
    def find(self, reference: str, schema: type[T]) -> Handle[T] | None: ...
    def find(self, reference: str, schema: Any = None) -> Handle[Any] | None:
        """The child or batch with this ID or name, also from before the session was reopened."""
        found = self._look_up(reference)
        return Handle(self._client, found, _adapter_for(schema)) if found else None

    def _look_up(self, reference: str) -> Subagent | None:
        roster = self._client.team.roster
        try:
            return roster.find(reference)
        except UsageError:
            if reference.strip() in roster.by_name:
                raise
            return None

    async def _start(
        self, task: str, schema: Any, items: list[Item] | None, options: Json
    ) -> Handle[Any]:
        check_options(options, OPTIONS)
        adapter = _adapter_for(schema)
        fields = {"task": task, "items": items, "schema": adapter and adapter.json_schema()}
        request = self._client.parse_start(fields | options)
        return Handle(self._client, await self._client.start(request), adapter)


def _adapter_for(schema: Any) -> TypeAdapter[Any] | None:
    return None if schema is None else TypeAdapter(schema)
