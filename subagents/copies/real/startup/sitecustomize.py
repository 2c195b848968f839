"""Points any Python that a child starts at the child's copy, wherever its environment lies.

It is copied to a folder on `PYTHONPATH`, so Python runs it just after the `.pth` files of editable
installs. It must work in every version that a project may use.
"""

import os
import sys
from contextlib import suppress


def _moved(path: str) -> str:
    project, copy = os.environ["SUBAGENT_PROJECT"], os.environ["SUBAGENT_COPY"]
    real = os.path.realpath(path) + "/"
    stays = [os.path.dirname(copy), *([sys.prefix] if "site-packages" in real else [])]
    if not os.path.isabs(path) or not real.startswith(project + "/"):
        return path
    if real.startswith(tuple(os.path.realpath(each) + "/" for each in stays)):
        return path
    return copy + real[len(project) : -1]


def _add_what_python_could_not_see(site: str) -> None:
    """Python skips a line of a `.pth` file if its folder is hidden, as the project may be."""
    for name in sorted(name for name in os.listdir(site) if name.endswith(".pth")):
        with suppress(OSError), open(os.path.join(site, name), "rb") as file:
            for line in map(os.fsdecode, file.read().splitlines()):
                path = os.path.join(site, line.rstrip())
                if not line.startswith(("#", "import")) and _moved(path) not in [path, *sys.path]:
                    sys.path.append(_moved(path))


def _point_at_copy() -> None:
    sys.path[:] = map(_moved, sys.path)
    for path in sys.path[:]:
        if path.endswith(("site-packages", "dist-packages")) and os.access(path, os.R_OK):
            _add_what_python_could_not_see(path)
    tables = [getattr(finder, "_redirections", {}) for finder in sys.meta_path]  # hatch and pdm
    for name, module in list(sys.modules.items()):
        if name.startswith("__editable__"):  # setuptools
            tables += [getattr(module, "MAPPING", {}), getattr(module, "NAMESPACES", {})]
    for table in tables:
        for name, place in table.items():
            table[name] = _moved(place) if isinstance(place, str) else list(map(_moved, place))


def _run_the_one_that_this_hides() -> None:
    here, this = os.path.dirname(__file__), sys.modules.pop(__name__)
    sys.path[:] = [path for path in sys.path if path != here]
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


if __name__ == "sitecustomize":
    if "SUBAGENT_PROJECT" in os.environ and "SUBAGENT_COPY" in os.environ:
        _point_at_copy()
    _run_the_one_that_this_hides()
