"""The rules that judge work from its diff alone.

One more rule has to run a check, and is in `originals.py`.
"""

import os
import re
from collections import Counter
from collections.abc import Sequence

from coordinator.redaction import Secrets
from subagents.checks.changed_files import ChangedFile
from subagents.checks.holds import Hold
from subagents.checks.markers import added_markers

_LARGE_FILE = 10_000_000
_FEW_LINES = 10
"""A shorter file can lose half of its lines to an ordinary edit."""
_COMMENT = re.compile(r"#(?![\[!a-z])|//|/\*|\*")
_BACKUP = re.compile(r".+(\.(bak|backup|orig|rej|old|tmp|sw[op])|~)|#.+#")
_LOG = re.compile(r".+\.log(\.\d+)?|nohup\.out|junit\.xml|\.coverage")
_DATA_FOLDERS = frozenset({"fixtures", "__fixtures__", "testdata", "data", "resources", "samples"})


def holds_for(files: Sequence[ChangedFile], item: str | None) -> list[Hold]:
    """Why these changes must wait for a person. `item` is the path of the child's own item."""
    holds = added_markers(files)
    if item and _deletes_most_of(item, files):
        holds.append(Hold("deleted_item", [item]))
    large_before = {file.change.old.blob for file in files if file.old_size > _LARGE_FILE}
    large = [
        file.path
        for file in files
        if file.new_size > _LARGE_FILE >= file.old_size and file.change.new.blob not in large_before
    ]
    if large:
        holds.append(Hold("large_file", large))
    return holds


def _deletes_most_of(item: str, files: Sequence[ChangedFile]) -> bool:
    """Whether over half of the item's code is gone. Code that moved to another file is not."""
    own = next((file for file in files if file.path == item), None)
    if own is None:
        return False
    before, after = _code_lines(own.old), _code_lines(own.new)
    if after and before.total() < _FEW_LINES:
        return False
    kept, removed = after.total(), before - after
    for other in files:
        if other is own:
            continue
        added = _code_lines(other.new) - _code_lines(other.old)
        if other.change.adds and _stem(other.name) == _stem(own.name):
            kept += added.total()  # as from a.js to a.ts, where any line may change
        else:
            kept += (added & removed).total()
    return kept * 2 < before.total()


def _code_lines(text: str) -> Counter[str]:
    lines = (line.strip() for line in text.splitlines())
    return Counter(line for line in lines if line and not _COMMENT.match(line))


def _stem(name: str) -> str:
    return os.path.splitext(name)[0]


async def files_adding_secrets(secrets: Secrets, files: Sequence[ChangedFile]) -> list[str]:
    """The paths of the files that hold a known secret, and did not before."""
    paths = []
    for file in files:
        await secrets.prepare(file.new)
        if any(value in file.new and value not in file.old for value in secrets.in_use()):
            paths.append(file.path)
    return paths


def leftovers_among(files: Sequence[ChangedFile], private_folders: Sequence[str]) -> list[str]:
    """The paths of new backup files, logs, and links into one of `private_folders`."""
    found = [file for file in files if file.change.adds and _is_leftover(file, private_folders)]
    return [file.path for file in found if file.is_link or not _was_moved(file, files)]


def _was_moved(new: ChangedFile, files: Sequence[ChangedFile]) -> bool:
    """Whether this is one of the project's own logs or backups, under a new path."""
    for old in files:
        is_alike = old.name == new.name or old.change.old.blob == new.change.new.blob
        if old.change.deletes and is_alike and _has_leftover_name(old):
            return True
    return False


def _has_leftover_name(file: ChangedFile) -> bool:
    return bool(_BACKUP.fullmatch(file.name) or _LOG.fullmatch(file.name))


def _is_leftover(file: ChangedFile, private_folders: Sequence[str]) -> bool:
    if file.is_link:
        target = os.path.normpath(file.new) + "/"
        return any(target.startswith(f"{folder}/") for folder in private_folders)
    if _BACKUP.fullmatch(file.name):
        return True
    is_sample = not _DATA_FOLDERS.isdisjoint(file.path.split("/"))  # such as a parser's input
    return bool(_LOG.fullmatch(file.name)) and not is_sample
