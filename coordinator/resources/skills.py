"""Skills: folders with a `SKILL.md`, which the model reads when a task calls for one."""

import html
import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from coordinator.errors import ConfigError
from coordinator.extensions.api import Command
from coordinator.resources.folders import walk_visible
from coordinator.resources.front_matter import read_front_matter
from coordinator.resources.listing import fit_list
from coordinator.resources.templates import make_up_for
from coordinator.session.agent import AgentSession
from coordinator.text import one_line

_FILE = "SKILL.md"
_LONGEST_DESCRIPTION = 1024
_MOST_FOLDERS = 8
_NAMES_ROOM = 4000
_LEAD = (
    "Skills hold instructions for particular tasks. When a task matches one, read its file first "
    "and follow it. Paths in a skill are relative to the folder of its file."
)


class Skill(NamedTuple):
    name: str
    description: str
    path: Path
    body: str
    listed: bool
    """The model is told of it. Otherwise only its command reaches it."""
    additions: Callable[[], str]
    """Called for each use of its command, for words to add to its body."""
    counts_arguments: bool
    """It has an `argument-hint`. In any other skill, `$1` belongs to an example."""

    @property
    def command(self) -> Command:
        async def run(session: AgentSession, request: str) -> str:
            from coordinator.resources.placeholders import fill

            opening = f'<skill name="{html.escape(self.name)}" location="{self.path}">'
            base = f"Paths in this skill are relative to {self.path.parent}."
            body = self.body.replace("${CLAUDE_SKILL_DIR}", str(self.path.parent))
            body = fill(body, request, claude=True, numbered=self.counts_arguments, append=False)
            return f"{opening}\n{base}\n\n{body}{self.additions()}\n</skill>\n\n{request}".rstrip()

        return Command(f"skill:{self.name}", self.description, run, "skill", self.path)


def skill_files(top: Path) -> Iterator[Path]:
    """Each `SKILL.md` at any depth, but none inside another skill; and loose files at the top."""
    if os.path.isfile(top):
        yield top
    for folder, subfolders, names in walk_visible(top):
        if own := next(filter(_is_main, names), None):
            subfolders.clear()
            names = [own]
        elif folder != top:
            continue
        for path in (folder / name for name in names if name[0] != "."):
            if not os.path.exists(path) or ((own or path.suffix == ".md") and os.path.isfile(path)):
                yield path


def _is_main(name: str) -> bool:
    """In any case, since `skill.md` works on a Mac."""
    return name.lower() == _FILE.lower()


def read_skill(path: Path, warn_once: Callable[[str], None]) -> Skill | None:
    """None for a loose file with no front matter, such as a README."""
    fields, body = read_front_matter(path)
    if not fields and not _is_main(path.name):
        return None
    description = fields.get("description")
    if ".claude" in path.parts:  # where the field is optional
        prose = (part for part in body.split("\n\n") if not re.fullmatch(r"\s*#.*", part))
        description = f"{description or next(prose, body)} {fields.get('when_to_use') or ''}"
    if not isinstance(description, str) or not description.strip():
        raise ConfigError(f"{path}: its front matter needs a `description` of when to use it")
    name = fields.get("name") or (path.parent.name if _is_main(path.name) else path.stem)
    if not isinstance(name, str | int):
        raise ConfigError(f"{path}: its `name` must be plain text")
    return Skill(
        re.sub(r"\s+", "-", one_line(str(name), 64)),
        one_line(description, _LONGEST_DESCRIPTION),
        path,
        body,
        listed=fields.get("disable-model-invocation") not in (True, "true"),
        additions=lambda: make_up_for(path, fields, body, warn_once),
        counts_arguments="argument-hint" in fields,
    )


def skills_section(skills: Iterable[Skill]) -> str:
    """Where not all fit, those that come first in `skills` are the ones described."""
    listed = [skill for skill in skills if skill.listed]

    def line(skill: Skill, width: int) -> str:
        about = html.escape(one_line(skill.description, width), quote=False)
        return f'<skill name="{html.escape(skill.name)}" location="{skill.path}">{about}</skill>'

    lines, rest = fit_list(listed, line, _LONGEST_DESCRIPTION)
    return "\n".join([_LEAD, *sorted(lines), *_by_name(rest)]) if listed else ""


def _by_name(skills: Iterable[Skill]) -> Iterator[str]:
    folders: dict[Path, list[str]] = {}
    for skill in skills:
        entry = skill.path.parent if _is_main(skill.path.name) else skill.path
        folders.setdefault(entry.parent, []).append(entry.name)
    if len(folders) > _MOST_FOLDERS:
        first, others = list(folders)[: _MOST_FOLDERS - 1], list(folders)[_MOST_FOLDERS - 1 :]
        count = sum(len(folders[folder]) for folder in others)
        yield f"{count:,} more skills are below {os.path.commonpath(others)}: find {_FILE} there."
        folders = {folder: folders[folder] for folder in first}
    for folder, names in folders.items():
        shown = one_line(", ".join(names), _NAMES_ROOM // len(folders))
        yield f"{len(names):,} more in {folder} (grep their `description:` lines): {shown}"
