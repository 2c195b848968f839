"""Turns a check into a command that fails if any of its lines or pipe stages does."""

import re
import shlex
from pathlib import Path

from coordinator.tools.workspace import ShellCommand

_SCRIPT = Path(__file__).with_name("strict.bash").read_text()
_MAIN = (
    'eval "shift; $1"; '
    '(set -eT --; trap "$_check_trap" DEBUG RETURN; eval "$_check_script"); '
    "_check_finish $?"
)
"""It is one line, because bash numbers the check's lines from the line of their `eval`."""
_AFTER_LINE = re.compile(r"(?<=\n)(?<!\\\n)")
_AFTER_SEMICOLON = re.compile(r"(?<=[^\\];)")


def strict(command: str, timeout: float) -> ShellCommand:
    """The command that runs a check under the rules in `strict.bash`.

    `CI` is set, so that a test tool starts its own server and does not reuse the user's.
    """
    text = shlex.join(["exec", "bash", "-c", _MAIN, "bash", _SCRIPT, *_pieces_of(command)])
    return ShellCommand(text, timeout, {"CI": "true"})


def _pieces_of(command: str) -> list[str]:
    """Cut the text wherever a top-level command may end. The script finds out where one does."""
    pieces = []
    for line in _AFTER_LINE.split(command):
        code, hash_sign, rest = line.partition("#")  # a semicolon in a comment ends nothing
        *earlier, last = _AFTER_SEMICOLON.split(code)
        pieces += [*earlier, last + hash_sign + rest]
    return [piece for piece in pieces if piece]
