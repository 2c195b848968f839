"""This computer as a place to work: it hands out workspaces and outlives them."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import anyio

from coordinator.errors import CoordinatorError, UsageError, describe
from coordinator.redaction import Secrets
from coordinator.tools import ls, read, specs
from coordinator.tools.context import SharedState, ToolContext
from coordinator.tools.processes.views import View
from coordinator.tools.sandbox.denied import DeniedPaths
from coordinator.tools.sandbox.policy import why_unavailable
from coordinator.tools.sandbox.visibility import SandboxRefusal
from coordinator.tools.schema import parse_arguments
from coordinator.tools.workspace import (
    CommandResult,
    Confinement,
    OnUpdate,
    ShellCommand,
    ToolResult,
    redacted,
    text_result,
)
from coordinator.transcript.messages import Json, text_block, text_of

if TYPE_CHECKING:
    from coordinator.tools.processes.client import Guardian
    from coordinator.tools.processes.commands import Sink
    from coordinator.tools.shell import Shell


class Completed(NamedTuple):
    code: int
    """Negative if a signal ended the program."""
    stdout: bytes
    stderr: bytes


class Machine:
    """One for each process. `home` is the coordinator's own folder."""

    def __init__(
        self,
        env: Mapping[str, str],
        secrets: Secrets,
        *,
        bash_timeout: float = 120,
        shell: str | None = None,
        home: Path | None = None,
        warn: Callable[[str], None] = lambda message: None,
    ) -> None:
        self._shared = SharedState(env, secrets, bash_timeout, shell, home, warn)
        self._busy: set[LocalWorkspace] = set()

    @property
    def sandboxed(self) -> bool:
        """Whether the operating system can confine an agent's commands."""
        return self._shared.sandboxed

    @property
    def no_sandbox(self) -> str:
        """For messages, if it is not `sandboxed`: "no sandbox", with the cause and the cure."""
        return f"no sandbox ({why_unavailable()})"

    @property
    def guardian(self) -> "Guardian":
        """For other programs that must not outlive this process."""
        return self._shared.guardian

    @property
    def denied(self) -> DeniedPaths:
        """Searches leave these out, and merges ask about them. Guards refuse the other calls."""
        return self._shared.denied

    @denied.setter
    def denied(self, paths: DeniedPaths) -> None:
        self._shared.denied = paths

    def workspace(
        self,
        root: Path,
        scratch: Path,
        confinement: Confinement | None = None,
        view: View | None = None,
        *,
        for_user: bool = False,
    ) -> "LocalWorkspace":
        """`scratch` holds the agent's long outputs, and identifies it when it is resumed."""
        folder, view = os.path.abspath(root), view or View()
        context = ToolContext(self._shared, folder, scratch.absolute(), confinement, view, for_user)
        return LocalWorkspace(context, self._busy)

    def configuration_among(self, paths: Iterable[str], top: Path, root: Path) -> list[str]:
        """Those of `paths`, relative to `top`, that are hooks, an agent's configuration or denied.

        That includes what such a name links to, in `top` or in the working folder `root`.
        """
        from coordinator.tools.sandbox.config_changes import configuration_among

        paths = list(paths)
        guarded = set(configuration_among(paths, str(top), str(root)))
        return [p for p in paths if p in guarded or self.denied.denies_editing(f"{top}/{p}")]

    async def aclose(self) -> None:
        with anyio.CancelScope(shield=True):
            async with anyio.create_task_group() as tasks:
                for workspace in list(self._busy):
                    tasks.start_soon(workspace.close)
            await self._shared.aclose()


class LocalWorkspace:
    """A `Workspace` in a folder of this machine. It can be used again after `close`."""

    def __init__(self, context: ToolContext, busy: set["LocalWorkspace"]) -> None:
        self._context = context
        self._busy = busy
        copy = context.confinement.copy if context.confinement else ""
        self._versions = context.shared.files.seen_by(str(context.scratch), copy)
        self._started: Shell | None = None
        self.agent_flags: list[str] = []
        """The hooks and settings that `run_agent` has seen changed. A copy's own are not among
        them, since they are flagged from its changes."""

    @property
    def root(self) -> str:
        return self._context.root

    @property
    def context(self) -> ToolContext:
        return self._context

    def reach(self, path: Path) -> Path:
        """The path by which this process reaches the file that the workspace has at `path`."""
        return Path(self._context.view.at(str(path)))

    @property
    def _shell(self) -> "Shell":
        if not self._started:
            from coordinator.tools.shell import Shell

            self._started = Shell(self._context)
        self._busy.add(self)
        return self._started

    async def call(
        self, tool: str, arguments: Json, on_update: OnUpdate | None = None
    ) -> ToolResult:
        try:
            named = arguments.get("path") or arguments.get("command")
            self._context.shared.secrets.notice(self.root, str(named))
            result = await self._forgiving(tool, arguments, on_update)
        except SandboxRefusal as refusal:
            result = text_result(str(refusal), details={"refused": refusal.cure}, is_error=True)
        except OSError as error:
            subject = str(arguments.get("path") or tool)[:1000]
            result = text_result(f"{subject}: {error.strerror or error}", is_error=True)
        except Exception as error:
            message = str(error) if isinstance(error, UsageError) else describe(error)
            result = text_result(message, is_error=True)
        await self._context.shared.secrets.prepare(text_of(result["content"]))
        return redacted(self._context.shared.secrets, result)

    async def _forgiving(
        self, tool: str, arguments: Json, on_update: OnUpdate | None
    ) -> ToolResult:
        try:
            return await self._dispatch(tool, arguments, on_update)
        except FileNotFoundError as missing:
            from coordinator.tools.lookalikes import find_lookalike

            path = arguments.get("path")
            if not isinstance(path, str) or not (found := find_lookalike(self._context, path)):
                raise
            other, same = found
            # A guard has judged the path as it was given, so nothing is changed under another.
            if not same or tool not in specs.READ_ONLY_TOOLS:
                shown = other if other.isascii() else f"{other} ({other!a})"
                raise UsageError(f"{path}: {missing.strerror}. The nearest is {shown}") from missing
        result = await self._dispatch(tool, arguments | {"path": other}, on_update)
        result["content"].append(text_block(f"[Its exact name is {other!a}]"))
        return result

    async def _dispatch(self, tool: str, arguments: Json, on_update: OnUpdate | None) -> ToolResult:
        context, versions = self._context, self._versions
        if tool == "read":
            return await read.read(context, versions, parse_arguments(specs.ReadArgs, arguments))
        if tool == "ls":
            return await ls.ls(context, parse_arguments(specs.LsArgs, arguments))
        from coordinator.tools import bash, edit, find, grep, write

        if tool == "bash":
            command = parse_arguments(specs.BashArgs, arguments)
            return await bash.bash(context, self._shell, command, on_update)
        if tool == "write":
            return await write.write(context, versions, parse_arguments(specs.WriteArgs, arguments))
        if tool == "edit":
            return await edit.edit(context, versions, parse_arguments(specs.EditArgs, arguments))
        if tool == "grep":
            return await grep.grep(context, self._shell, parse_arguments(specs.GrepArgs, arguments))
        if tool == "find":
            return await find.find(context, self._shell, parse_arguments(specs.FindArgs, arguments))
        raise UsageError(f"Unknown tool: {tool}")

    async def run_command(self, command: ShellCommand) -> CommandResult:
        from coordinator.tools import bash

        secrets = self._context.shared.secrets
        try:
            secrets.notice(self.root, command.text)
            await self._shell.watch()  # the next tool call, or `late_flags`, reports what changed
            result = await bash.run_command(self._context, self._shell, command)
        except OSError as error:
            raise CoordinatorError(f"Cannot run the command: {error.strerror or error}") from error
        await secrets.prepare(result.start + result.output)
        return result.redacted(secrets)

    async def end_background_jobs(self) -> int:
        return await self._started.end_jobs() if self._started else 0

    async def run(
        self,
        argv: Sequence[str],
        *,
        stdin: bytes = b"",
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> Completed:
        """Run a program in the root, confined like `bash`, with `env` added to its environment.

        The output is whole and not redacted, so that a patch survives. A timeout gives code -9.
        Raises CoordinatorError if the program cannot be started.
        """
        out, err = bytearray(), bytearray()
        code = await self._shell.spawn(
            argv, [out.extend, err.extend], stdin=stdin, env=env, timeout=timeout
        )
        if code is None:
            code = -9
            err += f"\n{argv[0]} timed out after {timeout:g} s\n".encode()
        return Completed(code, bytes(out), bytes(err))

    async def run_agent(
        self,
        argv: Sequence[str],
        env: Mapping[str, str],
        state: Sequence[str],
        sinks: Sequence["Sink"],
        stdin: int,
    ) -> int | None:
        """Run another agent here, confined like `bash` except that it has its `state` folders.

        It gets a sandbox of its own, so this workspace's commands gain nothing.
        """
        from coordinator.tools.agent_state import AgentState
        from coordinator.tools.shell import Shell

        ours = self._context
        own = AgentState(ours, state)
        context = ToolContext(ours.shared, ours.root, ours.scratch, own.confinement(), ours.view)
        shell = Shell(context)
        try:
            await shell.watch()
            return await shell.spawn(argv, sinks, stdin=stdin, env=env, wrapped=True)
        finally:
            with anyio.CancelScope(shield=True):
                await shell.close()
                context.close()
                self.agent_flags += own.flags()
                if not (ours.confinement and ours.confinement.private_git):
                    self.agent_flags += await shell.late_flags()

    async def late_flags(self) -> list[str]:
        """After `close`: the flags that no result carried, such as those of a cancelled command."""
        with anyio.CancelScope(shield=True):
            if self._started:
                return await self._started.late_flags()
        return []

    async def close(self) -> None:
        if self._started:
            await self._started.close()
        self._busy.discard(self)
        self._context.close()
