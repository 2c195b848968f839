"""Finishes a merge or an undo that release 0.1 or 0.2 left half done in a crash."""

import json
from pathlib import Path

from coordinator import Host
from coordinator.disk import read_if_there, remove
from coordinator.vcs.repository import find_top
from coordinator.vcs.writer import Receipt, Write, lock_files
from subagents.merging.storage import CopyStorage, storage_folder
from subagents.migration.marks import OLD_JOURNAL
from subagents.migration.old_files import FINISHED

_OLD_STAGE = ".subagents-merge"


async def finish_old_merge(host: Host, cwd: Path) -> None:
    """Finish the interrupted merge or undo in the repository that contains `cwd`.

    The session that started it learns the result when that session is migrated.
    """
    top = find_top(cwd.resolve())
    if not top:
        return
    storage = CopyStorage(host.machine, storage_folder(host.home, top))
    path = storage.folder / OLD_JOURNAL
    if not path.exists():
        return
    async with storage.locked():
        text = read_if_there(path)
        if not text:  # it was under way in another process
            return
        try:
            journal = json.loads(text)
            changes = await storage.store.changes(journal["before"], journal["after"])
        except (ValueError, LookupError, TypeError):
            kept = path.rename(f"{path}.damaged")
            host.warn(
                f"{path} is damaged, so an interrupted merge or undo cannot be finished. Check the "
                f"files in {top}, and then run the merge or undo again. The damaged file is kept "
                f"as {kept.name}"
            )
            return
        write = Write(
            author="",
            store=storage.store,
            changes=changes,
            permissions=journal.get("modes", {}),
            receipts=[Receipt(storage.folder / FINISHED, json.dumps(journal), needs_all=True)],
            what="an undo" if "taken" in journal else "a merge",
        )
        runner = host.machine.workspace(storage.folder, storage.folder)
        async with lock_files(host.home, top, runner, host.ui.notify) as writer:
            remove(top / _OLD_STAGE)
            await writer.finish(write)
        path.unlink()
