"""Where the foreground agent may write. It is a child's rule, with more places and with git."""

import os
import sys
from collections.abc import Mapping

from coordinator.tools.sandbox import git_data
from coordinator.tools.sandbox.config_changes import configuration_among
from coordinator.tools.sandbox.layers import nearest, within
from coordinator.tools.sandbox.policy import Sandbox
from coordinator.tools.sandbox.visibility import SandboxRefusal

_XCODE_BUILDS = "Developer/Xcode/DerivedData"


def project_of(root: str, user_home: str) -> str:
    """The whole repository, since git changes files all over it. A home folder is no project."""
    top = git_data.top(root)
    return root if within(user_home, top) else top


def places_beside_project(env: Mapping[str, str], project: str, user_home: str) -> list[str]:
    """The temp folders, the cache folder, the active Python environment and git's data."""
    places = ["/tmp", "/var/tmp", env.get("TMPDIR", "")]
    if sys.platform == "darwin":
        places += [f"{user_home}/Library/{name}" for name in ("Caches", _XCODE_BUILDS)]
    places.append(env.get("XDG_CACHE_HOME") or f"{user_home}/.cache")
    if os.path.isfile(f"{env.get('VIRTUAL_ENV', '')}/pyvenv.cfg"):
        places.append(env.get("VIRTUAL_ENV", ""))
    conda = env.get("CONDA_PREFIX", "")
    # The base environment has `condabin`. It holds conda itself and all other environments.
    if os.path.isdir(f"{conda}/conda-meta") and not os.path.isdir(f"{conda}/condabin"):
        places.append(conda)
    if not within(user_home, project):
        places += git_data.git_paths(project)
    real = [os.path.realpath(path) for path in places if os.path.isabs(path)]
    return [path for path in real if path not in (user_home, "/")]


class ForegroundSandbox(Sandbox):
    """Its root is the project, and the `places_beside_project` are among its caches.

    Only git's hooks are read-only inside the project. A read-only `.git/config` would break
    `git branch -m`, and a read-only `.claude` would stop a checkout half way. `ConfigurationWatch`
    looks after those.
    """

    def _guarded_git(self, repository: list[str]) -> list[str]:
        return []

    @property
    def spared(self) -> list[str]:
        """The user's home and ours, if they lie in a place that is writable, as in some CI jobs."""
        homes = [self._user_home, *self._protected_home()]
        return [home for home in homes if nearest(home, self._caches)]

    def temp_for(self, env: Mapping[str, str]) -> str:
        """The user's own temp folder, so that commands outside the sandbox find the same files."""
        usual = os.path.realpath(env.get("TMPDIR") or "/tmp")
        # Landlock lets nothing be added to a folder that holds a spared one.
        return self.temp if any(within(home, usual) for home in self.spared) else usual

    def _protected(self) -> list[str]:
        hooks = [f"{folder}/hooks" for folder in git_data.git_paths(self._root)]
        return [*filter(os.path.isdir, hooks), *self.spared, *self._protected_home()]

    def rule(self) -> str:
        place = self._root
        if self._spares_home:
            place = f"what {place} already holds (not the home folder's dot files)"
        return f"You can write in {place}, $TMPDIR and package caches"

    def _place_of(self, real: str) -> str | None:
        """The writable place that holds a path, if there is one."""
        project = [] if self._sets_up_home(real) else [self._root]
        place = nearest(real, [self.temp, *self._caches, *project])
        home = nearest(real, self.spared)
        if place and home and place != self._root and within(home, place):
            return None
        return place

    def is_in_reach(self, real: str) -> bool:
        """Whether a command may be able to change a path."""
        is_ours = nearest(real, [self._root, *self._protected_home()]) not in (None, self._root)
        return not is_ours and self._place_of(real) is not None

    def objection(self, real: str) -> str | None:
        """Why a file tool needs the user's consent to write this path, if it does."""
        place = self._place_of(real)
        if not place:
            is_dot_file = self._sets_up_home(real)
            return "it sets up the user's account" if is_dot_file else "it is outside the project"
        in_git = nearest(real, git_data.git_paths(self._root))
        if in_git or self._is_protected(real, place) or self._is_hook(real):
            return "it is git's data, a hook or an agent's configuration"
        return None

    def _is_hook(self, real: str) -> bool:
        name = os.path.relpath(real, self._root)
        in_project = within(real, self._root)
        return in_project and bool(configuration_among([name], self._root, self._root))

    def check(self, path: str, real: str) -> None:
        self.visibility().check(real)
        objection = self.objection(real)
        if objection:
            raise SandboxRefusal(f"{path} was not changed: {objection}.", "")
