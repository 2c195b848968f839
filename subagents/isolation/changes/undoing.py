"""Takes merged work back out of the user's files, three-way, and leaves it unmerged."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from coordinator import UsageError
from coordinator.vcs.applying import identities, is_obstructed
from subagents.isolation.changes.applying import Applied, Applier
from subagents.isolation.changes.combining import combine
from subagents.isolation.changes.history import MergeHistory, PastMerge
from subagents.isolation.changes.messages import listed
from subagents.isolation.changes.own_work import OwnWork
from subagents.isolation.repository import Repository
from subagents.isolation.storage import CopyRecord, Work


class UndoneWork(NamedTuple):
    work: list[Work]
    applied: Applied


class Undoing:
    """Every method needs the storage's lock. `session` is the one that can merge the work."""

    def __init__(self, repository: Repository, applier: Applier, session: str) -> None:
        self._repository = repository
        self._applier = applier
        self._session = session
        self._storage = repository.storage
        self._store = repository.storage.store
        self._history = MergeHistory(repository)

    async def undo(self, children: Collection[str], own: OwnWork, *, only_last: bool) -> UndoneWork:
        """All of it or none. With `only_last`, only what the last command merged of them."""
        merges = [m for m in self._history.of(children) if _leaving(m, children)]
        merges = [m for m in merges if not only_last or m.command == merges[0].command]
        tree = present = await self._repository.snapshot()
        taken, modes = list[Work](), dict[str, int]()
        for merge in merges:
            leaving = _leaving(merge, children)
            with_them = await self._tree_of(merge)
            merge.undone |= {work.child: "" for work in leaving}
            tree, conflicts = await self._store.merge(with_them, tree, await self._tree_of(merge))
            if conflicts is not None:
                raise UsageError(
                    f"Nothing was undone: its lines have changed since in {listed(conflicts)}. "
                    "Undo the later merge first, or take back your own edit there"
                )
            taken += leaving[::-1]
            modes |= merge.modes
        top, changes = self._repository.top, await self._store.changes(present, tree)
        going = identities(top, changes)
        if paths := [change.path for change in changes if is_obstructed(top, change, going)]:
            raise UsageError(f"Nothing was undone: ignored files are in the way of {listed(paths)}")
        own.note(changes)
        applied = await self._applier.take_back(present, tree, merges, taken, modes, self._session)
        own.save()
        return UndoneWork(taken, applied)

    async def _tree_of(self, merge: PastMerge) -> str:
        """What it would have made without those that are undone.

        Reversing a child's patch instead would also remove a change that it shares with another.
        """
        if not merge.undone:
            return merge.after
        records = [CopyRecord(w.child, w.label, "", "", "", w.base, w.tree) for w in merge.standing]
        combination = await combine(self._storage, records, merge.before)
        if builders := [record.label for record in records if record.id in combination.refused]:
            raise UsageError(f"Nothing was undone: {listed(builders)} built on it; undo that first")
        return combination.after

    async def follow_undo(
        self, children: Collection[str], prompt: str, since: float, paths: Collection[str]
    ) -> None:
        """`/undo` has restored `paths` to what they were at the time `since`."""
        for merge in self._history.of(children):
            if merge.time >= since:
                for work in merge.standing[::-1]:
                    changes = await self._store.changes(work.base, work.tree)
                    if any(change.path in paths for change in changes):
                        merge.undone[work.child] = f"prompt {prompt}"
                        await self._history.reopen(work, self._session)
                await self._history.save(merge)

    async def follow_redo(self, children: Collection[str], prompt: str) -> None:
        for merge in self._history.of(children)[::-1]:
            if back := [w for w in merge.work if merge.undone.get(w.child) == f"prompt {prompt}"]:
                for work in back:
                    merge.undone.pop(work.child, None)
                await self._applier.mark({work.child: work.tree for work in back}, "")
                await self._history.save(merge)


def _leaving(merge: PastMerge, children: Collection[str]) -> Sequence[Work]:
    """With the work that they took over when they resolved its conflicts, which is then empty."""
    own = [work for work in merge.standing if work.child in children and work.base != work.tree]
    if not own:
        return []
    leaving, held = list[Work](), list[Work]()
    for work in merge.standing:
        if work.base == work.tree:
            held.append(work)
            continue
        if work.child in children:
            leaving += [*held, work]
        held = []
    return leaving
