"""Says how much room each kind of our files takes, for `subagents prune`."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from rich.filesize import decimal

from coordinator.text import table
from coordinator.tools.leftovers import agent_folders
from subagents.copies.files import room_of
from subagents.isolation.session_files import OUTPUT_FOLDERS
from subagents.merging.results import STORAGE_FOLDER


def describe_disk_use(home: Path) -> str:
    sizes: Counter[str] = Counter()
    for path, size in _files_under([home]):
        sizes[_kind_of(path.relative_to(home).parts)] += size
    rows = [[f"  {kind}", decimal(size)] for kind, size in sizes.most_common() if size]
    lines = [f"{home} holds {decimal(sizes.total())}", table(rows)]
    temp = sum(size for _, size in _files_under(agent_folders()))
    if temp:
        lines.append(f"Agents' temp folders hold {decimal(temp)}")
    return "\n".join(filter(None, lines))


def _kind_of(parts: tuple[str, ...]) -> str:
    if parts[0] == "sessions":
        is_output = not set(parts[2:-1]).isdisjoint(OUTPUT_FOLDERS)
        return "Long output of commands" if is_output else "Sessions"
    if parts[0] == "checkpoints":
        return "Undo history"
    if parts[0] == STORAGE_FOLDER:
        kinds = {"kept": "Ignored files that children wrote", "undo": "Undo history"}
        return kinds.get("".join(parts[2:3]), "Children's work and private copies")
    return "Settings and records"


def _files_under(folders: Iterable[Path]) -> Iterator[tuple[Path, int]]:
    """Each file with the room that it takes. A file with several names is counted once."""
    seen = set()
    for top in folders:
        for folder, _, names in os.walk(top):
            for name in names:
                with suppress(OSError):  # a running job has just removed it
                    info = os.lstat(os.path.join(folder, name))
                    if (info.st_dev, info.st_ino) not in seen:
                        seen.add((info.st_dev, info.st_ino))
                        yield Path(folder, name), room_of(info)
