"""A version of a file as git names it, and a change from one version to another."""

import stat
from typing import NamedTuple

ABSENT = "000000"
FOLDER = "40000"
SUBMODULE = "160000"


def hashing_of(name: str) -> str:
    """The algorithm that gave a git object this name."""
    return "sha256" if len(name) == 64 else "sha1"


class Version(NamedTuple):
    mode: str
    blob: str

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(int(self.mode, 8))


NOTHING = Version(ABSENT, "")
UNSAVED = "?"
"""Starts the name of a content that the store does not hold."""


class Change(NamedTuple):
    path: str
    old: Version
    new: Version

    @property
    def adds(self) -> bool:
        return self.old.mode == ABSENT

    @property
    def deletes(self) -> bool:
        return self.new.mode == ABSENT

    @property
    def is_folder(self) -> bool:
        """Whether it makes, changes or deletes a folder."""
        return self.old.is_folder if self.deletes else self.new.is_folder

    @property
    def hashing(self) -> str:
        """The algorithm that names its contents."""
        return hashing_of(max(self.old.blob, self.new.blob, key=len))

    def reversed(self) -> "Change":
        return Change(self.path, self.new, self.old)
