"""Keeps a few real copies, and resets and reuses them from child to child. It works everywhere."""

import itertools
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import anyio

from coordinator import Workspace
from coordinator.tools.machine import Machine
from coordinator.vcs.git import GitError
from coordinator.vcs.store import Store
from subagents.copies import cache
from subagents.copies.environment import Environment
from subagents.copies.files import discard
from subagents.copies.ignored import named
from subagents.copies.real.folder import RealCopy
from subagents.copies.ways import Copy, CopyPlan, Notices

T = TypeVar("T")
OWNER = "owner"
"""The file that names the child whose unsaved work a copy may hold."""


class CopyPool:
    """A pool of at most `size` idle copies. A new copy is made only when none is idle."""

    def __init__(
        self,
        machine: Machine,
        store: Store,
        folder: Path,
        size: int,
        abandon: Callable[[Path], None],
        notices: Notices,
    ) -> None:
        """`abandon` takes over the folder of a copy that could not be saved."""
        self._notices = notices
        self._warn = notices.warn
        self._has_told = False
        self._warned: set[str] = set()
        self._abandon = abandon
        self._machine = machine
        self._store = store
        self._folder = folder
        self._size = size
        self._idle: list[RealCopy] = []
        self._cached = [
            each.folder for each in cache.cached_in(folder) if each.folder.name.isdigit()
        ]
        """The copies that earlier runs left, and that are not yet in use."""
        self._lent = 0
        self._numbers = itertools.count(
            max((int(each.name) for each in self._cached), default=0) + 1
        )
        # Threads that only make system calls would spend their time passing the GIL around.
        self._disk = anyio.CapacityLimiter(1)
        self._building = anyio.Semaphore(2)

    async def open(self, plan: CopyPlan) -> Copy:
        copy = self._take(plan)
        if not copy:
            async with self._building:  # by its turn, one may have come back
                copy = self._take(plan) or await self._make(plan)
        await self._or_discard(copy, copy.prepare(plan))
        if plan.environment:
            self._warn_of_gaps(plan.environment)
        if plan.child:
            (copy.checkout.folder / OWNER).write_text(plan.child)
        self._lent += 1
        return _Loan(copy, self._take_back)

    async def _make(self, plan: CopyPlan) -> RealCopy:
        def copy_in(folder: Path) -> RealCopy:
            return RealCopy(self._machine, self._store, folder, self._disk, plan, self._tell_once)

        while self._cached:
            copy = copy_in(self._cached.pop())
            with suppress(OSError, GitError):  # a damaged copy is simply made again
                if await self._or_discard(copy, copy.take_from_cache()):
                    return copy
            await self._discard(copy)
        copy = copy_in(self._folder / str(next(self._numbers)))
        await self._or_discard(copy, copy.build())
        return copy

    def _tell_once(self, text: str) -> None:
        if not self._has_told:
            self._has_told = True
            self._notices.tell(text)

    def _warn_of_gaps(self, environment: Environment) -> None:
        """Name, once each, the ignored paths in which a command cannot work as for the user."""
        survey = environment.survey
        missing = environment.unmovable - self._warned
        self._warned |= missing
        read_only = (survey.entries.keys() & survey.in_place) - self._warned
        self._warned |= read_only
        if missing:
            self._warn(
                f"Private copies go without {named(missing)}: a build there would compile your "
                "own files. If commands need it, configure it in subagents.setup."
            )
        if read_only:
            self._warn(
                f"Too large to copy, so read-only in private copies: {named(read_only)}. "
                "If commands must change it, remove it and make it again in subagents.setup."
            )

    def _take(self, plan: CopyPlan) -> RealCopy | None:
        """Take a copy, preferring the one that this child had, so that its paths stay valid."""
        self._idle.sort(key=lambda copy: copy.plan.child == plan.child)
        return self._idle.pop() if self._idle else None

    async def _or_discard(self, copy: RealCopy, work: Awaitable[T]) -> T:
        try:
            return await work
        except BaseException:
            await self._discard(copy)
            raise

    async def _take_back(self, copy: RealCopy, saved: bool) -> None:
        self._lent -= 1
        if not saved:
            return self._abandon(copy.checkout.folder)
        (copy.checkout.folder / OWNER).unlink(missing_ok=True)
        if len(self._idle) + self._lent < self._size:
            self._idle.append(copy)
        else:
            await self._discard(copy)
        return None

    async def _discard(self, copy: RealCopy) -> None:
        await discard(copy.checkout.folder)

    async def _put_in_cache(self, copy: RealCopy) -> None:
        with suppress(OSError):
            await self._or_discard(copy, copy.put_in_cache())

    async def close(self, *, keep: bool = False) -> None:
        async with anyio.create_task_group() as tasks:  # removal mostly waits for the disk
            while self._idle:
                tasks.start_soon(self._put_in_cache if keep else self._discard, self._idle.pop())


class _Loan:
    def __init__(
        self, copy: RealCopy, give_back: Callable[[RealCopy, bool], Awaitable[None]]
    ) -> None:
        self._copy = copy
        self._give_back = give_back

    def workspace(self, scratch: Path, *, readonly: bool) -> Workspace:
        return self._copy.workspace(scratch, readonly=readonly)

    async def save(self) -> str:
        return await self._copy.save()

    def ignored_written(self) -> list[str]:
        return self._copy.ignored_written()

    async def keep(self, folder: Path, named: Collection[str]) -> list[str]:
        return await self._copy.keep(folder, named)

    async def release(self, *, saved: bool = True) -> None:
        await self._give_back(self._copy, saved)
