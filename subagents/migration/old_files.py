"""Reads the files that releases 0.1 and 0.2 kept in a repository's storage."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from coordinator import Json, StorageError
from coordinator.disk import read_if_there
from subagents.migration.marks import OLD_RECORD

FINISHED = "store/finished.jsonl"
"""The journals of old merges and undos that this release has finished after a crash."""
_RECORD_DEFAULTS: Json = {
    "built": False,
    "conflicts": False,
    "marked": [],
    "undo": None,
    "after": [],
    "left_out": [],
    "root": "",
}


def read_record(storage: Path, child: str) -> Json | None:
    """A child's last work: from `base_tree` to `tree`, on top of the works in `after`.

    `undo` is None until it is merged. `conflicts` means that a merge refused it. `built` means that
    release 0.1 left a whole clone beside it, which may be ahead of `tree`.
    """
    path = storage / child / OLD_RECORD
    if not path.exists():
        return None
    record = _read(path)
    if not isinstance(record, dict) or not {"base_tree", "tree"} <= record.keys():
        raise _damaged(path)
    record = _RECORD_DEFAULTS | record
    for journal in _finished_journals(storage):
        if journal["trees"].get(child) == record["tree"]:
            record["undo"] = journal["undo"]
    return record


def read_merges(storage: Path, warn: Callable[[str], None]) -> list[Json]:
    """The merges into the user's files, oldest first. `undone` has the children taken back."""
    merges = []
    for path in (storage / "store/merges").glob("*.json"):
        try:
            merges.append(_read(path))
        except StorageError as error:
            warn(str(error))
    for journal in _finished_journals(storage):
        merges += journal.get("history", ())
    by_time = {merge["time"]: merge for merge in merges}
    return [by_time[time] for time in sorted(by_time)]


def read_commits(storage: Path, owner: str, warn: Callable[[str], None]) -> list[Json]:
    """The commits that a child or batch made on its branch, oldest first."""
    path = storage / "branches" / f"{owner}.json"
    try:
        return list(_read(path)) if path.exists() else []
    except StorageError as error:
        warn(str(error))
        return []


def has_finished_undo(storage: Path) -> bool:
    """Whether this release finished an old write. A record may then wrongly say "merged"."""
    return bool(_finished_journals(storage))


def clone_of(storage: Path, child: str) -> Path:
    """Where release 0.1 had a child's files."""
    return storage / child / "files"


def has_own_history(clone: Path) -> bool:
    """Whether a child stashed or committed in its clone. Its working files do not show that."""
    logs = clone / ".git/logs"
    return (logs / "refs/stash").exists() or b"\tcommit" in read_if_there(logs / "HEAD")


def _finished_journals(storage: Path) -> list[Json]:
    journals = []
    for line in read_if_there(storage / FINISHED).splitlines():
        try:
            journals.append(json.loads(line))
        except ValueError:  # cut off by a crash, and then appended again
            continue
    return journals


def _read(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise _damaged(path) from error


def _damaged(path: Path) -> StorageError:
    return StorageError(f"{path} is damaged; the files beside it are untouched")
