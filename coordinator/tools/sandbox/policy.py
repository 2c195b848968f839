"""Where a child may write: one rule, for its file tools and for the operating system."""

import os
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from coordinator.tools.leftovers import SANDBOX_FILES, TempFolder
from coordinator.tools.processes.views import View
from coordinator.tools.sandbox import git_data
from coordinator.tools.sandbox.caches import (
    kept_apart,
    moved_caches,
    moved_if_read_only,
    temp_for_java,
)
from coordinator.tools.sandbox.layers import (
    Layers,
    access_to,
    around,
    can_write,
    entries,
    having,
    nearest,
    within,
)
from coordinator.tools.sandbox.visibility import SandboxRefusal, Visibility
from coordinator.tools.workspace import Confinement

AGENT_CONFIGURATION = (
    ".coordinator", ".claude", ".pi", ".agents", ".codex", ".cursor", ".gemini", ".opencode",
    ".mcp.json", "opencode.json", "opencode.jsonc",
)  # fmt: skip
WRAPPER = os.path.realpath(Path(__file__).with_name("wrapper.sh"))
MIRROR = os.path.join(os.path.dirname(WRAPPER), "mirror.py")
GIT_CURE = (
    "A child tried to write git's data. Commit the work afterwards or, for children in your "
    "folder, add .git to subagents.writable."
)
_PROTECTED = frozenset({".git", *AGENT_CONFIGURATION})
_CONTAINER_CLIENTS = ("docker", "docker-compose")
_SYSTEM_TEMP = ("/tmp", "/var/tmp", "/private/tmp", "/private/var/tmp")


def is_available() -> bool:
    return not why_unavailable()


def why_unavailable() -> str:
    """Why this system has no sandbox, and what would give it one. Empty if it has one."""
    if sys.platform == "darwin":
        from coordinator.tools.sandbox import seatbelt

        if not os.access(seatbelt.PROGRAM, os.X_OK):
            return f"{seatbelt.PROGRAM} is missing"
        if seatbelt.is_in_another_sandbox():
            return "macOS allows none inside another program's; start from a plain terminal"
        return ""
    if sys.platform != "linux":
        return "only Linux and macOS have one"
    from coordinator.tools.processes import linux

    version = linux.landlock_version()
    if version == 0:
        return (
            "Landlock is missing or turned off; use Linux 5.19 or later with landlock in the "
            "kernel's lsm= list, and in a container allow the landlock system calls"
        )
    if version == 1:  # it forbids every rename between folders, which breaks ordinary tools
        return "this kernel's Landlock is too old; use Linux 5.19 or later"
    return ""


def _system_places() -> list[str]:
    if sys.platform == "darwin":
        from coordinator.tools.sandbox import seatbelt

        return seatbelt.system_folders()
    return [os.path.realpath("/dev/shm")]


class Sandbox:
    """The rule for one child. All paths given to it are absolute, with links resolved."""

    def __init__(
        self,
        root: str,
        confinement: Confinement,
        caches: Sequence[str],
        user_home: str,
        our_home: str | None,
        visibility: Callable[[], Visibility],
        view: View,
    ) -> None:
        self._root, self._user_home, self._our_home = root, user_home, our_home
        self.visibility = visibility
        self._view = view
        self._readonly = confinement.readonly
        self._originals = confinement.hidden
        self._private_git = confinement.private_git
        self._fixed = confinement.fixed
        # Not under the scratch folder: that path is too long for a socket's name.
        self._temp_folder = TempFolder(disposable=False)
        self.temp = self._temp_folder.path
        self._own = f"{self.temp}/{SANDBOX_FILES}"
        self._has_wrappers = False
        self._caches = [*caches, *_system_places()]
        self._granted = list(confinement.writable)
        repository = git_data.enclosing(root)
        if self._private_git:
            repository.append(self._private_git)
            self._granted = [p for p in self._granted if not nearest(p, repository)]
        elif {os.path.realpath(f"{root}/.git"), *repository}.intersection(self._granted):
            self._granted += repository
        if self._readonly:
            self._granted = [
                path
                for path in self._granted
                if not within(root, path) and not nearest(path, [root, *repository])
            ]
        # Found once, so that a repository which the child makes is its own.
        self._git = self._guarded_git(repository)
        self._spares_home = within(user_home, root) and not nearest(user_home, self._granted)

    def _guarded_git(self, repository: list[str]) -> list[str]:
        nested = [] if self._view.enclosure else git_data.nested(self._root)
        return [path for path in dict.fromkeys([*repository, *nested]) if path not in self._granted]

    @property
    def spared(self) -> list[str]:
        """The read-only folders in writable ones that Landlock has to go around."""
        return []

    def temp_for(self, env: Mapping[str, str]) -> str:
        """The `$TMPDIR` of its commands."""
        return self.temp

    def layers(self, thrown_away: Sequence[str] = ()) -> Layers:
        """The rule for the files as they are now, with overlays on the `thrown_away` folders."""
        visibility = self.visibility()
        places = [self.temp, *self._caches, *self._granted, *self._workspace()]
        if self._private_git and not self._readonly:
            places.append(self._private_git)
        layers: Layers = {}
        wanted: Layers = dict.fromkeys(places, "write")
        wanted.update(dict.fromkeys(self._protected(), "read"))
        if self._readonly or self._spares_home:  # it may lie in one of those places
            wanted[self._root if self._readonly else self._user_home] = "read"
        for folder in thrown_away:
            if self._readonly and within(self._root, folder):
                wanted[folder] = wanted[self._root] = "discard"
            elif not nearest(folder, places):
                wanted[folder] = "discard"
        hidden = having("none", visibility.layers)
        wanted.update(dict.fromkeys(hidden, "read"))  # no outer grant reaches their exceptions
        # What has a layer of its own cannot be renamed, which would uncover what lies in it.
        pinned = {str(folder) for path in hidden for folder in Path(path).parents}
        pinned.add(self._private_git or "/")
        for path in sorted({*wanted, *visibility.layers, *pinned}):
            outer = access_to(path, layers)
            if visibility.hides(path):
                access = "none" if path in hidden else outer
            else:
                access = access_to(path, wanted)
            if access != outer or (access == "write" and path in pinned):
                layers[path] = access
        return layers

    def _workspace(self) -> list[str]:
        if self._readonly:
            return []
        if not self._spares_home:
            return [self._root]
        # A new entry could be `.ssh` or `.profile`, so the home folder itself stays read-only.
        inside = [path for path in entries(self._user_home) if not self._sets_up_home(path)]
        return [*around(self._root, [self._user_home]), *inside]

    def _sets_up_home(self, real: str) -> bool:
        if not self._spares_home or not within(real, self._user_home):
            return False
        name = os.path.relpath(real, self._user_home).split("/")[0].casefold()
        return name.startswith(".") or name in ("bin", "library")

    def _protected(self) -> list[str]:
        paths = [path for path in self._git if path != self._private_git]
        if self._private_git:
            paths += [f"{self._private_git}/{name}" for name in git_data.FIXED_IN_A_COPY]
        else:  # a copy's configuration is merged only if the user agrees
            for name in AGENT_CONFIGURATION:
                # The root is resolved already, so only a link needs the slow `realpath`.
                path = os.path.join(self._root, name)
                paths.append(os.path.realpath(path) if os.path.islink(path) else path)
        paths += map(os.path.realpath, self._fixed)
        paths += self._protected_home()
        return [path for path in paths if path != self._root and path not in self._granted]

    def _protected_home(self) -> list[str]:
        return [self._our_home] if self._our_home and self._our_home != self._root else []

    def environment(self, env: Mapping[str, str], layers: Layers, mounted: bool) -> dict[str, str]:
        """What its commands get on top of `env`."""
        unwritable = self._readonly or self._spares_home
        added = moved_caches(env, f"{self._own}/cache") if unwritable else {}
        copy = os.path.dirname(self._private_git or "")
        if access_to(self._root, layers) == "discard":
            added = moved_if_read_only(env, f"{self._own}/cache", layers)
            added = kept_apart(env, copy or self._root, self._own) | added
        elif copy:
            added = kept_apart(env, copy, self._own) | added
        if not can_write(os.path.realpath("/tmp"), layers):
            added |= temp_for_java(env)
        search = env.get("PATH", os.defpath)
        if not self._has_wrappers:  # only once, since a command could put a link in their place
            self._has_wrappers = True
            os.makedirs(f"{self._own}/bin", exist_ok=True)
            names = ["git", "rm", "mv"] if self._git else []
            names += _CONTAINER_CLIENTS if self._view.enclosure else ()
            if self._readonly:
                os.symlink(WRAPPER, f"{self._own}/bin/in-copy")
            for name in names if mounted else [*names, "chmod", "chown", "chgrp"]:
                if shutil.which(name, path=search):
                    os.symlink(WRAPPER, f"{self._own}/bin/{name}")
        return added | {
            "PATH": f"{self._own}/bin{os.pathsep}{search}",
            "SANDBOX_GIT": "\n".join(self._git),
            "SANDBOX_PRIVATE_GIT": "" if self._readonly else self._private_git or "",
            "SANDBOX_OVERLAY": copy if self._view.enclosure else "",
            "SANDBOX_WRITABLE": "\n".join(having("write", layers)),
        }

    @property
    def guards_git(self) -> bool:
        return bool(self._git)

    def rule(self) -> str:
        temp = f"your temp folder $TMPDIR ({self.temp})"
        if self._readonly:
            return f"You can write only in {temp}."
        place = self._root
        if self._spares_home:
            place = f"what {place} already holds, except for the home folder's dot files"
        caches = "package caches of your own" if self._private_git else "package caches"
        return (
            f"You can write only in {place}, {temp} and {caches}, and not in git's data or "
            "an agent's configuration."
        )

    def cure(self, real: str | None) -> str:
        """What the user can do about a refused write. It never opens up the project."""
        if real and nearest(real, self._git):
            return GIT_CURE
        if self._readonly and (not real or within(real, self._root)):
            return "A read-only child tried to write; start it without readonly to allow that."
        folder = real if real and os.path.isdir(real) else os.path.dirname(real or "")
        if self._spares_home and (not real or folder == self._user_home):
            return (
                "Children cannot add to your home folder or change its dot files; start in a "
                "project's folder."
            )
        if not real:
            return "The sandbox refused a write; subagents.writable can allow other folders."
        if folder in _SYSTEM_TEMP:
            return f"The sandbox refused a write to {real}; the child was pointed to its $TMPDIR."
        projects = [*self._originals, *[self._root] * self._readonly]
        if (
            nearest(folder, [self._root, *self._originals])
            or any(within(project, folder) for project in projects)
            or folder == self._user_home
        ):
            return f"The sandbox refused a write to {real}; the foreground agent can make it."
        return f"The sandbox refused a write; to allow it, add {folder} to subagents.writable."

    def check(self, path: str, real: str) -> None:
        """Raise unless a file tool may write `path`, which is `real` with its links resolved."""
        visibility = self.visibility()
        visibility.check(real)
        workspace = [] if self._readonly or self._sets_up_home(real) else [self._root]
        grant = nearest(real, [self.temp, *self._caches, *self._granted, *workspace])
        fences = [*having("none", visibility.layers), *([] if workspace else [self._root])]
        if not grant or within(nearest(real, fences) or "", grant):
            if not within(real, self._root):
                why = f"{real} is outside your workspace."
            elif self._readonly:
                why = f"{path} cannot be changed: you are read-only."
            else:
                why = f"{path} sets up the user's account, which a child may not change."
            raise SandboxRefusal(f"{why} {self.rule()}", self.cure(real))
        if self._is_protected(real, grant):
            raise SandboxRefusal(
                f"{path} belongs to git or to an agent's configuration, which a child may not "
                "change. Say in your report what should change there.",
                f"A child may not change {real}; ask the foreground agent to do it.",
            )

    def _is_protected(self, real: str, grant: str) -> bool:
        # A worktree lies inside the home, so only what comes after its root counts.
        base = self._root if within(real, self._root) else grant
        if _PROTECTED.intersection(real[len(base) :].casefold().split("/")):
            return True
        if self._our_home and within(real, self._our_home):
            return not (within(self._root, self._our_home) and base == self._root != self._our_home)
        links = [self._view.resolve(f"{self._root}/{name}") for name in _PROTECTED]
        return bool(nearest(real, [*links, *self._git]))

    def close(self) -> None:
        self._temp_folder.close()
