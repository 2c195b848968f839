"""Keeps a child's backup files, logs and links into its private copy out of its work."""

import os
from collections.abc import Sequence
from pathlib import Path

from subagents.checks.changed_files import ChangedFile, read_changes
from subagents.checks.rules import leftovers_among
from subagents.isolation.lifecycle import Copies
from subagents.merging.ledger import Ledger
from subagents.state.children import Child


def find_leftovers(
    files: Sequence[ChangedFile], child: Child, copies: Copies, root: str, home: Path
) -> list[str]:
    """The leftovers that the child's task does not name. `root` is where the child worked."""
    top = os.path.normpath(os.path.join(root, os.path.relpath(".", copies.working_folder)))
    asked = "\n".join([child.task, child.run.task])
    unwanted = {file.path for file in files if file.is_link or file.name not in asked}
    return [path for path in leftovers_among(files, [top, str(home)]) if path in unwanted]


async def remove_from_saved_work(
    child: Child, copies: Copies, ledger: Ledger, home: Path
) -> list[str]:
    """Remove the leftovers of a child that has ended, and return their paths."""
    if child.status == "done" and (child.spec.check or child.spec.merge_check):
        return []  # they were removed from its copy when it answered
    saved, storage = ledger.latest(child.id), copies.repository.storage
    if not saved or saved.work != ledger.unmerged_work(child.id):
        return []
    work = saved.work
    if ledger.has_been_on_tip(work):  # other items may have been built on it
        return []
    changes = await storage.store.changes(work.base, work.tree)
    if not any(change.adds for change in changes):
        return []
    files = await read_changes(storage.store, changes)
    root = saved.root or str(copies.repository.top / copies.working_folder)
    paths = find_leftovers(files, child, copies, root, home)
    if paths:
        removals = [change.reversed() for change in changes if change.path in paths]
        tree = await storage.store.with_changes(work.tree, removals)
        saved_work = copies.saved_work(ledger)
        async with storage.child_lock(child.id):
            await saved_work.save(child.id, tree)
        await saved_work.write_patch(child.id)
    return paths


def describe_leftovers(child: Child, paths: Sequence[str]) -> str:
    listed = ", ".join(paths[:20])
    return f"These backups, logs or links are left out of the work of {child.label}: {listed}"
