"""Finds a repository's folders by reading its files, without running git.

A repository's *top* is the folder that holds `.git`. Its *git folder* holds its HEAD and index.
Its *common folder* holds the objects, branches and settings, which linked worktrees share.

An agent may have written these files, so no content makes a function here raise or wait.
"""

import os
import re
from pathlib import Path
from typing import NamedTuple

_LONGEST_LINE = 4096
_OPERATIONS = {
    "rebase-merge": "rebase",
    "rebase-apply": "rebase",
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
}


def find_top(folder: Path) -> Path | None:
    """The top of the nearest repository that holds `folder`, or None if there is none."""
    for candidate in (folder, *folder.parents):
        if is_top(candidate):
            return candidate
    return None


def is_top(folder: Path) -> bool:
    """Whether `folder` has a `.git` that leads to a repository. An empty `.git` does not."""
    git = git_folder(folder)
    has_objects = os.path.exists(git / "objects") or os.path.exists(git / "commondir")
    return has_objects and os.path.lexists(git / "HEAD")


def git_folder(top: Path) -> Path:
    """The git folder of the repository at `top`. It may not exist, and links are not resolved.

    It is `.git`, except in a linked worktree or a submodule, where `.git` is a file that names it.
    """
    link = first_line(top / ".git")
    if link:
        return top / link.removeprefix("gitdir: ")
    return top / ".git"


def common_folder(top: Path) -> Path:
    """The common folder of the repository at `top`. It may not exist, and links are not resolved.

    It is the git folder, except in a linked worktree.
    """
    git = git_folder(top)
    return git / first_line(git / "commondir")


def first_line(path: Path) -> str:
    """The first line of one of git's small files, or "" if it is not a readable, regular file."""
    if not os.path.isfile(path):  # opening a named pipe would wait
        return ""
    try:
        with path.open("rb") as file:
            line = file.readline(_LONGEST_LINE)
    except OSError:
        return ""
    return os.fsdecode(line.rstrip(b"\r\n").replace(b"\0", b""))


def loose_commit(top: Path, ref: str) -> str:
    """The commit of HEAD or of `refs/heads/...`, if that branch has a file of its own.

    It is empty otherwise, and then only git can tell: the branch may be packed, or not exist.
    """
    line = first_line(git_folder(top) / "HEAD") if ref == "HEAD" else f"ref: {ref}"
    if line.startswith("ref: refs/heads/") and ".." not in line:
        line = first_line(common_folder(top) / line.removeprefix("ref: "))
    return line if re.fullmatch("[0-9a-f]{40}|[0-9a-f]{64}", line) else ""


class CheckedOut(NamedTuple):
    branch: str
    """Empty if HEAD is detached."""
    operation: str
    """What git has stopped in the middle of, such as "rebase"; empty if nothing."""


def checked_out(top: Path) -> CheckedOut:
    git = git_folder(top)
    under_way = (name for mark, name in _OPERATIONS.items() if os.path.lexists(git / mark))
    branch = first_line(git / "HEAD").partition("ref: refs/heads/")[2]
    return CheckedOut(branch, next(under_way, ""))
