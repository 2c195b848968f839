"""The result of a check. It is saved in the run's report."""

from typing import Literal, NotRequired, TypeAlias, TypedDict

from coordinator.text import one_line

CheckStatus: TypeAlias = Literal["passed", "failed", "unrunnable"]
"""`unrunnable` says nothing about the work: the command is at fault, or could not be started."""


class CheckOutcome(TypedDict):
    status: CheckStatus
    command: str
    """As it was run, with the item filled in."""
    reason: NotRequired[str]
    """Why it did not pass, in one line."""
    exitCode: NotRequired[int]
    timedOut: NotRequired[bool]
    output: NotRequired[str]
    """The end of what the command printed, unless it passed."""
    hints: NotRequired[list[str]]
    """Our own notes on a failure, such as what the sandbox may have refused."""


def headline_of(outcome: CheckOutcome, command: str = "") -> str:
    """Say in one line why a check did not pass. The line names `command`, if one is given."""
    verb = "cannot run" if outcome["status"] == "unrunnable" else "failed"
    named = f" `{one_line(command, 1000)}`" if command else ""
    return f"The check{named} {verb}: {outcome['reason']}."


def verdict_of(outcome: CheckOutcome | None) -> Literal["passed", "failed"] | None:
    """The check's verdict, in the form that a job's results use."""
    if outcome is None:
        return None
    return "passed" if outcome["status"] == "passed" else "failed"
