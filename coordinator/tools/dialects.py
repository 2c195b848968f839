"""Calls as models learnt them for other agents, put into this one's words.

It happens before a reply is saved, so guards, evidence and the screen all see the call that runs.
"""

import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress

from coordinator.providers.request import ToolSpec
from coordinator.text import loose_name
from coordinator.tools.specs import BUILTIN_TOOLS, FOREGROUND_BASH, listed_edits
from coordinator.transcript.messages import AssistantMessage, Json, ToolCall, tool_calls

_TOOLS = {
    "glob": "find",
    "multiedit": "edit",
    "editfile": "edit",
    "strreplace": "edit",
    "readfile": "read",
    "writefile": "write",
    "listdir": "ls",
    "shell": "bash",
}
_PATH = ("filepath", "file", "filename", "absolutepath", "targetfile")
_FOLDER = (*_PATH, "dir", "directory", "dirpath", "folder")
_REPLACEMENT = {"oldText": ("oldstring", "oldstr"), "newText": ("newstring", "newstr")}
_FIELDS: dict[str, dict[str, tuple[str, ...]]] = {
    "read": {"path": _PATH, "offset": ("startline", "linestart")},
    "write": {"path": _PATH, "content": ("contents", "text", "filetext")},
    "edit": {"path": _PATH, **_REPLACEMENT},
    "bash": {"command": ("cmd",)},
    "grep": {
        "pattern": ("query", "regex"),
        "path": _FOLDER,
        "glob": ("include",),
        "ignoreCase": ("i", "caseinsensitive"),
        "context": ("c",),
        "limit": ("headlimit", "maxresults"),
    },
    "find": {"pattern": ("glob", "globpattern"), "path": _FOLDER},
    "ls": {"path": _FOLDER},
    "web_fetch": {"url": ("uri",)},
}


def translate_calls(reply: AssistantMessage, tools: Sequence[ToolSpec]) -> None:
    # An extension's tool with a built-in one's name may mean something else by these words.
    ours = [spec.parameters for spec in (*BUILTIN_TOOLS, FOREGROUND_BASH)]
    for call in tool_calls(reply):
        if (tool := _tool_for(call["name"], tools)) is None:
            continue
        call["name"], offered = tool.name, tool.parameters.get("properties", {})
        if (fields := _FIELDS.get(tool.name)) and (
            tool.name == "web_fetch" or tool.parameters in ours
        ):
            call["arguments"] = _renamed(call["arguments"], fields, offered)
            _reshape(call)


def _tool_for(name: str, tools: Sequence[ToolSpec]) -> ToolSpec | None:
    if exact := next((tool for tool in tools if tool.name == name), None):
        return exact
    plain = loose_name(name.removeprefix("functions."))
    alike = [tool for tool in tools if loose_name(tool.name) == plain]
    alike = alike or [tool for tool in tools if tool.name == _TOOLS.get(plain)]
    return alike[0] if len(alike) == 1 else None


def _renamed(given: Json, fields: Mapping[str, Sequence[str]], offered: Json) -> Json:
    result = dict(given)
    for key in [key for key in given if key not in offered and key not in fields]:
        for field, others in fields.items():
            if loose_name(key) in (field.lower(), *others) and result.get(field) is None:
                result[field] = result.pop(key)
    return result


def _reshape(call: ToolCall) -> None:
    given = call["arguments"]
    if given.get("limit") == 0:  # from a model that fills in every field
        del given["limit"]
    if call["name"] == "edit" and "edits" in given:
        with suppress(ValueError, RecursionError):  # the tool reports it
            given["edits"] = listed_edits(given["edits"])
    if call["name"] == "edit" and isinstance(edits := given.get("edits"), list):
        given["edits"] = [
            _renamed(e, _REPLACEMENT, {}) if isinstance(e, dict) else e for e in edits
        ]
    elif call["name"] == "read" and isinstance(last := given.get("end_line"), int):
        if isinstance(first := given.get("offset") or 1, int) and last >= first:
            given.setdefault("limit", given.pop("end_line") - first + 1)
    elif call["name"] == "bash":
        words = given.get("command")
        if isinstance(words, list) and words and all(isinstance(word, str) for word in words):
            # A first word with a space in it is a whole command, not a program.
            given["command"] = "\n".join(words) if " " in words[0] else shlex.join(words)
        for key in ("cwd", "workdir", "working_directory"):
            if isinstance(given.get("command"), str) and isinstance(given.get(key), str):
                head, slash, rest = (folder := given.pop(key) or ".").partition("/")
                word = (
                    f"~{slash}{rest and shlex.quote(rest)}" if head == "~" else shlex.quote(folder)
                )
                given["command"] = f"cd {word} || exit\n{given['command']}"
