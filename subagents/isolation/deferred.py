"""A workspace whose copy is made only once something needs it."""

from collections.abc import Awaitable, Callable
from pathlib import Path

import anyio

from coordinator import CoordinatorError, Json, OnUpdate, ToolResult, Workspace, text_result
from coordinator.errors import describe
from coordinator.tools.workspace import CommandResult, ShellCommand
from subagents.copies.ways import Copy


class DeferredWorkspace:
    def __init__(self, open: Callable[[], Awaitable[tuple[Copy, Workspace]]], nowhere: str) -> None:
        """Until then its root is `nowhere`, which must not be the user's folder."""
        self._open = open
        self._nowhere = nowhere
        self._found: tuple[Copy, Workspace] | None = None
        self._opening = anyio.Lock()

    @property
    def root(self) -> str:
        return self._found[1].root if self._found else self._nowhere

    def reach(self, path: Path) -> Path:
        return getattr(self._found and self._found[1], "reach", Path)(path)

    async def _both(self) -> tuple[Copy, Workspace]:
        async with self._opening:
            self._found = self._found or await self._open()
        return self._found

    async def copy(self) -> Copy:
        return (await self._both())[0]

    async def opened(self) -> Workspace:
        return (await self._both())[1]

    async def call(
        self, tool: str, arguments: Json, on_update: OnUpdate | None = None
    ) -> ToolResult:
        try:
            workspace = await self.opened()
        except (CoordinatorError, OSError) as error:
            return text_result(describe(error), is_error=True)
        return await workspace.call(tool, arguments, on_update)

    async def run_command(self, command: ShellCommand) -> CommandResult:
        workspace = await self.opened()
        return await workspace.run_command(command)

    async def end_background_jobs(self) -> int:
        return await self._found[1].end_background_jobs() if self._found else 0

    async def late_flags(self) -> list[str]:
        return await self._found[1].late_flags() if self._found else []

    async def close(self) -> None:
        if self._found:
            await self._found[1].close()
