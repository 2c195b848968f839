"""Builds one diff of what agents have changed. It uses the checkpoints, and needs no repository."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from coordinator.undo.journal import PromptChanges
from coordinator.vcs.changes import ABSENT, UNSAVED, Change, Version
from coordinator.vcs.git import joined
from coordinator.vcs.store import Store


class AgentsDiff(NamedTuple):
    text: str = ""
    summary: str = ""
    unsaved: Sequence[str] = ()
    """The files that changed, and of which no copy was saved to compare."""
    mixed: Sequence[str] = ()
    """The files whose diff includes an edit that someone else made between two agent edits."""


async def diff_of(steps: Sequence[PromptChanges], store: Store) -> AgentsDiff:
    """Compare each file before the first of these steps with the same file after the last one."""
    net: dict[str, Change] = {}
    mixed = set()
    for step in steps:
        for change in step.changes.values():
            earlier = net.get(change.path)
            if earlier and earlier.new != change.old:
                mixed.add(change.path)
            net[change.path] = change._replace(old=earlier.old) if earlier else change
    changes = [change for change in net.values() if change.old != change.new]
    unsaved = {change.path for change in changes if not _is_saved(change)}
    saved = [change for change in changes if change.path not in unsaved]
    before = await _tree_of({change.path: change.old for change in saved}, store)
    after = await _tree_of({change.path: change.new for change in saved}, store)
    text, summary = await store.diff(before, after), await store.summary(before, after)
    return AgentsDiff(text, summary, sorted(unsaved), sorted(mixed))


def _is_saved(change: Change) -> bool:
    return not (change.old.blob.startswith(UNSAVED) or change.new.blob.startswith(UNSAVED))


async def _tree_of(versions: dict[str, Version], store: Store) -> str:
    entries = (
        f"{version.mode} {version.blob}\t{path}"
        for path, version in versions.items()
        if version.mode != ABSENT and not version.is_folder
    )
    with tempfile.TemporaryDirectory(dir=store.folder) as folder:
        git = store.over(Path(folder), Path(folder, "index"))
        await git("update-index", "-z", "--index-info", stdin=joined(entries))
        return await git.line("write-tree")
