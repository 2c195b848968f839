"""Finds out whether a session that is being opened needs to be migrated."""

from pathlib import Path

from coordinator import Host, Transcript
from coordinator.transcript.store import has_writer
from subagents.merging.ledger import Ledger
from subagents.merging.results import STORAGE_FOLDER
from subagents.migration.marks import OLD_JOURNAL, OLD_RECORD, old_marks
from subagents.state.roster import Roster


async def migrate(host: Host, roster: Roster, ledger: Ledger, top_session: Transcript) -> None:
    """Give an old session its ledger. `top_session` is the session that holds the checkpoints."""
    storages = list((host.home / STORAGE_FOLDER).glob("*"))
    if any((storage / OLD_JOURNAL).exists() for storage in storages):
        from subagents.migration.cut_off import finish_old_merge

        await finish_old_merge(host, Path(top_session.header["cwd"]))
    if ledger.path.exists():
        return
    isolated = [child.id for child in roster.children if child.spec.isolation and child.begun]
    with_records = (s for s in storages for id in isolated if (s / id / OLD_RECORD).exists())
    storage = next(with_records, None)
    if storage or (isolated and old_marks(roster.transcript)):
        from subagents.migration.session import migrate_session

        await migrate_session(host, roster, ledger, top_session, storage)


def show_saved_states(roster: Roster, ledger: Ledger) -> None:
    """Give merge states to the children of a session that is not open, and may not be migrated."""
    states = {child: mark.state for child, mark in old_marks(roster.transcript).items()}
    states |= {child: ledger.state_of(child) for child in ledger.children}
    roster.set_merge_states(states)
    roster.set_holds({child: ledger.held.of(child) for child in ledger.held.children})


async def read_session(host: Host, roster: Roster) -> Ledger:
    """Read a session's ledger without opening the session, and set its children's merge states."""
    transcript = roster.transcript
    ledger = Ledger(host.home, transcript.id)
    # A process that has it open has migrated it, or is an old release that needs the old files.
    if not has_writer(transcript.path):
        await migrate(host, roster, ledger, transcript)
    show_saved_states(roster, ledger)
    return ledger
