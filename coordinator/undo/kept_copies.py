"""Keeps plain copies of the files that an `/undo` removes or overwrites.

If the user saves a file while a command runs, the edit looks like the command's own work, so
`/undo` takes it back. These copies make sure that such an edit is never lost. They are ordinary
files, which any program can read.
"""

import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

from coordinator.disk import remove
from coordinator.files import make_private_folder


class KeptCopies:
    """The copies made by one `/undo`. Their folder is created when the first file is kept."""

    def __init__(self, all_copies: Path, top: Path) -> None:
        self._top = top
        self.folder = all_copies / f"{time.strftime('%Y-%m-%d-%H%M%S')}-{os.urandom(2).hex()}"

    def keep(self, path: Path) -> None:
        """Copy a file that is about to be removed, or replaced by a rename."""
        if path.is_relative_to(self._top):
            copy = self.folder / path.relative_to(self._top)
        else:  # the git folder of a linked worktree
            copy = self.folder / "outside" / path.relative_to(path.anchor)
        make_private_folder(copy.parent)
        if os.path.lexists(copy):
            return
        try:
            os.link(path, copy, follow_symlinks=False)
        except OSError:  # the home may be on another file system
            shutil.copy2(path, copy, follow_symlinks=False)


def prune_kept_copies(all_copies: Path, oldest: float, most_bytes: int) -> None:
    """Remove the copies from before `oldest`, and the earliest ones past `most_bytes`.

    Those of the latest `/undo` are never removed for their size.
    """
    total = 0
    for number, folder in enumerate(sorted(all_copies.glob("*"), reverse=True)):
        with suppress(FileNotFoundError):  # another process was quicker
            total += sum(path.lstat().st_size for path in folder.rglob("*"))
            if folder.stat().st_mtime < oldest or (number > 0 and total > most_bytes):
                remove(folder)
