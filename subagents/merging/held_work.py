"""Which work is held, and what a person has accepted or rejected, from a ledger's entries."""

from collections import defaultdict
from collections.abc import Sequence
from typing import cast, get_args

from subagents.checks.holds import Hold, HoldReason
from subagents.merging.entries import (
    Accepted,
    Cleared,
    Delivered,
    Discarded,
    Entry,
    Held,
    Rejected,
    Saved,
    TakenBack,
)


class HeldWork:
    """The holds, acceptances and rejections of each child's current work, by the child's ID."""

    def __init__(self) -> None:
        self._holds: dict[str, list[Hold]] = defaultdict(list)
        self._accepted: dict[str, list[Hold]] = defaultdict(list)
        self._ever_held: set[str] = set()
        self._taken_back: set[str] = set()
        self._rejected: set[str] = set()
        self._work_ids: dict[str, str] = {}

    @property
    def children(self) -> list[str]:
        return list(self._holds)

    def of(self, child: str) -> Sequence[Hold]:
        """Why its work waits for a person. It is empty for most."""
        return tuple(self._holds.get(child, ()))

    def is_accepted(self, child: str) -> bool:
        return bool(self._accepted.get(child))

    def not_accepted(self, child: str, holds: Sequence[Hold]) -> list[Hold]:
        """Those of `holds` that a person has not seen. Accepted work may go back for a conflict."""
        seen = {(h.reason, path) for h in self._accepted.get(child, ()) for path in h.paths}
        return [h for h in holds if any((h.reason, path) not in seen for path in h.paths)]

    def was_ever_held(self, child: str) -> bool:
        return child in self._ever_held

    def is_rejected(self, child: str) -> bool:
        """A rejection also covers the child's later work, as after a retry."""
        return child in self._rejected

    def was_taken_back(self, child: str) -> bool:
        return child in self._taken_back

    def take(self, entry: Entry) -> list[str]:
        """Take in the next entry. Returns the children whose holds it may have changed."""
        match entry:
            case Held() if entry.reason in get_args(HoldReason):
                hold = Hold(cast(HoldReason, entry.reason), entry.paths, entry.detail, entry.places)
                self._holds[entry.child].append(hold)
                self._ever_held.add(entry.child)
                return [entry.child]
            case Cleared() | Discarded():
                self._holds.pop(entry.child, None)
                return [entry.child]
            case Rejected():
                self._rejected.add(entry.child)
            case Delivered():
                self._rejected.difference_update(entry.children)
            case Accepted():
                self._rejected.discard(entry.child)
                self._accepted[entry.child] += self._holds.pop(entry.child, [])
                return [entry.child]
            case TakenBack():
                for child in filter(self.is_accepted, entry.children):
                    self._holds[child] += self._accepted.pop(child)
                    self._taken_back.add(child)
            case Saved() if self._work_ids.get(entry.work.child) != entry.work.id:
                child = entry.work.child
                self._work_ids[child] = entry.work.id
                self._accepted.pop(child, None)
                self._ever_held.discard(child)
                self._taken_back.discard(child)
        return []
