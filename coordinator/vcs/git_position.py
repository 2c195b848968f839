"""Reads where a repository's branch and stash point.

An undo does not restore them, so it tells the user if they have moved.
"""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from coordinator.vcs.repository import common_folder, first_line, git_folder

_ENOUGH = 8192


class GitPosition(NamedTuple):
    head: str
    commit: str
    stash: str


def git_position(top: Path) -> GitPosition:
    """From the logs, which costs no process. A part that cannot be read is empty."""
    own, common = git_folder(top), common_folder(top)
    logs = (own / "logs/HEAD", common / "logs/refs/stash")
    commit, stash = (_last_line(log).partition(" ")[2].partition(" ")[0] for log in logs)
    return GitPosition(first_line(own / "HEAD"), commit, stash)


def moves(old: GitPosition, new: GitPosition) -> list[str]:
    found = []
    if old.head and new.head and (old.head, old.commit) != (new.head, new.commit):
        found.append(f"HEAD moved from {_named(old)} to {_named(new)}")
    if old.stash != new.stash:
        was = f" (its latest entry was {old.stash[:10]})" if old.stash else ""
        found.append(f"the stash changed{was}")
    return found


def _named(position: GitPosition) -> str:
    branch = position.head.partition("ref: refs/heads/")[2]
    return " at ".join(filter(None, [branch, position.commit[:10]])) or position.head[:10]


def _last_line(path: Path) -> str:
    with suppress(OSError, ValueError):
        if path.is_file():
            with path.open("rb") as file:
                file.seek(max(0, path.stat().st_size - _ENOUGH))
                return os.fsdecode(file.read(_ENOUGH)).strip().rpartition("\n")[2]
    return ""
