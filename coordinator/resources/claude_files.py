"""Where a project keeps Claude Code's settings, and which of them can run code."""

import json
from contextlib import suppress
from pathlib import Path

from coordinator.errors import ConfigError
from coordinator.resources.folders import walk_visible
from coordinator.resources.json_files import read_json

_SETTINGS = (".claude/settings.json", ".claude/settings.local.json")


def settings_files(folder: Path, user_home: Path) -> list[Path]:
    """Those in the home folder are the user's own, and no project's."""
    files = [] if folder == user_home else [folder / name for name in _SETTINGS]
    return [file for file in files if file.is_file()]


def hooks_text(file: Path) -> str | None:
    """A settings file's `PreToolUse` hooks, which may be empty. None for any other file.

    Trust is for this part alone, since Claude Code writes the rest at each "don't ask again".
    """
    if not file.as_posix().endswith(_SETTINGS):
        return None
    with suppress(ConfigError):
        hooks = read_json(file, comments=True).get("hooks")
        if isinstance(hooks, dict) and hooks.get("PreToolUse"):
            return json.dumps(hooks["PreToolUse"])
    return ""


def hook_files(folder: Path, user_home: Path) -> list[Path]:
    """The settings files that have `PreToolUse` hooks, and the scripts that those name."""
    files = [file for file in settings_files(folder, user_home) if hooks_text(file)]
    text = "".join(hooks_text(file) or "" for file in files)
    for inner, _, names in walk_visible(folder / ".claude/hooks") if files else ():
        files += [inner / name for name in names if name in text and (inner / name).is_file()]
    return files
