"""Saved workflows: those that ship, the user's, and a trusted project's."""

import os
import re
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from coordinator import Host, UsageError
from coordinator.files import read_text
from coordinator.text import one_line
from subagents.workflows.language import GUIDE, MAX_SCRIPT

_NAME = re.compile(r"[\w-]+")
_FILE = re.compile(r"[^\n()]+\.py")
_FENCED = re.compile(r"\s*```\w*(\r?\n.*)```\s*", re.DOTALL)


class Source(NamedTuple):
    text: str
    name: str | None = None
    """Its file's, without the suffix."""

    @property
    def summary(self) -> str:
        """Its docstring's or first comment's first line, or else its start."""
        about = re.match(r'\s*(?:"""|#)\s*(.+?)(?:"""|\n|$)', self.text)
        return one_line(about[1] if about else self.text, 200)


def saved_workflows(host: Host) -> dict[str, Path]:
    """A later folder wins."""
    project = [top / ".coordinator/workflows" for top in host.trusted_folders[::-1]]
    # Not .py, which tools that compile a package would take for modules.
    paths = sorted(Path(__file__).with_name("saved").glob("*.workflow"))
    for folder in (host.home / "workflows", *project):
        paths += sorted(folder.glob("*.py"))
    return {path.stem: path for path in paths if _NAME.fullmatch(path.stem) and path.is_file()}


def find_source(
    host: Host, given: str, folder: str, reach: Callable[[Path], Path] = Path
) -> Source:
    """`given` is a saved workflow's name, a path from `folder` that ends in .py, or a script."""
    word = given.strip()
    if _NAME.fullmatch(word):
        if word not in (saved := saved_workflows(host)):
            raise UsageError(
                f"There is no saved workflow {one_line(word, 80)}; there are: {', '.join(saved)}. "
                "A project's own workflows are loaded only if you trust it (--approve)"
            )
        return read_source(saved[word])
    if _FILE.fullmatch(word):
        return read_source(reach(Path(folder, os.path.expanduser(word))))._replace(
            name=Path(word).stem
        )
    return _source(given)


def read_source(path: Path) -> Source:
    if not path.is_file() or (text := read_text(path)) is None:
        raise UsageError(f"No such file: {path}")
    return _source(text, path.stem)


def list_saved(host: Host) -> str:
    saved = saved_workflows(host).items()
    return "\n".join(f"{name}: {Source(read_text(path) or '').summary}" for name, path in saved)


def guide(host: Host) -> str:
    return f"{GUIDE}\n\nscript may also be a .py file, or a saved name:\n{list_saved(host)}"


def _source(text: str, name: str | None = None) -> Source:
    """It may have been copied from Markdown, with its fence or its indentation."""
    if len(text) > MAX_SCRIPT:
        raise UsageError(f"A script can have {MAX_SCRIPT:,} characters at most")
    fenced = _FENCED.fullmatch(text)
    return Source(textwrap.dedent(fenced[1] if fenced else text), name)
