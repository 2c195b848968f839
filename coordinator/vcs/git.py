"""Runs git with nothing but our own configuration, and lays out repositories for it."""

import os
import shutil
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from coordinator.disk import read_if_there, replace_file
from coordinator.errors import FREE_SPACE, CoordinatorError
from coordinator.text import one_line
from coordinator.vcs.repository import checked_out, loose_commit

_TIMEOUT = 600
_NEARLY_FULL = 1 << 20
_AS_THEY_ARE = b"* -text !eol -filter -ident -working-tree-encoding !conflict-marker-size\n"
"""Outranks any `.gitattributes`: no bytes are converted, no filter runs, and markers are usual."""
_OURS_ALONE = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_ATTR_NOSYSTEM": "1",
    "GIT_LITERAL_PATHSPECS": "1",
    "GIT_AUTHOR_NAME": "coordinator",
    "GIT_AUTHOR_EMAIL": "coordinator@localhost",
    "GIT_COMMITTER_NAME": "coordinator",
    "GIT_COMMITTER_EMAIL": "coordinator@localhost",
}


class GitError(CoordinatorError):
    """git is missing, too old, or failed."""


class CommandRunner(Protocol):
    async def run(
        self,
        argv: Sequence[str],
        *,
        stdin: bytes = ...,
        env: Mapping[str, str] | None = ...,
        timeout: float | None = ...,
    ) -> tuple[int, bytes, bytes]: ...


@dataclass(frozen=True, slots=True)
class Git:
    runner: CommandRunner
    files: Path
    env: Mapping[str, str]
    settings: Mapping[str, str]

    @staticmethod
    def of_ours(
        runner: CommandRunner, folder: Path, files: Path, index: Path, settings: Mapping[str, str]
    ) -> "Git":
        """git on a repository that only we write, whatever `.git` lies among `files`."""
        places = {
            "GIT_DIR": folder,
            "GIT_COMMON_DIR": folder,
            "GIT_OBJECT_DIRECTORY": folder / "objects",
            "GIT_WORK_TREE": files,
            "GIT_INDEX_FILE": index,
        }
        settings = {
            **settings,
            "core.attributesFile": os.devnull,
            "core.quotePath": "false",
            "merge.directoryRenames": "false",
        }
        env = _OURS_ALONE | {name: str(path) for name, path in places.items()}
        return Git(runner, files, env, settings)

    async def attempt(
        self, *arguments: str, stdin: bytes = b"", allow: Sequence[int] = (1,)
    ) -> tuple[bool, bytes]:
        """Whether it succeeded, and its output. An exit code outside `allow` raises."""
        settings = [part for k, v in self.settings.items() for part in ("-c", f"{k}={v}")]
        argv = ["git", "-C", str(self.files), *settings, *arguments]
        code, out, err = await self.runner.run(argv, stdin=stdin, env=self.env, timeout=_TIMEOUT)
        if code and code not in allow:
            cause = one_line(err[-2000:].decode(errors="replace"), 500) or f"exit code {code}"
            if "No space left" in cause or self._is_disk_full():
                cause += f". The disk is full. {FREE_SPACE}"
            raise GitError(f"git {arguments[0]} failed in {self.files}: {cause}")
        return code == 0, out

    def _is_disk_full(self) -> bool:
        """git often says no more than "unable to write file"."""
        with suppress(OSError):
            folders = (self.files, self.env.get("GIT_DIR", self.files))
            return any(shutil.disk_usage(folder).free < _NEARLY_FULL for folder in folders)
        return False

    async def __call__(self, *arguments: str, stdin: bytes = b"") -> bytes:
        return (await self.attempt(*arguments, stdin=stdin, allow=()))[1]

    async def line(self, *arguments: str) -> str:
        return os.fsdecode(await self(*arguments)).removesuffix("\n")

    async def paths(self, *arguments: str) -> list[str]:
        return split(await self(*arguments))


async def commit_at(git: Git, ref: str) -> str:
    """The commit that HEAD or a branch points to in the repository at `git.files`; or empty."""
    commit = loose_commit(git.files, ref)
    if commit:
        return commit
    return (await git.attempt("rev-parse", "-q", "--verify", ref))[1].decode().strip()


async def head_ref(git: Git) -> str:
    """The full name of HEAD's branch in the repository at `git.files`; empty if it is detached."""
    if loose_commit(git.files, "HEAD"):
        branch = checked_out(git.files).branch
        return f"refs/heads/{branch}" if branch else ""
    return os.fsdecode((await git.attempt("symbolic-ref", "-q", "HEAD"))[1]).strip()


def split(output: bytes) -> list[str]:
    return os.fsdecode(output).split("\0")[:-1]


def joined(records: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{record}\0" for record in records))


def init_git_folder(
    folder: Path, hashing: str, *, borrow: Sequence[Path] = (), shallow: bytes, head: str = ""
) -> None:
    """Make or refresh a git folder. It may borrow objects, as `git clone --shared` does."""
    for name in ("objects/info", "objects/pack", "refs/heads"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    config = (
        f"[core]\nrepositoryformatversion = {int(hashing != 'sha1')}\nautocrlf = false\n"
        f"ignorecase = {str((folder / 'REFS').exists()).lower()}\nlogallrefupdates = true\n"
    ) + ("" if hashing == "sha1" else f"[extensions]\nobjectformat = {hashing}\n")
    contents = {
        "config": config.encode(),
        "info/attributes": _AS_THEY_ARE,
        "objects/info/alternates": os.fsencode("".join(f"{path}\n" for path in borrow)),
        "shallow": shallow,
        "HEAD": f"{head or 'ref: refs/heads/none'}\n".encode(),
    }
    for name, data in contents.items():
        if not data:
            (folder / name).unlink(missing_ok=True)
        elif read_if_there(folder / name) != data:
            replace_file(folder / name, data)
