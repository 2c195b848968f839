"""Tells whether git has only brought back files that the user's own branches already had.

Switching branches changes a tracked `.claude/` or `.husky/`, and that should raise no question.
Commits that came later are another matter: the agent or a stranger may have written them.
"""

import os
from contextlib import suppress
from pathlib import Path

from coordinator.errors import CoordinatorError
from coordinator.vcs.git import CommandRunner, Git
from coordinator.vcs.paths import version_at


class OwnBranches:
    def __init__(self, runner: CommandRunner, project: str) -> None:
        self._project = project
        self._git = Git(runner, Path(project), {"GIT_LITERAL_PATHSPECS": "1"}, {})
        self._tips: list[str] | None = None

    async def remember(self) -> None:
        """Note where the local branches stand. Only the first call does anything."""
        if self._tips is not None:
            return
        self._tips = []
        if os.path.exists(f"{self._project}/.git"):
            with suppress(CoordinatorError):
                self._tips = (await self._git.line("rev-parse", "--branches", "HEAD")).split()

    async def checked_out(self, paths: list[str], commit_before: str) -> list[str]:
        """Those of the paths that are now as in the newest remembered commit that HEAD holds.

        A missing file counts only if `commit_before`, the HEAD before the command, tracked it.
        """
        if not (self._tips and commit_before):
            return []
        try:
            base = await self._git.line("merge-base", "HEAD", *self._tips)
            own, before = await self._blobs(base, paths), await self._blobs(commit_before, paths)
        except CoordinatorError:
            return []
        same = [path for path in own if _has_content(path, own[path])]
        removed = [path for path in before if path not in own and not os.path.lexists(path)]
        return same + removed

    async def _blobs(self, commit: str, paths: list[str]) -> dict[str, str]:
        """The ID of each path's content in a commit. Paths that it lacks are left out."""
        names = [os.path.relpath(path, self._project) for path in paths]
        inside = [name for name in names if not name.startswith("../")]
        blobs = {}
        if inside:
            for entry in await self._git.paths(
                "ls-tree", "-z", "--end-of-options", commit, *inside
            ):
                about, _, name = entry.partition("\t")
                blobs[f"{self._project}/{name}"] = about.split()[2]
        return blobs


def _has_content(path: str, blob: str) -> bool:
    hashing = "sha1" if len(blob) == 40 else "sha256"
    try:
        return version_at(Path(path), os.lstat(path), hashing).blob == blob
    except OSError:
        return False
