"""The repositories, copies and cluster that the isolated children of one host share."""

import shutil
from pathlib import Path
from typing import TYPE_CHECKING

import anyio

from coordinator import Host, UsageError
from coordinator.text import counted
from coordinator.undo.coverage import covered_folder
from subagents.copies import cache
from subagents.copies.overlay.mounts import best_way
from subagents.copies.ways import Notices, Way
from subagents.isolation.lifecycle import Copies
from subagents.merging.approvals import Approvals
from subagents.merging.repository import Repository, top_of
from subagents.merging.results import STORAGE_FOLDER
from subagents.settings import SubagentSettings
from subagents.state.spec import IsolationKind

if TYPE_CHECKING:
    from subagents.copies.cluster.workspace import ClusterBackend


class Projects:
    def __init__(self, host: Host, settings: SubagentSettings) -> None:
        self._host = host
        self._settings = settings
        self._repositories: dict[Path, Repository] = {}
        self._copies: dict[tuple[Path, Path], Copies] = {}
        self._ways: dict[Path, Way] = {}
        self._backend: ClusterBackend | None = None
        self._opening = anyio.Lock()
        host.on_close(self._close)

    def check(self, folder: str, kind: IsolationKind) -> None:
        if not shutil.which("git", path=self._host.options.env.get("PATH")):
            raise UsageError("Isolation needs git, which is not on the PATH")
        top_of(Path(folder).resolve())
        if kind == "cluster":
            from subagents.copies.cluster.connection import check_settings

            check_settings(self._settings.cluster)

    def covers(self, root: str) -> bool:
        """Whether the repository around `root` is its project, and does not ignore it.

        One that holds the user's whole home, as for dotfiles, is not.
        """
        folder = Path(root).resolve()
        top, user_home = top_of(folder), self._host.options.user_home
        return not user_home.is_relative_to(top) and covered_folder(folder, user_home) == top

    async def copies(self, root: str) -> Copies:
        """Those of the children whose owner works in `root`."""
        host, folder = self._host, Path(root).resolve()
        top = top_of(folder)
        async with self._opening:
            if top not in self._repositories:
                repository = Repository(host, top)
                await repository.open()
                self._repositories[top] = repository
                self._ways[top] = self._way_for(repository)
        if (top, folder) not in self._copies:
            repository = self._repositories[top]
            approvals = Approvals(host, repository, folder)
            self._copies[top, folder] = Copies(
                self._settings, repository, folder, approvals, self._ways[top], self._cluster
            )
        return self._copies[top, folder]

    def _way_for(self, repository: Repository) -> Way:
        storage, size = repository.storage, self._settings.max_active
        host = self._host
        notices = Notices(lambda text: host.ui.notify(text), host.warn)
        folder = storage.pool_folder
        return best_way(host.machine, storage.store, folder, size, storage.adopt, notices)

    def _cluster(self) -> "ClusterBackend":
        if not self._backend:
            from subagents.copies.cluster.workspace import ClusterBackend

            self._backend = ClusterBackend(self._host, self._settings)
        return self._backend

    async def _close(self) -> None:
        for copies in self._copies.values():
            await copies.close()
        cache_limit = int(self._settings.copy_cache_gigabytes * 10**9)
        for way in self._ways.values():
            await way.close(keep=cache_limit > 0)
        if self._backend:
            await self._backend.close()
        for repository in self._repositories.values():
            await repository.close()
        if self._repositories:
            await cache.trim(self._host.home / STORAGE_FOLDER, cache_limit)
        if self._host.options.save_sessions:
            return
        if left := sum(copies.count_unmerged() for copies in self._copies.values()):
            self._host.warn(
                f"The work of {counted(left, 'subagent')} is not merged; "
                "`subagents prune` shows where it is kept"
            )
