"""What a caller asks of `start` and `resume`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypedDict, cast

from coordinator import Json, ThinkingLevel, UsageError
from subagents.items.templates import Item
from subagents.state.children import Limits
from subagents.state.spec import IsolationKind


@dataclass(frozen=True)
class StartRequest:
    """None leaves a choice to the role, and then to the parent."""

    task: str
    name: str | None = None
    agent: str | None = None
    runner: str | None = None
    model: str | None = None
    thinking: ThinkingLevel | None = None
    tools: list[str] | None = None
    readonly: bool | None = None
    isolation: IsolationKind | None = None
    fork: bool | None = None
    schema: Json | None = None
    after: list[str] | None = None
    items: list[Item] | None = None
    """They make it a batch."""
    check: str | None = None
    protect: list[str] | None = None
    escalate: str | None = None
    merge_check: str | None = None
    branch: str | None = None
    max_cost: float | None = None
    max_turns: int | None = None
    timeout: float | None = None


class Changes(TypedDict, total=False):
    """What a later run may have otherwise. What is left out stays as it was."""

    agent: str
    model: str
    thinking: ThinkingLevel
    tools: list[str]
    readonly: bool
    check: str
    protect: list[str]
    escalate: str


class MergeRequest(NamedTuple):
    check: str | None = None
    """In place of the merge check that was given at the start, or in the settings."""
    resolve: bool = False
    """Send conflicts back to their children, as a merge with any check does by itself."""
    limits: Limits | None = None
    """For the runs of those that are sent back."""
    tell: Callable[[str], None] | None = None
    """Gets each line of the outcome as soon as it is known, for a person at a shell."""


def vet_merge_check(command: str) -> str:
    if "{item}" in command.replace("${item}", ""):
        raise UsageError("The merge check tests all items at once, so it cannot have {item}")
    if "\0" in command:
        raise UsageError("A check cannot hold a NUL character")
    return command


def limits_of(max_cost: float | None, max_turns: int | None, timeout: float | None) -> Limits:
    given = {"maxCost": max_cost, "maxTurns": max_turns, "timeout": timeout}
    return cast(Limits, {key: value for key, value in given.items() if value})


def refuse_empty(options: Mapping[str, object]) -> None:
    """To the tool these mean "absent", but a program that has worked one out means "nothing"."""
    for name in ("max_cost", "max_turns", "timeout", "tools", "check", "merge_check", "branch"):
        if options.get(name) in (0, [], (), ""):
            raise UsageError(f"{name} cannot be {options[name]!r}; for the default, leave it out")
