"""What a coordinator and a worker say to each other."""

from importlib.metadata import version
from typing import Any, Literal, NamedTuple

from coordinator import ToolResult
from coordinator.tools.sandbox.denied import DeniedPaths

_REVISION = 5
VERSION = f"{version('subagent-coordinator')} (protocol {_REVISION})"


class Hello(NamedTuple):
    lease: float
    bash_timeout: float
    key_variables: list[str]
    """Only their names: a worker's own keys are kept from commands too."""
    pass_env: list[str]
    denied: DeniedPaths


class WorkerInfo(NamedTuple):
    name: str
    capacity: int
    sandboxed: bool


class CallProgress(NamedTuple):
    updates: list[ToolResult]
    finished: bool
    value: Any


class SavedTree(NamedTuple):
    """A copy's files after a call."""

    number: int
    """Rises with each save, since the answers to parallel calls can overtake each other."""
    tree: str
    pack: bytes
    problem: str = ""


class Closed(NamedTuple):
    flags: list[str]
    saved: SavedTree | None
    kept: dict[str, bytes]
    """The ignored files that the child wrote on purpose."""


Verdict = Literal["ok", "error", "expired"]
