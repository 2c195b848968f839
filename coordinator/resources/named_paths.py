"""The paths that an agent's latest tool calls name, which tell where it is working."""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import islice

from coordinator.generated import NODE_MODULES
from coordinator.transcript.messages import Message, is_fragment, tool_calls

_WORD = re.compile(r""""([^"\n]*)"|'([^'\n]*)'|([^\s"'`;&|<>()=:]+)""")
_MOST_WORDS = 100
"""Of one command. What comes later is usually the text of a script."""
_LONGEST_PATH = 1000


def named_paths(messages: Sequence[Message], root: str) -> list[str]:
    """The paths below `root` that the last reply's calls may name, relative to `root`."""
    reply = next((m for m in reversed(messages) if m["role"] == "assistant"), None)
    names: list[str] = []
    for call in tool_calls(reply) if reply and not is_fragment(reply) else ():
        path, command = call["arguments"].get("path"), call["arguments"].get("command")
        if isinstance(path, str):
            names.append(path)
        if isinstance(command, str):
            names += _words_as_paths(command)
    start = os.path.join(os.path.normpath(root), "")
    whole = (os.path.normpath(os.path.join(root, name[:_LONGEST_PATH])) for name in names)
    below = (path.removeprefix(start) for path in whole if path.startswith(start))
    return [path for path in dict.fromkeys(below) if NODE_MODULES not in path.split("/")]


def _words_as_paths(command: str) -> Iterator[str]:
    """Any word may be a path. After `cd api`, it starts at `api`."""
    folder = previous = ""
    for match in islice(_WORD.finditer(command), _MOST_WORDS):
        word = "".join(match.groups(""))
        if previous == "cd":
            folder = os.path.join(folder, word)
            yield folder
        elif not word.startswith("-"):
            yield os.path.join(folder, word)
        previous = word
