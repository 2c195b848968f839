"""One of our tool calls, as Claude Code would name and describe it."""

import os
from dataclasses import dataclass

from coordinator.session.agent import Call
from coordinator.tools.command_lines import files_named_in
from coordinator.transcript.codec import loads
from coordinator.transcript.messages import Json

NAMES = {
    "bash": ("Bash",),
    "read": ("Read",),
    "write": ("Write",),
    "edit": ("Edit", "MultiEdit"),
    "grep": ("Grep",),
    "find": ("Glob",),
    "ls": ("Glob", "LS"),
    "web_fetch": ("WebFetch",),
    "subagent": ("Agent", "Task"),
}
"""Today's name comes first. Older settings files still use the others."""


@dataclass(frozen=True)
class ClaudeCall:
    call: Call
    user_home: str

    @property
    def names(self) -> tuple[str, ...]:
        return NAMES.get(self.call.name, (self.call.name,))

    def text(self, key: str) -> str:
        value = self.call.arguments.get(key)
        return value if isinstance(value, str) else ""

    @property
    def folder(self) -> str:
        """The user's working folder. A child may work in a private copy of it."""
        return self.call.session.top.workspace.root

    def paths_read(self) -> list[str]:
        if self.call.name == "bash":
            return self._spellings(self._files_in_command()[0])
        reads = self.call.name in ("read", "grep", "find", "ls")
        return self._spellings([self._path()]) if reads else []

    def paths_changed(self) -> list[str]:
        if self.call.name == "bash":
            return self._spellings(self._files_in_command()[1])
        return self._spellings([self._path()]) if self.call.name in ("write", "edit") else []

    def _files_in_command(self) -> tuple[list[str], list[str]]:
        return files_named_in(self.text("command"), self.folder, self.user_home, self._in_project)

    def _path(self) -> str:
        path = self.text("path").replace("\0", "")
        if path == "~" or path.startswith("~/"):
            path = self.user_home + path[1:]
        return os.path.join(self.call.session.workspace.root, path)

    def _spellings(self, paths: list[str]) -> list[str]:
        """Each as it was given and with its links resolved, since a rule may name either."""
        spellings = []
        for path in paths:
            given = self._in_project(os.path.normpath(path))
            resolved = self._in_project(os.path.realpath(path))
            spellings += [given, resolved, os.path.realpath(given)]
        return list(dict.fromkeys(spellings))

    def _in_project(self, path: str) -> str:
        """The user's path for one in a private copy. Both roots end in the same subfolder."""
        copy, project = self.call.session.workspace.root, self.folder
        while copy != project and os.path.basename(copy) == os.path.basename(project):
            copy, project = os.path.dirname(copy), os.path.dirname(project)
        return project + path[len(copy) :] if f"{path}/".startswith(f"{copy}/") else path

    def tool_inputs(self) -> list[Json]:
        """The arguments for a hook. Claude Code's `Edit` makes one replacement in each call."""
        name, given = self.call.name, self.call.arguments
        path = self._in_project(os.path.normpath(self._path()))
        if name == "edit":
            return [
                {
                    "file_path": path,
                    "old_string": edit.get("oldText", ""),
                    "new_string": edit.get("newText", ""),
                    "replace_all": bool(edit.get("replace_all")),
                }
                for edit in _edits_in(given)
            ]
        if name in ("read", "write"):
            return [{key: given[key] for key in given if key != "path"} | {"file_path": path}]
        if name in ("grep", "find", "ls"):
            return [{"pattern": "*"} | given | {"path": path}]
        if name == "bash":
            return [{"command": self.text("command")}]
        if name == "subagent":
            return [given | {"prompt": self.text("task"), "subagent_type": self.text("agent")}]
        return [given]


def _edits_in(arguments: Json) -> list[Json]:
    """In each of the shapes that `edit` takes."""
    edits = arguments.get("edits")
    if isinstance(edits, str):
        edits = loads(edits)
    edits = edits if isinstance(edits, list) else [edits]
    return [edit for edit in edits if isinstance(edit, dict)] or [arguments]
