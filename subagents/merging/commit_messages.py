"""The message of the commit that holds a child's work."""

from coordinator.text import one_line, printable
from subagents.state.children import Child
from subagents.state.entries import read_report

_SUBJECT = 72
_BODY = 4000


def commit_message(child: Child) -> str:
    subject = one_line(child.task.strip().partition("\n")[0], _SUBJECT)
    if child.item and not child.record and (item := one_line(child.item, 200)) not in subject:
        subject = one_line(f"{item}: {subject}", max(_SUBJECT, len(item) + 20))
    report = read_report(child.run)["text"] if child.run.settled else ""
    body = printable(report).strip()
    return f"{subject}\n\n{body[:_BODY]}{'…' * (len(body) > _BODY)}".strip() + "\n"
