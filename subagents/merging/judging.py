"""Decides how a group of work is judged: by progress, by the merge checks, or by its own checks."""

from collections.abc import Collection

from subagents.merging.check_commands import MergeChecks, full_command
from subagents.merging.combining import Combination
from subagents.merging.groups import Group
from subagents.merging.own_checks import OwnChecks
from subagents.merging.progress import ProgressSelection
from subagents.merging.selecting import Selection
from subagents.merging.standing import Standing
from subagents.merging.trials import NoVerdict, Trials
from subagents.state.children import Child
from subagents.state.roster import Roster


class Judge:
    """Tests a group of work, and selects the part that may land.

    If `checks` is None, nothing is tested. `folder` is where checks run in the repository.
    """

    def __init__(
        self,
        ledger: Standing,
        roster: Roster,
        trials: Trials,
        checks: MergeChecks | None,
        folder: str,
        *,
        for_tip: bool,
    ) -> None:
        self.checks = checks or MergeChecks()
        self._is_tested = checks is not None
        self._ledger = ledger
        self._roster = roster
        self._trials = trials
        self._folder = folder
        self._for_tip = for_tip

    async def select(self, group: Group, earlier: Collection[str] = ()) -> tuple[Combination, str]:
        """Return the work that passes, and an empty text. `earlier` has merged work's own checks.

        If the checks give no verdict, return all the work that has no conflict, and the reason.
        """
        try:
            return await self._choose(group, earlier), ""
        except NoVerdict as problem:
            return await group.combined(group.keys), str(problem)

    async def failure_of(self, group: Group) -> str | None:
        """How a whole group fails the merge checks. None if it passes."""
        return await self._selection(group).failure_of(await group.combined(group.keys))

    def _selection(self, group: Group) -> Selection:
        return Selection(group, self._trials, self.checks, self._folder, has_baseline=self._for_tip)

    async def _choose(self, group: Group, earlier: Collection[str]) -> Combination:
        if not group.keys or not self._is_tested:
            return await group.combined(group.keys)
        # A tip need not be progress again at delivery: each of its steps was in its turn.
        is_delivery = not self._for_tip and self._comes_from_tip(group)
        if self.checks.fix and not is_delivery:
            return await self._by_progress(group)
        if self.checks.templates or self.checks.fix:
            return await self._by_merge_checks(group)
        return await self._by_own_checks(group, earlier)

    async def _by_progress(self, group: Group) -> Combination:
        candidates = group.candidates.items()
        items = {key: self._child(works[-1].child).item or "" for key, works in candidates}
        command = full_command(self.checks.fix)
        selection = ProgressSelection(group, self._trials, command, items, self._folder)
        return await selection.choose(self._by_merge_checks)

    async def _by_merge_checks(self, group: Group) -> Combination:
        return await self._selection(group).choose()

    async def _by_own_checks(self, group: Group, earlier: Collection[str]) -> Combination:
        children = [self._child(work.child) for work in group.works]
        # What began on a tip was never tested on the user's files alone.
        from_tip = self._for_tip or self._comes_from_tip(group)
        checks = OwnChecks(group, self._trials, children, earlier, start_may_be_broken=not from_tip)
        return await checks.choose()

    def _comes_from_tip(self, group: Group) -> bool:
        return any(map(self._ledger.has_been_on_tip, group.works))

    def _child(self, id: str) -> Child:
        child = self._roster.by_id[id]
        assert isinstance(child, Child)
        return child
