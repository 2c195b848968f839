"""The text around an item's diff: its problems, its check, and its child's report."""

from typing import NamedTuple

from subagents.checks.command import describe_failure
from subagents.merging.entries import Held, Refused
from subagents.state.children import Child
from subagents.state.entries import read_report


class Detail(NamedTuple):
    heading: str
    text: str
    """Not redacted yet."""


def problems_of(child: Child, obstacle: Refused | Held | None) -> list[Detail]:
    """The problems with an item. They are shown above the diff."""
    details = []
    for hold in child.holds if child.unmerged else ():
        details.append(Detail("Held", f"It {hold.text}\n{hold.detail}".strip()))
    if isinstance(obstacle, Refused) and child.unmerged:
        text = f"{obstacle.cause}: {', '.join(obstacle.paths)}\n{obstacle.detail}"
        details.append(Detail("Not merged", text.strip()))
    if child.run.ending_check:
        details.append(Detail("Check", describe_failure(child.run.ending_check)))
    elif child.run.settled and child.status != "done":
        details.append(Detail("Error", read_report(child.run).get("error", child.status)))
    return details


def account_of(child: Child) -> list[Detail]:
    """The child's report, and a check that passed. They are shown below the diff."""
    details = []
    text = read_report(child.run)["text"] if child.run.settled else ""
    if text:
        details.append(Detail("Report", text))
    check = child.run.check
    if check and check["status"] == "passed":
        details.append(Detail("Check", f"{check['command']} passed".strip()))
    return details
