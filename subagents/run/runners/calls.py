"""A runner's tool call, in the names and shapes of our own tools.

So the guards, the evidence and the viewer read it as they read any other.
"""

import os
import re
import shlex
import uuid
from pathlib import Path
from typing import Any

from coordinator import Json, ToolResult, text_result
from coordinator.redaction import Secrets
from coordinator.tools.editing.replacing import diff_of
from coordinator.tools.output import head_of
from coordinator.transcript.codec import dumps
from coordinator.transcript.messages import ToolCall

_MOST_OUTPUT = 1 << 20
_NAMES = {"execute": "bash", "read": "read", "search": "grep", "fetch": "web_fetch"}
_CHANGING = ("edit", "delete", "move")
_PATH_KEYS = ("path", "file_path", "filePath")
_FENCED = re.compile(r"\A(`{3,})\w*\n(.*)\n\1\s*\Z", re.DOTALL)
_UNFINISHED = "The runner did not say how this call ended. Check its effects before you repeat it."


class RunnerCall:
    """What the updates so far say of one call."""

    def __init__(self, root: str) -> None:
        self.asked = False
        """It has asked for permission."""
        self.refusal = ""
        self._root = root
        self._fields: Json = {}
        self._diffs: dict[str, Json] = {}
        self._printed = ""
        self._exit_code: object = None

    def update(self, fields: Json) -> None:
        self._fields |= fields
        self._diffs |= {part["path"]: part for part in self._parts("diff")}
        meta = fields.get("_meta")
        for key in ("terminal_output", "terminal_output_delta"):
            if isinstance(data := dig(meta, key, "data"), str):
                self._printed = (self._printed + data)[-_MOST_OUTPUT:]
        raw = fields.get("rawOutput")
        codes = (
            dig(meta, "terminal_exit", "exit_code"),
            dig(raw, "exit_code"),
            dig(raw, "exitCode"),
            dig(raw, "metadata", "exit"),
        )
        self._exit_code = next((code for code in codes if type(code) is int), self._exit_code)

    @property
    def finished(self) -> bool:
        return bool(self.refusal) or self._fields.get("status") in ("completed", "failed")

    @property
    def known(self) -> bool:
        """Some agents announce a call while their model is still writing its arguments."""
        begun = self._fields.get("status") == "in_progress"
        return self.finished or self.asked or begun or "command" in self._input

    @property
    def _input(self) -> Json:
        given = self._fields.get("rawInput")
        return given if isinstance(given, dict) else {}

    def _parts(self, kind: str) -> list[Json]:
        return [part for part in self._fields.get("content", ()) if part["type"] == kind]

    def blocks(self) -> list[ToolCall]:
        """One for each file that it changes, and otherwise just one."""
        return [
            {"type": "toolCall", "id": f"run_{uuid.uuid4().hex[:12]}", "name": n, "arguments": a}
            for n, a in self._named()
        ]

    def _named(self) -> list[tuple[str, Json]]:
        kind, given, title = self._fields.get("kind"), self._input, self._fields.get("title", "")
        paths = [*self._diffs, *(place["path"] for place in self._fields.get("locations", ()))]
        paths = paths or [given[key] for key in _PATH_KEYS if isinstance(given.get(key), str)]
        if kind == "execute":
            return [("bash", {"command": _command(given.get("command")) or title})]
        if kind in _CHANGING and paths:
            return [self._change(path) for path in dict.fromkeys(paths)]
        name = _NAMES.get(kind or "") or self._fields.get("name") or kind or "other"
        if name in ("bash", "write", "edit"):  # ours mean more than these do
            name = "other"
        arguments = given or {"text": title}
        return [(name, arguments | {"path": self._shown(paths[0])} if paths else arguments)]

    def _change(self, path: str) -> tuple[str, Json]:
        diff, arguments = self._diffs.get(path, {}), {"path": self._shown(path)}
        if old := diff.get("oldText"):
            return "edit", arguments | {"edits": [{"oldText": old, "newText": diff["newText"]}]}
        if isinstance(content := diff.get("newText", self._input.get("content")), str):
            return "write", arguments | {"content": content}
        return "edit", arguments | {"edits": []}

    def _shown(self, path: str) -> str:
        return path.removeprefix(os.path.join(self._root, ""))

    def result(self, block: ToolCall, secrets: Secrets, scratch: Path) -> ToolResult:
        if self.refusal:
            return text_result(self.refusal, is_error=True)
        if not self.finished:
            return text_result(_UNFINISHED, details={"interrupted": True}, is_error=True)
        failed, details = self._fields["status"] == "failed", dict[str, Any]()
        if block["name"] == "bash":
            details["exitCode"], failed = self._exit_code, failed or bool(self._exit_code)
        elif block["name"] in ("write", "edit"):
            details["path"] = path = block["arguments"]["path"]
            for diff in (d for name, d in self._diffs.items() if self._shown(name) == path):
                sides = diff.get("oldText", ""), diff["newText"]
                old, new = (side.encode(errors="replace") for side in sides)
                details |= diff_of(path, old, new, secrets.redact).details()
        text = head_of(secrets.redact(self._output()), scratch)
        return text_result(text or "(no output)", details=details, is_error=failed)

    def _output(self) -> str:
        texts = [part["content"].get("text", "") for part in self._parts("content")]
        if text := self._printed or "\n".join(_FENCED.sub(r"\2", text) for text in texts):
            return text
        raw = self._fields.get("rawOutput", "")
        return raw if isinstance(raw, str) else dumps(raw).decode()


def dig(value: object, *keys: str) -> object:
    """What lies at these keys in data whose shape the protocol leaves to each agent."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _command(given: object) -> str:
    if not isinstance(given, list):
        return str(given or "")
    words = [str(word) for word in given]
    return words[2] if len(words) == 3 and words[1] in ("-c", "-lc") else shlex.join(words)
