"""Gives work that is bound for a branch the line ends that `git add` would."""

from coordinator.vcs.store import Change
from subagents.isolation.changes.combining import with_changes
from subagents.isolation.repository import Repository


async def convert_line_ends(repository: Repository, child: str) -> None:
    """In its saved work, so that this is what is shown, combined and tested."""
    storage = repository.storage
    if not (record := storage.read(child)) or not record.unmerged:
        return
    converted = []
    for path, old, new in await storage.store.changes(record.base_tree, record.tree):
        if not new.mode.startswith("100"):
            continue
        content = await repository.read_blob(new.blob)
        # As git's automatic conversion does, it leaves a file that was committed with CRLF.
        if b"\r\n" not in content or b"\r\n" in await repository.read_blob(old.blob):
            continue
        if blob := await repository.with_lf(path, content):
            converted.append(Change(path, new, new._replace(blob=blob)))
    if converted:
        async with storage.locked(), storage.copy_lock(child):
            await storage.set_tree(child, await with_changes(storage.store, record.tree, converted))
