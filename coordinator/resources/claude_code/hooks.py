"""Runs Claude Code's `PreToolUse` command hooks."""

import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel, Field, PositiveFloat

from coordinator.errors import CoordinatorError, describe
from coordinator.resources.claude_code.calls import ClaudeCall
from coordinator.resources.claude_code.rules import Rule
from coordinator.session.dialogs import UI
from coordinator.text import one_line
from coordinator.tools.machine import Completed, Machine
from coordinator.transcript.codec import dumps, loads
from coordinator.transcript.messages import Json

_BLOCKS = 2
_NAME = r"[\w-]+"
_LONGEST_REASON = 4000


class HookEntry(BaseModel):
    type: str = "command"
    command: str = ""
    args: list[str] | None = None
    """With these, `command` is a program, and no shell reads it."""
    timeout: PositiveFloat = 600
    condition: str = Field("", alias="if")


class HookGroup(BaseModel):
    matcher: str | None = None
    hooks: list[HookEntry]


class Hook(NamedTuple):
    entry: HookEntry
    file: Path
    matcher: re.Pattern[str]
    condition: Rule | None

    def wants(self, call: ClaudeCall) -> bool:
        if not any(map(self.matcher.search, call.names)):
            return False
        return self.condition is None or self.condition.matches(call)


def compile_matcher(matcher: str | None) -> re.Pattern[str]:
    """A list of plain names matches exactly. Anything else is a regular expression."""
    if not matcher or matcher == "*":
        return re.compile("")
    if re.fullmatch(r"[\w|, -]+", matcher):
        return re.compile(f"^({'|'.join(re.findall(_NAME, matcher))})$")
    return re.compile(matcher)


class HookCaller:
    """Hooks run as the user does, outside the sandbox, in the folder that holds their settings."""

    def __init__(self, machine: Machine, ui: Callable[[], UI], warn: Callable[[str], None]) -> None:
        self._machine = machine
        self._ui = ui
        self._warn = warn

    async def veto(self, hook: Hook, call: ClaudeCall) -> str | None:
        """The reason why the hook blocks the call. One that fails does not, as in Claude Code."""
        name = f"the hook {one_line(hook.entry.command, 100)} in {hook.file}"
        for tool_input in call.tool_inputs():
            try:
                done = await self._run(hook, call, tool_input)
            except CoordinatorError as error:
                self._warn(f"Not applied: {name}. {describe(error)}")
                return None
            reason = await self._judge(name, done, call, tool_input)
            if reason:
                return reason[:_LONGEST_REASON]
        return None

    async def _run(self, hook: Hook, call: ClaudeCall, tool_input: Json) -> Completed:
        session, entry, project = call.call.session, hook.entry, hook.file.parents[1]
        event = {
            "hook_event_name": "PreToolUse",
            "session_id": session.top.id,
            "transcript_path": str(session.transcript.path),
            "cwd": call.folder,
            "permission_mode": "default",
            "tool_name": call.names[0],
            "tool_input": tool_input,
            "tool_use_id": call.call.id,
        }
        workspace = self._machine.workspace(project, session.transcript.folder / "scratch")
        argv = [workspace.context.shared.shell, "-c", entry.command]
        if entry.args is not None:
            words = [entry.command, *entry.args]
            argv = [word.replace("${CLAUDE_PROJECT_DIR}", str(project)) for word in words]
        env = {"CLAUDE_PROJECT_DIR": str(project)}
        try:
            return await workspace.run(argv, stdin=dumps(event), env=env, timeout=entry.timeout)
        finally:
            await workspace.close()

    async def _judge(
        self, name: str, done: Completed, call: ClaudeCall, tool_input: Json
    ) -> str | None:
        complaint = done.stderr.decode(errors="replace").strip()
        answer = _object_in(done.stdout)
        specific = answer.get("hookSpecificOutput")
        specific = specific if isinstance(specific, dict) else {}
        decision = specific.get("permissionDecision") or answer.get("decision")
        given = specific.get("permissionDecisionReason") or answer.get("reason")
        reason = str(given or answer.get("stopReason") or complaint or f"{name} refused it")
        if done.code == _BLOCKS or decision in ("deny", "block") or answer.get("continue") is False:
            return reason
        if decision == "ask":
            title = f"Let {call.call.session.label or 'the agent'} use {call.call.name}?"
            asked = f"{reason}\n{dumps(tool_input).decode()}"
            if not await self._ui().confirm(title, asked):
                return f"a hook wants the user's consent, which was not given: {reason}"
        elif done.code and not answer:
            last_line = complaint.rpartition("\n")[2]
            self._warn(f"Not applied: {name}. It failed with exit code {done.code}: {last_line}")
        if "updatedInput" in specific:
            self._warn(
                f"Not applied: the updatedInput of {name}. Hooks cannot change a call's input here"
            )
        return None


def _object_in(output: bytes) -> Json:
    with suppress(ValueError):
        value = loads(output)
        if isinstance(value, dict):
            return value
    return {}
