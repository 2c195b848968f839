"""What may follow `/` and `@` in the editor."""

import heapq
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from subprocess import DEVNULL

import anyio

from coordinator.text import printable
from coordinator.tools import searcher
from coordinator.transcript.codec import dumps

MENTION = re.compile(r'(?<!\S)@(?:"([^"\n]+)"|(\S+))')
_TYPING_MENTION = re.compile(r'(?<!\S)@(?:"[^"\n]*|[^\s"]*)$')
_MOST_SHOWN = 50
_MOST_LISTED_BYTES = 4 << 20


@dataclass(frozen=True, slots=True)
class Suggestion:
    text: str
    note: str = ""


class Completer:
    def __init__(self) -> None:
        self.commands: Callable[[], Mapping[str, str]] = dict
        """Descriptions by name."""
        self.want_files: Callable[[], None] = lambda: None
        """Called when a mention begins, since files come and go."""
        self.files: list[str] = []
        self._mentioning = False

    def suggest(self, before: str, *, first_line: bool) -> tuple[int, list[Suggestion]]:
        """For the text before the cursor: how many characters to replace, and with what."""
        mention = _TYPING_MENTION.search(before[-500:])
        if mention and not self._mentioning:
            self.want_files()
        self._mentioning = mention is not None
        if mention:
            return len(mention[0]), self._files(mention[0].lstrip('@"').lower())
        if first_line and re.fullmatch(r"/[^\s/]*", before):
            typed, commands = before[1:].lower(), self.commands()
            names = [name for name in commands if typed in name.lower()]
            names.sort(key=lambda name: (name != typed, not name.startswith(typed)))
            return len(before), [Suggestion(f"/{name}", commands[name]) for name in names]
        return 0, []

    def _files(self, typed: str) -> list[Suggestion]:
        def rank(path: str) -> tuple[bool, bool, int, str]:
            name = path.lower().rpartition("/")[2]
            return not name.startswith(typed), typed not in name, path.count("/"), path

        found = heapq.nsmallest(_MOST_SHOWN, (p for p in self.files if typed in p.lower()), rank)
        return [Suggestion(f'@"{path}"' if " " in path else f"@{path}") for path in found]


async def list_files(folder: Path) -> list[str]:
    """The files that git does not ignore. Another process walks, so typing never waits for it."""
    query, listed = {"names": ["*"], "target": ".", "pattern": None}, bytearray()
    command = [sys.executable, "-P", searcher.__file__]
    async with await anyio.open_process(command, cwd=folder, stderr=DEVNULL) as process:
        assert process.stdin and process.stdout
        await process.stdin.send(dumps(query))
        await process.stdin.aclose()
        async for chunk in process.stdout:
            listed += chunk
            if len(listed) > _MOST_LISTED_BYTES:
                break
    paths = listed.decode(errors="replace").split("\0")[:-1]
    return [path[2:] for path in paths if path == printable(path) and "\n" not in path]
