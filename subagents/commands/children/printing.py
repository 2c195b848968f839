"""`subagents list` and `subagents show`. They only read, so they work while a session runs."""

import time
from collections.abc import Collection, Sequence

from coordinator import Json, Spending, Transcript, text_of
from coordinator.text import format_duration, one_line, table
from coordinator.transcript.codec import dumps
from coordinator.transcript.context import message_of
from coordinator.transcript.messages import tool_calls
from coordinator.transcript.store import holds_entries
from coordinator.transcript.usage import format_cost, format_tokens
from subagents.commands.finding import Found
from subagents.reports.unmerged import merge_of
from subagents.state.children import Batch, Child, Subagent, Workflow
from subagents.state.entries import report_in
from subagents.state.roster import Roster


def _as_json(child: Child) -> Json:
    return {
        "id": child.id,
        "name": child.name,
        "task": child.task,
        "status": child.status,
        "merge": child.merge,
        "model": child.model,
        "thinking": child.spec.thinking,
        "usage": child.usage,
        "file": str(child.path),
    }


def in_states(children: Sequence[Child], states: Collection[str]) -> list[Child]:
    """The children that are in any of these states. All of them, if no state is given."""
    return [child for child in children if not states or not _states_of(child).isdisjoint(states)]


def _states_of(child: Child) -> set[str]:
    states: set[str] = {child.status}
    if child.run.settled:
        states.add(child.merge)
    if child.unmerged:
        states.add("unmerged")
    if child.unmerged and child.holds:
        states.add("held")
    return states


def rows_to_list(roster: Roster, found: Found, states: Collection[str]) -> Sequence[Subagent]:
    """What was named, with each batch's members. With `states`, only the children in those."""
    if states:
        return in_states(found.children(roster), states)
    wanted = {*found.subagents(roster), *found.children(roster)}
    return [subagent for subagent in roster if subagent in wanted]


def list_as_json(roster: Roster, listed: Sequence[Subagent]) -> str:
    spending = Spending(roster.transcript.usage, roster.usage)
    usage = {"own": spending.own, "children": spending.children, "combined": spending.combined}
    children = [_as_json(child) for child in listed if isinstance(child, Child)]
    return dumps({"session": roster.transcript.id, "usage": usage, "children": children}).decode()


def _status(subagent: Subagent) -> str:
    notes = ["unread"] * subagent.run.unread + [*filter(None, [merge_of(subagent)])]
    return subagent.status + (f" ({', '.join(notes)})" if notes else "")


def list_as_text(roster: Roster, listed: Sequence[Subagent]) -> str:
    now, rows = time.time(), [["ID", "NAME", "STATUS", "MODEL", "TIME", "TOKENS", "COST", "TASK"]]
    for child in listed:
        kind = "workflow" if isinstance(child, Workflow) else "batch"
        prefix = f"{kind} of {len(child.members)}: " if isinstance(child, Batch) else ""
        rows.append(
            [
                child.short_id,
                one_line(child.name or "-", 24),
                _status(child),
                one_line(child.model, 40),
                format_duration(child.elapsed(now)),
                format_tokens(child.usage["totalTokens"]),
                format_cost(child.usage),
                one_line(prefix + child.task, 60),
            ]
        )
    spending = Spending(roster.transcript.usage, roster.usage)
    costs = (
        f"Cost: own {format_cost(spending.own)}, children {format_cost(spending.children)}, "
        f"combined {format_cost(spending.combined)}"
    )
    body = table(rows) if listed else "No subagents."
    return f"Session {roster.transcript.id}\n{body}\n{costs}"


def show_child(child: Subagent) -> str:
    head = f"{child.id}  {child.name or ''}  {child.status}  {child.model}"
    parts = [f"{head}  {format_cost(child.usage)}\n{child.path}"]
    if not holds_entries(child.path):
        return "\n\n".join([*parts, f"── task (not begun)\n{child.task}"])
    for entry in Transcript.load(child.path).branch:
        message = message_of(entry)
        if report := report_in(entry):
            text = report["text"] if isinstance(child, Batch) else ""
            parts.append(f"── run {report['run']}: {report['status']}\n{report.get('error', text)}")
        elif message is None:
            continue
        elif message["role"] == "assistant":
            calls = (f"→ {c['name']} {dumps(c['arguments']).decode()}" for c in tool_calls(message))
            lines = [text_of(message["content"]), *calls, message.get("errorMessage")]
            parts.append("\n".join(["── assistant", *filter(None, lines)]))
        elif message["role"] == "toolResult":
            failed = " (failed)" if message["isError"] else ""
            parts.append(f"── {message['toolName']} result{failed}\n{text_of(message['content'])}")
        elif message["role"] == "user" or message["role"] == "custom":
            parts.append(f"── {message['role']}\n{text_of(message['content'])}")
        elif summary := entry.get("summary"):
            parts.append(f"── summary\n{summary}")
    return "\n\n".join(part.rstrip() for part in parts)
