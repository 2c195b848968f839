"""Recognises the folders that programs fill: installed dependencies, caches and build output.

There are several lists, because a wrong guess costs more in some places than in others. Undo must
not leave out a `build/` that holds source, while a quick search can afford to skip it.
"""

import os
from pathlib import Path

NODE_MODULES = "node_modules"
PYTHON_CACHE = "__pycache__"
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")
_CACHE_MARK = "CACHEDIR.TAG"

GENERATED_NAMES = frozenset({NODE_MODULES, PYTHON_CACHE})
"""A folder with one of these names is always generated."""

GENERATED_MARKS = frozenset({*_ENVIRONMENT_MARKS, _CACHE_MARK})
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
    return folder.name == PYTHON_CACHE or os.path.exists(folder / _CACHE_MARK)


def is_generated(folder: Path) -> bool:
    """Whether a folder certainly holds no work of the user's: it is a dependency or a cache."""
    return is_dependency(folder) or is_cache(folder)


def is_by_product(name: str) -> bool:
    """Whether tools usually leave a file or folder of this name behind as they run.

    This is a guess from the name alone, so ask it only about what git ignores.
    """
    return name in _BY_PRODUCT_NAMES or name.endswith(_BY_PRODUCT_ENDINGS)
