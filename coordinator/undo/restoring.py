"""Puts saved versions of files back, for `/undo` and `/redo`.

A file that is already right is skipped, so running it again finishes what failed the first time.
"""

import stat
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from coordinator.undo.scanner import Scanner
from coordinator.vcs.store import UNSAVED, Change, Store
from coordinator.vcs.writer import Receipt, Write, Writer


@dataclass(slots=True)
class Restored:
    written: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    edited: list[str] = field(default_factory=list)
    """Left alone, since someone changed them later."""
    interleaved: list[str] = field(default_factory=list)
    """Taken back only as far as someone's edit between two calls."""
    unsaved: list[str] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)
    """Each with its cause."""
    git: list[str] = field(default_factory=list)
    """How git's own data has moved since, which stays so."""
    finished: bool = True
    """If not, the next try takes up the same changes."""


async def restore(
    writer: Writer,
    scanner: Scanner,
    store: Store,
    changes: Sequence[Change],
    author: str,
    what: str,
    receipts_for: Callable[[frozenset[str]], Sequence[Receipt]],
) -> Restored:
    """Make each change whose file is still as it starts from.

    `receipts_for` is told the paths that will be skipped, before any file is written.
    """
    result, wanted = Restored(), []
    await scanner.look([change.path for change in changes])
    for change in sorted(changes):
        present = scanner.version(change.path)
        if present == change.new:
            continue
        # Removing what has no saved copy could lose it: it may be a large file that was renamed.
        if change.new.blob.startswith(UNSAVED) or change.old.blob.startswith(UNSAVED):
            result.unsaved.append(_name(change))
        elif present == change.old:
            wanted.append(change)
        elif not (present.is_folder and change.new.is_folder):
            result.edited.append(_name(change))

    permissions = {
        change.path: stat.S_IMODE(int(change.new.mode, 8))
        for change in wanted
        if not change.deletes
    }
    receipts = receipts_for(frozenset([*result.unsaved, *result.edited]))
    outcome = await writer.write_each(Write(author, store, wanted, permissions, receipts, what))

    for change in outcome.written:
        names = result.removed if change.deletes else result.written
        names.append(_name(change))
    result.edited += map(_name, outcome.edited)
    for change, error in outcome.failed.items():
        result.failed.append(f"{_name(change)} ({error.strerror})")
    return result


def _name(change: Change) -> str:
    return f"{change.path}/" if change.is_folder else change.path
