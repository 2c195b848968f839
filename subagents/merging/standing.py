"""Where each child's work stands, worked out from a ledger's entries. Nothing here reads a file."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from subagents.merging.entries import (
    Based,
    Commit,
    Concluded,
    Delivered,
    Discarded,
    Entry,
    Landed,
    Pruned,
    Refused,
    Saved,
    SentBack,
    TakenBack,
    Tested,
    Work,
)
from subagents.merging.held_work import HeldWork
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
class Tip:
    """A batch's base, with the work that has landed on it and is not yet delivered."""

    base: Based
    tree: str
    works: dict[str, Work] = field(default_factory=dict)
    """By their IDs, in the order in which they landed."""
    is_open: bool = True
    """It closes when any of its batch's work is delivered, taken back, or refused at delivery."""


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
    batch: str = ""
    """The batch on whose tip its work has landed, if it ever has."""
    onto: str = ""
    must_catch_up: bool = False
    discarded: bool = False


class Standing:
    def __init__(self) -> None:
        self.held = HeldWork()
        self._entries: dict[str, Entry] = {}
        self._children: dict[str, _ChildRecord] = {}
        self._landings: dict[str, Landing] = {}
        self._delivered_trees: dict[str, Counter[str]] = defaultdict(Counter)
        """For each work's ID, how often each of its versions is in a target now."""
        self._pruned: set[str] = set()
        """The IDs of the works whose trees have left the store."""
        self._tests: dict[tuple[str, str], list[Tested]] = {}
        self._tips: dict[str, Tip] = {}
        self._ever_on_tip: set[str] = set()
        self._first_uses: dict[str, int] = {}

    @property
    def children(self) -> Collection[str]:
        return self._children.keys()

    @property
    def entries(self) -> Iterable[Entry]:
        """In the order in which they were appended."""
        return self._entries.values()

    def entry(self, id: str) -> Entry | None:
        return self._entries.get(id)

    def landing(self, id: str) -> Landing | None:
        return self._landings.get(id)

    def tests_of(self, tree: str, command: str) -> list[Tested]:
        """The runs of a check on a tree since the last command came to its end."""
        return self._tests.get((tree, command), [])

    def tip_of(self, batch: str) -> Tip | None:
        return self._tips.get(batch)

    def is_on_tip(self, work: Work) -> bool:
        tip = self._tips.get(self._record(work.child).batch)
        landed = tip.works.get(work.id) if tip else None
        return landed is not None and landed.tree == work.tree

    def has_been_on_tip(self, work: Work) -> bool:
        return work.id in self._ever_on_tip

    def on_tip(self, child: str) -> list[Work]:
        """Those of a child's pending works that have landed on its tip."""
        return list(filter(self.is_on_tip, self.pending(child)))

    def off_tip(self, works: list[Work]) -> list[Work]:
        """Those of a child's pending works that have not landed on its tip."""
        rest = [work for work in works if not self.is_on_tip(work)]
        return [] if all(work.is_empty for work in rest) else rest

    def in_pieces(self, child: str, works: list[Work]) -> list[list[Work]]:
        """Split a child's pending works where other children's may have landed in between."""
        pieces: list[list[Work]] = [[]]
        for work in works:
            pieces[-1].append(work)
            if work.child == child and not work.taken_over_by and self.has_been_on_tip(work):
                pieces.append([])
        return [piece for piece in pieces if not all(work.is_empty for work in piece)]

    def first_use_of(self, tree: str) -> int:
        """The place in the ledger where work first began from this tree."""
        return self._first_uses.get(tree, 0)

    def sent_back_onto(self, child: str) -> str:
        """The tree on which a child's next run must start; empty if the queue has named none."""
        return self._record(child).onto

    def state_of(self, child: str) -> MergeState:
        record = self._record(child)
        work = self.unmerged_work(child)
        if work and self.is_on_tip(work):
            return "landed"
        if work:
            return "refused" if record.must_catch_up else "unmerged"
        if record.discarded:
            return "discarded"
        for landing in record.landings:
            if child in landing.delivered and any(map(_has_changes, landing.works_of[child])):
                return "merged"
        return "none"

    def latest(self, child: str) -> Saved | None:
        """A child's last saved work, unless it has been discarded since."""
        return next(reversed(self._record(child).saved.values()), None)

    def last_saved(self, child: str) -> Saved | None:
        """A child's last saved work, even if it has been discarded since."""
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

    def merged(self, child: str) -> list[Work]:
        """A child's changes that are in the user's files or on a branch, the oldest first."""
        landings = reversed(self.landings_of([child]))
        return [work for landing in landings for work in landing.works_of[child]]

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
        return [*self.held.take(entry), *self._take(entry)]

    def _take(self, entry: Entry) -> Collection[str]:
        match entry:
            case Saved():
                self._take_saved(entry)
                return [entry.work.child]
            case Tested():
                self._tests.setdefault((entry.tree, entry.outcome["command"]), []).append(entry)
            case Concluded():
                self._tests = {}
            case Based():
                left = self._close_tip(entry.batch)
                self._tips[entry.batch] = Tip(entry, entry.tree)
                return left
            case SentBack():
                record = self._record(entry.child)
                record.must_catch_up, record.onto = True, entry.onto
                return [entry.child]
            case Refused() if entry.cause in ("conflict", "check"):
                return self._take_refused(entry)
            case Landed() if entry.batch:
                return self._take_landed_on_tip(entry)
            case Landed():
                self._take_landed(entry)
            case Delivered() | TakenBack() if entry.landing in self._landings:
                self._take_move(entry, self._landings[entry.landing])
                batches = {self._record(child).batch for child in entry.children}
                left = [c for batch in batches for c in self._close_tip(batch)]
                return [*entry.children, *left]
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
        record.must_catch_up, record.onto = False, ""
        self._first_uses.setdefault(work.base, len(self._entries))
        if not work.is_empty:
            record.discarded = False

    def _take_refused(self, entry: Refused) -> list[str]:
        record, work = self._record(entry.child), self.unmerged_work(entry.child)
        record.must_catch_up, record.onto = True, ""
        left = self._close_tip(record.batch) if work and self.is_on_tip(work) else []
        return [entry.child, *left]

    def _take_landed_on_tip(self, entry: Landed) -> list[str]:
        tip = self._tips.get(entry.batch)
        if not tip or not tip.is_open or tip.tree != entry.before:
            return []  # it was tested on another tree, so its work still waits
        tip.tree = entry.after
        for work in entry.works:
            tip.works[work.id] = work
            self._ever_on_tip.add(work.id)
            record = self._record(work.child)
            record.batch, record.must_catch_up = entry.batch, False
        return [work.child for work in entry.works]

    def _close_tip(self, batch: str) -> list[str]:
        """Returns the children whose work was on it. What is not delivered of that waits again."""
        tip = self._tips.get(batch)
        if not tip:
            return []
        children = [work.child for work in tip.works.values()]
        tip.works, tip.is_open = {}, False
        return children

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
