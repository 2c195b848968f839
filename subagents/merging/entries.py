"""The entries of a ledger. Each is one fact about children's work, and is saved as a line of JSON.

A tree is named by its ID in the repository's store.
"""

import json
import os
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from subagents.checks.holds import HoldReason
from subagents.checks.outcome import CheckOutcome

RefusalCause: TypeAlias = Literal[
    "conflict",
    "markers",
    "check",
    "no_verdict",
    "ignored",
    "forbidden",
    "filtered",
    "unseen",
    "secret",
]
"""`no_verdict`: the child's own check fails or cannot run, and no child's work is the cause."""
ApprovalReason: TypeAlias = Literal["configuration", "uncommitted"]


def new_id() -> str:
    return os.urandom(8).hex()


@dataclass(frozen=True, slots=True)
class Work:
    """One version of a child's changes: from the tree `base` to the tree `tree`."""

    id: str
    """The same for each version. A child gets a new one once its work is merged or discarded."""
    child: str
    label: str
    base: str
    tree: str
    paths: list[str]
    """The files that it changes."""
    marked: list[str]
    """The files in which the child was given conflict markers to resolve."""
    taken_over_by: str = ""
    """The child that resolved its conflicts. Its changes are now in that child's work."""

    @property
    def is_empty(self) -> bool:
        return self.base == self.tree


def authors_of(works: Iterable[Work]) -> list[str]:
    """The IDs of the children whose works these are, in order and each once."""
    return list(dict.fromkeys(work.child for work in works))


@dataclass(frozen=True, slots=True)
class Commit:
    """The commit of one work on a branch. Work that changed nothing has the commit before it."""

    id: str
    before: str
    after: str


@dataclass(frozen=True, kw_only=True)
class Entry:
    id: str = field(default_factory=new_id)
    """After a crash an entry can be appended again. Only the first one with its ID counts."""
    time: float = field(default_factory=time.time)


@dataclass(frozen=True)
class Saved(Entry):
    """A child's run starts from these files, or has changed them."""

    work: Work
    run: int
    head: str
    """The commit that was HEAD when the work began, if there was one."""
    built_on: list[Work]
    """The unmerged work that its base holds, in order."""
    left_out: list[str]
    """The labels of the children whose work it should hold too, but that conflicted."""
    root: str
    """The path at which its last run worked."""
    repository: str
    session: str
    """The path of the session that can merge it."""


@dataclass(frozen=True)
class Based(Entry):
    """A batch's tip begins, or begins again, at this tree."""

    batch: str
    tree: str
    head: str
    """The commit that was HEAD."""
    checked_out: str
    """The branch that was checked out; empty if HEAD was detached."""
    operation: str
    """What git was in the middle of, such as a rebase."""


@dataclass(frozen=True)
class Tested(Entry):
    """A check ran on a tree."""

    tree: str
    outcome: CheckOutcome
    findings: Any
    """As `findings.model.to_json` gives them."""


@dataclass(frozen=True)
class Concluded(Entry):
    """A command ended normally, so the next one runs its checks again.

    A crash keeps the verdicts.
    """


@dataclass(frozen=True)
class SentBack(Entry):
    """A child's next run starts with its work on top of the tree `onto`."""

    child: str
    onto: str


@dataclass(frozen=True)
class Refused(Entry):
    """A child's work could not land."""

    child: str
    cause: RefusalCause
    paths: list[str]
    detail: str


@dataclass(frozen=True)
class Held(Entry):
    """A child's work does not land until a person agrees."""

    child: str
    reason: HoldReason | ApprovalReason
    paths: list[str]
    detail: str = ""
    places: Sequence[str] = field(default_factory=list)


@dataclass(frozen=True)
class Cleared(Entry):
    """A child's work was judged again, so the earlier reasons to hold it no longer count."""

    child: str


@dataclass(frozen=True)
class Accepted(Entry):
    """A child's held or rejected work was named in a merge, so it may land."""

    child: str


@dataclass(frozen=True)
class Rejected(Entry):
    """A person does not want an item's work. It stays out until a merge names it."""

    child: str


@dataclass(frozen=True)
class Rechecked(Entry):
    """After rejections, the checks ran on this tree, which holds what is left of a batch's work."""

    subagent: str
    tree: str


@dataclass(frozen=True)
class Landed(Entry):
    """Work was added to the tree `before`, and passed its checks as the tree `after`."""

    command: str
    """The same for all landings of one command, so that they can be undone together."""
    before: str
    after: str
    works: list[Work]
    branch: str = ""
    """Empty for the user's files."""
    commits: list[Commit] = field(default_factory=list)
    """On a branch, one for each of `works`."""
    batch: str = ""
    """The batch on whose tip it landed. It then lands once more, when that tip is delivered."""


@dataclass(frozen=True)
class Postponed(Entry):
    """A batch's tip could not be delivered, so its work stays there."""

    batch: str
    reason: str
    """For a person. It is empty if the reason is not known."""


@dataclass(frozen=True)
class Delivered(Entry):
    """The landed work of these children is in the user's files, or on its branch."""

    landing: str
    children: list[str]
    permissions: dict[str, int] = field(default_factory=dict)
    """Of the files and folders that it removed or gave another mode. git keeps only one bit."""


@dataclass(frozen=True)
class TakenBack(Entry):
    """The landed work of these children has left the user's files, or its branch."""

    landing: str
    children: list[str]
    commit: str = ""
    """On a branch, the commit that reverts it."""


@dataclass(frozen=True)
class Discarded(Entry):
    """A child's unmerged work was dropped."""

    child: str
    by: Literal["user", "escalation", "migration"]
    """A migration drops the versions that an old release's record no longer holds."""


@dataclass(frozen=True)
class Pruned(Entry):
    """A repository's store was removed, so its earlier work cannot be undone or merged again."""

    repository: str


_KINDS: dict[str, type[Entry]] = {
    "saved": Saved,
    "based": Based,
    "tested": Tested,
    "concluded": Concluded,
    "sent_back": SentBack,
    "refused": Refused,
    "held": Held,
    "cleared": Cleared,
    "accepted": Accepted,
    "rejected": Rejected,
    "rechecked": Rechecked,
    "landed": Landed,
    "postponed": Postponed,
    "delivered": Delivered,
    "taken_back": TakenBack,
    "discarded": Discarded,
    "pruned": Pruned,
}
_NAMES = {kind: name for name, kind in _KINDS.items()}


def encode(entry: Entry) -> str:
    # Not orjson, which refuses a file name that is not UTF-8.
    return json.dumps({"type": _NAMES[type(entry)], **vars(entry)}, default=_fields_of)


def _fields_of(part: Work | Commit) -> dict[str, Any]:
    return {name: getattr(part, name) for name in part.__slots__}


def decode(line: bytes) -> Entry | None:
    """The entry on a line, or None if a crash cut it short or it is damaged."""
    try:
        fields = json.loads(line)
        kind = _KINDS[fields.pop("type")]
        if kind is Saved:
            fields["work"] = Work(**fields["work"])
            fields["built_on"] = [Work(**work) for work in fields["built_on"]]
        elif kind is Landed:
            fields["works"] = [Work(**work) for work in fields["works"]]
            fields["commits"] = [Commit(**commit) for commit in fields["commits"]]
        return kind(**fields)
    except (ValueError, LookupError, TypeError, AttributeError):
        return None
