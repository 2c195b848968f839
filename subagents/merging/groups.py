"""A group of work that is to land together, and the trees that its parts would make."""

from collections.abc import Awaitable, Callable, Sequence

from subagents.merging.combining import Candidates, Combination
from subagents.merging.entries import Work


class Group:
    def __init__(
        self,
        candidates: Candidates,
        start: str,
        combine: Callable[[Candidates], Awaitable[Combination]],
    ) -> None:
        """`combine` adds candidates to the tree `start`."""
        self.keys = list(candidates)
        self.start = start
        self.candidates = candidates
        self._combine = combine
        self._combined: dict[tuple[str, ...], Combination] = {}

    @property
    def works(self) -> list[Work]:
        return [work for works in self.candidates.values() for work in works]

    def only(self, keys: Sequence[str]) -> "Group":
        """The group of these candidates, in this order."""
        part = Group({key: self.candidates[key] for key in keys}, self.start, self._combine)
        part._combined = self._combined
        return part

    async def combined(self, keys: Sequence[str]) -> Combination:
        chosen = tuple(keys)
        if chosen not in self._combined:
            self._combined[chosen] = await self._combine({k: self.candidates[k] for k in chosen})
        return self._combined[chosen]

    def works_in(self, combination: Combination) -> dict[str, Sequence[Work]]:
        """The candidates that a combination holds."""
        return {key: self.candidates[key] for key in combination.accepted}
