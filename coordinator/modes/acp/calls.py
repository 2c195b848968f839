"""A tool call and its result in the protocol's shapes."""

import os
import re
from collections.abc import Sequence

from coordinator.session.activity import describe_call
from coordinator.text import diff_lines, last_state
from coordinator.transcript.messages import Content, Json, ToolCall, ToolResultMessage

_KINDS = {
    "read": "read",
    "ls": "read",
    "grep": "search",
    "find": "search",
    "edit": "edit",
    "write": "edit",
    "bash": "execute",
    "web_fetch": "fetch",
}


def text(words: str) -> Json:
    return {"type": "text", "text": words}


def call_update(id: str, **fields: object) -> Json:
    return {"sessionUpdate": "tool_call_update", "toolCallId": id, **fields}


def announced(call: ToolCall, root: str) -> Json:
    name, arguments = call["name"], call["arguments"]
    update: Json = {
        "sessionUpdate": "tool_call",
        "toolCallId": call["id"],
        "title": describe_call(name, arguments),
        "name": name,
        "kind": _KINDS.get(name, "other"),
        "status": "pending",
        "rawInput": arguments,
    }
    if name in _KINDS and isinstance(path := arguments.get("path"), str):
        location: Json = {"path": _absolute(root, path)}
        if type(line := arguments.get("offset")) is int and 0 < line < 1 << 32:
            location["line"] = line
        update["locations"] = [location]
    return update


def finished(call: ToolCall, result: ToolResultMessage, root: str) -> Json:
    failed, details = result["isError"], result.get("details") or {}
    update = call_update(call["id"], status="failed" if failed else "completed")
    update["content"] = output(result["content"])
    if not failed and _KINDS.get(call["name"]) == "edit" and (name := details.get("path")):
        path = _absolute(root, name)
        if hunks := _hunks(details.get("diff", "")):
            update["content"] = [
                {"type": "diff", "path": path, "oldText": "".join(old), "newText": "".join(new)}
                for _, old, new in hunks
            ]
            update["locations"] = [{"path": path, "line": hunks[0][0]}]
            if details.get("diffCut"):
                update["content"] += output("The change is larger than shown.")
        elif isinstance(written := call["arguments"].get("content"), str):
            update["content"] = [{"type": "diff", "path": path, "newText": written}]
    return update


def output(content: str | Sequence[Content]) -> list[Json]:
    """Editors render it as Markdown, so text is fenced: it must not load an image, say."""
    blocks: Sequence[Content] = (
        [{"type": "text", "text": content}] if isinstance(content, str) else content
    )
    return [
        {"type": "content", "content": text(fenced(b["text"])) if b["type"] == "text" else b}
        for b in blocks
    ]


def fenced(words: str) -> str:
    words = last_state(words).rstrip("\n")
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`{3,}", words))])
    return f"{fence}\n{words}\n{fence}"


def _absolute(root: str, path: str) -> str:
    return os.path.normpath(
        os.path.join(root, os.path.expanduser(path) if path[:2] == "~/" else path)
    )


def _hunks(diff: str) -> list[tuple[int, list[str], list[str]]]:
    """For each: the number of its first changed line, and its lines before and after."""
    hunks: list[tuple[int, list[str], list[str]]] = []
    sides: list[list[str]] = []
    for kind, number, line in diff_lines(diff):
        if kind == "hunk":
            hunks.append((0, [], []))
        elif hunks and number is not None:
            first, old, new = hunks[-1]
            hunks[-1] = (first or (number if kind != "same" else 0), old, new)
            sides = [old] if kind == "removed" else [new] if kind == "added" else [old, new]
            for side in sides:
                side.append(f"{line[1:]}\n")
        elif line.startswith("\\"):  # no newline at the end of the file
            for side in sides:
                side[-1] = side[-1].removesuffix("\n")
    return hunks
