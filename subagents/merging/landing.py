"""Lands one group of children's work on a target: it combines, tests, and writes what passes."""

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial

from coordinator import CoordinatorError
from coordinator.vcs.writer import FilesMoved
from subagents.merging.approvals import Approved
from subagents.merging.combining import Candidates, Combination, MergeRefusal
from subagents.merging.entries import Work
from subagents.merging.groups import Group
from subagents.merging.judging import Judge
from subagents.merging.messages import MergeOutcome
from subagents.merging.saved_work import SavedWork
from subagents.merging.screening import Screening
from subagents.merging.targets import Applied, Target
from subagents.state.children import Child, Run

_ATTEMPTS = 3


class Lander:
    """Lands work on one target for one command. The ledger groups its landings under `command`."""

    def __init__(
        self,
        saved_work: SavedWork,
        target: Target,
        judge: Judge,
        screening: Screening,
        command: str,
    ) -> None:
        self.target = target
        self._saved_work = saved_work
        self._ledger = saved_work.ledger
        self._judge = judge
        self._screening = screening
        self._command = command
        self._only: dict[Run, list[Work]] = {}

    def keep_to_tip(self, children: Iterable[Child]) -> None:
        """Of these children, bring only the work that is on their tip now, until they run again.

        A child may have landed work in one round, and failed or been held in a later one.
        """
        self._only = {child.run: self._ledger.on_tip(child.id) for child in children}

    async def candidates(self, children: Sequence[Child]) -> Candidates:
        """The work that these children have for the target, in the order in which it must land."""
        pieces: list[list[Work]] = []
        for child in children:
            works = await self._saved_work.pending(child.id)
            works = self._only.get(child.run, works)
            if self.target.is_tip:
                works = self._ledger.off_tip(works)
            pieces += self._ledger.in_pieces(child.id, works)
        # Work that began on a later tip may need what was there.
        pieces.sort(key=lambda works: self._ledger.first_use_of(works[-1].base))
        return {works[-1].id: works for works in pieces}

    async def land(
        self,
        children: Sequence[Child],
        approved: Approved,
        earlier_checks: Collection[str] = (),
        why_to_wait: Callable[[], str] = lambda: "",
    ) -> MergeOutcome:
        """Land what can land, and note in the ledger why the rest cannot.

        It starts over if the work, or a file that it writes, changes while a check runs.
        `why_to_wait` is called after the checks. If it gives a reason, nothing lands or is refused.
        """
        culprits: dict[tuple[str, str], MergeRefusal] = {}
        """The work that failed a check in an earlier attempt. Finding it again would be slow."""
        for _ in range(_ATTEMPTS):
            start = await self.target.present_tree()
            runs = [child.run for child in children]
            candidates = await self.candidates([child for child in children if child.run.settled])
            versions = {key: (key, works[-1].tree) for key, works in candidates.items()}
            refused = {key: culprits[each] for key, each in versions.items() if each in culprits}
            others = {key: works for key, works in candidates.items() if key not in refused}
            combination, problem = await self._screened(others, start, approved, earlier_checks)
            refused |= combination.refused
            culprits |= {versions[key]: why for key, why in refused.items() if why.cause == "check"}

            reason = why_to_wait()
            if reason:
                return MergeOutcome([], Applied(), {}, [child.id for child in children], reason)
            if runs != [child.run for child in children]:
                moved = "the work of a subagent"
                continue
            try:
                applied = Applied()
                if combination.works and not problem:
                    applied = await self.target.land(combination, self._command)
            except FilesMoved as error:
                moved = error.paths[0]
                continue
            by_child = {candidates[key][-1].child: why for key, why in refused.items()}
            await self._note_refusals(by_child)
            if problem:
                waiting = [candidates[key][-1].child for key in combination.accepted]
                return MergeOutcome([], applied, by_child, waiting, problem)
            return MergeOutcome(combination.works, applied, by_child)
        raise CoordinatorError(
            f"Nothing was merged: {moved} changed during the merge {_ATTEMPTS} times in a row, "
            "or cannot be read. Merge again once nothing is changing it"
        )

    async def children_at_fault(self, works: Sequence[Work], start: str) -> set[str]:
        """Combine and test landed work again on the tree `start`. Returns whose work is refused."""
        candidates = {work.id: [work] for work in works}
        passing, _ = await self._judge.select(self._group(candidates, start, Approved()))
        return {candidates[key][0].child for key in passing.refused}

    async def _screened(
        self, candidates: Candidates, start: str, approved: Approved, earlier: Collection[str]
    ) -> tuple[Combination, str]:
        """As `Judge.select`, but it also refuses the work that is held or adds a secret."""
        checks = self._judge.checks

        async def failure_of(others: Candidates) -> str | None:
            return await self._judge.failure_of(self._group(others, start, approved))

        refused = await self._screening.refusals(candidates, checks.templates)
        while True:
            rest = {key: works for key, works in candidates.items() if key not in refused}
            group = self._group(rest, start, approved)
            combination, problem = await self._judge.select(group, earlier)
            passed = {} if problem else {key: rest[key] for key in combination.accepted}
            weakening = await self._screening.weakening(passed, checks.templates, failure_of)
            refused |= combination.refused | weakening
            if not weakening:
                combination.refused = refused
                return combination, problem

    def _group(self, candidates: Candidates, start: str, approved: Approved) -> Group:
        combine = partial(self.target.combine, approved=approved, start=start)
        return Group(candidates, start, combine)

    async def _note_refusals(self, refused: dict[str, MergeRefusal]) -> None:
        entries = (why.entry_for(child) for child, why in refused.items())
        await self._ledger.append(*filter(None, entries))
