"""Chooses the part of a group that passes its children's own checks, if there is no merge check."""

from collections.abc import Collection, Sequence

from subagents.checks.command import describe_failure
from subagents.merging.bisecting import find_culprits
from subagents.merging.combining import Combination, MergeRefusal
from subagents.merging.groups import Group
from subagents.merging.trials import NoVerdict, Trials, Verdict
from subagents.state.children import Child


class OwnChecks:
    """A tree must pass the check of each child whose work is in it.

    `children` are those of the group. `earlier` has the checks of work that is merged.
    All of the checks run once, and a search runs only the one that failed.
    """

    def __init__(
        self,
        group: Group,
        trials: Trials,
        children: Collection[Child],
        earlier: Collection[str],
        *,
        start_may_be_broken: bool,
    ) -> None:
        self._group = group
        self._trials = trials
        self._children = children
        self._own = {child.id: child.check_command or "" for child in children}
        self._earlier = list(earlier)
        self._start_may_be_broken = start_may_be_broken

    async def choose(self) -> Combination:
        """Return a combination that passes. Its `refused` has the work that was left out."""
        keys, refused = self._group.keys, dict[str, MergeRefusal]()
        while True:
            combination = await self._group.combined(keys)
            failures = await self._trials.failures(combination.after, self._commands(combination))
            if not failures:
                break
            for failure in failures:
                refused |= await self._refusals_for(failure, combination, keys)
                keys = [key for key in keys if key not in refused]
        combination.refused |= refused
        return combination

    def _commands(self, combination: Combination) -> list[str]:
        own = filter(None, (self._own[work.child] for work in combination.works))
        return [*own, *self._earlier] if combination.works else []

    async def _refusals_for(
        self, failure: Verdict, combination: Combination, keys: list[str]
    ) -> dict[str, MergeRefusal]:
        """The candidates among `keys` that must be left out because of one failed check."""
        command = failure.outcome["command"]
        owner = next((work for work in combination.works if self._own[work.child] == command), None)
        if not owner:
            if await self._passes(self._group.start, command):
                return await self._search(keys, command)
            self._earlier.remove(command)  # it no longer holds, whatever these children did
            return {}

        if not failure.could_run and not await self._can_run(owner.tree, command):
            return self._blame_nobody(failure, keys, describe_failure(failure.outcome))
        # A child's own check usually fails without its work. Only if it passed on the files that
        # the child began with has something else broken it.
        if (
            self._start_may_be_broken
            and not await self._passes(self._group.start, command)
            and await self._passes(owner.base, command)
        ):
            problem = (
                "A check fails with the changes and also with none, so no child is blamed. "
                f"With them: {describe_failure(failure.outcome)}"
            )
            return self._blame_nobody(failure, keys, problem)
        return await self._search(keys, command)

    async def _can_run(self, tree: str, command: str) -> bool:
        return (await self._trials.last_run(tree, command)).could_run

    async def _passes(self, tree: str, command: str) -> bool:
        return (await self._trials.last_run(tree, command)).passed

    def _blame_nobody(
        self, failure: Verdict, keys: list[str], problem: str
    ) -> dict[str, MergeRefusal]:
        """Leave out the work that needs a check which no child has broken. None of it goes back.

        If every child has that check, whatever its item, no other work could land either. So this
        then raises `NoVerdict`, which stops a job before it pays for more.
        """
        command = failure.outcome["command"]
        if all(child.spec.check == command for child in self._children):
            raise NoVerdict(problem)
        refusal = MergeRefusal("no_verdict", [], describe_failure(failure.outcome))
        return {
            key: refusal
            for key in keys
            if any(self._own[work.child] == command for work in self._group.candidates[key])
        }

    async def _search(self, keys: list[str], command: str) -> dict[str, MergeRefusal]:
        async def test(some: Sequence[str]) -> MergeRefusal | None:
            combination = await self._group.combined(some)
            if command not in self._commands(combination):
                return None
            verdict = await self._trials.last_run(combination.after, command)
            if verdict.passed:
                return None
            return MergeRefusal("check", [], describe_failure(verdict.outcome))

        _, culprits = await find_culprits(keys, test)
        return culprits
