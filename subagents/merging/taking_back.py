"""Works out what an undo takes back, and the tree that is left. It changes nothing."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from coordinator import UsageError
from coordinator.vcs.paths import parents_of
from subagents.merging.combining import combine
from subagents.merging.entries import Work
from subagents.merging.notices import listed
from subagents.merging.standing import Landing, Standing
from subagents.merging.storage import CopyStorage


class Leaving(NamedTuple):
    landing: Landing
    works: list[Work]


def landings_to_undo(
    ledger: Standing, children: Collection[str], branch: str, *, only_last: bool
) -> list[Leaving]:
    """What these children have in one target, the newest landing first.

    Work that a child took over leaves with that child's, and cannot leave by itself.
    """
    chosen: list[Leaving] = []
    for landing in ledger.landings_of(children):
        entry = landing.entry
        if entry.branch != branch or (entry.before == entry.after and not branch):
            continue
        if only_last and chosen and entry.command != chosen[0].landing.entry.command:
            continue
        works = [w for w in landing.delivered_works if (w.taken_over_by or w.child) in children]
        # A branch has the trees of its own commits, so it needs none from the store.
        available = [work for work in works if branch or not ledger.is_pruned(work)]
        if not all(work.is_empty for work in available):
            chosen.append(Leaving(landing, works))
    return chosen


async def tree_without(
    storage: CopyStorage, tree: str, landing: Landing, leaving: Sequence[Work]
) -> str:
    """Take part of a landing's work out of `tree`, by a three-way merge. It needs the lock.

    Reversing a child's patch would also remove a change that it shares with another child. So the
    landing is combined again, with and without that child. Only work on the same files matters.
    """
    entry = landing.entry
    if len(leaving) == len(entry.works):
        with_them, without_them = entry.after, entry.before
    else:
        gone = {work.child for work in leaving}
        related = _on_the_same_files(landing.delivered_works, leaving)
        staying = [work for work in related if work.child not in gone]
        without_them = await _combined(storage, staying, entry.before)
        with_them = await _combined(storage, related, entry.before)
    tree, conflicts = await storage.store.merge(with_them, tree, without_them)
    if conflicts is not None:
        raise UsageError(
            f"Nothing was undone: its lines have changed since in {listed(conflicts)}. "
            "Undo the later merge first, or take back your own edit there"
        )
    return tree


async def _combined(storage: CopyStorage, works: Sequence[Work], onto: str) -> str:
    by_position = {str(position): [work] for position, work in enumerate(works)}
    combination = await combine(storage, by_position, onto)
    if combination.refused:
        builders = listed([works[int(position)].label for position in combination.refused])
        raise UsageError(f"Nothing was undone: {builders} built on it; undo that first")
    return combination.after


def _on_the_same_files(works: Sequence[Work], first: Sequence[Work]) -> list[Work]:
    """Those of `works` that share a file with `first`, or with one that does, in their order."""
    changing: dict[str, list[int]] = defaultdict(list)
    changing_inside: dict[str, list[int]] = defaultdict(list)
    for position, work in enumerate(works):
        for path in work.paths:
            changing[path].append(position)
            for folder in parents_of(path):
                changing_inside[folder].append(position)

    found, waiting = set[int](), [path for work in first for path in work.paths]
    while waiting:
        path = waiting.pop()
        # A file can take the place of a folder, and a folder that of a file.
        meeting = changing_inside.pop(path, [])
        for place in (path, *parents_of(path)):
            meeting += changing.pop(place, [])
        for position in set(meeting) - found:
            found.add(position)
            waiting += works[position].paths
    return [works[position] for position in sorted(found)]
