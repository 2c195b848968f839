"""What each merge brought into the user's files, so that any part of it can be taken back."""

import json
from collections.abc import Collection
from dataclasses import asdict, dataclass, field

import anyio

from coordinator import Json
from coordinator.disk import save_file
from subagents.isolation.repository import Repository
from subagents.isolation.storage import CopyRecord, Work


@dataclass(slots=True)
class PastMerge:
    time: float
    command: str
    """The same for the merges of one command, which makes another for each child it sends back."""
    before: str
    after: str
    work: list[Work]
    modes: dict[str, int]
    """Of the files and folders that it removed or gave another mode. git keeps only one bit."""
    undone: dict[str, str] = field(default_factory=dict)
    """The children that were taken back. Where `/undo` did that, the value names its prompt."""

    @staticmethod
    def parse(data: Json) -> "PastMerge":
        return PastMerge(**{**data, "work": [Work(**work) for work in data["work"]]})

    @property
    def standing(self) -> list[Work]:
        return [work for work in self.work if work.child not in self.undone]


class MergeHistory:
    """It lies in the store, and goes with it. Every method needs the storage's lock."""

    def __init__(self, repository: Repository) -> None:
        self._repository = repository
        self._storage = repository.storage
        self._folder = repository.storage.store.folder / "merges"

    def of(self, children: Collection[str]) -> list[PastMerge]:
        """The merges that brought work of these children, the newest first."""
        merges = (PastMerge.parse(json.loads(p.read_bytes())) for p in self._folder.glob("*.json"))
        theirs = (m for m in merges if any(work.child in children for work in m.work))
        return sorted(theirs, key=lambda merge: -merge.time)

    async def save(self, merge: PastMerge) -> None:
        path, data = self._folder / f"{merge.time:.6f}.json", json.dumps(asdict(merge)).encode()
        await anyio.to_thread.run_sync(save_file, path, data)

    async def reopen(self, work: Work, session: str) -> None:
        """Make it unmerged again. Its child may have done more since, on top of it."""
        storage, top = self._storage, str(self._repository.top)
        async with storage.copy_lock(work.child):
            record = storage.read(work.child)
            if record and (record.base_tree, record.tree) == (work.base, work.tree):
                record.undo, record.conflicts = None, False
            elif not record or not record.unmerged:
                head = await self._repository.head()
                record = CopyRecord(
                    work.child, work.label, top, session, head, work.base, work.tree
                )
            elif work not in record.after:
                record.after.insert(0, work)
            await storage.write(record)
            await storage.write_patch(record)
