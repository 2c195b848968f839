"""Claude Code's permission rules, such as `Read(./private/**)` and `Bash(git push *)`."""

import os
import re
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from coordinator.resources.claude_code.calls import ClaudeCall
from coordinator.tools.command_lines import commands_in
from coordinator.tools.sandbox.denied import matches

READING = ("Read", "Grep", "Glob", "LS")
CHANGING = ("Edit", "Write", "MultiEdit")
_NOT_HERE = ("NotebookEdit", "NotebookRead", "PowerShell", "WebSearch")
"""No agent here has such a tool, so a rule for it holds already."""
_RULE = re.compile(r"([\w*-]+)(?:\((.*)\))?", re.DOTALL)


class Rule(NamedTuple):
    text: str
    file: Path
    tool: str
    pattern: str
    """Empty if the rule is for every use of the tool. A path's is as `DeniedPaths` takes it."""

    def matches(self, call: ClaudeCall) -> bool:
        """For a rule that names no path. Those are matched together, since `!` joins them."""
        names = call.names
        if self.tool == "Edit" and "Write" in names:  # it stands for all tools that change files
            names = ("Edit",)
        patterns = [self.tool, f"{self.tool}__*"] if self.tool.startswith("mcp__") else [self.tool]
        if not any(fnmatchcase(name, pattern) for name in names for pattern in patterns):
            return False
        if not self.pattern:
            return True
        if self.tool == "Bash":
            return self._matches_command(call.text("command"))
        if self.tool == "WebFetch":
            url = call.text("url").strip()
            host = urlsplit(url if "://" in url else f"//{url}").hostname or ""
            return fnmatchcase(host.rstrip("."), self.pattern.removeprefix("domain:").lower())
        paths = [*call.paths_read(), *call.paths_changed()]
        return self.names_path and any(matches((self.pattern,), path) for path in paths)

    @property
    def names_path(self) -> bool:
        return bool(self.pattern) and self.tool in (*READING, *CHANGING)

    def _matches_command(self, line: str) -> bool:
        pattern = self.pattern
        if pattern.endswith(":*"):
            pattern = pattern.removesuffix(":*") + " *"
        # Only `*` is special, and `ls *` also stands for a bare `ls`.
        globs = [
            re.sub(r"[?\[]", r"[\g<0>]", glob) for glob in (pattern, pattern.removesuffix(" *"))
        ]
        commands = [line.strip(), *(" ".join(words) for words in commands_in(line))]
        return any(fnmatchcase(command, glob) for command in commands for glob in globs)


def parse_rule(text: str, file: Path, user_home: Path) -> Rule | None:
    """None if it cannot be applied."""
    found = _RULE.fullmatch(text.strip())
    if not found:
        return None
    tool, pattern = found[1], (found[2] or "").strip()
    rule = Rule(text, file, tool, "" if pattern == "*" else pattern)
    if rule.names_path:
        rule = rule._replace(pattern=_from_root(pattern, file.parents[1], user_home))
        try:
            matches((rule.pattern,), "/")
        except (ValueError, re.error):
            return None
        return rule
    if tool == "Bash" and re.fullmatch(r"(run_in_background|timeout|description):.*", pattern):
        return None
    is_domain = tool == "WebFetch" and pattern.startswith("domain:")
    return rule if not rule.pattern or is_domain or tool in ("Bash", *_NOT_HERE) else None


def _from_root(pattern: str, project: Path, user_home: Path) -> str:
    """`//` starts at the root, `~/` at the home folder, and all else at the project."""
    negation = "!" if pattern.startswith("!") else ""
    pattern = pattern.removeprefix("!")
    if pattern.startswith("//"):
        return negation + pattern[1:]
    base = user_home if pattern.startswith("~/") else project
    if pattern.startswith(("~/", "/")):
        pattern = pattern.partition("/")[2]
    else:
        pattern = pattern.removeprefix("./")
        if "/" not in pattern.removesuffix("/**").rstrip("/"):  # a lone name counts at any depth
            pattern = f"**/{pattern}"
    while pattern.startswith("../"):
        base, pattern = base.parent, pattern.removeprefix("../")
    escaped = re.sub(r"[\\*?\[\]]", r"\\\g<0>", str(base))
    # Without its `/**`, the pattern matches the folder itself too, as in `rm -r private`.
    return negation + os.path.join(escaped, pattern.removesuffix("/**"))
