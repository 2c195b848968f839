"""How much a tool shows, and the bounded tail of a command's output."""

import codecs
import os
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from coordinator.redaction import Redactor, Secrets
from coordinator.tools.workspace import ToolResult, text_result

MAX_LINES = 2000
MAX_BYTES = 49_000
"""With the notes that follow it, a result stays under 50 KB."""
MAX_SAVED = 256 << 20
"""The most that is saved of one command's output, and that is kept of an agent's earlier ones."""
_LOG = ".log"

# One U+FFFD for each bad byte, so that `edit` can map what was shown back to the file.
codecs.register_error(
    "replace-each",
    lambda error: ("\ufffd" * (error.end - error.start), error.end),
)


def decode(data: bytes) -> str:
    return data.decode("utf-8", "replace-each")


def create_in(scratch: Path, suffix: str) -> tuple[Path, BinaryIO]:
    scratch.mkdir(0o700, parents=True, exist_ok=True)
    path = scratch / f"{os.urandom(4).hex()}{suffix}"
    return path, open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb")


def _drop_old_logs(scratch: Path) -> None:
    """Keep the latest log, and the ones before it for as long as they fit in `MAX_SAVED`."""
    with suppress(FileNotFoundError):  # another command was quicker
        logs = [(path, path.stat()) for path in scratch.glob("[0-9a-f]" * 8 + _LOG)]
        logs.sort(key=lambda log: log[1].st_mtime_ns)
        total = sum(info.st_size for _, info in logs)
        for path, info in logs[:-1]:
            if total > MAX_SAVED:
                path.unlink()
                total -= info.st_size


def head_of(text: str, scratch: Path) -> str:
    """As much as a result may show. The whole of a longer text is saved in `scratch`."""
    data = text.encode(errors="replace")
    head = b"\n".join(data[:MAX_BYTES].split(b"\n")[:MAX_LINES])
    if len(head) == len(data):
        return text
    try:
        path, file = create_in(scratch, ".txt")
        with file:
            file.write(data)
        rest = f"all of it is in {path}"
    except OSError as error:
        rest = f"saving the rest failed: {error.strerror}"
    note = f"[The first {len(head):,} of {len(data):,} bytes; {rest}]"
    return f"{head.decode(errors='ignore')}\n\n{note}"


class Tail:
    """Keeps the end of a stream in memory and, once that is not all of it, the whole in a file.

    Keys are redacted on the way in, so no later cut can split one.
    """

    def __init__(self, secrets: Secrets, scratch: Path, keeps_bytes: int = 0) -> None:
        self._keeps_bytes = keeps_bytes
        self.start = bytearray()
        """The first `keeps_bytes` of the stream."""
        self._redactor = Redactor(secrets)
        self._scratch = scratch
        self._end = b""
        self._file: BinaryIO | None = None
        self._saving = True
        self._reported = 0
        self._deltas = codecs.getincrementaldecoder("utf-8")("replace")
        self.size = 0
        self.path: Path | None = None
        self.problem = ""
        """Why the file does not hold everything."""

    def feed(self, chunk: bytes) -> None:
        self._add(self._redactor.feed(chunk))

    async def catch_up(self) -> None:
        self._add(await self._redactor.catch_up())

    def finish(self) -> None:
        self._add(self._redactor.finish())
        if self.shown()[1]:
            self._save(b"")
        if self._file:
            with suppress(OSError):
                self._file.close()

    def _add(self, data: bytes) -> None:
        self.size += len(data)
        self.start += data[: self._keeps_bytes - len(self.start)]
        if self.size > MAX_BYTES:
            self._save(data)
        self._end = (self._end + data)[-MAX_BYTES:]

    def _save(self, data: bytes) -> None:
        if not self._saving:
            return
        try:
            if not self._file:
                _drop_old_logs(self._scratch)
                self.path, self._file = create_in(self._scratch, _LOG)
                self._file.write(self._end)
            self._file.write(data)
            self._file.flush()
        except OSError as error:
            self._saving, self.problem = False, f"saving it failed: {error.strerror}"
        if self.size > MAX_SAVED:
            self._saving, self.problem = False, f"only its first {MAX_SAVED >> 20} MB were saved"

    def shown(self) -> tuple[str, bool]:
        """The end of the output, and whether something comes before it."""
        data = decode(self._end).encode()  # a bad byte grows to three
        cut = self.size > len(self._end) or len(data) > MAX_BYTES
        text = data[-MAX_BYTES:].decode(errors="ignore")
        if cut and 0 <= (newline := text.find("\n")) < len(text) // 2:
            text = text[newline + 1 :]
        first, *rest = text.rsplit("\n", MAX_LINES + text.endswith("\n"))
        if len(rest) == MAX_LINES + text.endswith("\n"):
            return text[len(first) + 1 :], True
        return text, cut

    def delta(self) -> str:
        """What has come since the last call, as far as it is still in memory."""
        new, self._reported = self.size - self._reported, self.size
        return self._deltas.decode(self._end[-new:]) if new else ""


def listing(names: list[str], total: int, nothing: str) -> ToolResult:
    """As many of `names` as fit, and how many of `total` that is."""
    lines = fitting([decode(os.fsencode(name)) for name in names])
    text = "\n".join(lines) or nothing
    if len(lines) == total:
        return text_result(text)
    cure = "raise limit or narrow it" if len(lines) == len(names) else "narrow it"
    note = f"\n\n[{len(lines):,} of {total:,}; {cure} to see others]"
    return text_result(text + note, details={"truncated": True})


def fitting(lines: list[str]) -> list[str]:
    room = MAX_BYTES
    for count, line in enumerate(lines):
        room -= len(line.encode()) + 1
        if room < 0:
            return lines[:count]
    return lines
