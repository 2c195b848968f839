"""Asks git about a repository that may be broken, without using that repository's settings."""

import tempfile
from collections.abc import Collection
from pathlib import Path

from coordinator.disk import read_if_there
from coordinator.vcs.git import CommandRunner, Git, GitError, init_git_folder


class GitProbe:
    """Runs git in an empty repository in `scratch`, which borrows the real repository's objects."""

    def __init__(self, runner: CommandRunner, scratch: Path) -> None:
        self._runner = runner
        self._scratch = scratch

    async def missing(self, folder: str, values: Collection[str]) -> set[str]:
        """The ref values that point to an object which is missing from the common folder."""
        ids = _object_ids(values)
        if not ids:
            return set()
        answer = await self._ask(folder, ids, "cat-file", "--batch-check=%(objectname)")
        return ids - set((answer or "").splitlines())

    async def is_complete(self, folder: str, values: Collection[str]) -> bool:
        """Whether every commit, tree and file that is reachable from these ref values exists."""
        ids = _object_ids(values)
        is_partial_clone = any(Path(folder, "objects/pack").glob("*.promisor"))
        if not ids or is_partial_clone:
            return True
        answer = await self._ask(folder, ids, "rev-list", "--objects", "--quiet", "--stdin")
        return answer is not None

    async def can_read_config(self, folder: str) -> bool:
        answer = await self._ask(folder, (), "config", "--list", "--file", f"{folder}/config")
        return answer is not None

    async def _ask(self, folder: str, ids: Collection[str], *arguments: str) -> str | None:
        """git's output, or None if it failed."""
        hashing = "sha256" if any(len(each) == 64 for each in ids) else "sha1"
        shallow = read_if_there(Path(folder, "shallow"))
        with tempfile.TemporaryDirectory(dir=self._scratch) as name:
            ours = Path(name)
            init_git_folder(ours, hashing, borrow=[Path(folder, "objects")], shallow=shallow)
            git = Git.of_ours(self._runner, ours, ours, ours / "index", {})
            try:
                output = await git(*arguments, stdin="".join(f"{i}\n" for i in ids).encode())
            except GitError:
                return None
        return output.decode(errors="replace")


def _object_ids(values: Collection[str]) -> set[str]:
    return {value for value in values if not value.startswith("ref: ")}
