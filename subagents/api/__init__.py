"""Subagents for Python programs: typed calls and results, with no parent model."""

from subagents.api.handle import ChildFailed, FixResult, Handle, Result
from subagents.api.subagents import Subagents
from subagents.options import StartOptions

__all__ = ["ChildFailed", "FixResult", "Handle", "Result", "StartOptions", "Subagents"]
