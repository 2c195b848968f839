"""Whether a project's own configuration may load. A yes holds until that configuration changes."""

import hashlib
import os
from collections.abc import Iterator
from enum import IntEnum
from itertools import islice
from pathlib import Path

from coordinator.resources.claude_files import hook_files, hooks_text
from coordinator.resources.folders import (
    CLAUDE_COMMANDS,
    CLAUDE_SKILLS,
    PROJECT_FOLDER,
    SHARED_MCP,
    project_folders,
    shared_skill_folders,
    walk,
)
from coordinator.resources.json_files import read_json, write_json
from coordinator.resources.options import Options
from coordinator.session.dialogs import UI
from coordinator.text import counted

MAX_FILES = 50_000
MAX_BYTES = 1 << 30
_GUARDED = (PROJECT_FOLDER, ".claude/agents", ".pi/agents")
_LISTED = 8
_RECORD = "trust.json"
_RUN_AT_ONCE = (
    SHARED_MCP,
    ".claude/settings",
    *(f"{PROJECT_FOLDER}/{name}" for name in ("mcp.json", "settings.json", "extensions/")),
)
"""Listed first, so that a crowd of harmless files cannot hide them."""


class Trust(IntEnum):
    NONE = 0
    PARTIAL = 1
    """All but `.mcp.json` and Claude Code's skills, commands and hooks. These have a digest of
    their own, so that a change to them never costs a project its guards."""
    FULL = 2


async def decide_trust(cwd: Path, options: Options, ui: UI) -> dict[Path, Trust]:
    """For each folder with configuration, from `cwd` up to the repository's root.

    Each has an answer of its own, which therefore holds wherever below it a session starts.
    """
    folders = project_folders(cwd, options.user_home)
    if options.approve is not None:
        return dict.fromkeys(folders, Trust.FULL if options.approve else Trust.NONE)
    answers: dict[Path, Trust] = {}
    for folder in folders:
        files, borrowed = _guarded_files(folder, options), _borrowed_files(folder, options)
        if not files and not borrowed:
            continue
        own = [path for path in files if folder == folders[-1] or path.is_relative_to(folder)]
        if any(answers.values()):  # a yes covers the shared skills above its folder too
            own = [path for path in own if any(path.is_relative_to(folder / n) for n in _GUARDED)]
        if own or borrowed:
            answers[folder] = await _trust_in(folder, options, ui)
        elif (known := read_json(options.home / _RECORD).get(str(folder))) and (
            not _too_large(files) and known == _digest(files)
        ):
            answers[folder] = Trust.FULL
    return answers


def _too_large(files: list[Path]) -> bool:
    return len(files) > MAX_FILES or sum(map(os.path.getsize, files)) > MAX_BYTES


async def _trust_in(cwd: Path, options: Options, ui: UI) -> Trust:
    record, keys = options.home / _RECORD, (str(cwd), str(cwd / SHARED_MCP))
    # A yes is for the files as they were when it was asked for, so they are looked at once more.
    while any(groups := (_guarded_files(cwd, options), _borrowed_files(cwd, options))):
        known, changed, too_large = read_json(record), {}, False
        for key, files in zip(keys, groups, strict=True):
            if _too_large(files):
                changed[key], too_large = "", True
            elif files and known.get(key) != (digest := _digest(files)):
                changed[key] = digest
        if not changed:
            return Trust.FULL
        refused = Trust.PARTIAL if groups[0] and keys[0] not in changed else Trust.NONE
        if too_large:
            what = "skills, commands and .mcp.json" if refused else "configuration"
            size = f"over {MAX_FILES:,} files or {MAX_BYTES >> 30} GB"
            ui.notify(f"Skipped this project's {what} ({size}); pass --approve", "warning")
            return refused
        asked = groups[1] if refused else [*groups[0], *groups[1]]
        if not await _ask(cwd, asked, ui, changed=any(key in known for key in keys)):
            return refused
        write_json(record, read_json(record) | changed)
    return Trust.NONE


async def _ask(cwd: Path, files: list[Path], ui: UI, *, changed: bool) -> bool:
    names = [os.path.relpath(path, cwd) for path in files]
    names = sorted(names, key=lambda name: not name.startswith(_RUN_AT_ONCE))[:_LISTED]
    if not ui.interactive:
        skipped = f"{counted(len(files), 'project file')}, such as {names[0]}"
        ui.notify(f"Skipped {skipped}: this folder is not trusted; pass --approve", "warning")
        return False
    if len(files) > _LISTED:
        names.append(f"and {len(files) - _LISTED} more")
    title = "This project's configuration changed. Trust it?" if changed else "Trust this project?"
    return await ui.confirm(
        title, "\n".join([f"These files in {cwd} can run code as you:", *names])
    )


def _guarded_files(cwd: Path, options: Options) -> list[Path]:
    folders = [*(cwd / name for name in _GUARDED), *shared_skill_folders(cwd, options.user_home)]
    home = str(options.home)
    files = (path for top in folders if os.path.realpath(top) != home for path in _files_under(top))
    return list(islice(files, MAX_FILES + 1))


def _borrowed_files(cwd: Path, options: Options) -> list[Path]:
    found = (path for top in (CLAUDE_COMMANDS, CLAUDE_SKILLS) for path in _files_under(cwd / top))
    hooks = hook_files(cwd, options.user_home)
    return [*filter(os.path.isfile, [cwd / SHARED_MCP]), *hooks, *islice(found, MAX_FILES + 1)]


def _files_under(top: Path) -> Iterator[Path]:
    for folder, subfolders, names in walk(top):
        if folder == top and top.name == PROJECT_FOLDER and "sessions" in subfolders:
            subfolders.remove("sessions")  # a `sessionDir` here changes with each run
        yield from (path for name in names if os.path.isfile(path := folder / name))


def _digest(files: list[Path]) -> str:
    digest = hashlib.sha256()
    for path in files:
        digest.update(os.fsencode(path) + b"\0")
        hooks = hooks_text(path)
        if hooks is not None:
            digest.update(hooks.encode())
        elif os.access(path, os.R_OK):
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
