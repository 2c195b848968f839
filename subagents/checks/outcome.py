"""What a check came to. It is saved in the run's report."""

from typing import Literal, NotRequired, TypeAlias, TypedDict

CheckStatus: TypeAlias = Literal["passed", "failed", "unrunnable"]
"""`unrunnable` says nothing about the work: the command is at fault, or could not be started."""


class CheckOutcome(TypedDict):
    status: CheckStatus
    command: str
    """As it was run, with the item filled in."""
    reason: NotRequired[str]
    """Why it did not pass, in one line."""
    exitCode: NotRequired[int]
    output: NotRequired[str]
    """The end of what the command printed, unless it passed."""
    hints: NotRequired[list[str]]
    """Our own notes on a failure, such as what the sandbox may have refused."""


def verdict_of(outcome: CheckOutcome | None) -> Literal["passed", "failed"] | None:
    """As results give it."""
    if outcome is None:
        return None
    return "passed" if outcome["status"] == "passed" else "failed"
