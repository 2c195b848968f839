"""Subagents for Python programs: typed calls and results, with no parent model."""

from subagents.api.handle import ChildFailed, Handle, Result
from subagents.api.subagents import Subagents
from subagents.options import StartOptions

__all__ = ["ChildFailed", "Handle", "Result", "StartOptions", "Subagents"]
