"""Decides which files a child's run starts from."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from subagents.isolation.changes import messages
from subagents.isolation.changes.combining import add_work, combine
from subagents.isolation.repository import Repository, Snapshot
from subagents.isolation.storage import CopyRecord
from subagents.state.children import Child


async def starting_point(
    repository: Repository, snapshot: Snapshot, child: Child, after: Sequence[Child], session: Path
) -> tuple[CopyRecord, str]:
    """Its saved record, and what it must be told. The caller holds the lock."""
    storage = repository.storage
    old = await storage.current(child.id)
    if old and old.undo is None and not old.conflicts:
        return old, ""
    head, start = snapshot.git.head, snapshot.tree
    if old and old.onto:
        start = old.onto
    elif child.spec.branch:
        start = await repository.tree_of(head)
    paths = str(repository.top), str(session)
    record = CopyRecord(child.id, child.label, *paths, head, start, start)
    if old and storage.has_work(old):
        notice = await _catch_up(repository, record, old)
    else:
        await storage.forget(child.id)
        notice = await _build_on(repository, record, after)
        if child.merge == "discarded":
            notice = f"{messages.DISCARDED} {notice}".strip()
    async with storage.copy_lock(child.id):
        await storage.write(record)
    return record, notice


async def _catch_up(repository: Repository, record: CopyRecord, old: CopyRecord) -> str:
    """The work that it started from becomes part of its own, since it resolves both."""
    storage, marked = repository.storage, list[str]()
    *earlier, _ = steps = storage.pending(old)
    for work in steps:
        record.tree, conflicts = await add_work(storage, record.tree, work)
        marked += [*(conflicts or ()), *await storage.store.with_markers(record.tree, work.marked)]
    record.marked = list(dict.fromkeys(marked))
    record.after = [replace(work, base=work.tree, marked=[]) for work in earlier]
    record.root = old.root
    return messages.caught_up(record.marked, record.base_tree)


async def _build_on(repository: Repository, record: CopyRecord, after: Sequence[Child]) -> str:
    storage = repository.storage
    records = [await storage.current(child.id) for child in after]
    needed = [each for each in records if each and storage.has_work(each)]
    combination = await combine(storage, needed, record.tree)
    record.base_tree = record.tree = combination.after
    record.after = combination.work
    record.left_out = [each.label for each in needed if each.id in combination.refused]
    included = [each.label for each in needed if each.id not in combination.refused]
    return messages.built_on(included, record.left_out)
