"""Decides when each item of a job may start, for `--after FIELD`."""

from collections import defaultdict, deque
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence

from coordinator.aio import Notifier
from subagents.state.children import Child, Run


class ItemOrder:
    """Keeps every item waiting until `open`, and then until the items that it needs have landed."""

    def __init__(self, needs: Mapping[int, Sequence[int]], order: Sequence[int]) -> None:
        """Items are named by their positions. `needs` has no cycle, and `order` respects it."""
        self._needs = needs
        self._order = order
        self._members: Sequence[Child] = ()
        self._may_still_land: Callable[[Child], bool] = lambda child: False
        self._is_open = False
        self.stopped = False
        self._ready: deque[Run] = deque()
        self._awaited: dict[Run, set[Child]] = {}
        self._dependents: dict[Child, list[Run]] = defaultdict(list)
        self._changed = Notifier()
        self.next_round: Callable[[], Awaitable[bool]] | None = None
        """Is called when all items have ended. Returns whether it has given any another run."""

    def open(self, members: Sequence[Child], may_still_land: Callable[[Child], bool]) -> None:
        self._members, self._may_still_land, self._is_open = members, may_still_land, True
        self._changed.notify()

    def stop(self) -> None:
        """No further item starts."""
        self.stopped = True
        self._changed.notify()

    def finished(self, child: Child) -> None:
        """A child's work has landed, or can no longer land in this run."""
        for run in self._dependents.pop(child, ()):
            self._awaited[run].discard(child)
            if not self._awaited[run]:
                del self._awaited[run]
                self._ready.append(run)
                self._changed.notify()

    def sorted(self, members: Sequence[Child]) -> list[Child]:
        """Put each member after those that it needs, so `--limit` takes ones that can start."""
        added_later = members[len(self._order) :]
        return [*(members[position] for position in self._order), *added_later]

    def needed_failures(self, members: Sequence[Child]) -> list[Child]:
        """The members that ended without being done, and that an interrupted one needs."""
        needed: set[int] = set()
        for position in reversed(self._order):
            member = members[position]
            if member.status == "interrupted" or (position in needed and member.status != "done"):
                needed.update(self._needs.get(position, ()))
        ended = (members[position] for position in sorted(needed) if members[position].run.settled)
        return [member for member in ended if member.status != "done"]

    async def each_ready(self, runs: Sequence[Run]) -> AsyncIterator[Run]:
        await self._changed.wait_for(lambda: self._is_open)
        position_of = {member.id: position for position, member in enumerate(self._members)}
        for run in runs:
            needed = (self._members[n] for n in self._needs.get(position_of[run.subagent.id], ()))
            awaited = set(filter(self._may_still_land, needed))
            if awaited:
                self._awaited[run] = awaited
            else:
                self._ready.append(run)
            for child in awaited:
                self._dependents[child].append(run)
        while (self._ready or self._awaited) and not self.stopped:
            if self._ready:
                yield self._ready.popleft()
            else:
                await self._changed.wait()
