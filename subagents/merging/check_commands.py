"""A merge check as the user gave it, and the commands that it becomes."""

import re
import shlex
from collections.abc import Iterable
from typing import NamedTuple

from subagents.items.templates import unescape

_FAILED = re.compile(r"(?<![\\${])\{failed\}")


class MergeChecks(NamedTuple):
    """What a merge must pass, besides or in place of the children's own checks."""

    templates: tuple[str, ...] = ()
    """Each is judged by itself. With none, each child's own check runs on the combined work."""
    no_new_failures: bool = False
    """A check may fail, as long as the work adds no finding to those that it had before."""
    fix: str = ""
    """The command of `subagents fix`, with which the work must make progress."""


def full_command(template: str) -> str:
    return _with_files(template, [])


def narrow_command(template: str, files: Iterable[str]) -> str | None:
    """The command for only these files. None if there are none, or the check has no `{failed}`."""
    paths = [f"./{path}" if path.startswith("-") else path for path in dict.fromkeys(files) if path]
    if not paths or not _FAILED.search(template):
        return None
    return _with_files(template, paths)


def _with_files(template: str, paths: list[str]) -> str:
    return shlex.join(paths).join(unescape(part) for part in _FAILED.split(template))
