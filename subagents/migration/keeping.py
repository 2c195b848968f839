"""Tells `prune` which old files it must keep, since their sessions may not be migrated yet."""

from pathlib import Path
from typing import NamedTuple

from subagents.migration import old_files
from subagents.migration.marks import OLD_JOURNAL


class KeptWork(NamedTuple):
    label: str
    session: str
    repository: str


def has_unfinished_old_merge(storage: Path) -> bool:
    return (storage / OLD_JOURNAL).exists()


def old_work_to_keep(storage: Path, child: str, *, migrated: bool) -> KeptWork | None:
    """The work in a child's folder that only an old record refers to, if there is any."""
    record = old_files.read_record(storage, child)
    if not record:
        return None
    clone = old_files.clone_of(storage, child)
    if record["undo"] is None:
        unsaved = clone.exists() or (storage / child / "unsaved").exists()
        unmerged = unsaved or record["tree"] != record["base_tree"]
    else:
        unmerged = old_files.has_finished_undo(storage)
    if old_files.has_own_history(clone) or (unmerged and not migrated):
        return KeptWork(record["label"], record["session"], record["repository"])
    return None
