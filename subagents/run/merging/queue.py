"""One turn of the merge queue: combine, test, and land exactly the tree that passed."""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial

from coordinator import AgentSession, CoordinatorError
from subagents.isolation.changes.applying import Applied, FilesMoved
from subagents.isolation.changes.combining import Combination, MergeRefusal
from subagents.isolation.changes.merges import Approved, require_settled
from subagents.isolation.changes.messages import MergeOutcome
from subagents.isolation.changes.targets import Target
from subagents.isolation.lifecycle import Copies
from subagents.isolation.storage import CopyRecord
from subagents.run.merging.selecting import Selection
from subagents.run.merging.trials import NoVerdict, Trials
from subagents.run.request import vet_merge_check
from subagents.run.service import Service
from subagents.state.children import Child, Subagent, children_of
from subagents.state.roster import Roster

_ATTEMPTS = 3


class MergeQueue:
    """For one command, which `command` names in the history of merges."""

    def __init__(
        self,
        service: Service,
        session: AgentSession,
        roster: Roster,
        copies: Copies,
        target: Target,
        merge_check: str | None,
        command: str,
    ) -> None:
        self._service = service
        self._session = session
        self._roster = roster
        self._copies = copies
        self._merges = copies.merges
        self._target = target
        self._merge_check = merge_check and vet_merge_check(merge_check)
        self._command = command

    def tests(self, subagent: Subagent) -> bool:
        own = any(child.spec.check for child in children_of(subagent))
        return bool(self._merge_check or own or self._earlier_checks(subagent))

    async def ask(self, subagent: Subagent) -> Approved:
        if not self._service.host.ui.interactive:
            return Approved()
        records, _ = await self._merges.mergeable(subagent)
        return await self._merges.ask(subagent.label, records, files=not self._target.branch)

    async def merge(self, subagent: Subagent, approved: Approved) -> MergeOutcome:
        if self._target.branch or self.tests(subagent):
            outcome = await self._merge_tested(subagent, approved)
        else:
            async with self._session.checkpoint():
                outcome = await self._merges.merge(subagent, approved, self._command)
        for child, refusal in outcome.combination.refused.items():
            await self.catch_up(child, refusal)
        return outcome

    async def catch_up(self, child: str, refusal: MergeRefusal) -> None:
        """Have its next run start on what the target holds now, if that is why it was refused."""
        if refusal.cause in ("conflict", "check"):
            await self._target.send_back(child)

    async def _merge_tested(self, subagent: Subagent, approved: Approved) -> MergeOutcome:
        """No lock on the files is held while a check runs, so the user may edit meanwhile."""
        trials = Trials(self._service, self._session, self._copies, subagent)
        restless, culprits = set[str](), dict[tuple[str, str], MergeRefusal]()
        for _ in range(_ATTEMPTS):
            require_settled(subagent)
            start = await self._target.start()
            runs = [child.run for child in children_of(subagent)]
            records, skipped = await self._merges.mergeable(subagent)
            # Searching for them again would take so long that the next edit came first.
            known = {r.id: why for r in records if (why := culprits.get((r.id, r.tree)))}
            others = [record for record in records if record.id not in known]
            try:
                combination = await self._select(trials, subagent, others, approved, start)
            except NoVerdict as problem:
                held = [record.id for record in records]
                return MergeOutcome(
                    Combination(start, start), Applied(), skipped, held, str(problem)
                )
            combination.refused |= known
            for record in records:
                if (why := combination.refused.get(record.id)) and why.cause == "check":
                    culprits[record.id, record.tree] = why
            if runs != [child.run for child in children_of(subagent)]:
                moved = f"the work of {subagent.label}"
                continue
            try:
                return MergeOutcome(combination, await self._land(combination, restless), skipped)
            except FilesMoved as error:
                moved = error.path
                restless.update(error.paths)
        raise CoordinatorError(
            f"Nothing was merged: {moved} changed while the check ran, {_ATTEMPTS} times in a row. "
            "Merge again once it rests"
        )

    async def _select(
        self,
        trials: Trials,
        subagent: Subagent,
        records: Sequence[CopyRecord],
        approved: Approved,
        start: str,
    ) -> Combination:
        combine = partial(self._target.combine, approved=approved, start=start)
        if not records:
            return Combination(start, start)
        if not self.tests(subagent):
            return await combine(records)
        bringing = {work.child for r in records for work in self._merges.storage.pending(r)}
        children = (child for child in self._roster.children if child.id in bringing)
        own = {child.id: check for child in children if (check := child.check_command)}
        earlier = self._earlier_checks(subagent)
        return await Selection(trials, combine, self._merge_check, own, earlier).choose(records)

    async def _land(self, combination: Combination, restless: set[str]) -> Applied:
        if not combination.work:
            return Applied()
        # Only the write: an edit that the user saves during a check is not the agents' to undo.
        async with nullcontext() if self._target.branch else self._session.checkpoint():
            return await self._target.land(combination, self._command, restless)

    def _earlier_checks(self, subagent: Subagent) -> list[str]:
        """Of its batch's merged items, and of the children that were merged since it began."""
        batch = subagent.batch if isinstance(subagent, Child) else subagent
        began = (batch or subagent).runs[0].started or 0
        checks = (
            child.check_command
            for child in self._roster.children
            if child.merge == "merged"
            and child.spec.branch == subagent.spec.branch
            and ((batch and child.batch is batch) or child.merge_changed >= began)
        )
        return list(dict.fromkeys(filter(None, checks)))
