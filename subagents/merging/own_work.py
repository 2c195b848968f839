"""Finds the changes that would delete or revert uncommitted work of the user's own."""

import json
from collections import Counter
from collections.abc import Sequence
from difflib import SequenceMatcher, get_close_matches

import anyio

from coordinator.disk import read_if_there, replace_file
from coordinator.vcs.changes import Change
from subagents.merging.repository import Repository

_LARGEST_COMPARED = 1 << 20
_MOST_COMPARED = 50


class OwnWork:
    """Tells the user's own uncommitted edits apart from what earlier merges wrote.

    Both are uncommitted. So for each file that a merge wrote, this remembers the merged version and
    the user's version before it.
    """

    def __init__(self, repository: Repository, committed: dict[str, str]) -> None:
        self._repository = repository
        self._committed = committed
        self._path = repository.storage.store.folder / "merged.json"
        self._merged: dict[str, list[str | None]] = json.loads(read_if_there(self._path) or "{}")

    @staticmethod
    async def at_head(repository: Repository) -> "OwnWork":
        return OwnWork(repository, await repository.committed(await repository.head()))

    def _own(self, change: Change) -> str | None:
        """The user's uncommitted version: a blob, or empty if they deleted the file."""
        present = "" if change.adds else change.old.blob
        if present == self._committed.get(change.path, ""):
            return None
        written, own = self._merged.get(change.path, (None, None))
        return own if written == present else present

    def note(self, changes: Sequence[Change]) -> None:
        """These changes are merged."""
        for change in changes:
            self._merged[change.path] = [_result(change), self._own(change)]

    def save(self) -> None:
        live = {p: both for p, both in self._merged.items() if both[0] != self._committed.get(p)}
        replace_file(self._path, json.dumps(live).encode())

    async def at_risk(self, changes: Sequence[Change]) -> list[str]:
        added = [change.new.blob for change in changes if change.adds]
        return [change.path for change in changes if await self._harms(change, added)]

    async def _harms(self, change: Change, added: list[str]) -> bool:
        own, committed = self._own(change), self._committed.get(change.path, "")
        if own is None or own == committed or own == _result(change):
            return False
        if not own:
            return _result(change) == committed
        if change.deletes and change.old.blob in added:
            return False
        read = self._repository.read_blob
        old, mine = await read(committed), await read(own)
        if committed and old.splitlines() == mine.splitlines():  # git converts its line ends
            return False
        # A deleted file may live on under another name.
        for blob in added[:_MOST_COMPARED] if change.deletes else [change.new.blob]:
            new = await read(blob)
            moved = not change.deletes or _shares_most_lines(mine, new)
            if moved and not await anyio.to_thread.run_sync(reverts, old, mine, new):
                return False
        return True


def _result(change: Change) -> str:
    return "" if change.deletes else change.new.blob


def _shares_most_lines(old: bytes, new: bytes) -> bool:
    lines = Counter(old.splitlines())
    return 2 * (lines & Counter(new.splitlines())).total() > lines.total()


def reverts(committed: bytes, own: bytes, new: bytes) -> bool:
    """Whether `new` takes back any one of the edits that lead from `committed` to `own`."""
    if b"\0" in own or max(len(committed), len(own)) > _LARGEST_COMPARED:
        return new in (committed, b"")
    before, mine, after = (_lines(text) for text in (committed, own, new))
    lost, gained = Counter(mine) - Counter(after), Counter(after) - Counter(mine)
    for kind, start, end, first, last in SequenceMatcher(None, before, mine).get_opcodes():
        removed, written = before[start:end], mine[first:last]
        if kind == "equal" or Counter(written) - lost or Counter(removed) - gained:
            continue
        # A new line that comes back reworded was edited, and not taken back.
        others = [line for line in gained if line not in before]
        if removed or not any(get_close_matches(w, others, 1) for w in written[:_MOST_COMPARED]):
            return True
    return False


def _lines(text: bytes) -> list[str]:
    return [line for line in map(str.strip, text.decode("latin-1").split("\n")) if line]
