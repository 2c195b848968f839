"""Holds each tool call of any agent against a project's Claude Code settings."""

from collections.abc import Callable
from functools import cache

from coordinator.resources.claude_code.calls import ClaudeCall
from coordinator.resources.claude_code.hooks import HookCaller
from coordinator.resources.claude_code.rules import CHANGING, READING
from coordinator.resources.claude_code.settings import ClaudeSettings
from coordinator.resources.configuration import Configuration
from coordinator.resources.folders import repository_root
from coordinator.session.agent import Call
from coordinator.tools.machine import Machine
from coordinator.tools.sandbox.denied import DeniedPaths

_LEAVE_IT = "Do not try another way; if the task needs it, say so."


def read_settings(config: Configuration) -> ClaudeSettings:
    """Warns of each guard that is not applied."""
    settings = ClaudeSettings(config.options.user_home)
    for file in config.claude_files:
        settings.add(file, trusted=file.parents[1] in config.fully_trusted)
    for problem in settings.problems:
        config.warn(problem)
    return settings


class ClaudeGuards:
    def __init__(self, config: Configuration, machine: Machine) -> None:
        self._settings = read_settings(config)
        warn_once: Callable[[str], None] = cache(config.warn)
        self._hooks = HookCaller(machine, config.ui, warn_once)
        on_paths = [rule for rule in self._settings.rules if rule.names_path]
        machine.denied = config.denied = self._denied = DeniedPaths(
            str(repository_root(config.cwd) or config.cwd),
            tuple(rule.pattern for rule in on_paths if rule.tool in READING),
            tuple(rule.pattern for rule in on_paths if rule.tool in CHANGING),
        )

    async def veto(self, call: Call) -> str | None:
        seen = ClaudeCall(call, str(self._settings.user_home))
        denial = self._denial(seen)
        if denial:
            return f"{denial} {_LEAVE_IT}"
        for hook in self._settings.hooks:
            reason = await self._hooks.veto(hook, seen) if hook.wants(seen) else None
            if reason:
                return reason
        return None

    def _denial(self, call: ClaudeCall) -> str | None:
        for rule in self._settings.rules:
            if not rule.names_path and rule.matches(call):
                return f"{rule.file} denies {rule.text}."
        if not (self._denied.reads or self._denied.edits):
            return None
        for path in call.paths_read():
            if self._denied.denies_reading(path):
                return f"the project's permissions.deny forbids reading {path}."
        for path in call.paths_changed():
            if self._denied.denies_editing(path):
                return f"the project's permissions.deny forbids changing {path}."
        return None
