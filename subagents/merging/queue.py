"""The merge queue: it combines children's work, tests the result, and lands what passes."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from coordinator import CoordinatorError, UsageError
from coordinator.vcs.writer import FilesMoved
from subagents.merging.approvals import Approved
from subagents.merging.combining import Candidates, Combination, MergeRefusal
from subagents.merging.entries import Entry, Held, Refused
from subagents.merging.messages import MergeOutcome, Skipped
from subagents.merging.saved_work import SavedWork
from subagents.merging.selecting import Selection
from subagents.merging.targets import Applied, Target
from subagents.merging.trials import NoVerdict, RunChecks, Trials
from subagents.state.children import Child, Subagent, batch_of, children_of
from subagents.state.roster import Roster

_ATTEMPTS = 3


class MergeQueue:
    """Merges for one command. The ledger groups its landings under the name `command`."""

    def __init__(
        self,
        saved_work: SavedWork,
        roster: Roster,
        target: Target,
        run_checks: RunChecks,
        merge_check: str | None,
        command: str,
    ) -> None:
        self._saved_work = saved_work
        self._ledger = saved_work.ledger
        self._roster = roster
        self._target = target
        self._run_checks = run_checks
        self._merge_check = merge_check
        self._command = command

    def has_checks(self, subagent: Subagent) -> bool:
        own = any(child.spec.check for child in children_of(subagent))
        return bool(self._merge_check or own or self._earlier_checks(subagent))

    async def candidates(self, subagent: Subagent) -> tuple[Candidates, dict[Skipped, list[Child]]]:
        """The work that can be merged, by child. Also the other children, by their reason."""
        candidates, skipped = {}, defaultdict[Skipped, list[Child]](list)
        for child in children_of(subagent):
            works = await self._saved_work.pending(child.id)
            if child is not subagent and child.status != "done":
                skipped["not_done"].append(child)
            elif works:
                candidates[child.id] = works
            elif child.merge in ("merged", "discarded"):
                skipped[child.merge].append(child)
            elif self._saved_work.storage.kept_folder(child.id).exists():
                skipped["only_ignored"].append(child)
            else:
                skipped["unchanged"].append(child)
        return candidates, skipped

    async def merge(self, subagent: Subagent, approved: Approved) -> MergeOutcome:
        """Land what can land, and note in the ledger why the rest cannot."""
        outcome = await self._merge(subagent, approved)
        refused = outcome.combination.refused
        await self._ledger.append(*(_entry_for(child, why) for child, why in refused.items()))
        return outcome

    async def _merge(self, subagent: Subagent, approved: Approved) -> MergeOutcome:
        """Combine, test and land. It starts over if the user edits a file while a check runs."""
        trials = Trials(self._ledger, self._run_checks) if self.has_checks(subagent) else None
        restless: set[str] = set()
        culprits: dict[tuple[str, str], MergeRefusal] = {}
        """The work that failed a check in an earlier attempt. Finding it again would be slow."""
        for _ in range(_ATTEMPTS):
            require_settled(subagent)
            start = await self._target.present_tree()
            runs = [child.run for child in children_of(subagent)]
            candidates, skipped = await self.candidates(subagent)
            versions = {child: (child, works[-1].tree) for child, works in candidates.items()}
            known = {child: culprits[key] for child, key in versions.items() if key in culprits}
            others = {child: works for child, works in candidates.items() if child not in known}
            try:
                combination = await self._select(trials, subagent, others, approved, start)
            except NoVerdict as problem:
                nothing = Combination(start, start)
                return MergeOutcome(nothing, Applied(), skipped, list(candidates), str(problem))
            combination.refused |= known
            for child, refusal in combination.refused.items():
                if refusal.cause == "check":
                    culprits[versions[child]] = refusal

            if runs != [child.run for child in children_of(subagent)]:
                moved = f"the work of {subagent.label}"
                continue
            if not combination.works:
                return MergeOutcome(combination, Applied(), skipped)
            try:
                tolerated = restless if trials else None
                applied = await self._target.land(combination, self._command, tolerated)
                return MergeOutcome(combination, applied, skipped)
            except FilesMoved as error:
                moved = error.paths[0]
                restless.update(error.paths)
        if not trials:
            raise CoordinatorError(f"Nothing was merged: {moved} keeps changing, or cannot be read")
        raise CoordinatorError(
            f"Nothing was merged: {moved} changed while the check ran, {_ATTEMPTS} times in a row. "
            "Merge again once it rests"
        )

    async def _select(
        self,
        trials: Trials | None,
        subagent: Subagent,
        candidates: Candidates,
        approved: Approved,
        start: str,
    ) -> Combination:
        combine = partial(self._target.combine, approved=approved, start=start)
        if not candidates:
            return Combination(start, start)
        if not trials:
            return await combine(candidates)
        bringing = {work.child for works in candidates.values() for work in works}
        own_checks = {
            child.id: child.check_command
            for child in self._roster.children
            if child.id in bringing and child.check_command
        }
        earlier = self._earlier_checks(subagent)
        selection = Selection(trials, combine, self._merge_check, own_checks, earlier)
        return await selection.choose(candidates)

    def _earlier_checks(self, subagent: Subagent) -> Sequence[str]:
        """The checks of its batch's merged items, and of the children merged since it began."""
        whole = batch_of(subagent) or subagent
        own = {child.id for child in children_of(whole)}
        relevant = own | self._ledger.merged_since_start_of(own)
        checks = (
            child.check_command
            for child in self._roster.children
            if child.id in relevant
            and child.merge == "merged"
            and child.spec.branch == subagent.spec.branch
        )
        return list(dict.fromkeys(filter(None, checks)))


def _entry_for(child: str, refusal: MergeRefusal) -> Entry:
    if refusal.cause == "configuration" or refusal.cause == "uncommitted":
        return Held(child, refusal.cause, refusal.paths)
    return Refused(child, refusal.cause, refusal.paths, refusal.detail)


def require_settled(subagent: Subagent, what: str = "merged") -> None:
    if subagent.run.settled:
        return
    cure = "Wait for it, or stop it."
    if what == "merged":
        cure = "Wait for it, or stop it to merge what it has."
    raise UsageError(
        f"Subagent {subagent.label} is {subagent.status}, so it cannot be {what} yet. {cure}"
    )
