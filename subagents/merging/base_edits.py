"""Keeps work off a job's tip if it deletes or reverts uncommitted edits that the base holds.

Delivery would refuse that work anyway. By then other items might have been built on it.
"""

from coordinator.vcs.changes import Change
from subagents.merging.entries import Based
from subagents.merging.own_work import OwnWork
from subagents.merging.repository import Repository


class BaseEdits:
    """Finds the changes that would delete or revert uncommitted edits in a job's base.

    It serves one combination on the tree `tip`. `committed` has the blobs of the base's HEAD.
    """

    def __init__(
        self, repository: Repository, base: Based, tip: str, committed: dict[str, str]
    ) -> None:
        self._repository = repository
        self._base = base
        self._tip = tip
        self._committed = committed
        self._own = OwnWork(repository, committed)
        self._landed: list[Change] | None = None

    async def reverted_by(self, changes: list[Change]) -> list[str]:
        """The paths that these changes put at risk. With none, the changes count as accepted."""
        # Most work changes only files that are as they were committed, and needs no closer look.
        is_plain = all(self._is_as_committed(change) for change in changes)
        at_risk = [] if is_plain else await self._at_risk(changes)
        if not at_risk:
            self._own.note(changes)
        return at_risk

    def _is_as_committed(self, change: Change) -> bool:
        return self._committed.get(change.path) == (None if change.adds else change.old.blob)

    async def _at_risk(self, changes: list[Change]) -> list[str]:
        if self._landed is None:  # what has landed is uncommitted too, but is not the user's own
            self._landed = await self._repository.storage.store.changes(self._base.tree, self._tip)
            self._own.note(self._landed)
        paths = await self._own.at_risk(changes)
        if not paths:
            return []
        # The user may have committed their edits since the job began.
        now = await OwnWork.at_head(self._repository)
        now.note(self._landed)
        still_at_risk = await now.at_risk(changes)
        return [path for path in paths if path in still_at_risk]
