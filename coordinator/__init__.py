"""The agent host. Its public names are those in `__init__.pyi`; all modules but `ui` and `rpc` are
private. Each name loads on first use, so that `--help` waits for none that it does not need.
"""

from importlib import import_module
from pathlib import Path

# Each line of the stub reads: from MODULE import NAME as NAME
_LINES = Path(__file__).with_suffix(".pyi").read_text().splitlines()
_MODULES = {words[3]: words[1] for words in map(str.split, _LINES)}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'coordinator' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(_MODULES[name]), name)
    return value
