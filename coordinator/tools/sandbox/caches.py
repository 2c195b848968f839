"""Where package managers and test tools keep their caches."""

import os
import shutil
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from coordinator.generated import poetry_environments, user_cache_folder
from coordinator.tools.sandbox.layers import Layers, can_write

_MOVABLE = (
    "PIP_CACHE_DIR", "UV_CACHE_DIR", "POETRY_CACHE_DIR", "RUFF_CACHE_DIR", "MYPY_CACHE_DIR",
    "HYPOTHESIS_STORAGE_DIRECTORY", "COVERAGE_FILE", "npm_config_cache", "CARGO_TARGET_DIR",
    "GOCACHE", "CCACHE_DIR",
)  # fmt: skip

PNPM_UNATTENDED = {"npm_config_ci": "true", "npm_config_prefer_frozen_lockfile": "true"}
"""Once its store has moved, pnpm 10 asks before it installs again, unless it runs as in CI.

The second setting is its default. Stated, it lets pnpm still update the lock file.
"""


class Cache(NamedTuple):
    """A folder that a package manager fills."""

    program: str
    variable: str
    """Moves the folder. It is empty if the folder holds only locks, which all may write."""
    folder: str
    parts: tuple[str, ...] = ()
    """The entries that are caches, if the folder holds other things too, such as programs."""
    project_file: str = ""
    """Shows that a project's build reads packages right from this cache."""
    packages: tuple[str, ...] = ()
    """The subfolders that such a build needs."""
    unchanging: str = ""
    """A regular expression for the paths in those that the manager never writes again."""

    def paths(self) -> list[str]:
        return [f"{self.folder}/{part}" for part in self.parts] or [self.folder]

    def moved_to(self, folder: str, env: Mapping[str, str]) -> dict[str, str]:
        if self.variable == "MAVEN_OPTS":
            folder = f"-Dmaven.repo.local={folder} {env.get('MAVEN_OPTS', '')}".strip()
        return {self.variable: folder}


def known_caches(env: Mapping[str, str]) -> list[Cache]:
    home = env.get("HOME") or os.path.expanduser("~")
    xdg = env.get("XDG_CACHE_HOME") or f"{home}/.cache"
    base = user_cache_folder(env)
    data = f"{home}/Library" if sys.platform == "darwin" else f"{home}/.local/share"
    go_modules = r"@v\d[^/]*$|\.zip$"
    defaults = [
        Cache("python3", "PIP_CACHE_DIR", f"{base}/pip"),
        Cache("uv", "UV_CACHE_DIR", f"{xdg}/uv"),
        Cache("poetry", "POETRY_CACHE_DIR", f"{base}/pypoetry", ("artifacts", "cache")),
        Cache("npm", "npm_config_cache", env.get("NPM_CONFIG_CACHE") or f"{home}/.npm"),
        Cache("node", "XDG_CACHE_HOME", base, ("node-gyp", "pnpm", "yarn")),
        Cache("yarn", "YARN_CACHE_FOLDER", ""),
        Cache("yarn", "YARN_GLOBAL_FOLDER", f"{home}/.yarn/berry"),
        Cache("pnpm", "PNPM_HOME", f"{data}/pnpm", ("store",)),
        Cache("bun", "BUN_INSTALL_CACHE_DIR", f"{home}/.bun/install/cache"),
        Cache("deno", "DENO_DIR", f"{base}/deno"),
        Cache("ccache", "CCACHE_DIR", f"{base}/ccache"),
        Cache(
            "pre-commit",
            "PRE_COMMIT_HOME",
            f"{xdg}/pre-commit",
            project_file=".pre-commit-config.yaml",
            packages=("",),
            unchanging=r"/repo[^/]+$",
        ),
        Cache("go", "GOCACHE", f"{base}/go-build"),
        Cache("go", "GOPATH", f"{home}/go", ("pkg",), "go.mod", ("pkg",), go_modules),
        Cache("go", "GOMODCACHE", "", (), "go.mod", ("",), go_modules),
        Cache(
            "cargo",
            "CARGO_HOME",
            f"{home}/.cargo",
            parts=("registry", "git", ".package-cache", ".package-cache-mutate", ".global-cache"),
            project_file="Cargo.toml",
            packages=("registry", "git"),
            unchanging=r"/(registry/src|registry/cache|git/checkouts)/[^/]+/[^/]+$|\.pack$",
        ),
        Cache(
            "gradle",
            "GRADLE_USER_HOME",
            f"{home}/.gradle",
            parts=("caches", "daemon", "native", "wrapper", ".tmp"),
            project_file="*.gradle*",
            packages=("caches/modules-2", "wrapper"),
            unchanging=r"\.(jar|aar|pom|zip)$",
        ),
    ]
    caches = []
    for cache in defaults:
        folder = env.get(cache.variable) or cache.folder
        if cache.variable == "GOPATH":  # a list, of which Go fills the first
            folder = folder.split(os.pathsep)[0]
        caches.append(cache._replace(folder=folder))
    maven = Cache("mvn", "MAVEN_OPTS", f"{home}/.m2/repository", (), "pom.xml", ("",))
    caches.append(maven._replace(unchanging=r"(?<!-SNAPSHOT)/[^/]+\.(jar|pom|sha1|zip)$"))
    locks = f"{env.get('XDG_RUNTIME_DIR') or '/tmp'}/pnpm-store-operation-locks-{os.getuid()}"
    if not os.path.lexists(locks) or os.lstat(locks).st_uid == os.getuid():  # anybody can make it
        caches.append(Cache("pnpm", "", locks))
    return [cache for cache in caches if os.path.isabs(cache.folder)]


def package_caches(env: Mapping[str, str]) -> list[str]:
    """The caches, created for installed managers, since a rule needs a path that exists."""
    found, venv = [], Path(os.path.realpath(env.get("VIRTUAL_ENV") or "/"))
    for cache in known_caches(env):
        for path in cache.paths():
            name = os.path.basename(path)
            program = name if name in ("pnpm", "yarn") else cache.program  # they share a folder
            if not os.path.exists(path) and shutil.which(program, path=env.get("PATH")):
                with suppress(OSError):
                    if program == "cargo" and "-cache" in name:
                        Path(path).touch()
                    else:
                        os.makedirs(path)
            if os.path.exists(path) and not venv.is_relative_to(os.path.realpath(path)):
                found.append(os.path.realpath(path))
    return found


def lock_folders(env: Mapping[str, str]) -> list[str]:
    """Those of the `package_caches` that hold nothing to protect."""
    return [os.path.realpath(cache.folder) for cache in known_caches(env) if not cache.variable]


def hook_folders(env: Mapping[str, str]) -> list[str]:
    """Those of the `package_caches` whose code runs, with no sandbox, when the user commits."""
    hooks = (cache for cache in known_caches(env) if cache.program == "pre-commit")
    return [os.path.realpath(cache.folder) for cache in hooks]


def holds_environment(cache: str) -> bool:
    """A virtual environment, other than those that uv makes for one run of a tool."""
    import glob

    found = (path for n in (1, 2) for path in glob.iglob(f"{'*/' * n}pyvenv.cfg", root_dir=cache))
    return any(not path.startswith(("archive-v", "builds-v")) for path in found)


def moved_caches(env: Mapping[str, str], folder: str) -> dict[str, str]:
    """Variables with which the usual tools run in a project that they cannot write."""
    import shlex

    pytest = f"{env.get('PYTEST_ADDOPTS', '')} -o {shlex.quote(f'cache_dir={folder}/pytest')}"
    moved = {name: f"{folder}/{name.lower()}" for name in _MOVABLE}
    moved["POETRY_VIRTUALENVS_PATH"] = poetry_environments(env)  # or they move with its cache
    return moved | {"PYTEST_ADDOPTS": pytest.strip()}


def moved_if_read_only(env: Mapping[str, str], folder: str, layers: Layers) -> dict[str, str]:
    """Those of the `moved_caches` that the user has set to a place that cannot be written."""
    moved = moved_caches(env, folder)
    return {
        name: moved[name]
        for name in _MOVABLE
        if os.path.isabs(env.get(name, "")) and not can_write(os.path.realpath(env[name]), layers)
    }


def temp_for_java(env: Mapping[str, str]) -> dict[str, str]:
    """Java ignores `$TMPDIR`, so give that folder to every JVM as an option."""
    import shlex

    option = shlex.quote(f"-Djava.io.tmpdir={env['TMPDIR']}")
    return {"JAVA_TOOL_OPTIONS": f"{env.get('JAVA_TOOL_OPTIONS', '')} {option}".strip()}


def kept_apart(env: Mapping[str, str], copy: str, folder: str) -> dict[str, str]:
    """Variables with which a build in a private copy shares no server and no files with others.

    A server sees the files of whoever started it, and a write to a hard link reaches all its names.
    """
    gradle = f'{env.get("GRADLE_OPTS", "")} "-Dorg.gradle.daemon.registry.base={folder}/gradle"'
    added = {
        "GRADLE_OPTS": gradle.strip(),
        "SCCACHE_SERVER_UDS": f"{folder}/sccache.sock",
        "SCCACHE_DIR": f"{folder}/sccache",
        "NX_DAEMON": "false",
        "UV_LINK_MODE": "copy",
        "pnpm_config_package_import_method": "clone-or-copy",
    }
    target = os.path.normpath(os.path.join(copy, env.get("CARGO_TARGET_DIR", "")))
    if not Path(target).is_relative_to(copy):
        added["CARGO_TARGET_DIR"] = f"{folder}/target"
    return added
