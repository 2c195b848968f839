"""Looking through the folders that hold resources."""

import os
from collections.abc import Iterator
from pathlib import Path

from coordinator.generated import NODE_MODULES

PROJECT_FOLDER = ".coordinator"
SHARED_SKILLS = ".agents/skills"
CLAUDE_SKILLS = ".claude/skills"
CLAUDE_COMMANDS = ".claude/commands"
SHARED_MCP = ".mcp.json"


def walk(top: Path) -> Iterator[tuple[Path, list[str], list[str]]]:
    """Like `os.walk`, in sorted order and through links, but never into a folder twice."""
    seen = set()
    for folder, subfolders, names in os.walk(top, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:
            subfolders.clear()
            continue
        seen.add(real)
        subfolders.sort()
        yield Path(folder), subfolders, sorted(names)


def walk_visible(top: Path) -> Iterator[tuple[Path, list[str], list[str]]]:
    """Like `walk`, but it skips hidden folders and `node_modules`."""
    for folder, subfolders, names in walk(top):
        subfolders[:] = [name for name in subfolders if name[0] != "." and name != NODE_MODULES]
        yield folder, subfolders, names


def files_at(path: Path, suffix: str) -> list[Path]:
    """The file itself, or those with this suffix that lie directly in the folder.

    A dead link counts, so that its reader names it.
    """
    if os.path.isfile(path):
        return [path]
    _, _, names = next(walk(path), (path, [], []))
    found = (path / name for name in names if name.endswith(suffix) and name[0] != ".")
    return [file for file in found if os.path.isfile(file) or not os.path.exists(file)]


def repository_root(folder: Path) -> Path | None:
    """The nearest folder with a `.git`. Even a broken one ends the search for a project's files."""
    return next((top for top in (folder, *folder.parents) if os.path.exists(top / ".git")), None)


def project_folders(cwd: Path, user_home: Path) -> list[Path]:
    """`cwd` and, in a repository, the folders up to its root. The user's home is no project."""
    root = repository_root(cwd) or cwd
    above = (folder for folder in cwd.parents if folder.is_relative_to(root))
    return [cwd, *(folder for folder in above if not user_home.is_relative_to(folder))]


def shared_skill_folders(cwd: Path, user_home: Path) -> list[Path]:
    """A project's `.agents/skills`, from `cwd` up to the repository's root."""
    folders = []
    for folder in (cwd, *cwd.parents):
        if folder != user_home:
            folders.append(folder / SHARED_SKILLS)
        if os.path.exists(folder / ".git"):
            break
    return folders
