"""The merge queue's last look at work: it must add no secret, and not weaken a merge check.

Most work was judged when its child answered. But a merge check runs only here, it may be given
after the children have ended, and a merge by name can bring work that its child never finished.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import TypeAlias

from coordinator.redaction import Secrets
from subagents.checks.changed_files import ChangedFile, read_changes
from subagents.checks.holds import Hold, describe_holds
from subagents.checks.originals import Originals, originals_of
from subagents.checks.rules import files_adding_secrets, holds_for
from subagents.items.templates import item_path
from subagents.merging.bisecting import find_culprits
from subagents.merging.combining import Candidates, MergeRefusal
from subagents.merging.entries import Work
from subagents.merging.saved_work import SavedWork
from subagents.state.children import Child
from subagents.state.roster import Roster

FailureOf: TypeAlias = Callable[[Candidates], Awaitable[str | None]]
"""Combines work and runs the merge checks on it. Returns how they fail, or None."""

_READ_AT_ONCE = 50


class Screening:
    """Screens work for one command. `from_top` turns an item into a path in the repository."""

    def __init__(
        self,
        saved_work: SavedWork,
        roster: Roster,
        secrets: Secrets,
        from_top: Callable[[str], str],
    ) -> None:
        self._ledger = saved_work.ledger
        self._storage = saved_work.storage
        self._roster = roster
        self._secrets = secrets
        self._from_top = from_top
        self._originals: dict[tuple[str, str, Sequence[str]], Originals] = {}
        """For each version of a work that was read, with some merge checks: what is left to try."""

    async def refusals(
        self, candidates: Candidates, checks: Sequence[str]
    ) -> dict[str, MergeRefusal]:
        """The candidates that are held, or that their changes alone keep from landing."""
        found: dict[str, MergeRefusal] = {}
        unread = [work for work in _works_in(candidates) if self._must_read(work, checks)]
        for start in range(0, len(unread), _READ_AT_ONCE):
            for work, files in await self._read(unread[start : start + _READ_AT_ONCE]):
                refusal = await self._judge(work, files, checks)
                if refusal:
                    found[work.child] = refusal
        return self._by_candidate(candidates, found)

    async def weakening(
        self, candidates: Candidates, checks: Sequence[str], failure_of: FailureOf
    ) -> dict[str, MergeRefusal]:
        """Of candidates that have passed together, those that needed their changes to tests.

        It runs no check unless one of them changes existing tests or configuration.
        """
        suspects = {}
        for work in _works_in(candidates):
            originals = self._originals.get((work.id, work.tree, checks))
            if originals and originals.put_back:
                suspects[work.id, work.tree] = work, originals

        async def failure_with_originals(keys: Sequence[tuple[str, str]]) -> str | None:
            failure = None
            for attempt in range(max(len(suspects[key][1].attempts) for key in keys)):
                restored = {key: await self._restored(*suspects[key], attempt) for key in keys}
                found = await failure_of(
                    {
                        name: [restored.get((work.id, work.tree), work) for work in works]
                        for name, works in candidates.items()
                    }
                )
                if found is None:
                    return None
                failure = failure or found
            return failure

        honest, culprits = await find_culprits(list(suspects), failure_with_originals)
        for key in honest:
            self._originals[*key, checks] = Originals([], [])
        found = {}
        for key, failure in culprits.items():
            work, originals = suspects[key]
            hold = Hold("weakened_tests", originals.paths, self._secrets.redact(failure))
            found[work.child] = await self._hold(work.child, [hold])
        return self._by_candidate(candidates, found)

    def _child_of(self, work: Work) -> Child:
        child = self._roster.by_id[work.child]
        assert isinstance(child, Child)
        return child

    def _must_read(self, work: Work, checks: Sequence[str]) -> bool:
        if self._ledger.held.of(work.child) or (work.id, work.tree, checks) in self._originals:
            return False
        return bool(checks) or self._child_of(work).status != "done"

    async def _read(self, works: list[Work]) -> list[tuple[Work, list[ChangedFile]]]:
        store = self._storage.store
        changes = [await store.changes(work.base, work.tree) for work in works]
        files = iter(await read_changes(store, [change for each in changes for change in each]))
        return [
            (work, [next(files) for _ in each]) for work, each in zip(works, changes, strict=True)
        ]

    async def _judge(
        self, work: Work, files: list[ChangedFile], checks: Sequence[str]
    ) -> MergeRefusal | None:
        with_secrets = await files_adding_secrets(self._secrets, files)
        if with_secrets:
            return MergeRefusal("secret", with_secrets)
        child, originals = self._child_of(work), Originals([], [])
        if checks and not child.spec.no_hold and not self._ledger.held.is_accepted(child.id):
            item = item_path(child.whole_item)
            item = item and self._from_top(item)
            holds = holds_for(files, item)
            if holds:
                return await self._hold(child.id, holds)
            exempt = [item] if item and not child.spec.fixes_tests else []
            originals = await originals_of(self._storage.store, files, checks, exempt)
        self._originals[work.id, work.tree, checks] = originals
        return None

    async def _restored(self, work: Work, originals: Originals, attempt: int) -> Work:
        changes = originals.attempts[min(attempt, len(originals.attempts) - 1)]
        return replace(work, tree=await self._storage.store.with_changes(work.tree, changes))

    async def _hold(self, child: str, holds: list[Hold]) -> MergeRefusal:
        """Hold a child's work. The first time, the child may go back and correct it."""
        is_first_time = not self._ledger.held.was_ever_held(child)
        await self._ledger.set_holds(child, holds)
        return MergeRefusal("newly_held" if is_first_time else "held", [], describe_holds(holds))

    def _by_candidate(
        self, candidates: Candidates, found: dict[str, MergeRefusal]
    ) -> dict[str, MergeRefusal]:
        """Refuse each candidate that brings the work of a child in `found`, or of a held one."""
        refused = {}
        for key, works in candidates.items():
            owner = works[-1].child
            for work in works:
                holds = self._ledger.held.of(work.child)
                if self._ledger.is_on_tip(work):
                    holds = ()  # they are about its child's later work
                if work.child != owner and self._ledger.held.is_rejected(work.child):
                    refused[key] = MergeRefusal("on_rejected", [], self._child_of(work).short_id)
                    break
                if work.is_empty or not (holds or work.child in found):
                    continue
                if work.child == owner:
                    refused[key] = found.get(owner) or MergeRefusal(
                        "held", [], describe_holds(holds)
                    )
                elif holds:
                    refused[key] = MergeRefusal("on_held", [], self._child_of(work).short_id)
                else:
                    refused[key] = found[work.child]
                break
        return refused


def _works_in(candidates: Candidates) -> list[Work]:
    works = {(work.id, work.tree): work for each in candidates.values() for work in each}
    return [work for work in works.values() if not work.is_empty]
