"""What tools work with: the state that all agents share, and one agent's folders and sandbox."""

import os
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import anyio

from coordinator.errors import UsageError
from coordinator.redaction import Secrets
from coordinator.tools.processes.views import View
from coordinator.tools.sandbox import git_data
from coordinator.tools.sandbox.caches import (
    holds_environment,
    hook_folders,
    lock_folders,
    package_caches,
)
from coordinator.tools.sandbox.credentials import CredentialFiles
from coordinator.tools.sandbox.denied import DeniedPaths
from coordinator.tools.sandbox.foreground import (
    ForegroundSandbox,
    places_beside_project,
    project_of,
)
from coordinator.tools.sandbox.layers import within
from coordinator.tools.sandbox.policy import MIRROR, WRAPPER, Sandbox, is_available
from coordinator.tools.sandbox.visibility import Visibility
from coordinator.tools.versions import FileTracker
from coordinator.tools.workspace import Confinement

if TYPE_CHECKING:
    from coordinator.tools.processes.client import Guardian
    from coordinator.tools.sandbox.job_caches import JobCaches
    from coordinator.tools.sandbox.nested_config import NestedConfiguration
    from coordinator.tools.sandbox.throwaway import Throwaway


@dataclass
class SharedState:
    env: Mapping[str, str]
    secrets: Secrets
    bash_timeout: float
    chosen_shell: str | None
    home: Path | None
    warn: Callable[[str], None]
    files: FileTracker = field(default_factory=FileTracker)
    denied: DeniedPaths = field(default_factory=DeniedPaths)
    _guardian: "Guardian | None" = None
    _job_caches: "JobCaches | None" = None
    _warned: set[str] = field(default_factory=set)

    def warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            self.warn(message)

    @property
    def guardian(self) -> "Guardian":
        from coordinator.tools.processes.client import Guardian

        self._guardian = self._guardian or Guardian(self.env)
        return self._guardian

    @property
    def job_caches(self) -> "JobCaches":
        from coordinator.tools.sandbox.job_caches import JobCaches

        self._job_caches = self._job_caches or JobCaches()
        return self._job_caches

    async def aclose(self) -> None:
        if "nested_configuration" in vars(self):
            self.nested_configuration.close()
        if self._guardian:
            await self._guardian.aclose()
        if self._job_caches:
            await anyio.to_thread.run_sync(self._job_caches.close)
            self._job_caches = None

    @cached_property
    def nested_configuration(self) -> "NestedConfiguration":
        from coordinator.tools.sandbox.nested_config import NestedConfiguration

        return NestedConfiguration()

    @cached_property
    def sandboxed(self) -> bool:
        return is_available()

    @cached_property
    def user_home(self) -> str:
        return self.env.get("HOME") or os.path.expanduser("~")

    @cached_property
    def real_user_home(self) -> str:
        return os.path.realpath(self.user_home)

    @cached_property
    def credentials(self) -> CredentialFiles:
        """Asked anew for each use, since the user may sign in somewhere at any time."""
        return CredentialFiles(self.env, self.real_user_home, str(self.home) if self.home else None)

    @cached_property
    def caches(self) -> list[str]:
        return package_caches(self.env)

    @cached_property
    def caches_with_environments(self) -> list[str]:
        return list(filter(holds_environment, self.caches))

    @cached_property
    def shell(self) -> str:
        if self.chosen_shell:
            return os.path.expanduser(self.chosen_shell)
        return shutil.which("bash", path=self.env.get("PATH")) or "/bin/sh"

    @cached_property
    def ripgrep(self) -> str | None:
        return shutil.which("rg", path=self.env.get("PATH"))


@dataclass
class ToolContext:
    shared: SharedState
    root: str
    scratch: Path
    confinement: Confinement | None
    view: View
    for_user: bool = False
    """Its commands are typed by the user."""
    _sandbox: Sandbox | None = None
    _throwaway: "Throwaway | None" = None
    _last_visibility: tuple[object, Visibility] | None = None

    @property
    def is_child(self) -> bool:
        return bool(self.confinement and not self.confinement.foreground)

    @cached_property
    def project(self) -> str:
        """What the foreground agent may write, with links resolved."""
        return project_of(self._resolved[0], self.shared.real_user_home)

    @cached_property
    def _resolved(self) -> tuple[str, Confinement]:
        """The root and the confinement with links resolved: once, before a command can add any."""

        def resolve(paths: Iterable[str]) -> tuple[str, ...]:
            return tuple(self.view.resolve(self._absolute(path)) for path in paths)

        given = self.confinement or Confinement()
        # What `grep` and `find` run may be installed in a project that is hidden.
        searcher = f"{os.path.dirname(__file__)}/search/searcher.py"
        hidden = resolve(given.hidden)
        ours = [self.shared.ripgrep or searcher, sys.prefix, sys.base_prefix] if hidden else []
        needed = [p for p in resolve(ours) if any(Path(h) in Path(p).parents for h in hidden)]
        return self.view.resolve(self.root), replace(
            given,
            writable=resolve(given.writable),
            readable=(*resolve(given.readable), WRAPPER, MIRROR, *needed),
            hidden=hidden,
            private_git=given.private_git and resolve([given.private_git])[0],
        )

    @property
    def sandbox(self) -> Sandbox | None:
        if self.confinement and not self._sandbox:
            shared = self.shared
            root, confinement = self._resolved
            kind, places = Sandbox, self._writable_caches(confinement)
            if confinement.foreground:
                kind, root = ForegroundSandbox, self.project
                places = [*places, *places_beside_project(shared.env, root, shared.real_user_home)]
            self._sandbox = kind(
                root,
                confinement,
                places,
                shared.real_user_home,
                os.path.realpath(shared.home) if shared.home else None,
                self._visibility,
                self.view,
            )
        return self._sandbox

    def _writable_caches(self, confinement: Confinement) -> list[str]:
        shared = self.shared
        if confinement.readonly:
            return []
        if not confinement.private_git:
            hooks = hook_folders(shared.env)
            return [path for path in shared.caches if path not in hooks]
        if confinement.fills_caches:
            users = [path for path in shared.caches if path not in shared.caches_with_environments]
        else:
            users = [path for path in lock_folders(shared.env) if path in shared.caches]
        return [*users, shared.job_caches.folder]

    @property
    def throwaway(self) -> "Throwaway | None":
        """None unless it is read-only or works in a private copy."""
        from coordinator.tools.sandbox.throwaway import Throwaway

        shared, (root, confinement) = self.shared, self._resolved
        if self._throwaway or not shared.sandboxed:
            return self._throwaway
        copy = os.path.dirname(confinement.private_git or "")
        if confinement.readonly:
            # Builds also write above the working folder, as Cargo does in a workspace's `target`.
            folders = [copy or git_data.top(root), root]
            project = next((f for f in folders if not within(shared.real_user_home, f)), "")
            self._throwaway = Throwaway(shared.caches, project=project)
        elif copy:
            seen = self.view.at(copy)
            self._throwaway = Throwaway(shared.caches, copy=seen, job_caches=shared.job_caches)
        return self._throwaway

    def is_denied(self, real: str) -> bool:
        """Whether the project denies all agents to read this file."""
        denied, copy = self.shared.denied, os.path.dirname(self._resolved[1].private_git or "")
        return denied.denies_reading(denied.original_of(real, copy))

    def visibility(self) -> Visibility | None:
        """For its file tools, which need no new rule while the credentials stay where they are."""
        if not self.confinement:
            return None
        basis = self.shared.credentials.now(), self._sandbox
        if self._last_visibility and self._last_visibility[0] == basis:
            return self._last_visibility[1]
        visibility = self._visibility()
        self._last_visibility = (basis, visibility) if visibility.complete else None
        return visibility

    def _visibility(self) -> Visibility:
        root, confinement = self._resolved
        needed = [root, os.path.realpath(self.scratch), *confinement.writable]
        needed += [confinement.private_git] if confinement.private_git else []
        needed += [self._sandbox.temp] if self._sandbox else []
        credentials = self.shared.credentials.now()
        return Visibility(credentials, confinement.hidden, confinement.readable, needed)

    @contextmanager
    def reading(self, path: str, opener: Callable[[str], int]) -> Iterator[int]:
        """A descriptor for a located path, unless this agent may not read it."""
        if visibility := self.visibility():
            visibility.check(self.view.resolve(path))
        # The session's folder may lie in the project, where an overlay covers it.
        saved = within(os.path.normpath(path), str(self.scratch))
        fd = opener(path if saved else self.view.at(path))
        try:
            if visibility:
                visibility.check_open(fd)
            yield fd
        finally:
            os.close(fd)

    def locate(self, path: str) -> str:
        """An absolute path. `..` is left to the system, which follows links first."""
        if path.partition("/")[0] == "$TMPDIR" and (sandbox := self.sandbox):
            path = sandbox.temp_for(self.shared.env) + path.removeprefix("$TMPDIR")
        return self._absolute(path)

    def _absolute(self, path: str) -> str:
        if "\0" in path:
            raise UsageError("A path cannot hold a NUL character.")
        if path == "~" or path.startswith("~/"):
            return self.shared.user_home + path[1:]
        return os.path.join(self.root, path)

    def name(self, path: str) -> str:
        """A resolved path as results give it: relative to the root if it is inside."""
        root = self.view.resolve(self.root)
        return os.path.relpath(path, root) if within(path, root) else path

    def close(self) -> None:
        if self._sandbox:
            self._sandbox.close()
            self._sandbox = None
        if self._throwaway:
            self._throwaway.close()
            self._throwaway = None
