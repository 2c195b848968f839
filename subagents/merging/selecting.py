"""Chooses the changes that pass together, on one state of the files."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TypeAlias

from subagents.checks.command import describe_failure
from subagents.checks.outcome import CheckOutcome
from subagents.merging.bisecting import find_culprits
from subagents.merging.combining import Candidates, Combination, MergeRefusal
from subagents.merging.trials import NoVerdict, Trials

Combine: TypeAlias = Callable[[Candidates], Awaitable[Combination]]


class Selection:
    """With no `merge_check`, a tree must pass the `own` check of each child whose work it has.

    `earlier` are the checks of work that is merged already, which those children have not seen.
    """

    def __init__(
        self,
        trials: Trials,
        combine: Combine,
        merge_check: str | None,
        own: Mapping[str, str],
        earlier: Sequence[str],
    ) -> None:
        self._trials = trials
        self._combine = combine
        self._merge_check = merge_check
        self._own = own
        self._earlier = list(earlier)
        self._combined: dict[tuple[str, ...], Combination] = {}

    async def choose(self, candidates: Candidates) -> Combination:
        """A combination that has passed. The culprits are among those that it has refused."""

        async def combined(ids: Sequence[str]) -> Combination:
            if (key := tuple(ids)) not in self._combined:
                self._combined[key] = await self._combine({id: candidates[id] for id in ids})
            return self._combined[key]

        async def test(ids: Sequence[str]) -> CheckOutcome | None:
            return await self._failure(await combined(ids))

        whole = await combined(list(candidates))
        if (failure := await self._failure(whole)) and await self._is_red(whole, failure):
            raise NoVerdict(
                "It fails with all of the changes and also with none, so no child is blamed. "
                f"With all: {describe_failure(failure)}"
            )
        good, culprits = await find_culprits(list(candidates), test)
        chosen = await combined(good)
        for id, failure in culprits.items():
            chosen.refused[id] = MergeRefusal("check", [], describe_failure(failure))
        return chosen

    async def _failure(self, combination: Combination) -> CheckOutcome | None:
        trials, tree = self._trials, combination.after
        if not combination.works:
            return None
        if self._merge_check:
            return await trials.failure(tree, [self._merge_check])
        own = [self._own[work.child] for work in combination.works if work.child in self._own]
        while failure := await trials.failure(tree, [*own, *self._earlier]):
            command = failure["command"]
            if command in own or not await trials.failure(combination.before, [command]):
                break
            self._earlier.remove(command)  # it no longer holds, whatever these children did
        return failure

    async def _is_red(self, whole: Combination, failure: CheckOutcome) -> bool:
        commands = [failure["command"]]
        if not await self._trials.failure(whole.before, commands):
            return False
        if self._merge_check:
            return True
        # A child's own check usually fails without its work. Only if it passed on the files that
        # the child began with has something else broken it.
        base = next(w.base for w in whole.works if self._own.get(w.child) == failure["command"])
        return not await self._trials.failure(base, commands)
