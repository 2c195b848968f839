"""Puts saved versions of files back, for `/undo` and `/redo`.

A file that is already right is skipped, so running it again finishes what failed the first time.
"""

import stat
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import anyio

from coordinator.errors import cause_of
from coordinator.text import counted, one_line
from coordinator.undo.git_repair import GitRepair, Repaired
from coordinator.undo.ignored_data import BackedUpVersions
from coordinator.undo.journal import PromptChanges
from coordinator.undo.kept_copies import KeptCopies
from coordinator.undo.storage import CheckpointStorage, kept_copies_folder, prune_copies
from coordinator.undo.wording import listed, shown
from coordinator.vcs.changes import NOTHING, UNSAVED, Change
from coordinator.vcs.paths import look_at, version_at
from coordinator.vcs.writer import Receipt, Write, Writer


@dataclass(slots=True)
class Restored:
    written: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    edited: list[str] = field(default_factory=list)
    """Left alone, since someone changed them later."""
    interleaved: list[str] = field(default_factory=list)
    """The files that were only partly restored, since someone edited them between two calls."""
    written_in_place: list[str] = field(default_factory=list)
    """The files restored from a hard link whose content was overwritten before the deletion."""
    unsaved: list[str] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)
    """The files that could not be restored, each with the cause."""
    git: list[str] = field(default_factory=list)
    """How git's own state has changed since the prompt. That is not undone."""
    repaired: Repaired = field(default_factory=Repaired)
    copies: Path | None = None
    """The folder with plain copies of what was removed or overwritten."""
    finished: bool = True
    """If False, the next `/undo` or `/redo` tries the same changes again."""


class Restorer:
    """Restores the files for one `/undo` or `/redo`. `author` is the ID of its session."""

    def __init__(
        self, home: Path, top: Path, storage: CheckpointStorage, writer: Writer, author: str
    ) -> None:
        self._home = home
        self._top = top
        self._storage = storage
        self._writer = writer
        self._author = author
        self._backed_up = BackedUpVersions(storage.data_backups, storage.store)
        self._kept = KeptCopies(kept_copies_folder(home), top)
        self._result = Restored()

    async def restore(
        self,
        step: PromptChanges,
        receipts_for: Callable[[frozenset[str]], Sequence[Receipt]],
        *,
        back: bool,
    ) -> Restored:
        """Undo or redo each change, unless its file has been edited since.

        `receipts_for` is told the paths that will be skipped, before any file is written.
        """
        result, storage = self._result, self._storage
        changes = [each.reversed() if back else each for each in step.changes.values()]
        wanted = await anyio.to_thread.run_sync(self._select, changes)
        await self._backed_up.add_to_store(change.new for change in wanted)
        if back:
            await anyio.to_thread.run_sync(self._keep_copies, wanted, step.by_commands)
        receipts = receipts_for(frozenset([*result.unsaved, *result.edited]))
        await self._write(wanted, receipts, "an /undo" if back else "a /redo")
        if back:  # a /redo does not break the repository again
            for damage in step.damage:
                backups, probe = storage.git_backups, storage.probe
                await GitRepair(damage, backups, probe, self._kept, result.repaired).run()
            result.failed += result.repaired.failed
        if self._kept.folder.exists():
            result.copies = self._kept.folder
        return result

    def _select(self, changes: Sequence[Change]) -> list[Change]:
        """The changes that can be made. The others are noted in the result."""
        found, wanted = look_at(self._top, [change.path for change in changes]), []
        for recorded in sorted(changes):
            change = self._backed_up.with_contents(recorded)
            # Removing what has no copy could lose it: it may be a large file that was renamed.
            if change.new.blob.startswith(UNSAVED) or change.old.blob.startswith(UNSAVED):
                if change.path in found or not change.deletes:
                    self._result.unsaved.append(_name(change))
                continue
            present = NOTHING
            if change.path in found:
                present = version_at(self._top / change.path, found[change.path])
            if present == change.new:
                continue
            if present == change.old:
                wanted.append(change)
                if self._backed_up.was_written_in_place(recorded.new):
                    self._result.written_in_place.append(change.path)
            elif not (present.is_folder and change.new.is_folder):
                self._result.edited.append(_name(change))
        return wanted

    def _keep_copies(self, changes: Sequence[Change], by_commands: Collection[str]) -> None:
        """If this raises, no file has been changed."""
        prune_copies(self._home)
        for change in changes:
            if change.path in by_commands and not change.adds and not change.old.is_folder:
                self._kept.keep(self._top / change.path)

    async def _write(self, changes: list[Change], receipts: Sequence[Receipt], what: str) -> None:
        permissions = {
            change.path: stat.S_IMODE(int(change.new.mode, 8))
            for change in changes
            if not change.deletes
        }
        write = Write(self._author, self._storage.store, changes, permissions, receipts, what)
        outcome = await self._writer.write_each(write)
        for change in outcome.written:
            names = self._result.removed if change.deletes else self._result.written
            names.append(_name(change))
        self._result.edited += map(_name, outcome.edited)
        for change, error in outcome.failed.items():
            self._result.failed.append(f"{_name(change)} ({cause_of(error)})")


def _name(change: Change) -> str:
    return f"{change.path}/" if change.is_folder else change.path


def outcome_lines(restored: Restored, top: Path) -> list[str]:
    def from_top(paths: Sequence[str]) -> list[str]:
        return [path.removeprefix(f"{top}/") for path in paths]

    groups = {
        "Restored": restored.written,
        "Removed": restored.removed,
        "Restored only as far as an edit between two tool calls": restored.interleaved,
        "Restored, but with what was last written into it": restored.written_in_place,
        "Left alone, edited since": restored.edited,
        "Not restored, no copy was saved (generated, written in place, or too large)": (
            restored.unsaved
        ),
        "Could not be changed": from_top(restored.failed),
        "Not repaired in git, no sound copy was saved": from_top(restored.repaired.lost),
    }
    lines = [f"{title}: {listed(names)}" for title, names in groups.items() if names]
    if restored.repaired.written:
        count = counted(len(set(restored.repaired.written)), "file")
        lines.append(f"Repaired git: put back {count} of its own")
    if restored.repaired.valid_refs:
        lines.append(f"Valid refs were not moved back: {listed(restored.repaired.valid_refs)}")
    if restored.git:
        lines.append(f"Not undone in git: {one_line(shown('; '.join(restored.git)))}")
    if restored.copies:
        lines.append(f"Copies of what was removed or overwritten: {shown(str(restored.copies))}")
    return lines
