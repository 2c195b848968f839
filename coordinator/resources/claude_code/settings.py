"""Reads the guards from a project's Claude Code settings, and names those that cannot apply."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from coordinator.errors import ConfigError
from coordinator.resources.claude_code.hooks import Hook, HookGroup, compile_matcher
from coordinator.resources.claude_code.rules import Rule, parse_rule
from coordinator.resources.json_files import read_json, validate

_OTHER_GUARDS = ("PermissionRequest", "UserPromptSubmit", "Stop", "SubagentStop")
"""The other events whose hooks are used to hold an agent back."""


class _Permissions(BaseModel):
    deny: list[str] = []
    ask: list[str] = []


class _Settings(BaseModel):
    permissions: _Permissions = _Permissions()
    hooks: dict[str, Any] = {}


@dataclass
class ClaudeSettings:
    user_home: Path
    rules: list[Rule] = field(default_factory=list)
    hooks: list[Hook] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    """For the user: the guards that are not applied."""

    def add(self, file: Path, *, trusted: bool) -> None:
        """Denials only restrict, so they need no trust. Hooks run code, so they do."""
        try:
            settings = validate(_Settings, read_json(file, comments=True), file)
        except ConfigError as error:
            self.problems.append(f"None of its guards are applied: {error}")
            return
        skipped = []
        for text in settings.permissions.deny:
            rule = parse_rule(text, file, self.user_home)
            if rule:
                self.rules.append(rule)
            else:
                skipped.append(f"the denial {text}")
        skipped += [f"the ask rule {text}" for text in settings.permissions.ask]
        skipped += [f"the {event} hooks" for event in _OTHER_GUARDS if settings.hooks.get(event)]
        groups = settings.hooks.get("PreToolUse") or []
        if groups and not trusted:
            skipped.append("the PreToolUse hooks, until you trust this folder or pass --approve")
        else:
            for group in groups if isinstance(groups, list) else [groups]:
                skipped += self._add_hooks(group, file)
        if skipped:
            self.problems.append(f"Not applied from {file}: {'; '.join(skipped)}")

    def _add_hooks(self, given: object, file: Path) -> list[str]:
        """Returns what was skipped."""
        try:
            group = validate(HookGroup, given, "a PreToolUse hook")
            matcher = compile_matcher(group.matcher)
        except ConfigError as error:
            return [str(error)]
        except re.error as error:
            return [f"the PreToolUse hooks for {error.pattern!r} ({error.msg})"]
        skipped = []
        for entry in group.hooks:
            if entry.type == "command" and entry.command:
                # With a condition that we cannot read, the hook sees every call of its tools.
                condition = parse_rule(entry.condition, file, self.user_home)
                self.hooks.append(Hook(entry, file, matcher, condition))
            else:
                skipped.append(f"a PreToolUse hook of type {entry.type}")
        return skipped
