"""The git branch of a folder, read from its files, since the footer cannot wait for a process."""

import os
from pathlib import Path

from coordinator.vcs.repository import find_top, first_line, git_folder


def git_branch(folder: str) -> str:
    """The branch's name, or else the start of the commit's ID. It is "" outside a repository."""
    top = find_top(Path(folder))
    if top is None:
        return ""
    head = os.fsencode(first_line(git_folder(top) / "HEAD")).decode(errors="replace")
    name = head.removeprefix("ref: refs/heads/")
    if name == head:
        return head[:7]
    return name.removeprefix(".invalid")  # a repository with a reftable has this in place of a name
