"""Gives work that is bound for a branch the line ends that `git add` would."""

from coordinator.vcs.changes import Change
from subagents.merging.repository import Repository
from subagents.merging.saved_work import SavedWork


async def convert_line_ends(repository: Repository, saved_work: SavedWork, child: str) -> None:
    """Convert the line ends in the saved work, so that it is shown and tested as it will land."""
    storage, last = repository.storage, saved_work.ledger.latest(child)
    if not last or last.work.is_empty:
        return
    converted = []
    for path, old, new in await storage.store.changes(last.work.base, last.work.tree):
        if not new.mode.startswith("100"):
            continue
        content = await repository.read_blob(new.blob)
        # As git's automatic conversion does, it leaves a file that was committed with CRLF.
        if b"\r\n" not in content or b"\r\n" in await repository.read_blob(old.blob):
            continue
        blob = await repository.with_lf(path, content)
        if blob:
            converted.append(Change(path, new, new._replace(blob=blob)))
    if converted:
        async with storage.child_lock(child):
            tree = await storage.store.with_changes(last.work.tree, converted)
            await saved_work.save(child, tree)
