"""The foreground agent's workspace: in the sandbox, and outside it when the user agrees."""

import tempfile
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import anyio

from coordinator.errors import UsageError
from coordinator.tools.command_lines import program_and_subcommand
from coordinator.tools.machine import LocalWorkspace, Machine
from coordinator.tools.sandbox.foreground import ForegroundSandbox
from coordinator.tools.specs import READ_ONLY_TOOLS
from coordinator.tools.workspace import (
    CommandResult,
    Confinement,
    OnUpdate,
    ShellCommand,
    ToolResult,
    text_result,
)
from coordinator.transcript.messages import Json, text_block
from coordinator.vcs.git_position import GitPosition, git_position

if TYPE_CHECKING:
    from coordinator.tools.config_watch import ConfigurationWatch
    from coordinator.tools.own_branches import OwnBranches

_NO_SANDBOX = (
    "This system has {}, so the agent can change and read all that you can. "
    'Set "sandbox": false in settings.json to hide this notice.'
)
_ONLY_IN_SANDBOX = "This call was not run: in plan mode, no command runs without the sandbox."


class Consent(Protocol):
    """The way to the user."""

    async def require(self, question: str, details: str, always: str | None = None) -> None:
        """Raise UsageError unless the user agrees. `always` names what a lasting yes covers."""

    def warn(self, message: str) -> None: ...


class ForegroundWorkspace:
    """A `Workspace` that sends each call to a confined workspace or to an unconfined one."""

    def __init__(
        self, machine: Machine, root: Path, scratch: Path, consent: Consent, *, sandbox: bool
    ) -> None:
        self._machine = machine
        self._scratch = scratch
        self._consent = consent
        self._wants_sandbox = sandbox
        self._confined = machine.workspace(root, scratch, Confinement(foreground=True))
        self._unconfined = machine.workspace(root, scratch)
        self.for_user = machine.workspace(root, scratch, for_user=True)
        """For the commands that the user types."""
        self._readonly: LocalWorkspace | None = None
        """While plan mode is on, commands run here, confined as a read-only child's are."""
        self._commands = 0
        """How many confined commands are running."""
        self._unconfined_calls = 0
        """How many calls are running outside the sandbox, with the user's consent."""
        self._reviewing = anyio.Lock()

    @property
    def root(self) -> str:
        return self._unconfined.root

    @property
    def readonly(self) -> bool:
        return self._readonly is not None

    async def set_readonly(self, wanted: bool) -> None:
        """Turning it off ends the read-only commands' jobs, and throws away what they wrote."""
        if wanted and not self._readonly:
            root, scratch = Path(self.root), self._scratch / "plan"
            self._readonly = self._machine.workspace(root, scratch, Confinement(readonly=True))
        elif self._readonly and not wanted:
            ended, self._readonly = self._readonly, None
            await ended.close()

    @cached_property
    def _is_confined(self) -> bool:
        if self._wants_sandbox and not self._machine.sandboxed:
            self._consent.warn(_NO_SANDBOX.format(self._machine.no_sandbox))
        return self._wants_sandbox and self._machine.sandboxed

    @property
    def _sandbox(self) -> ForegroundSandbox:
        sandbox = self._confined.context.sandbox
        assert isinstance(sandbox, ForegroundSandbox)
        return sandbox

    @cached_property
    def _watch(self) -> "ConfigurationWatch":
        from coordinator.tools.config_watch import ConfigurationWatch

        sessions = self._scratch.resolve().parent.parent
        return ConfigurationWatch(self._confined.context.project, str(sessions))

    @cached_property
    def _own_branches(self) -> "OwnBranches":
        from coordinator.tools.own_branches import OwnBranches

        return OwnBranches(self._confined, self._confined.context.project)

    async def call(
        self, tool: str, arguments: Json, on_update: OnUpdate | None = None
    ) -> ToolResult:
        if self._readonly and tool not in READ_ONLY_TOOLS:
            if _reason_in(arguments) or not self._machine.sandboxed:
                return text_result(_ONLY_IN_SANDBOX, is_error=True)
            return await self._readonly.call(tool, arguments, on_update)
        if not self._is_confined:
            return await self._unconfined.call(tool, arguments, on_update)
        try:
            if tool != "bash":
                return await self._use_file_tool(tool, arguments)
            if not _reason_in(arguments):
                return await self._run_confined(arguments, on_update)
            command = str(arguments.get("command"))
            await self._consent.require(
                "Run this command outside the sandbox?",
                f"$ {command}\nThe agent's reason: {_reason_in(arguments)}",
                program_and_subcommand(command),
            )
            return await self._call_unconfined(tool, arguments, on_update)
        except UsageError as refusal:
            return text_result(f"This call was not run. {refusal}", is_error=True)

    async def _use_file_tool(self, tool: str, arguments: Json) -> ToolResult:
        context, path = self._confined.context, arguments.get("path")
        if not isinstance(path, str):
            return await self._confined.call(tool, arguments)
        real = context.view.resolve(context.locate(path))
        visibility = context.visibility()
        if visibility and visibility.hides(real):
            objection, always = "it may hold credentials, which the model would see", None
        elif tool not in READ_ONLY_TOOLS:
            objection, always = self._sandbox.objection(real) or "", f"changing {real}"
        else:
            objection, always = "", None
        if not objection:
            return await self._confined.call(tool, arguments)
        verb = "read" if tool in READ_ONLY_TOOLS else "change"
        why = f"The sandbox guards {real}: {objection}."
        try:
            await self._consent.require(f"Let the agent {verb} {path}?", why, always)
        except UsageError as refusal:
            raise UsageError(f"{why} {refusal}") from refusal
        # The resolved path is the one that the user saw, whatever becomes of a link meanwhile.
        return await self._call_unconfined(tool, arguments | {"path": real}, None)

    async def _call_unconfined(
        self, tool: str, arguments: Json, on_update: OnUpdate | None
    ) -> ToolResult:
        self._unconfined_calls += 1
        try:
            return await self._unconfined.call(tool, arguments, on_update)
        finally:
            self._unconfined_calls -= 1
            if self._commands:  # or they would be blamed for what this call has changed
                self._accept_configuration()

    def _accept_configuration(self) -> None:
        self._watch.accept(self._sandbox.is_in_reach)

    async def _run_confined(self, arguments: Json, on_update: OnUpdate | None) -> ToolResult:
        async with self._reviewing:
            await self._own_branches.remember()
        if not self._commands:
            self._accept_configuration()
        before = self._git_position()
        self._commands += 1
        try:
            result = await self._confined.call("bash", arguments, on_update)
            note = await self._review_configuration(str(arguments.get("command")), before)
        except anyio.get_cancelled_exc_class():
            self._put_back(self._changed_configuration())
            raise
        finally:
            self._commands -= 1
        if note:
            result["content"].append(text_block(f"\n[{note}]"))
            result["isError"] = True
        return result

    def _changed_configuration(self) -> list[str]:
        return [] if self._unconfined_calls else self._watch.changes()

    def _git_position(self) -> GitPosition:
        return git_position(Path(self._confined.context.project))

    async def _new_to_user(self, changed: list[str], before: GitPosition) -> list[str]:
        """Leave out the user's own versions, if a switch, a rebase or a stash brought them back."""
        if not changed or self._git_position() == before:
            return changed
        known = await self._own_branches.checked_out(changed, before.commit)
        known += self._watch.as_at_start(changed)
        return [path for path in changed if path not in known]

    async def _review_configuration(self, command: str, before: GitPosition) -> str:
        """Have the user keep or drop a command's changes. Returns a note if they are dropped."""
        async with self._reviewing:
            all_changed = self._changed_configuration()
            changed = await self._new_to_user(all_changed, before)
            if not changed:
                if all_changed:  # or a command that is still running would be blamed for them
                    self._accept_configuration()
                return ""
            try:
                await self._consent.require(
                    "Keep this change to hooks or agent configuration?",
                    f"{self._names(changed)} changed while the agent ran:\n$ {command}",
                )
            except UsageError as refusal:
                return f"{self._put_back(changed)} {refusal}"
            self._accept_configuration()
            return ""

    def _put_back(self, changed: list[str]) -> str:
        """Returns what the user was told."""
        if not changed:
            return ""
        self._scratch.mkdir(parents=True, exist_ok=True)
        copies = Path(tempfile.mkdtemp(prefix="put-back-", dir=self._scratch))
        failed = self._watch.put_back(changed, copies)
        restored = [path for path in changed if path not in failed]
        sentences = []
        if restored:
            sentences.append(
                "A change to hooks or agent configuration was taken back: "
                f"{self._names(restored)}. The changed files are kept in {copies}."
            )
        if failed:
            sentences.append(
                "Check these hooks or agent configuration files, which changed and could not be "
                f"put back: {self._names(failed)}."
            )
        message = " ".join(sentences)
        self._consent.warn(message)
        self._accept_configuration()
        return message

    def _names(self, paths: list[str]) -> str:
        names = ", ".join(map(self._confined.context.name, paths[:10]))
        return f"{names} and {len(paths) - 10} more" if len(paths) > 10 else names

    async def run_command(self, command: ShellCommand) -> CommandResult:
        if self._readonly:
            if not self._machine.sandboxed:
                raise UsageError(_ONLY_IN_SANDBOX)
            return await self._readonly.run_command(command)
        workspace = self._confined if self._is_confined else self._unconfined
        return await workspace.run_command(command)

    @property
    def _all(self) -> list[LocalWorkspace]:
        workspaces = (self._confined, self._unconfined, self.for_user, self._readonly)
        return [workspace for workspace in workspaces if workspace]

    async def end_background_jobs(self) -> int:
        return sum([await workspace.end_background_jobs() for workspace in self._all])

    async def late_flags(self) -> list[str]:
        return []

    async def close(self) -> None:
        for workspace in self._all:
            await workspace.close()


def _reason_in(arguments: Json) -> str:
    """Some models fill in every field, with an empty text or with false."""
    reason = str(arguments.get("unsandboxed") or "").strip()
    return "" if reason.lower() in ("false", "no", "none", "null") else reason
