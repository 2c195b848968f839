"""Updates the ledgers when `/undo` or `/redo` restores files that a merge wrote."""

from collections import defaultdict
from typing import TYPE_CHECKING

from coordinator.undo.checkpoints import PlannedRestore
from subagents.merging.entries import Delivered, TakenBack
from subagents.merging.ledger import Ledger, Ledgers
from subagents.merging.standing import Landing

if TYPE_CHECKING:
    from coordinator.vcs.writer import Receipt


def receipts_for_restore(ledgers: Ledgers, plan: PlannedRestore) -> list["Receipt"]:
    """The entries that say which work the restore takes back, and which it delivers again.

    Work counts as merged only while all of it is in the files.
    """
    will_be_there: dict[tuple[Ledger, Landing], dict[str, bool]] = defaultdict(dict)
    for name in reversed(plan.covers) if plan.back else plan.covers:
        ledger, entry = ledgers.find(name)
        if not isinstance(entry, Delivered | TakenBack):
            continue  # a crash cut that write off
        landing = ledger.landing(entry.landing)
        if not landing:
            continue
        arrives = isinstance(entry, Delivered) != plan.back
        for child in entry.children:
            if _moves(plan, landing, child, arrives=arrives):
                will_be_there[ledger, landing][child] = arrives

    receipts = []
    for (ledger, landing), children in will_be_there.items():
        there = {child for child, is_there in children.items() if is_there}
        leaving = sorted((children.keys() - there) & landing.delivered)
        arriving = sorted(there - landing.delivered)
        if leaving:
            receipts.append(ledger.receipt(TakenBack(landing.entry.id, leaving), needs_all=False))
        if arriving:
            receipts.append(ledger.receipt(Delivered(landing.entry.id, arriving)))
    return receipts


def _moves(plan: PlannedRestore, landing: Landing, child: str, *, arrives: bool) -> bool:
    """Whether the restore brings back all of a child's work, or takes away any of it."""
    paths = {path for work in landing.works_of[child] for path in work.paths}
    if arrives:
        return plan.skipped.isdisjoint(paths)
    if not plan.restored.isdisjoint(paths):
        return True
    # If the merge wrote files and none is at these paths, it followed a rename.
    return plan.skipped.isdisjoint(paths) and landing.entry.before != landing.entry.after
