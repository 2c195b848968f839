"""Reads the diffs of a job's items from the store, with one git process for all of them."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from coordinator import Host
from coordinator.vcs.git import GitError
from subagents.merging.entries import Work
from subagents.merging.standing import Standing
from subagents.merging.storage import CopyStorage, storage_folder


def works_of(ledger: Standing, child: str) -> list[Work]:
    """A child's own changes, both merged and unmerged, oldest first."""
    waiting = [work for work in ledger.pending(child) if work.child == child]
    return [work for work in [*ledger.merged(child), *waiting] if not work.is_empty]


def landed_works_of(ledger: Standing, child: str) -> list[Work]:
    """A child's own changes that are merged, or have landed on its job's tip."""
    on_tip = [work for work in ledger.on_tip(child) if work.child == child]
    return [work for work in [*ledger.merged(child), *on_tip] if not work.is_empty]


class Diffs:
    """Reads diffs and caches them, so that a report of a running job reads only what is new."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._known: dict[tuple[str, str], str] = {}

    async def read(self, ledger: Standing, works: Iterable[Work]) -> None:
        wanted: dict[str, list[tuple[str, str]]] = defaultdict(list)
        for work in works:
            saved = ledger.last_saved(work.child)
            if saved and (work.base, work.tree) not in self._known and not ledger.is_pruned(work):
                wanted[saved.repository].append((work.base, work.tree))
        for repository, pairs in wanted.items():
            folder = storage_folder(self._host.home, Path(repository))
            if folder.is_dir():
                with suppress(GitError):  # the report then says which diffs it lacks
                    self._known |= await CopyStorage(self._host.machine, folder).store.diffs(pairs)

    def of(self, works: Iterable[Work]) -> str:
        """The diff of these changes. It is empty if the store no longer has them."""
        return "".join(self._known.get((work.base, work.tree), "") for work in works)
