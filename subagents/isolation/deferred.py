"""A workspace whose copy is made only once something needs it."""

from collections.abc import Awaitable, Callable
from pathlib import Path

import anyio

from coordinator import CoordinatorError, Json, OnUpdate, ToolResult, Workspace, text_result
from coordinator.errors import describe
from coordinator.tools.workspace import CommandResult, ShellCommand
from subagents.copies.ways import Copy

_LOOKING_TOOLS = ("read", "grep", "find", "ls")


class DeferredWorkspace:
    def __init__(
        self,
        open: Callable[[], Awaitable[tuple[Copy, Workspace]]],
        nowhere: str,
        reader: Workspace | None = None,
    ) -> None:
        """`open` makes the copy. Until then, `reader` serves the tools that only read.

        `reader` is a read-only workspace in the user's folder. Without one, `root` is `nowhere`
        until the copy is made. That must not be the user's folder.
        """
        self._open = open
        self._nowhere = nowhere
        self._reader = reader
        self._reads: list[tuple[Json, ToolResult]] = []
        self._found: tuple[Copy, Workspace] | None = None
        self._opening = anyio.Lock()

    @property
    def root(self) -> str:
        workspace = self._found[1] if self._found else self._reader
        return workspace.root if workspace else self._nowhere

    def reach(self, path: Path) -> Path:
        return getattr(self._found and self._found[1], "reach", Path)(path)

    async def _both(self) -> tuple[Copy, Workspace]:
        async with self._opening:
            if not self._found:
                self._found = await self._open()
        return self._found

    async def _read_again(self, workspace: Workspace) -> list[str]:
        """Tell the copy which files the child has read. Returns those that differ there."""
        reads, self._reads, differing = self._reads, [], []
        for arguments, seen in reads:
            result = await workspace.call("read", arguments)
            if result["content"] != seen["content"]:
                differing.append(str(arguments.get("path")))
        return differing

    def _inside_copy(self, arguments: Json) -> Json:
        """Make a path in the user's folder relative, so that it names the file in the copy.

        A child that has read a file by its absolute path gives the same path to `edit`.
        """
        path, folder = arguments.get("path"), self._reader and f"{self._reader.root}/"
        if folder and isinstance(path, str) and path.startswith(folder):
            return arguments | {"path": path.removeprefix(folder) or "."}
        return arguments

    async def copy(self) -> Copy:
        return (await self._both())[0]

    async def opened(self) -> Workspace:
        return (await self._both())[1]

    async def call(
        self, tool: str, arguments: Json, on_update: OnUpdate | None = None
    ) -> ToolResult:
        arguments = self._inside_copy(arguments)
        if self._reader and not self._found and tool in _LOOKING_TOOLS:
            result = await self._reader.call(tool, arguments, on_update)
            if tool == "read" and not result.get("isError"):
                self._reads.append((arguments, result))
            return result
        try:
            workspace = await self.opened()
        except (CoordinatorError, OSError) as error:
            return text_result(describe(error), is_error=True)
        differing = await self._read_again(workspace)
        if differing:
            names = ", ".join(dict.fromkeys(differing))
            advice = (
                f"Not done, since these files differ from what you read: {names}. Read them again."
            )
            return text_result(advice, is_error=True)
        return await workspace.call(tool, arguments, on_update)

    async def run_command(self, command: ShellCommand) -> CommandResult:
        workspace = await self.opened()
        return await workspace.run_command(command)

    async def end_background_jobs(self) -> int:
        return await self._found[1].end_background_jobs() if self._found else 0

    async def late_flags(self) -> list[str]:
        return await self._found[1].late_flags() if self._found else []

    async def close(self) -> None:
        if self._reader:
            await self._reader.close()
        if self._found:
            await self._found[1].close()
