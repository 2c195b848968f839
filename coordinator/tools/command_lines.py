"""What can be told about a shell command from its text."""

import re
import shlex

_SIMPLE = re.compile(r"""(?:[\w@%+=:,./~^ -]|'[^']*'|"[^"$`\\]*")+""")
_NAME = re.compile(r"[a-z][\w-]*")
_NAMES_A_PROGRAM = ("--exec", "--receive-pack", "--upload-pack")
"""Options with which git runs any program."""
WRAPPERS = frozenset({
    "builtin", "command", "doas", "env", "exec", "nice", "nohup", "setsid", "stdbuf", "sudo",
    "time", "timeout", "watch", "xargs",
})  # fmt: skip
"""Programs that run the command that their arguments name."""
SHELLS = frozenset({"bash", "dash", "eval", "sh", "zsh"})


def program_and_subcommand(line: str) -> str | None:
    """`git push` for `git push -u origin main`. None unless that says what the whole line runs."""
    line = line.strip().removesuffix(" 2>&1")
    if not _SIMPLE.fullmatch(line):
        return None
    words = shlex.split(line)
    if len(words) < 2 or not all(_NAME.fullmatch(word) for word in words[:2]):
        return None
    if words[0] in WRAPPERS | SHELLS or any(word.startswith(_NAMES_A_PROGRAM) for word in words):
        return None
    return " ".join(words[:2])
