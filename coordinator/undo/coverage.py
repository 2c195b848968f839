"""Which folder a checkpoint covers, and which of the folders in it are left out."""

import os
import stat
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from coordinator.generated import is_generated

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

_EXCLUDE = ".git/info/exclude"
_LONGEST_RULES = 1 << 20


def covered_folder(cwd: Path, user_home: Path) -> Path:
    """The top of the repository, since `git reset --hard` in a subfolder reaches all of it."""
    for top in (cwd, *cwd.parents):
        if user_home.is_relative_to(top):
            break
        if os.path.isfile(top / ".git") or os.path.exists(top / ".git/HEAD"):
            rules, folder = IgnoreRules(str(top), {}), ""
            for part in cwd.relative_to(top).parts:
                rules.refresh(folder, by_user=True)
                if rules.leaves_out(folder + part):
                    return cwd
                folder += f"{part}/"
            return top
    return cwd


class IgnoreRules:
    """The ignore rules as the user last left them.

    An agent's edits to a `.gitignore` do not count, so they cannot hide files from `/undo`.
    """

    def __init__(self, top: str, files: dict[str, tuple[str, str]]) -> None:
        self._top = top
        self.files = files
        """By folder: the rules in force, and the text that was last seen."""

    def refresh(self, folder: str, *, by_user: bool, present: bool = True) -> bool:
        """Read a folder's rules again, and return whether the rules in force changed.

        `folder` is empty or ends in a slash.
        """
        text = self._read(f"{folder}.gitignore") if present else ""
        if not folder:
            text = f"{self.read_exclude()}\n{text}".strip("\n")
        in_force, seen = self.files.get(folder, ("", ""))
        if text == seen:
            return False
        self.files[folder] = text if by_user else in_force, text
        return by_user

    def read_exclude(self) -> str:
        return self._read(_EXCLUDE)

    def leaves_out(self, folder: str) -> bool:
        return is_generated(Path(self._top, folder)) or self.ignores(folder, "/")

    def ignores(self, path: str, suffix: str = "") -> bool:
        parts = path.split("/")
        for depth in reversed(range(len(parts))):
            folder = "".join(f"{part}/" for part in parts[:depth])
            if text := self.files.get(folder, ("", ""))[0]:
                spec = _compiled(text, for_folders=bool(suffix))
                verdict = spec.check_file(path[len(folder) :] + suffix).include
                if verdict is not None:
                    return verdict
            if folder and os.path.lexists(f"{self._top}/{folder}.git"):
                break  # a nested repository has its own rules
        return False

    def _read(self, name: str) -> str:
        with suppress(OSError):
            if stat.S_ISREG(os.lstat(path := f"{self._top}/{name}").st_mode):
                with open(path, "rb") as file:
                    return os.fsdecode(file.read(_LONGEST_RULES)).removeprefix("\ufeff")
        return ""


@lru_cache(256)
def _compiled(text: str, *, for_folders: bool) -> "GitIgnoreSpec":
    from pathspec import GitIgnoreSpec

    lines = []
    for line in text.splitlines():
        # To pathspec, `logs/**` also matches `logs/`, and would hide the file of `!logs/keep`.
        line = f"{line}/*" if for_folders and line.endswith("/**") else line
        with suppress(ValueError):  # git skips a bad pattern too
            GitIgnoreSpec.from_lines([line])
            lines.append(line)
    return GitIgnoreSpec.from_lines(lines)
