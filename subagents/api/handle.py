"""A child or a batch that a program has started, and its results."""

from collections.abc import AsyncIterator
from dataclasses import dataclass, field, replace
from typing import Generic, Literal, TypeVar, Unpack, cast

from pydantic import TypeAdapter, ValidationError

from coordinator import CoordinatorError, Json, UsageError
from coordinator.errors import describe
from coordinator.transcript.codec import dumps
from coordinator.transcript.usage import known_cost
from subagents.api.options import check_options
from subagents.checks.outcome import verdict_of
from subagents.options import FOR_MERGE, FOR_RETRY, RetryOptions
from subagents.run.request import MergeRequest
from subagents.state.children import (
    Batch,
    Child,
    Ending,
    Evidence,
    Status,
    Subagent,
    Workflow,
    children_of,
)
from subagents.state.entries import read_report
from subagents.tool.arguments import require_text
from subagents.tool.client import ProgramClient

T = TypeVar("T")


class ChildFailed(CoordinatorError):
    """The value of a run that is not `done` was asked for."""


@dataclass(frozen=True, slots=True)
class Result(Generic[T]):
    """How one child's latest run ended."""

    id: str
    item: str | None
    status: Ending
    text: str
    """Its final message, which for a run that is not `done` may be partial or empty."""
    error: str | None
    cost: float | None
    """In US dollars, over all of the child's runs. None for a runner that has reported none."""
    evidence: Evidence
    _value: object = field(repr=False)
    record: Json | None = None
    """Its item, if that has fields."""
    check: Literal["passed", "failed"] | None = None
    """None if no check was run."""
    merged: bool = False
    held: list[str] = field(default_factory=list)
    """Why its work waits for a person. It is empty for most."""

    @property
    def value(self) -> T:
        """The report: an object of the schema's type, or else its text."""
        if self.status != "done":
            raise ChildFailed(f"Subagent for {self.item or self.id} is {self.status}: {self.error}")
        return cast(T, self._value)


@dataclass(frozen=True, slots=True)
class FixResult:
    """How a fix ended."""

    passed: bool
    """Whether the command passes now, in your files or on the branch."""
    text: str
    """The report: what was merged, and what is left by rule."""
    results: list[Result[str]]
    """One for each file that had findings."""
    id: str | None = None
    """The batch's, for `find`. None if there was nothing to fix."""


class Handle(Generic[T]):
    """A child or a batch. Cancelling any of its calls stops no child."""

    def __init__(
        self, client: ProgramClient, subagent: Subagent, adapter: TypeAdapter[T] | None
    ) -> None:
        self._client = client
        self._subagent = subagent
        self._adapter = adapter

    @property
    def id(self) -> str:
        return self._subagent.id

    @property
    def status(self) -> Status:
        return self._subagent.status

    async def result(self) -> Result[T]:
        """Wait for a single child, or for a workflow's report."""
        if isinstance(self._subagent, Workflow):
            await self._client.wait(self._subagent)
            return self._result(self._subagent)
        if isinstance(self._subagent, Batch):
            raise UsageError(f"{self._subagent.label} is a batch; use results(), or async for")
        return (await self.results())[0]

    async def results(self) -> list[Result[T]]:
        """Wait for all, in the order of the items."""
        await self._client.wait(self._subagent)
        return [self._result(child) for child in children_of(self._subagent)]

    async def __aiter__(self) -> AsyncIterator[Result[T]]:
        """Each result, as soon as it is saved; a workflow's, once all its children are known."""
        if isinstance(self._subagent, Workflow):
            await self._client.wait(self._subagent)
        async for child in self._client.each_settled(self._subagent):
            yield self._result(child)

    async def send(self, text: str, **options: Unpack[RetryOptions]) -> None:
        """Steer it while it runs; once it has settled, begin another run with its history."""
        check_options(options, FOR_RETRY)
        if options:
            await self._client.resume(self._subagent, require_text(text), **options)
        else:
            await self._client.send(self._subagent, text)

    async def retry(self, **options: Unpack[RetryOptions]) -> None:
        """Begin another run for each child that ended without being `done`."""
        check_options(options, FOR_RETRY)
        await self._client.wait(self._subagent)
        whole = isinstance(self._subagent, Workflow)
        parts = [self._subagent] if whole else children_of(self._subagent)
        if any(each.status != "done" for each in parts):
            await self._client.resume(self._subagent, **options)

    async def stop(self) -> None:
        await self._client.stop(self._subagent)

    async def diff(self) -> str:
        """Its unmerged changes; empty if there are none."""
        return await self._client.team.diff(self._subagent)

    async def discard(self) -> str:
        return await self._client.discard(self._subagent)

    async def undo(self) -> str:
        """Take back its merged changes, which are then unmerged again."""
        return await self._client.undo(self._subagent)

    async def merge(self, *, merge_check: str | None = None) -> str:
        """Apply its isolated changes, and say what changed. If any is left out, `UsageError`."""
        check_options({"merge_check": merge_check}, FOR_MERGE)
        result = await self._client.merge(self._subagent, MergeRequest(merge_check))
        if result.refused:
            raise UsageError(result.text)
        return result.text

    def _result(self, child: Child | Workflow) -> Result[T]:
        report = read_report(child.run)
        status, error, text = report["status"], report.get("error"), report["text"]
        value: object = report.get("value", text)
        if self._adapter and status == "done":
            try:
                value = self._adapter.validate_json(dumps(value))
            except ValidationError as problem:  # a validator that JSON Schema cannot express
                status, error = "failed", describe(problem)
        cost = known_cost(child.usage)
        result: Result[T] = Result(
            child.id, None, status, text, error, cost, report["evidence"], value
        )
        if isinstance(child, Workflow):
            return result
        check, merged = verdict_of(child.run.check), child.merge == "merged"
        result = replace(result, item=child.item, record=child.record, check=check, merged=merged)
        return replace(result, held=[hold.text for hold in child.holds])
