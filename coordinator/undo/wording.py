"""Puts the names of files into messages."""

import os
from collections import Counter
from collections.abc import Sequence

from coordinator.text import one_line


def shown(name: str) -> str:
    """A file's name as valid text, even if it is not UTF-8."""
    return os.fsencode(name).decode(errors="replace")


def listed(names: Sequence[str], most: int = 30) -> str:
    holders = {os.path.dirname(name.rstrip("/")) + "/" for name in names}
    names = _by_folder(sorted(set(names) - holders), most)
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(one_line(shown(name)) for name in names[:most]) + more


def _by_folder(names: list[str], most: int) -> list[str]:
    """Shorten the list by replacing the fullest folders' files with a count.

    That way, one large folder does not push single files out of the list.
    """
    counts = Counter(name.partition("/")[0] for name in names if "/" in name.rstrip("/"))
    for folder, count in counts.most_common():
        if len(names) <= most or count == 1:
            break
        names = [name for name in names if not name.startswith(f"{folder}/")]
        names.append(f"{folder}/ ({count:,} files)")
    return sorted(names)
