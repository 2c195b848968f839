"""Chooses the part of a group that passes its children's own checks, if there is no merge check."""

from collections.abc import Collection, Mapping, Sequence

from subagents.checks.command import describe_failure
from subagents.merging.bisecting import find_culprits
from subagents.merging.combining import Combination, MergeRefusal
from subagents.merging.groups import Group
from subagents.merging.trials import NoVerdict, Trials, Verdict


class OwnChecks:
    """A tree must pass the check of each child whose work is in it.

    `own` has each child's check, by its ID. `earlier` has the checks of work that is merged.
    All of the checks run once, and a search runs only the one that failed.
    """

    def __init__(
        self,
        group: Group,
        trials: Trials,
        own: Mapping[str, str],
        earlier: Collection[str],
        *,
        start_may_be_broken: bool,
    ) -> None:
        self._group = group
        self._trials = trials
        self._own = own
        self._earlier = list(earlier)
        self._start_may_be_broken = start_may_be_broken

    async def choose(self) -> Combination:
        """Return a combination that passes. Its `refused` has the work that was at fault."""
        keys, culprits = self._group.keys, dict[str, Verdict]()
        while True:
            combination = await self._group.combined(keys)
            failures = await self._trials.failures(combination.after, self._commands(combination))
            if not failures:
                break
            for failure in failures:
                if await self._is_about_the_work(combination, failure):
                    keys, found = await self._search(keys, failure.outcome["command"])
                    culprits |= found
        for key, verdict in culprits.items():
            combination.refused[key] = MergeRefusal("check", [], describe_failure(verdict.outcome))
        return combination

    def _commands(self, combination: Combination) -> list[str]:
        own = [self._own[work.child] for work in combination.works if work.child in self._own]
        return [*own, *self._earlier] if combination.works else []

    async def _is_about_the_work(self, combination: Combination, failure: Verdict) -> bool:
        command, start = failure.outcome["command"], self._group.start
        owners = [work for work in combination.works if self._own.get(work.child) == command]
        if not owners:
            if (await self._trials.verdict(start, command)).passed:
                return True
            self._earlier.remove(command)  # it no longer holds, whatever these children did
            return False
        # A child's own check usually fails without its work. Only if it passed on the files that
        # the child began with has something else broken it.
        if not self._start_may_be_broken or (await self._trials.verdict(start, command)).passed:
            return True
        if (await self._trials.verdict(owners[0].base, command)).passed:
            raise NoVerdict(
                "A check fails with the changes and also with none, so no child is blamed. "
                f"With them: {describe_failure(failure.outcome)}"
            )
        return True

    async def _search(self, keys: list[str], command: str) -> tuple[list[str], dict[str, Verdict]]:
        async def test(some: Sequence[str]) -> Verdict | None:
            combination = await self._group.combined(some)
            if command not in self._commands(combination):
                return None
            verdict = await self._trials.verdict(combination.after, command)
            return None if verdict.passed else verdict

        return await find_culprits(keys, test)
