"""What another agent gets beyond a child's sandbox: the folders in which it keeps its state."""

import os
from collections.abc import Sequence
from dataclasses import replace

from coordinator.errors import UsageError
from coordinator.tools.context import ToolContext
from coordinator.tools.sandbox import config_changes
from coordinator.tools.sandbox.layers import within
from coordinator.tools.workspace import Confinement

_SETTINGS = (
    "settings.json", "settings.local.json", "config.toml", "config.json", "opencode.json",
    "opencode.jsonc", "hooks.json", "mcp.json", "models.json", "trust.json", "trustedFolders.json",
    ".env", "AGENTS.md", "AGENTS.override.md", "CLAUDE.md", "GEMINI.md", "SYSTEM.md",
    "APPEND_SYSTEM.md", "hooks", "rules", "policies", "commands", "prompts", "agents", "skills",
    "extensions", "plugin", "plugins", "bin",
)  # fmt: skip
"""These steer the agent, or are run by it, when the user next starts it with no sandbox."""


class AgentState:
    def __init__(self, context: ToolContext, folders: Sequence[str]) -> None:
        """Makes those that are missing, since the sandbox can allow only what exists."""
        shared = context.shared
        self._context = context
        named = [os.path.normpath(context.locate(folder)) for folder in folders]
        self._folders = [os.path.realpath(folder) for folder in named]
        self._beside = [os.path.realpath(f"{folder}.json") for folder in named]
        """Claude Code keeps a part of its sign-in in ~/.claude.json."""
        kept_out = {shared.real_user_home: "the home folder", context.root: "the project"}
        kept_out |= {str(shared.home): "the coordinator's own folder"} if shared.home else {}
        for given, folder in zip(folders, self._folders, strict=True):
            for path, what in kept_out.items():
                if within(os.path.realpath(path), folder):
                    raise UsageError(
                        f"its writable folder {given} contains {what}; list only the folders where "
                        "it keeps its own state"
                    )
            if not os.path.exists(folder):
                os.makedirs(folder, 0o700, exist_ok=True)
        self._before = self._snapshot()

    def confinement(self) -> Confinement:
        given = self._context.confinement or Confinement()
        sign_in = [
            path
            for path in self._context.shared.credentials.now()
            if os.path.isfile(path)
            and (os.path.dirname(path) in self._folders or path in self._beside)
        ]
        return replace(
            given,
            readonly_network=True,  # it has to reach its model
            writable=(*given.writable, *self._folders),
            readable=(*given.readable, *sign_in),
            fixed=tuple(f"{folder}/{name}" for folder in self._folders for name in _SETTINGS),
        )

    def flags(self) -> list[str]:
        """For the settings that were changed where the system could not prevent that."""
        return config_changes.flags(self._before, self._snapshot())

    def _snapshot(self) -> config_changes.Snapshot:
        return {
            f"{folder}/{name}": stamp
            for folder in self._folders
            for name, stamp in config_changes.stamps_of(folder, _SETTINGS).items()
        }
