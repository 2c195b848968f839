"""Where git keeps the data of the repositories around and in a workspace."""

import os
from contextlib import suppress
from pathlib import Path

from coordinator.generated import GENERATED_NAMES
from coordinator.vcs.repository import common_folder, git_folder

FIXED_IN_A_COPY = ("HEAD", "config", "packed-refs", "refs", "logs", "hooks", "info")
_MOST_FOLDERS = 200


def git_paths(top: str) -> list[str]:
    """`top`'s `.git`, and the folders that it points to in a linked worktree or a submodule."""
    if not os.path.exists(f"{top}/.git"):
        return []
    dot_git = os.path.realpath(f"{top}/.git")
    if not os.path.isfile(dot_git):
        # A `commondir` here is not followed: an agent that may commit could have written it.
        return [dot_git] if os.path.exists(f"{dot_git}/HEAD") else []
    folders = [git_folder(Path(top)), common_folder(Path(top))]
    found = [os.path.realpath(folder) for folder in folders if os.path.exists(folder / "HEAD")]
    return [*found, dot_git]


def enclosing(root: str) -> list[str]:
    """The data of the repository that `root` belongs to."""
    return next(filter(None, map(git_paths, (root, *map(str, Path(root).parents)))), [])


def top(root: str) -> str:
    """The top folder of the repository that `root` belongs to, or else `root`."""
    return next(filter(git_paths, (root, *map(str, Path(root).parents))), root)


def nested(root: str) -> list[str]:
    """The data of repositories one or two folders down, as in a folder of several projects."""
    folders = _subfolders(root)[:_MOST_FOLDERS]
    for folder in folders[:]:
        if len(folders) < _MOST_FOLDERS:
            folders += _subfolders(folder)
    return [path for folder in folders[:_MOST_FOLDERS] for path in git_paths(folder)]


def _subfolders(folder: str) -> list[str]:
    with suppress(OSError), os.scandir(folder) as found:
        return sorted(
            entry.path
            for entry in found
            if entry.is_dir(follow_symlinks=False)
            and not entry.name.startswith(".")
            and entry.name not in GENERATED_NAMES
        )
    return []
