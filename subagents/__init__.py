"""Child agents for `coordinator`, built on its extension API alone.

The public names are those of `__all__`. They load on first use, since every start imports this.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["ChildFailed", "FixResult", "Handle", "Result", "StartOptions", "Subagents"]

if TYPE_CHECKING:
    from subagents.api import ChildFailed, FixResult, Handle, Result, StartOptions, Subagents
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'subagents' has no attribute {name!r}")
        return getattr(import_module("subagents.api"), name)
