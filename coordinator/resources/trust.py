"""Whether a project's own configuration may load. A yes holds until that configuration changes."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

from coordinator.resources.files import read_json, write_json
from coordinator.session.dialogs import UI
from coordinator.text import counted

PROJECT_FOLDER = ".coordinator"
_GUARDED = (PROJECT_FOLDER, ".claude/agents", ".pi/agents", ".agents/skills")


async def is_trusted(cwd: Path, home: Path, ui: UI, approve: bool | None) -> bool:
    if approve is not None:
        return approve
    folders = [cwd / name for name in _GUARDED if (cwd / name).resolve() != home]
    files = [path for folder in folders for path in _files_under(folder)]
    if not files:
        return False
    record, digest = home / "trust.json", _digest(files)
    known = read_json(record).get(str(cwd))
    if known == digest:
        return True
    names = [str(path.relative_to(cwd)) for path in files]
    if not ui.interactive:
        skipped = f"{counted(len(files), 'project file')}, such as {names[0]}"
        ui.notify(f"Skipped {skipped}: this folder is not trusted; pass --approve", "warning")
        return False
    title = "This project's configuration changed. Trust it?" if known else "Trust this project?"
    listed = "\n".join(names[:8] + ([f"and {len(names) - 8} more"] if names[8:] else []))
    if not await ui.confirm(title, f"These files in {cwd} can run code as you:\n{listed}"):
        return False
    write_json(record, read_json(record) | {str(cwd): digest})
    return True


def _files_under(top: Path) -> Iterator[Path]:
    seen = set()
    for folder, subfolders, names in os.walk(top, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:
            subfolders.clear()
            continue
        seen.add(real)
        subfolders.sort()
        yield from (path for name in sorted(names) if (path := Path(folder, name)).is_file())


def _digest(files: list[Path]) -> str:
    digest = hashlib.sha256()
    for path in files:
        digest.update(os.fsencode(path) + b"\0")
        if os.access(path, os.R_OK):
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
