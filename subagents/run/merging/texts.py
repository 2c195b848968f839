"""What is said to a child that is sent back, and in the commit of its work."""

from coordinator.text import one_line, printable
from subagents.isolation.changes.combining import MergeRefusal
from subagents.isolation.changes.messages import listed
from subagents.state.children import Child
from subagents.state.entries import read_report

_SUBJECT = 72
_BODY = 4000
_AGAIN = "then give your complete report on the whole task again."


def task_after(refusal: MergeRefusal) -> str:
    if refusal.cause == "check":
        return (
            "Your changes were not merged: together with the project as it is now, they fail. "
            f"{refusal.detail}\n\nYour copy has that combination. Make that command pass by "
            "mending your change, never by weakening or skipping a test. Keep the others' "
            f"changes, {_AGAIN}"
        )
    return (
        f"Your changes to these files could not be merged: {listed(refusal.paths)}. "
        f"Resolve any conflicts in them, {_AGAIN}"
    )


def commit_message(child: Child) -> str:
    subject = one_line(child.task.strip().partition("\n")[0], _SUBJECT)
    if child.item and not child.record and (item := one_line(child.item, 200)) not in subject:
        subject = one_line(f"{item}: {subject}", max(_SUBJECT, len(item) + 20))
    report = read_report(child.run)["text"] if child.run.settled else ""
    body = printable(report).strip()
    return f"{subject}\n\n{body[:_BODY]}{'…' * (len(body) > _BODY)}".strip() + "\n"
