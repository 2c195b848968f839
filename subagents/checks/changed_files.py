"""The files that a child changed, with their contents. The rules for holding work read these."""

import os
import stat
from typing import NamedTuple

from coordinator.vcs.changes import Change
from coordinator.vcs.store import Store

_LARGEST_READ = 100_000_000


class ChangedFile(NamedTuple):
    change: Change
    old: str
    """The text before the work. It is empty for a new file, and for one of over 100 MB."""
    new: str
    old_size: int
    new_size: int

    @property
    def path(self) -> str:
        """The file's path, relative to the top of the repository."""
        return self.change.path

    @property
    def name(self) -> str:
        return os.path.basename(self.path)

    @property
    def is_link(self) -> bool:
        """Whether it is now a symbolic link. Then `new` is the link's target."""
        return stat.S_ISLNK(int(self.change.new.mode, 8))


async def read_changes(store: Store, changes: list[Change]) -> list[ChangedFile]:
    if not changes:
        return []
    sizes = await store.sizes({version.blob for c in changes for version in (c.old, c.new)})
    contents = await store.read([blob for blob, size in sizes.items() if size <= _LARGEST_READ])
    return [
        ChangedFile(
            change,
            old=os.fsdecode(contents.get(change.old.blob, b"")),
            new=os.fsdecode(contents.get(change.new.blob, b"")),
            old_size=sizes.get(change.old.blob, 0),
            new_size=sizes.get(change.new.blob, 0),
        )
        for change in changes
    ]
