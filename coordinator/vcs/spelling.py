"""Tells how the names in a path are spelled on disk.

On macOS `Button.txt` and `button.txt` lead to the same file, and so do the two Unicode forms of an
accented name. `lstat` then finds a file by the name that it had before a rename. Only its folder's
listing tells which name it has now.
"""

import os
import unicodedata
from pathlib import Path


def folded(path: str) -> str:
    """A text that is the same for all spellings of a path."""
    return unicodedata.normalize("NFD", path).casefold()


def ignores_case(top: Path) -> bool:
    """Whether the file system ignores case in this folder, which must hold a `.git`."""
    return os.path.lexists(top / ".GIT")


class Spelling:
    """Looks up how paths under `top` are spelled on disk.

    It lists each folder only once, so make a new instance after the files change.
    """

    def __init__(self, top: str | Path) -> None:
        self._top = top
        self._listings: dict[str, set[str]] = {}
        self._on_disk = {"": ""}

    def on_disk(self, path: str) -> str:
        """The path with each part that exists spelled as it is on disk. Other parts stay."""
        if path not in self._on_disk:
            folder, _, name = path.rpartition("/")
            folder = self.on_disk(folder)
            self._on_disk[path] = os.path.join(folder, self._name_in(folder, name))
        return self._on_disk[path]

    def is_exact(self, path: str) -> bool:
        """False if the path leads to or through something that is spelled in another way."""
        return self.on_disk(path) == path

    def _name_in(self, folder: str, name: str) -> str:
        names = self._listing(folder)
        if name in names or not os.path.lexists(os.path.join(self._top, folder, name)):
            return name
        wanted = folded(name)
        return next((other for other in names if folded(other) == wanted), name)

    def _listing(self, folder: str) -> set[str]:
        if folder not in self._listings:
            try:
                self._listings[folder] = set(os.listdir(os.path.join(self._top, folder)))
            except OSError:
                self._listings[folder] = set()
        return self._listings[folder]
