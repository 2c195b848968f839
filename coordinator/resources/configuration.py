"""Which of the user's and the project's configuration is in force."""

import os
from collections.abc import Callable
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from coordinator.errors import ConfigError
from coordinator.resources.claude_files import settings_files
from coordinator.resources.folders import PROJECT_FOLDER, SHARED_MCP, project_folders
from coordinator.resources.options import Options
from coordinator.resources.settings import Settings, SettingsFiles
from coordinator.resources.trust import Trust, decide_trust
from coordinator.session.dialogs import UI
from coordinator.tools.sandbox.denied import DeniedPaths


class TrustWithdrawn(ConfigError):
    """The user declined the changes to a folder whose configuration is in force."""


class Configuration:
    def __init__(self, options: Options, ui: Callable[[], UI]) -> None:
        self.options = options
        self.cwd = options.cwd.resolve()
        self.home = options.home
        self.ui = ui
        """The present one, since a mode may replace it."""
        self.trusted_folders: list[Path] = []
        """From the working folder up."""
        self.fully_trusted: list[Path] = []
        """Those whose `.mcp.json` and Claude Code skills, commands and hooks may load too."""
        self.denied = DeniedPaths()
        """What the project's Claude Code settings deny, once they have been read."""

    async def read(self) -> Settings:
        """Decide which folders are trusted, and read the settings files that then count."""
        answers = await decide_trust(self.cwd, self.options, self.ui())
        for folder in self.trusted_folders:
            if answers.get(folder) is Trust.NONE:  # to drop its files would drop its guards
                raise TrustWithdrawn(
                    f"Nothing was reloaded, since the changes in {folder} are not trusted. "
                    "What was loaded before stays in force"
                )
        trusted = [folder for folder, yes in answers.items() if yes]
        own = [f / PROJECT_FOLDER for f in trusted if (f / PROJECT_FOLDER).resolve() != self.home]
        projects = [folder for folder in own if folder.is_dir()] or own[:1]
        files = SettingsFiles(self.home, projects, self.options.settings, self.warn)
        settings = files.read(Settings)
        self.trusted_folders, self.settings_files = trusted, files
        self.fully_trusted = [folder for folder in trusted if answers[folder] is Trust.FULL]
        self.settings = settings
        self.projects = projects
        """The configuration folders that may be used, the nearest first."""
        return settings

    @cached_property
    def sandbox(self) -> bool:
        """Whether the foreground agent is to be confined. A reload does not change that."""
        return self.options.sandbox and self.settings.sandbox

    @property
    def project(self) -> Path | None:
        return next(iter(self.projects), None)

    @property
    def claude_files(self) -> list[Path]:
        """The project's Claude Code settings, whether it is trusted or not."""
        home = self.options.user_home
        folders = project_folders(self.cwd, home)
        return [file for folder in folders for file in settings_files(folder, home)]

    @property
    def mcp_files(self) -> list[Path]:
        """An entry in a later one replaces that of its name in an earlier one."""
        files = [self.home / "mcp.json"]
        for folder in reversed(self.trusted_folders):
            if folder in self.fully_trusted:
                files.append(folder / SHARED_MCP)
            if folder / PROJECT_FOLDER in self.projects:
                files.append(folder / PROJECT_FOLDER / "mcp.json")
        return files

    @property
    def wants_servers(self) -> bool:
        options = self.options
        excluded = any(fnmatchcase("mcp__", pattern) for pattern in options.exclude_tools)
        if not options.mcp or excluded or (options.tools is not None and not options.tools):
            return False
        return bool(options.mcp_servers) or any(map(os.path.exists, self.mcp_files))

    def warn(self, message: str) -> None:
        self.ui().notify(message, "warning")
