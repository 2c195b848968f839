"""Converts the old files about one session's children into ledger entries."""

import hashlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby

from coordinator import Json
from coordinator.vcs.git import GitError
from coordinator.vcs.store import Store
from subagents.merging.entries import (
    Commit,
    Delivered,
    Discarded,
    Entry,
    Landed,
    Pruned,
    Refused,
    Saved,
    TakenBack,
    Work,
    authors_of,
)
from subagents.merging.standing import Standing
from subagents.migration.marks import OldMark

_NO_REPOSITORY = ""
"""Stands in for the repository, for work whose trees were removed by an earlier prune."""


class Retelling:
    """Builds a ledger's entries from old records.

    Add the merges and commits first, oldest first. Then add each child's last state.
    """

    def __init__(
        self, store: Store, records: Mapping[str, Json], repository: str, session: str
    ) -> None:
        self.entries: list[Entry] = []
        self._store = store
        self._records = records
        self._repository = repository
        self._session = session
        self._standing = Standing()
        self._landed: set[tuple[str, str]] = set()
        """The child and the tree of each work that has ever landed."""

    async def add_merge(self, merge: Json) -> None:
        works = await self._landed_works(merge["work"])
        id, time = _id("merge", merge["time"]), merge["time"]
        self._add(
            Landed(merge["command"], merge["before"], merge["after"], works, id=id, time=time)
        )
        self._deliver(id, works, time, merge["modes"])
        if merge["undone"]:
            self._add(TakenBack(id, list(merge["undone"])))

    async def add_commits(self, branch: str, commits: Sequence[Json]) -> None:
        landing_of: dict[str, str] = {}
        for (command, reverts), group in groupby(commits, lambda c: (c["command"], c["reverts"])):
            together = list(group)
            if reverts:
                for commit in together:
                    child = commit["work"]["child"]
                    landing = landing_of.get(_id(child, commit["work"]["tree"]), "")
                    self._add(TakenBack(landing, [child], commit["id"]))
                continue
            works = await self._landed_works([commit["work"] for commit in together])
            made = [Commit(commit["id"], commit["before"], commit["after"]) for commit in together]
            landed = Landed(command, made[0].before, made[-1].after, works, branch, made)
            self._add(landed)
            self._add(Delivered(landed.id, authors_of(works)))
            landing_of |= {_id(work.child, work.tree): landed.id for work in works}

    async def add_last_state(self, child: str, label: str, run: int, mark: OldMark | None) -> None:
        record = self._records.get(child)
        if record:
            await self._add_record(child, record, run, mark)
        if not mark:
            return
        # If only the transcript still calls it merged, a prune has removed the other files.
        if mark.state == "merged" and self._standing.state_of(child) == "none":
            work = Work(_id(child, "pruned"), child, label, "", "pruned", [], [])
            self._add(self._saved(work, _NO_REPOSITORY))
            self._add_landing_without_history(work, "pruned", mark)
        elif mark.state == "discarded" and not (record and record["tree"] != record["base_tree"]):
            self._add(Discarded(child, "user"))

    def finish(self) -> list[Entry]:
        return [*self.entries, Pruned(_NO_REPOSITORY)]

    async def _add_record(self, child: str, record: Json, run: int, mark: OldMark | None) -> None:
        old = {**record, "child": child, "base": record["base_tree"]}
        work = await self._work(old)
        built_on = [await self._work(each, child) for each in record["after"]]
        if record["undo"] is None:
            # Earlier work that was taken back is in `after`, unless it was discarded.
            self._add(Discarded(child, "migration"))
        saved = self._saved(work, record["repository"])
        self._add(
            replace(
                saved,
                run=run,
                head=record["base"],
                built_on=built_on,
                left_out=record["left_out"],
                root=record["root"],
                session=record["session"],
            )
        )
        if record["undo"] is None:
            for landing in self._standing.landings_of([child]):
                if any(
                    w.tree == work.tree and w.base == work.base for w in landing.works_of[child]
                ):
                    self._add(TakenBack(landing.entry.id, [child]))
            if record["conflicts"]:
                self._add(Refused(child, "conflict", [], ""))
        elif (child, work.tree) not in self._landed:  # release 0.1 kept no history of merges
            self._add_landing_without_history(work, "", mark)

    def _add_landing_without_history(self, work: Work, after: str, mark: OldMark | None) -> None:
        id = _id("merge", work.id)
        self._add(Landed(id, "", after, [work], id=id))
        self._deliver(id, [work], mark.time if mark else 0, {})

    def _deliver(self, landing: str, works: list[Work], time: float, modes: dict[str, int]) -> None:
        """Add a delivery with a fixed ID, since checkpoints get it before the ledger is saved."""
        id = _id("delivery", landing)
        self._add(Delivered(landing, authors_of(works), modes, id=id, time=time))

    async def _landed_works(self, olds: Sequence[Json]) -> list[Work]:
        self._landed.update((old["child"], old["tree"]) for old in olds)
        works, next_with_changes = list[Work](), ""
        for old in reversed(olds):  # work that was taken over comes just before its new owner's
            works.append(await self._work(old, next_with_changes))
            if old["base"] != old["tree"]:
                next_with_changes = old["child"]
        works.reverse()
        for work in works:
            if not work.is_empty:
                self._add(self._saved(work, self._repository if work.paths else _NO_REPOSITORY))
        return works

    async def _work(self, old: Json, next_child: str = "") -> Work:
        """Build the ledger's record of one piece of work.

        If the work has no changes and `next_child` comes after it, that child took the work over.
        """
        child, base, tree = old["child"], old["base"], old["tree"]
        # A version that never landed is an earlier one of what the child has now.
        record = self._records.get(child)
        last_tree = tree if (child, tree) in self._landed or not record else record["tree"]
        paths = []
        if base != tree:
            with suppress(GitError):  # a prune has removed its trees
                paths = [change.path for change in await self._store.changes(base, tree)]
        taken_over_by = next_child if base == tree else ""
        label, marked = old["label"], old["marked"]
        return Work(_id(child, last_tree), child, label, base, tree, paths, marked, taken_over_by)

    def _saved(self, work: Work, repository: str) -> Saved:
        return Saved(work, 0, "", [], [], "", repository, self._session)

    def _add(self, entry: Entry) -> None:
        self.entries.append(entry)
        self._standing.take(entry)


def _id(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
