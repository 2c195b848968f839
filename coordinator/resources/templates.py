"""Prompt templates: Markdown files that become slash commands."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

from coordinator.errors import ConfigError
from coordinator.extensions.api import Command
from coordinator.resources.folders import files_at, walk_visible
from coordinator.resources.front_matter import read_front_matter
from coordinator.session.agent import AgentSession
from coordinator.text import one_line
from coordinator.transcript.messages import Json

_UNSUPPORTED = ("model", "effort", "context", "agent", "hooks", "arguments", "disallowed-tools")
_INLINE_COMMAND = re.compile(r"(?:^|(?<=\s))!`[^`\n]+`|^```!", re.MULTILINE)
_RUN_THEM = (
    "Each !`command` or ```! block above stands for its output. They have not been run: run them "
    "first."
)


def template_files(place: Path) -> Iterator[Path]:
    """Claude Code's `commands` folder is searched to any depth, and Pi's `prompts` is not."""
    if place.name != "commands":
        yield from files_at(place, ".md")
        return
    for folder, _, _ in walk_visible(place):
        yield from files_at(folder, ".md")


def read_template(path: Path, place: Path, warn_once: Callable[[str], None]) -> Command:
    fields, body = read_front_matter(path)
    if not body:
        raise ConfigError(f"{path}: it has no text")

    async def run(session: AgentSession, text: str) -> str:
        from coordinator.resources.placeholders import fill

        prompt = fill(body, text, claude=".claude" in path.parts)
        return prompt + make_up_for(path, fields, body, warn_once)

    parts = (*path.relative_to(place).parts[:-1], path.stem)
    description = one_line(str(fields.get("description") or body.partition("\n")[0]))
    hint = one_line(str(fields.get("argument-hint") or ""))
    return Command(re.sub(r"\s+", "-", ":".join(parts)), description, run, "prompt", path, hint)


def make_up_for(path: Path, fields: Json, body: str, warn_once: Callable[[str], None]) -> str:
    """Tell the user what a command's file goes without. Returns words to add for the model.

    Its inline commands go through the model's `bash`, where guards and `/undo` see them.
    """
    if ignored := [key for key in _UNSUPPORTED if fields.get(key) not in (None, "inherit")]:
        warn_once(f"{path}: ignored {', '.join(ignored)}, which a command cannot set here")
    if not _INLINE_COMMAND.search(body):
        return ""
    warn_once(f"{path}: its !`commands` are not run beforehand; the agent is asked to run them")
    return f"\n\n{_RUN_THEM}"
