"""A job's tip: its base, with all the work that has landed so far. It exists only in the store."""

from collections.abc import Collection

from coordinator.vcs.changes import Change
from coordinator.vcs.repository import checked_out
from subagents.merging.approvals import Approvals, Approved
from subagents.merging.base_edits import BaseEdits
from subagents.merging.combining import Candidates, Combination, MergeRefusal, combine
from subagents.merging.entries import Based, Landed, new_id
from subagents.merging.ledger import Ledger
from subagents.merging.repository import Repository
from subagents.merging.targets import Applied, Destination


class TipTarget:
    """Lands work on a batch's tip. `destination` is where that tip will be delivered."""

    is_tip = True

    def __init__(
        self,
        repository: Repository,
        ledger: Ledger,
        approvals: Approvals,
        batch: str,
        destination: Destination,
    ) -> None:
        self.branch = destination.branch
        self._repository = repository
        self._storage = repository.storage
        self._ledger = ledger
        self._approvals = approvals
        self._batch = batch
        self._destination = destination

    async def present_tree(self) -> str:
        tip = self._ledger.tip_of(self._batch)
        return tip.tree if tip and tip.is_open else await self._destination.present_tree()

    async def combine(self, candidates: Candidates, approved: Approved, start: str) -> Combination:
        if self.branch:
            return await self._destination.combine(candidates, approved, start)

        tip = self._ledger.tip_of(self._batch)
        assert tip
        committed = await self._repository.committed(tip.base.head)
        edits = BaseEdits(self._repository, tip.base, start, committed)

        # What is in the way in the user's files is judged at delivery, as they are then.
        async def vet(changes: list[Change]) -> MergeRefusal | None:
            refusal = self._approvals.unapproved_configuration(changes, approved)
            if refusal:
                return refusal
            reverted = await edits.reverted_by(changes)
            return MergeRefusal("uncommitted", reverted) if reverted else None

        async with self._storage.locked():
            return await combine(self._storage, candidates, start, vet)

    async def land(self, combination: Combination, command: str) -> Applied:
        before, after, works = combination.before, combination.after, combination.works
        await self._ledger.append(Landed(command, before, after, works, batch=self._batch))
        return Applied()


async def new_base(
    repository: Repository, ledger: Ledger, batch: str, target: Destination
) -> Based | None:
    """The base on which a job goes on, or None if it keeps the tip that it has.

    A job keeps its tip if that has undelivered work. It also keeps it if the user has switched
    branch or is in a rebase, since their files are then not the ones that the job is for.
    """
    tip, now = ledger.tip_of(batch), checked_out(repository.top)
    if tip and tip.is_open:
        has_left = (now.branch, now.operation) != (tip.base.checked_out, tip.base.operation)
        if tip.works or has_left:
            return None
    tree, head = await target.present_tree(), await repository.head()
    return Based(batch, tree, head, now.branch, now.operation)


def same_base(base: Based, tree: str) -> Based:
    """An entry that begins the tip again at `tree`, for the same job on the same branch."""
    return Based(base.batch, tree, base.head, base.checked_out, base.operation)


async def take_off_tip(
    repository: Repository, ledger: Ledger, batch: str, children: Collection[str]
) -> list[str]:
    """Rebuild a tip without these children's work. Returns the labels of those that it had.

    Work that no longer fits without theirs leaves the tip too, and lands again later if it can.
    """
    tip = ledger.tip_of(batch)
    leaving = [work.label for work in tip.works.values() if work.child in children] if tip else []
    if tip and leaving:
        staying = {w.id: [w] for w in tip.works.values() if w.child not in children}
        async with repository.storage.locked():
            rest = await combine(repository.storage, staying, tip.base.tree)
        landed = Landed(new_id(), rest.before, rest.after, rest.works, batch=batch)
        await ledger.append(same_base(tip.base, tip.base.tree), landed)
    return list(dict.fromkeys(leaving))


def why_delivery_waits(repository: Repository, base: Based, *, any_branch: bool) -> str:
    """Why a tip must not go into the user's files now; empty if it may."""
    now = checked_out(repository.top)
    if now.operation and now.operation != base.operation:
        return f"a {now.operation} is under way. Finish or abort it"
    if now.branch != base.checked_out and not any_branch:
        was = f"the branch {base.checked_out}" if base.checked_out else "a detached HEAD"
        return f"the job began on {was}, which is no longer checked out. Switch back"
    return ""
