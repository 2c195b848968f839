"""The demo's scripted model: one child per top-level folder, and an answer from what they find."""

import re
from collections import Counter
from pathlib import PurePath

from coordinator import Reply, Request, text_of
from coordinator.generated import GENERATED_NAMES
from coordinator.text import counted, table
from coordinator.transcript.codec import dumps, loads
from subagents.demo import check, fixing

_TASK = "Count the files and the TODO notes in this folder: "
_LABEL = "Scripted demo: no model was called. The subagents and their tools are real."
_NEXT = "To see a whole job, from a failing command to a clean branch: subagents fix --demo"
_SKIPPED = {f"{name}/" for name in GENERATED_NAMES}
_MOST = 1000
_REPORT = re.compile(r"<subagent [^>]*>(\{.*?\})</subagent>")


def script(request: Request) -> Reply:
    first = text_of(request.messages[0]["content"])
    if first.startswith(fixing.TASK) and not request.foreground:
        roles = [message["role"] for message in request.messages]
        just_edited = roles[-1] == "toolResult"
        return fixing.child(first, roles.count("toolResult"), has_just_edited=just_edited)
    asked = max(
        i
        for i, m in enumerate(request.messages)
        if m["role"] == "user" and not _is_notice(text_of(m["content"]))
    )
    opening, *later = request.messages[asked:]
    results = [text_of(m["content"]) for m in later if m["role"] != "assistant"]
    task = text_of(opening["content"])
    if task.startswith(check.TASK):
        return check.child(results)
    return _child(task.removeprefix(_TASK), results) if task.startswith(_TASK) else _parent(results)


def _is_notice(text: str) -> bool:
    return text.startswith(("[From your", "[System", "[Message"))


def _listed(result: str) -> list[str]:
    """A tool's lines, without its notes about limits or an empty result."""
    return [line for line in result.split("\n") if line and not line.startswith(("[", "No ", "("))]


def _parent(results: list[str]) -> Reply:
    if not results:
        return Reply(f"{_LABEL}\n\nFirst, the top-level folders.", [("ls", {"limit": _MOST})])
    names = [
        n for n in _listed(results[0]) if n.endswith("/") and n[0] != "." and n not in _SKIPPED
    ]
    folders = [name.removesuffix("/") for name in names] or ["."]
    if len(results) == 1:
        start = {"action": "start", "agent": "explorer", "tools": ["read", "grep", "find", "ls"]}
        calls = [("subagent", {**start, "name": f, "task": _TASK + f}) for f in folders]
        return Reply(f"Starting {counted(len(calls), 'subagent')}.", calls)
    if len(results) == 1 + len(folders):
        return Reply("Now one that claims too much.", [("subagent", check.START)])
    found = {r["folder"]: r for text in results[1:] for r in map(loads, _REPORT.findall(text))}
    rows = [["folder", "files", "TODOs", "mostly"]]
    for folder in folders:
        report = found.get(folder, {})
        rows.append(
            [folder, *(report.get(key, "no report") for key in ("files", "todos", "mostly"))]
        )
    heard = f"{len(found)} of {counted(len(folders), 'subagent')} reported:"
    checked = check.account_of(results[-1])
    return Reply(f"{_LABEL}\n\n{heard}\n\n```\n{table(rows)}\n```\n\n{checked}\n\n{_NEXT}")


def _child(folder: str, results: list[str]) -> Reply:
    if len(results) < 2:
        find = {"pattern": "*", "path": folder, "limit": _MOST}
        grep = {"pattern": r"\b(TODO|FIXME)\b", "path": folder, "limit": _MOST}
        return Reply(calls=[("find", find), ("grep", grep)])
    files = [name for name in _listed(results[0]) if not name.endswith("/")]
    kinds = Counter(PurePath(name).suffix or "no suffix" for name in files)
    report = {
        "folder": folder,
        "files": _count(files, results[0]),
        "todos": _count(_listed(results[1]), results[1]),
        "mostly": ", ".join(f"{kind} ({count})" for kind, count in kinds.most_common(3)),
    }
    return Reply(dumps(report).decode())


def _count(lines: list[str], result: str) -> str:
    cut_short = result.rstrip().rpartition("\n")[2].startswith("[")
    return f"{len(lines)}{'+' if cut_short else ''}"
