"""Where a full-screen app draws."""

import contextlib
import io
import sys
from collections.abc import Iterator
from typing import Any


class _Terminal(io.FileIO):
    """Ignores writes that fail, as they do after a hang-up.

    Otherwise Textual's writer thread would die, and every later write would block for ever.
    """

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError:
            return len(data)


@contextlib.contextmanager
def drawing_on_stdout() -> Iterator[None]:
    """Make Textual draw on stdout. By itself it draws on stderr, which may be a log file."""
    buffer = io.BufferedWriter(_Terminal(sys.stdout.fileno(), "w", closefd=False))
    original = sys.__stderr__
    sys.__stderr__ = io.TextIOWrapper(buffer, "utf-8", "replace")  # type: ignore[misc]
    try:
        yield
    finally:
        sys.__stderr__ = original  # type: ignore[misc]
