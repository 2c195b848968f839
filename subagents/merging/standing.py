"""Where each child's work stands, worked out from a ledger's entries. Nothing here reads a file."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from subagents.checks.outcome import CheckOutcome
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
    Tested,
    Work,
)
from subagents.state.children import MergeState


class Landing:
    """A `Landed` entry, and what has become of its work since."""

    def __init__(self, entry: Landed, position: int) -> None:
        self.entry = entry
        self.position = position
        """Its place in the ledger."""
        self.delivered: set[str] = set()
        """The children whose work is in the target now."""
        self.permissions: dict[str, int] = {}
        self.reverts: dict[str, str] = {}
        """On a branch, the commit that was made to revert each child's work."""
        self.works_of: dict[str, list[Work]] = defaultdict(list)
        for work in entry.works:
            self.works_of[work.child].append(work)
        self._commits = {
            (w.id, w.tree): c for w, c in zip(entry.works, entry.commits, strict=False)
        }

    def commit_of(self, work: Work) -> Commit:
        """The commit that holds this work. Only a landing on a branch has commits."""
        return self._commits[work.id, work.tree]

    @property
    def delivered_works(self) -> list[Work]:
        return [work for work in self.entry.works if work.child in self.delivered]


@dataclass(slots=True)
class _ChildRecord:
    began: int
    """The place in the ledger of its first entry."""
    saved: dict[str, Saved] = field(default_factory=dict)
    """The last version of each of its works, by that work's ID. The newest is last."""
    last_saved: Saved | None = None
    versions: dict[tuple[str, str], Saved] = field(default_factory=dict)
    """All that was ever saved of it, by the work's ID and tree."""
    landings: list[Landing] = field(default_factory=list)
    must_catch_up: bool = False
    discarded: bool = False


class Standing:
    def __init__(self) -> None:
        self._entries: dict[str, Entry] = {}
        self._children: dict[str, _ChildRecord] = {}
        self._landings: dict[str, Landing] = {}
        self._delivered_trees: dict[str, Counter[str]] = defaultdict(Counter)
        """For each work's ID, how often each of its versions is in a target now."""
        self._pruned: set[str] = set()
        """The IDs of the works whose trees have left the store."""
        self._verdicts: dict[tuple[str, str, str], CheckOutcome] = {}

    @property
    def children(self) -> Collection[str]:
        return self._children.keys()

    def entry(self, id: str) -> Entry | None:
        return self._entries.get(id)

    def landing(self, id: str) -> Landing | None:
        return self._landings.get(id)

    def verdict(self, attempt: str, tree: str, command: str) -> CheckOutcome | None:
        return self._verdicts.get((attempt, tree, command))

    def state_of(self, child: str) -> MergeState:
        record = self._record(child)
        if self.unmerged_work(child):
            return "refused" if record.must_catch_up else "unmerged"
        if record.discarded:
            return "discarded"
        for landing in record.landings:
            if child in landing.delivered and any(map(_has_changes, landing.works_of[child])):
                return "merged"
        return "none"

    def latest(self, child: str) -> Saved | None:
        """The last that was saved of a child, unless it was discarded since."""
        return next(reversed(self._record(child).saved.values()), None)

    def last_saved(self, child: str) -> Saved | None:
        """The last that was saved of a child, even if it was discarded since."""
        return self._record(child).last_saved

    def must_catch_up(self, child: str) -> bool:
        """Whether its next run starts by combining its work with what the target has now."""
        return self._record(child).must_catch_up

    def is_waiting(self, work: Work) -> bool:
        """Whether a merge could still bring this work.

        Once its child's last version is merged, earlier ones that others built on are merged too.
        """
        if work.id in self._pruned:
            return False
        delivered = self._delivered_trees.get(work.id)
        if not delivered:
            return True
        last = self._record(work.child).saved.get(work.id)
        return not delivered[work.tree] and not (last and delivered[last.work.tree])

    def is_pruned(self, work: Work) -> bool:
        return work.id in self._pruned

    def unmerged_work(self, child: str) -> Work | None:
        """The newest changes of the child's own that wait for a merge."""
        for saved in reversed(self._record(child).saved.values()):
            if not saved.work.is_empty and self.is_waiting(saved.work):
                return saved.work
        return None

    def pending(self, child: str) -> list[Work]:
        """What merging a child brings, in order: the work that it built on, and then its own."""
        works: dict[tuple[str, str], Work] = {}
        for saved in self._record(child).saved.values():
            if self.is_waiting(saved.work):
                for work in filter(self.is_waiting, [*saved.built_on, saved.work]):
                    works.setdefault((work.id, work.tree), work)
        if all(work.is_empty for work in works.values()):
            return []
        return list(works.values())

    def landings_of(self, children: Iterable[str]) -> list[Landing]:
        """The landings from which work of these children is in a target now, the newest first."""
        found = {
            landing
            for child in children
            for landing in self._record(child).landings
            if child in landing.delivered
        }
        return sorted(found, key=lambda landing: -landing.position)

    def landings_on(self, branch: str) -> list[Landing]:
        """The landings on a branch, delivered or not, the oldest first."""
        return [landing for landing in self._landings.values() if landing.entry.branch == branch]

    def merged_since_start_of(self, children: Iterable[str]) -> set[str]:
        """The children whose work has been merged since the first of these children began."""
        began = min(self._record(child).began for child in children)
        later = (landing for landing in self._landings.values() if landing.position > began)
        return {child for landing in later for child in landing.delivered}

    def take(self, entry: Entry) -> Collection[str]:
        """Take in the next entry. Returns the children whose state it may have changed."""
        if entry.id in self._entries:
            return ()
        self._entries[entry.id] = entry
        match entry:
            case Saved():
                self._take_saved(entry)
                return [entry.work.child]
            case Tested():
                self._verdicts[entry.attempt, entry.tree, entry.outcome["command"]] = entry.outcome
            case Refused() if entry.cause in ("conflict", "check"):
                self._record(entry.child).must_catch_up = True
                return [entry.child]
            case Landed():
                self._take_landed(entry)
            case Delivered() | TakenBack() if entry.landing in self._landings:
                self._take_move(entry, self._landings[entry.landing])
                return entry.children
            case Discarded():
                self._take_discarded(entry)
                return [entry.child]
            case Pruned():
                self._take_pruned(entry)
        return ()

    def _record(self, child: str) -> _ChildRecord:
        """A child's record. An unknown child gets an empty one, which is not kept."""
        return self._children.get(child) or _ChildRecord(len(self._entries))

    def _take_saved(self, entry: Saved) -> None:
        work = entry.work
        record = self._children[work.child] = self._record(work.child)
        # Its own earlier work is now part of `built_on`, and a run that changed nothing is over.
        replaced = {work.id, *(earlier.id for earlier in entry.built_on)}
        record.saved = {
            id: saved
            for id, saved in record.saved.items()
            if id not in replaced and not saved.work.is_empty
        }
        record.saved[work.id] = record.last_saved = entry
        record.versions[work.id, work.tree] = entry
        record.must_catch_up = False
        if not work.is_empty:
            record.discarded = False

    def _take_landed(self, entry: Landed) -> None:
        landing = self._landings[entry.id] = Landing(entry, len(self._entries))
        for child in landing.works_of:
            self._record(child).landings.append(landing)

    def _take_move(self, entry: Delivered | TakenBack, landing: Landing) -> None:
        arrives = isinstance(entry, Delivered)
        if isinstance(entry, Delivered):
            landing.permissions |= entry.permissions
        elif entry.commit:
            landing.reverts |= dict.fromkeys(entry.children, entry.commit)
        for child in entry.children:
            if (child in landing.delivered) == arrives:
                continue
            if arrives:
                landing.delivered.add(child)
            else:
                landing.delivered.remove(child)
            for work in landing.works_of[child]:
                self._delivered_trees[work.id][work.tree] += 1 if arrives else -1
            record = self._record(child)
            record.must_catch_up = False
            if arrives and record.discarded:
                _bring_back(record, landing.works_of[child])

    def _take_discarded(self, entry: Discarded) -> None:
        record = self._children[entry.child] = self._record(entry.child)
        record.saved = {
            id: saved for id, saved in record.saved.items() if not self.is_waiting(saved.work)
        }
        record.must_catch_up = False
        record.discarded = entry.by == "user"

    def _take_pruned(self, entry: Pruned) -> None:
        for earlier in self._entries.values():
            if isinstance(earlier, Saved) and earlier.repository == entry.repository:
                self._pruned.add(earlier.work.id)


def _bring_back(record: _ChildRecord, works: list[Work]) -> None:
    """Keep discarded work that has reached the target after all, as it does by `/redo`."""
    record.discarded = False
    for work in works:
        saved = record.versions.get((work.id, work.tree))
        if saved:
            record.saved.setdefault(work.id, saved)


def _has_changes(work: Work) -> bool:
    return not work.is_empty or bool(work.taken_over_by)
