"""Where a child may write: one rule, for its file tools and for the operating system."""

import os
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from coordinator.errors import CoordinatorError
from coordinator.tools.workspace import Confinement

AGENT_CONFIGURATION = (".coordinator", ".claude", ".pi", ".agents", ".codex", ".cursor", ".gemini")
_PROTECTED = frozenset({".git", *AGENT_CONFIGURATION})
_DEVICES = [f"/dev/{name}" for name in ("null", "zero", "full", "tty", "ptmx", "pts", "shm")]
_SEATBELT = "/usr/bin/sandbox-exec"
_SEATBELT_DEVICES = r'(regex #"^/dev/(ttys[0-9]+|fd/[0-9]+|dtracehelper)$")'


class Refused(CoordinatorError):
    """A write that the sandbox forbids. `cure` is one line for the user."""

    def __init__(self, message: str, cure: str) -> None:
        super().__init__(message)
        self.cure = cure


def is_available() -> bool:
    if sys.platform == "darwin":
        return os.access(_SEATBELT, os.X_OK)
    try:
        import ctypes

        from landlock import landlock_abi_version  # type: ignore[import-untyped, unused-ignore]

        ctypes.set_errno(0)  # the binding judges a call by errno alone
        # Version 1 forbids every rename between folders, which breaks ordinary tools.
        return bool(landlock_abi_version() >= 2)
    except (ImportError, OSError, ValueError):
        return False


def within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def _caches(env: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Each package manager with a folder that it fills. None holds programs on the PATH."""
    home = env.get("HOME") or os.path.expanduser("~")
    xdg = env.get("XDG_CACHE_HOME") or f"{home}/.cache"
    cache = f"{home}/Library/Caches" if sys.platform == "darwin" else xdg
    data = f"{home}/Library" if sys.platform == "darwin" else f"{home}/.local/share"
    cargo = env.get("CARGO_HOME") or f"{home}/.cargo"
    yield "python3", env.get("PIP_CACHE_DIR") or f"{cache}/pip"
    yield "uv", env.get("UV_CACHE_DIR") or f"{xdg}/uv"
    yield "poetry", env.get("POETRY_CACHE_DIR") or f"{cache}/pypoetry"
    yield "npm", env.get("npm_config_cache") or env.get("NPM_CONFIG_CACHE") or f"{home}/.npm"
    yield "npm", f"{cache}/node-gyp"
    yield "yarn", env.get("YARN_CACHE_FOLDER") or f"{cache}/yarn"
    yield "yarn", f"{home}/.yarn/berry"
    yield "pnpm", f"{cache}/pnpm"
    yield "pnpm", f"{env.get('PNPM_HOME') or data + '/pnpm'}/store"
    yield "bun", f"{home}/.bun/install/cache"
    yield "deno", env.get("DENO_DIR") or f"{cache}/deno"
    for name in ("registry", "git", ".package-cache", ".package-cache-mutate", ".global-cache"):
        yield "cargo", f"{cargo}/{name}"
    yield "go", env.get("GOCACHE") or f"{cache}/go-build"
    yield "go", env.get("GOMODCACHE") or f"{(env.get('GOPATH') or home + '/go').split(':')[0]}/pkg"
    yield "mvn", f"{home}/.m2/repository"
    for name in ("caches", "daemon", "native", "wrapper", ".tmp"):
        yield "gradle", f"{env.get('GRADLE_USER_HOME') or home + '/.gradle'}/{name}"
    yield "ccache", env.get("CCACHE_DIR") or f"{cache}/ccache"


def package_caches(env: Mapping[str, str]) -> list[str]:
    """The caches, created for installed managers, since a rule needs a path that exists."""
    found = []
    for program, path in _caches(env):
        if not os.path.isabs(path):
            continue
        if not os.path.exists(path) and shutil.which(program, path=env.get("PATH")):
            with suppress(OSError):
                if program == "cargo" and "-cache" in os.path.basename(path):
                    Path(path).touch()
                else:
                    os.makedirs(path)
        if os.path.exists(path):
            found.append(os.path.realpath(path))
    return found


class Sandbox:
    """The rule for one child. All paths given to it are absolute, with `~` expanded."""

    def __init__(
        self, root: str, confinement: Confinement, caches: Sequence[str], home: str | None
    ) -> None:
        import tempfile

        self._root = os.path.realpath(root)
        self._readonly = confinement.readonly
        self._home = home and os.path.realpath(home)
        # Not under the scratch folder: that path is too long for a socket's name.
        self.temp = os.path.realpath(tempfile.mkdtemp(prefix="agent-"))
        others = [*caches, *map(os.path.realpath, confinement.writable)]
        if self._readonly:
            others = [p for p in others if not within(p, self._root) and not within(self._root, p)]
        self.writable = [self.temp, *([] if self._readonly else [self._root]), *others]

    def rule(self) -> str:
        places = "" if self._readonly else f"{self._root}, "
        return f"You can write only in {places}your temp folder {self.temp} and package caches."

    def cure(self, folder: str | None) -> str:
        if self._readonly and (not folder or within(folder, self._root)):
            return "A read-only child tried to write; start it without readonly to allow that."
        folder = folder or "the folder"
        return f"The sandbox refused a write; to allow it, add {folder} to subagents.writable."

    def check(self, path: str, real: str) -> None:
        """Raise unless a file tool may write `path`, which is `real` with its links resolved."""
        grants = [folder for folder in self.writable if within(real, folder)]
        if not grants:
            if within(real, self._root):
                why = f"{path} cannot be changed: you are read-only."
            else:
                why = f"{real} is outside your workspace."
            raise Refused(f"{why} {self.rule()}", self.cure(os.path.dirname(real)))
        if self._is_protected(real, max(grants, key=len)):
            raise Refused(
                f"{path} belongs to git or to an agent's configuration, which a child may not "
                "change. Say in your report what should change there.",
                f"A child may not change {real}; ask the foreground agent to do it.",
            )

    def _is_protected(self, real: str, grant: str) -> bool:
        # A worktree lies inside the home, so only what comes after its root counts.
        base = self._root if within(real, self._root) else grant
        if _PROTECTED.intersection(real[len(base) :].casefold().split("/")):
            return True
        if self._home and within(real, self._home):
            return not (within(self._root, self._home) and base == self._root != self._home)
        links = (os.path.realpath(f"{self._root}/{name}") for name in _PROTECTED)
        return any(within(real, target) for target in links)

    def close(self) -> None:
        with suppress(OSError):  # files stay, since the child's report may point to them
            os.rmdir(self.temp)


def confine(argv: list[str], writable: list[str]) -> tuple[list[str], list[str] | None]:
    """The command to run, and the paths for Landlock where that does the confining."""
    paths = writable + _DEVICES
    return (seatbelt(argv, paths), None) if sys.platform == "darwin" else (argv, paths)


def seatbelt(argv: Sequence[str], writable: Sequence[str]) -> list[str]:
    """Paths go in as parameters, so that no name can become part of the profile."""
    allowed = " ".join(f'(subpath (param "W{number}"))' for number in range(len(writable)))
    profile = (
        "(version 1) (allow default) (deny file-write*) "
        f"(allow file-write* {allowed} {_SEATBELT_DEVICES}) "
        "(deny process-info*) (allow process-info* (target same-sandbox))"
    )
    parameters = [f"-DW{number}={path}" for number, path in enumerate(writable)]
    return [_SEATBELT, "-p", profile, *parameters, "--", *argv]
