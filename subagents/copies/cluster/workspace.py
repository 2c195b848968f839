"""A `Workspace` on a worker.

Its files are saved on the coordinator after each call, so it can move to another worker.
"""

import uuid
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import anyio

from coordinator import CoordinatorError, Host, Json, OnUpdate, ToolResult, text_result
from coordinator.disk import replace_file
from coordinator.errors import describe
from coordinator.redaction import MARK
from coordinator.tools.workspace import CommandResult, ShellCommand
from coordinator.transcript.codec import dumps
from coordinator.vcs.store import Store
from subagents.copies.cluster.link import WorkerLink, WorkerLost
from subagents.copies.cluster.output import RemoteOutput
from subagents.copies.cluster.pool import Pool
from subagents.copies.cluster.protocol import Closed, SavedTree
from subagents.copies.ways import CopyPlan
from subagents.settings import SubagentSettings

_CHANGING = ("write", "edit", "bash")
_ATTEMPTS = 3
_CLOSE_SECONDS = 60
_UNKNOWN = (
    "The machine that ran this call was lost, so its outcome is unknown. Your files are as the "
    "last finished call left them. Check whatever else it may have done before you repeat it."
)
_MOVED = (
    "[Your copy was rebuilt in {root} after its machine was lost. Your files are there; "
    "background jobs and what git ignores are not.]"
)


@dataclass(slots=True, eq=False)
class _RemoteCopy:
    link: WorkerLink
    id: str
    saves: int = 0


class RemoteWorkspace:
    """It is its own `Copy`, since a child on a worker has no children to share one with."""

    def __init__(
        self,
        pool: Pool,
        store: Store,
        plan: CopyPlan,
        on_saved: Callable[[str], Awaitable[None]] | None,
        locate: Callable[[str], None],
        readonly: bool,
    ) -> None:
        """`on_saved` gets each tree that arrives from the worker."""
        assert plan.environment
        self.root = ""
        self._pool = pool
        self._store = store
        self._on_saved = on_saved
        self._project = plan.environment.top
        self._plan = replace(plan, environment=None, kept=None)
        """Its tree is the last that was saved."""
        self._locate = locate
        self._readonly = readonly
        self._kept: dict[str, bytes] = {}
        self._copy: _RemoteCopy | None = None
        self._lock = anyio.Lock()
        """Held to save or rebuild, so that no rebuild starts from a tree about to be replaced."""
        self._notes: list[str] = []
        self._flags: list[str] = []

    async def open(self) -> None:
        try:
            await self._present_copy()
        except CoordinatorError as error:  # a failed setup's output can hold a key
            raise CoordinatorError(
                self._pool.secrets.redact_cut(str(error), truncated=False)
            ) from None

    async def _present_copy(self) -> _RemoteCopy:
        async with self._lock:
            if self._copy and not self._copy.link.lost:
                return self._copy
            moved = bool(self.root)
            for _ in range(_ATTEMPTS - 1):
                with suppress(WorkerLost):
                    copy = await self._build()
                    break
            else:
                copy = await self._build()
            if moved:
                self._notes = [_MOVED.format(root=self.root)]
            self._copy = copy
            return copy

    async def _build(self) -> _RemoteCopy:
        plan = self._plan
        self._locate("waiting for a worker")
        link = await self._pool.choose()
        copy = _RemoteCopy(link, uuid.uuid4().hex[:12])
        try:
            self._locate(link.name)
            mirror = await link.supply(self._store, plan.git, plan.tree)
            self.root = await link.run("open", copy.id, mirror, plan, self._project, self._readonly)
        except BaseException:
            link.copies -= 1
            raise
        return copy

    async def call(
        self, tool: str, arguments: Json, on_update: OnUpdate | None = None
    ) -> ToolResult:
        try:
            result = await self._call(tool, arguments, on_update)
        except (CoordinatorError, OSError) as error:
            result = RemoteOutput(self._pool.secrets).finish(
                text_result(describe(error), is_error=True)
            )
        notes, self._notes = self._notes, []
        for note in notes:
            result["content"] += text_result(f"\n{note}")["content"]
        return result

    async def _call(self, tool: str, arguments: Json, on_update: OnUpdate | None) -> ToolResult:
        changing = tool in _CHANGING
        if changing:
            self._keep_keys(arguments)
        copy = await self._present_copy()
        output = RemoteOutput(self._pool.secrets, on_update)
        update = on_update and output.update
        try:
            result = await self._on_worker(
                copy, "call", tool, arguments, changing=changing, on_update=update
            )
        except WorkerLost:
            return text_result(_UNKNOWN, is_error=True)
        return output.finish(result)

    async def run_command(self, command: ShellCommand) -> CommandResult:
        secrets = self._pool.secrets
        self._keep_keys({"command": command.text})
        try:
            copy = await self._present_copy()
            result: CommandResult = await self._on_worker(copy, "run_command", command)
        except CoordinatorError as error:  # a failed setup's output can hold a key
            raise CoordinatorError(secrets.redact_cut(str(error), truncated=False)) from None
        output = secrets.redact_cut(result.output, truncated=result.truncation is not None)
        start = secrets.redact_cut(result.start, truncated=False)
        return replace(result, output=output, start=start).redacted(secrets)

    async def end_background_jobs(self) -> int:
        count = 0
        if self._copy:
            with suppress(CoordinatorError, OSError):  # a lost worker's jobs are gone with it
                count = await self._on_worker(self._copy, "end_background_jobs")
        return count

    async def _on_worker(
        self,
        copy: _RemoteCopy,
        operation: str,
        *arguments: object,
        changing: bool = True,
        on_update: OnUpdate | None = None,
    ) -> Any:
        """Call a method of `WorkerCopies`. If that is `changing` files, save them here too."""
        known = self._plan.tree if changing and not self._readonly else None
        value, saved = await copy.link.run(
            operation, copy.id, *arguments, known, on_update=on_update
        )
        problem = await self._save(copy, saved)
        note = f"[Until this is mended, {problem}]"
        if problem and note not in self._notes:
            self._notes.append(note)
        return value

    def _keep_keys(self, arguments: Json) -> None:
        """A worker knows no key, so it cannot tell when the mark would overwrite one."""
        if MARK in dumps(arguments).decode() and self._pool.secrets.any_hidden():
            raise CoordinatorError(
                f"The call was not run: {MARK} stands for a key that you cannot see, and "
                "could end up in its place. Change only the text around it."
            )

    async def _save(self, copy: _RemoteCopy, saved: SavedTree | None) -> str:
        """Returns what went wrong on the worker, if anything."""
        if saved is None:
            return ""
        async with self._lock:
            if copy is not self._copy:
                raise WorkerLost(f"Lost worker {copy.link.name}")
            if saved.problem:
                return f"the latest changes cannot be saved: {saved.problem}"
            if saved.number > copy.saves and saved.tree != self._plan.tree:
                with anyio.CancelScope(shield=True):
                    if saved.pack:
                        await self._store.unpack(saved.pack)
                    if self._on_saved:
                        await self._on_saved(saved.tree)
                    self._plan = replace(self._plan, tree=saved.tree)
            copy.saves = max(copy.saves, saved.number)
        return ""

    async def late_flags(self) -> list[str]:
        return self._flags

    async def close(self) -> None:
        if not (copy := self._copy):
            return
        try:
            with anyio.move_on_after(_CLOSE_SECONDS, shield=True), suppress(WorkerLost):
                closed: Closed = await copy.link.run("close", copy.id, self._plan.tree)
                self._flags, saved, self._kept = closed
                self._flags += filter(None, [await self._save(copy, saved)])
        except (CoordinatorError, OSError) as error:
            self._flags.append(f"the latest changes cannot be saved: {describe(error)}")
        finally:
            self._copy = None
            copy.link.copies -= 1

    def workspace(self, scratch: Path, *, readonly: bool) -> "RemoteWorkspace":
        return self

    async def save(self) -> str:
        return self._plan.tree

    def ignored_written(self) -> list[str]:
        return list(self._kept)

    async def keep(self, folder: Path, named: Collection[str]) -> list[str]:
        # A worker's names are not to be trusted.
        paths = sorted(p for p in self._kept if {"", ".", ".."}.isdisjoint(p.split("/")))
        for path in paths:
            await anyio.to_thread.run_sync(replace_file, folder / path, self._kept[path])
        return paths

    async def release(self, *, saved: bool = True) -> None:
        await self.close()


class ClusterBackend:
    def __init__(self, host: Host, settings: SubagentSettings) -> None:
        self._pool = Pool(host, settings.cluster, settings.allow_unsandboxed)

    async def open(
        self,
        store: Store,
        plan: CopyPlan,
        on_saved: Callable[[str], Awaitable[None]] | None,
        locate: Callable[[str], None],
        readonly: bool,
    ) -> RemoteWorkspace:
        workspace = RemoteWorkspace(self._pool, store, plan, on_saved, locate, readonly)
        await workspace.open()
        return workspace

    async def close(self) -> None:
        await self._pool.close()
