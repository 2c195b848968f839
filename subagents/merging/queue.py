"""The merge queue. Whenever it is free, it tests all waiting work together and lands what passes.

Work that cannot land goes back to its child, side by side with the others, and joins a later group.
Children that conflict on one file go back in turn, so that each sees what the one before it did.
"""

from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import AsyncExitStack
from typing import NamedTuple

import anyio
from anyio.abc import TaskGroup

from coordinator.aio import Notifier, background_tasks
from subagents.merging.approvals import Approved
from subagents.merging.combining import MergeRefusal
from subagents.merging.entries import SentBack
from subagents.merging.landing import Lander
from subagents.merging.ledger import Ledger
from subagents.merging.messages import CHILD_CAN_FIX, MergeOutcome
from subagents.state.children import Child, Run

_MOST_CONFLICTS = 10
"""A fresh conflict uses up no retry, but a child is not paid for them without end."""


class QueueHooks(NamedTuple):
    land: Callable[[Sequence[Child]], Awaitable[MergeOutcome]]
    report: Callable[[Sequence[Child], MergeOutcome, Collection[str]], None]
    """Is told each group's outcome, and the IDs of the children that go back."""
    send_back: Callable[[Child, MergeRefusal], Awaitable[bool]]
    """Gives a child another run. Returns whether that ended as `done`."""
    on_left: Callable[[Child], None] = lambda child: None
    """Is told of each child whose work has landed, or can no longer land in this command."""


class MergeQueue:
    """`add` children while `run` is under way, and `close` it when no more will come."""

    def __init__(self, ledger: Ledger, lander: Lander, hooks: QueueHooks, retries: int) -> None:
        """A child that fails a check goes back `retries` times. With 0, none goes back at all."""
        self.problem = ""
        """Why the queue has stopped, if it has: a failure that is no child's."""
        self.given_up: set[Run] = set()
        """The runs whose work was refused for the last time."""
        self._ledger = ledger
        self._lander = lander
        self._hooks = hooks
        self._retries = retries
        self._waiting: dict[Child, None] = {}
        self._arrived: list[Child] = []
        self._testing: Sequence[Child] = ()
        self._members: set[Child] = set()
        """The children whose work waits, is being tested, or is being fixed."""
        self._fixing: set[Child] = set()
        self._resolving: set[Child] = set()
        self._file_locks: dict[str, anyio.Lock] = defaultdict(anyio.Lock)
        self._contested: Counter[str] = Counter()
        """For each file, how many children are in line to resolve a conflict in it."""
        self._failures: Counter[Child] = Counter()
        self._conflicts: Counter[Child] = Counter()
        self._closed = False
        self._has_ended = False
        self._error: Exception | None = None
        self._changed = Notifier()

    def __contains__(self, child: Child) -> bool:
        return child in self._members

    def add(self, child: Child) -> None:
        if child not in self._members:
            self._members.add(child)
            self._arrived.append(child)
            self._changed.notify()

    def close(self) -> None:
        self._closed = True
        self._changed.notify()

    async def until_idle(self) -> None:
        """Wait until all work that was added has landed or was given up, or `run` has ended."""
        await self._changed.wait_for(lambda: not self._members or self._has_ended)

    async def run(self) -> None:
        """Land work until the queue is closed and empty, or meets a `problem`."""
        try:
            await self._run()
        finally:
            self._has_ended = True
            self._changed.notify()

    async def _run(self) -> None:
        async with background_tasks() as tasks:
            while not self.problem:
                if self._error:
                    raise self._error
                self._take_arrivals(tasks)
                # Once no new work can come, wait for all resolutions and test them in one run.
                if self._waiting and not (self._closed and self._resolving):
                    await self._land_waiting(tasks)
                elif self._closed and not self._members:
                    return
                else:
                    await self._changed.wait()

    def _take_arrivals(self, tasks: TaskGroup) -> None:
        """Move newly finished work to the waiting work.

        Work on a file in which others are resolving conflicts gets in line behind them instead.
        If it landed first, they would have to resolve the same file again.
        """
        arrived, self._arrived = self._arrived, []
        for child in arrived:
            work = self._ledger.unmerged_work(child.id)
            contested = [path for path in work.paths if self._contested[path]] if work else []
            if contested:
                self._start_resolving(tasks, child, contested)
            else:
                self._waiting[child] = None

    async def _land_waiting(self, tasks: TaskGroup) -> None:
        group = self._testing = list(self._waiting)
        self._waiting = {}
        try:
            outcome = await self._hooks.land(group)
        finally:
            self._testing = ()
        refused = {
            child: outcome.refused[child.id] for child in group if child.id in outcome.refused
        }
        going_back = {child: why for child, why in refused.items() if self._may_go_back(child, why)}
        if outcome.problem and self._lander.target.is_tip:
            going_back = {}
        elif outcome.problem and (going_back or self._resolving or self._fixing):
            # The check may need all of the work to pass, so it is judged once all is there.
            stays = set(outcome.waiting)
            self._waiting = {c: None for c in group if c.id in stays} | self._waiting
            outcome = outcome._replace(waiting=(), problem="")
        self.problem = outcome.problem
        self._hooks.report(group, outcome, {child.id for child in going_back})
        if self.problem:
            return

        for child in group:
            if child in going_back and refused[child].cause == "conflict":
                self._start_resolving(tasks, child, refused[child].paths)
            elif child in going_back:
                self._fixing.add(child)
                tasks.start_soon(self._guarded, self._fix, child, refused[child])
            elif child not in self._waiting:
                self._leave(child, refused=child in refused)
        if self._waiting.keys() & set(group):
            await self._until_all_are_back()

    async def _until_all_are_back(self) -> None:
        await self._changed.wait_for(lambda: self._error or not (self._resolving or self._fixing))

    async def _guarded(self, step: Callable[..., Awaitable[None]], *arguments: object) -> None:
        """Pass a task's error to `run`, which raises it as it is and not in a group."""
        try:
            await step(*arguments)
        except Exception as error:
            self._error = error
            self._changed.notify()

    def _may_go_back(self, child: Child, refusal: MergeRefusal) -> bool:
        if refusal.cause not in CHILD_CAN_FIX or not self._retries:
            return False
        if refusal.cause == "conflict":
            self._conflicts[child] += 1
            return self._conflicts[child] <= _MOST_CONFLICTS
        self._failures[child] += 1
        return self._failures[child] <= self._retries

    async def _fix(self, child: Child, refusal: MergeRefusal) -> None:
        if refusal.cause == "check":
            await self._ledger.append(SentBack(child.id, await self._lander.target.present_tree()))
        done = await self._hooks.send_back(child, refusal)
        self._fixing.remove(child)
        if done:
            self._arrived.append(child)
            self._changed.notify()
        else:
            self._leave(child, refused=True)

    def _start_resolving(self, tasks: TaskGroup, child: Child, paths: Sequence[str]) -> None:
        self._resolving.add(child)
        self._contested.update(paths)
        tasks.start_soon(self._guarded, self._resolve, child, paths)

    async def _resolve(self, child: Child, paths: Sequence[str]) -> None:
        """Wait for the child's turn on these files, and send it back if it conflicts then."""
        async with AsyncExitStack() as locks:
            for path in sorted(set(paths)):
                await locks.enter_async_context(self._file_locks[path])
            onto, refusal = await self._conflict_with_waiting_work(child)
            done = True
            if refusal:
                await self._ledger.append(SentBack(child.id, onto))
                done = await self._hooks.send_back(child, refusal)
            self._resolving.remove(child)
            self._contested.subtract(paths)
            if done:
                self._waiting[child] = None
                self._changed.notify()
            else:
                self._leave(child, refused=True)

    async def _conflict_with_waiting_work(self, child: Child) -> tuple[str, MergeRefusal | None]:
        """Combine the target with all the work that is being tested or waits.

        Returns that tree, and the conflict that the child's work has with it, if any.
        """
        lander, target = self._lander, self._lander.target
        ahead = await lander.candidates([*self._testing, *self._waiting])
        onto = await target.combine(ahead, Approved(), await target.present_tree())
        own = await target.combine(await lander.candidates([child]), Approved(), onto.after)
        conflicts = (why for why in own.refused.values() if why.cause == "conflict")
        return onto.after, next(conflicts, None)

    def _leave(self, child: Child, *, refused: bool) -> None:
        self._members.discard(child)
        del self._failures[child]  # its work of a later round has its own retries
        if refused:
            self.given_up.add(child.run)
        self._hooks.on_left(child)
        self._changed.notify()
