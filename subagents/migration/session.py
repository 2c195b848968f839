"""Migrates one session: reads its old files, saves its ledger, and removes the old files."""

from contextlib import nullcontext
from pathlib import Path

import anyio

from coordinator import Host, Json, StorageError, Transcript
from coordinator.disk import remove, save_file
from coordinator.files import make_private_folder
from coordinator.vcs.repository import find_top
from subagents.copies.checkout import Checkout
from subagents.merging.entries import Delivered, Entry, encode
from subagents.merging.ledger import Ledger
from subagents.merging.storage import CopyStorage, storage_folder
from subagents.migration import old_files
from subagents.migration.checkpoints import cover_old_merges
from subagents.migration.entries import Retelling
from subagents.migration.marks import OLD_RECORD, old_marks
from subagents.state.children import children_of
from subagents.state.roster import Roster


async def migrate_session(
    host: Host, roster: Roster, ledger: Ledger, top_session: Transcript, folder: Path | None
) -> None:
    """Save an old session's ledger. `folder` has its children's records, if any are left."""
    cwd = Path(top_session.header["cwd"]).resolve()
    top = find_top(cwd) or cwd
    storage = CopyStorage(host.machine, folder or storage_folder(host.home, top))
    async with storage.locked() if storage.store.folder.exists() else nullcontext():
        if not ledger.path.exists():  # unless another process was quicker
            records = await _read_records(host, storage, roster)
            retelling = Retelling(storage.store, records, str(top), str(top_session.path))
            entries = await _retell(host, retelling, storage.folder, roster)
            times = {ledger.name_of(e): e.time for e in entries if isinstance(e, Delivered)}
            cover_old_merges(host.home, top_session, times)
            _save(ledger, entries)
            for child, record in records.items():
                await _remove_old_files(host, storage, child, record)
    ledger.refresh()


async def _read_records(host: Host, storage: CopyStorage, roster: Roster) -> dict[str, Json]:
    """Read each child's record.

    If release 0.1 left a clone, its files are saved in the store and added to the record.
    """
    records = {}
    for child in roster.children:
        try:
            record = old_files.read_record(storage.folder, child.id)
        except StorageError as error:  # `prune` keeps that child's folder, with its patch
            host.warn(str(error))
            continue
        if not record:
            continue
        clone = Checkout(host.machine, storage.store, storage.child_folder(child.id))
        if record["built"] and record["undo"] is None and clone.files.is_dir():
            record["tree"] = await clone.save()
        records[child.id] = record
    return records


async def _retell(host: Host, retelling: Retelling, folder: Path, roster: Roster) -> list[Entry]:
    for merge in old_files.read_merges(folder, host.warn):
        if any(work["child"] in roster.by_id for work in merge["work"]):
            await retelling.add_merge(merge)
    for owner in roster.started:
        branches = (child.spec.branch for child in children_of(owner))
        branch = next(filter(None, branches), None)
        if branch:
            await retelling.add_commits(branch, old_files.read_commits(folder, owner.id, host.warn))
    marks = old_marks(roster.transcript)
    for child in roster.children:
        await retelling.add_last_state(child.id, child.label, child.run.number, marks.get(child.id))
    return retelling.finish()


def _save(ledger: Ledger, entries: list[Entry]) -> None:
    make_private_folder(ledger.path.parent)
    save_file(ledger.path, "".join(f"{encode(entry)}\n" for entry in entries).encode())


async def _remove_old_files(host: Host, storage: CopyStorage, child: str, record: Json) -> None:
    """Remove a child's clone and record. If a kill leaves any of that, `prune` removes it."""
    clone = old_files.clone_of(storage.folder, child)
    if old_files.has_own_history(clone):
        host.warn(
            f"Subagent {record['label']} stashed or committed work, which a merge does not "
            f"include. That work is kept in {clone}"
        )
        return
    await anyio.to_thread.run_sync(remove, clone)
    for name in ("index", "ignore", OLD_RECORD):
        (storage.child_folder(child) / name).unlink(missing_ok=True)
