"""Recognises the folders that programs fill: installed dependencies, caches and build output.

There are several lists, because a wrong guess costs more in some places than in others. Undo must
not leave out a `build/` that holds source, while a quick search can afford to skip it.
"""

import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

NODE_MODULES = "node_modules"
PYTHON_CACHE = "__pycache__"
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")
CACHE_MARK = "CACHEDIR.TAG"
CMAKE_MARK = "CMakeCache.txt"

GENERATED_NAMES = frozenset({NODE_MODULES, PYTHON_CACHE})
"""A folder with one of these names is always generated."""

GENERATED_MARKS = frozenset({*_ENVIRONMENT_MARKS, CACHE_MARK})
"""A folder that holds one of these is generated, whatever its name."""

LIKELY_GENERATED_NAMES = GENERATED_NAMES | {"venv", "vendor", "target", "build", "dist"}
"""Some projects keep source in these, so only a search that may miss things can skip them."""

_BY_PRODUCT_NAMES = frozenset({
    PYTHON_CACHE, ".git", ".cache", ".hypothesis", ".tox", ".nox", ".gradle", ".next", ".nuxt",
    ".turbo", ".coverage", ".eslintcache", ".DS_Store",
})  # fmt: skip
_BY_PRODUCT_ENDINGS = (".egg-info", ".pyc", ".o", ".class", ".tsbuildinfo")


def is_dependency(folder: Path) -> bool:
    """Whether a folder holds installed packages: Node's, or a Python or conda environment."""
    if folder.name == NODE_MODULES:
        return True
    return any(os.path.exists(folder / mark) for mark in _ENVIRONMENT_MARKS)


def is_cache(folder: Path) -> bool:
    """Whether a folder is a cache: Python's, or one that its program has tagged as a cache."""
    return folder.name == PYTHON_CACHE or os.path.exists(folder / CACHE_MARK)


def is_generated(folder: Path) -> bool:
    """Whether a folder certainly holds no work of the user's: it is a dependency or a cache."""
    return is_dependency(folder) or is_cache(folder)


def is_by_product(name: str) -> bool:
    """Whether tools usually leave a file or folder of this name behind as they run.

    This is a guess from the name alone, so ask it only about what git ignores.
    """
    return name in _BY_PRODUCT_NAMES or name.endswith(_BY_PRODUCT_ENDINGS)


def user_cache_folder(env: Mapping[str, str]) -> str:
    """The system's usual folder for caches."""
    home = env.get("HOME") or os.path.expanduser("~")
    if sys.platform == "darwin":
        return f"{home}/Library/Caches"
    return env.get("XDG_CACHE_HOME") or f"{home}/.cache"


def poetry_environments(env: Mapping[str, str]) -> str:
    """The folder in which Poetry keeps the user's virtual environments."""
    import tomllib

    home = env.get("HOME") or os.path.expanduser("~")
    settings = env.get("XDG_CONFIG_HOME") or f"{home}/.config"
    if sys.platform == "darwin":
        settings = f"{home}/Library/Application Support"
    file = Path(env.get("POETRY_CONFIG_DIR") or f"{settings}/pypoetry", "config.toml")
    cache, chosen = None, None
    with suppress(OSError, ValueError, AttributeError):  # Poetry itself reports a broken file
        config = tomllib.loads(file.read_text())
        cache, chosen = config.get("cache-dir"), config.get("virtualenvs", {}).get("path")
    cache = env.get("POETRY_CACHE_DIR") or cache or f"{user_cache_folder(env)}/pypoetry"
    chosen = env.get("POETRY_VIRTUALENVS_PATH") or chosen or "{cache-dir}/virtualenvs"
    folder = str(chosen).replace("{cache-dir}", str(cache))
    return home + folder[1:] if folder.startswith("~/") else folder
