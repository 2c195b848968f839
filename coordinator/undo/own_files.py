"""The files that this process itself writes while calls run.

They do not count as agents' changes.
"""

import os
import re
from pathlib import Path

from coordinator.files import is_temporary
from coordinator.transcript.store import folder_of

_IN_SESSION_FOLDER = r"[0-9a-f-]{36}([./]|$)|scratch($|/[0-9a-f]{8}\.)"


class OwnFiles:
    def __init__(self) -> None:
        self._files: set[str] = set()
        self._folders: dict[Path, str] = {}

    def add(self, path: Path) -> None:
        self._files.add(os.path.realpath(path))

    def add_session(self, path: Path) -> None:
        if path not in self._folders:
            self.add(path)
            self.add(folder_of(path))
            self._folders[path] = f"{os.path.realpath(folder_of(path))}/"

    def __contains__(self, real: str) -> bool:
        if real in self._files or is_temporary(real):
            return True
        # A session's folder may hold files of the user's as well.
        names = (real[len(f) :] for f in self._folders.values() if real.startswith(f))
        return any(re.match(_IN_SESSION_FOLDER, name) for name in names)
