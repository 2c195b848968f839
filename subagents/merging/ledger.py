"""A session's ledger: the append-only file that says what became of its children's work.

It is the only record of that. Every status, result line and list is derived from it, in
`standing.py`. Transcripts say what agents did, and the ledger says what was merged.

It is apart from the transcript because other processes append to it too: `prune`, and whichever
process finishes a merge that a crash cut off. So it is always read back from the file.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote, unquote
from weakref import WeakValueDictionary

import anyio

from coordinator import StorageError
from coordinator.disk import append_line
from subagents.checks.holds import Hold
from subagents.merging.entries import Cleared, Concluded, Entry, Held, decode, encode
from subagents.merging.standing import Standing
from subagents.state.roster import Roster

if TYPE_CHECKING:
    from coordinator.vcs.writer import Receipt

_FOLDER = "ledgers"


def ledger_path(home: Path, session: str) -> Path:
    return home / _FOLDER / f"{quote(session, safe='')}.jsonl"


class Ledger(Standing):
    def __init__(self, home: Path, session: str) -> None:
        """`session` is the ID of the session that started the children."""
        super().__init__()
        self.session = session
        self.path = ledger_path(home, session)
        self.on_change: list[Callable[[Collection[str]], None]] = []
        """Each is told the children whose state may have changed."""
        self._bytes_read = 0
        self._damaged_lines = 0
        self.refresh()

    @property
    def damage(self) -> str | None:
        """A warning, if any line could not be read."""
        if not self._damaged_lines:
            return None
        return (
            f"{self.path} is damaged or was cut off by a crash, so {self._damaged_lines:,} of its "
            "lines cannot be read. Some work may be missing, or be shown as merged or unmerged "
            "when it is not"
        )

    def refresh(self) -> None:
        """Take in what has been appended since the last time, by any process."""
        changed: dict[str, None] = {}
        try:
            with suppress(FileNotFoundError), self.path.open("rb") as file:
                file.seek(self._bytes_read)
                for line in file:
                    if not line.endswith(b"\n"):  # it is still being written, or was cut off
                        break
                    self._bytes_read += len(line)
                    entry = decode(line)
                    if entry:
                        changed.update(dict.fromkeys(self.take(entry)))
                    elif line.strip():
                        self._damaged_lines += 1
        except OSError as error:
            raise StorageError(f"Cannot read {self.path}: {error.strerror}") from error
        if changed:
            for listener in self.on_change:
                listener(changed)

    async def append(self, *entries: Entry, sync: bool = True) -> None:
        """Save the entries and take them in. With `sync`, they survive a power cut."""
        if not entries:
            return
        lines = "\n".join(map(encode, entries)).encode()
        try:
            await anyio.to_thread.run_sync(lambda: append_line(self.path, lines, sync=sync))
        except OSError as error:
            raise StorageError(f"Cannot save {self.path}: {error.strerror}") from error
        self.refresh()

    async def forget_verdicts(self) -> None:
        """Note that a command has ended, so that the next one runs its checks afresh."""
        if self._tests:
            await self.append(Concluded())

    async def set_holds(self, child: str, holds: Sequence[Hold]) -> None:
        """Save why a child's work is held, in place of any earlier reasons."""
        cleared = [Cleared(child)] if self.held.of(child) else []
        await self.append(*cleared, *(Held(child, *hold) for hold in holds))

    def receipt(self, *entries: Entry, needs_all: bool = True) -> "Receipt":
        """Have the writer of the user's files append these entries, as part of its write."""
        from coordinator.vcs.writer import Receipt

        return Receipt(self.path, "\n".join(map(encode, entries)), needs_all, self.refresh)

    def name_of(self, entry: Entry) -> str:
        """How a checkpoint names an entry that it covers. `Ledgers.find` reads this."""
        return f"{self.session}/{entry.id}"

    def show_in(self, roster: Roster) -> None:
        """Give the roster's children their merge states, now and whenever those change."""

        def show(children: Collection[str]) -> None:
            roster.set_holds({child: self.held.of(child) for child in children})
            roster.set_merge_states({child: self.state_of(child) for child in children})

        show([*self.children, *self.held.children])
        self.on_change.append(show)


class Ledgers:
    """The ledgers of one home. Each is read once, and kept for as long as something uses it."""

    def __init__(self, home: Path) -> None:
        self._home = home
        self._open: WeakValueDictionary[str, Ledger] = WeakValueDictionary()

    def of(self, session: str) -> Ledger:
        ledger = self._open.get(session)
        if ledger is None:
            ledger = self._open[session] = Ledger(self._home, session)
        else:
            ledger.refresh()
        return ledger

    def find(self, name: str) -> tuple[Ledger, Entry | None]:
        """The ledger and the entry that a checkpoint names."""
        session, _, id = name.rpartition("/")
        ledger = self.of(session)
        return ledger, ledger.entry(id)

    def __iter__(self) -> Iterator[Ledger]:
        for path in sorted((self._home / _FOLDER).glob("*.jsonl")):
            yield self.of(unquote(path.stem))
