"""How the host and extensions reach a person."""

import sys
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

from coordinator.text import one_line

NoticeLevel: TypeAlias = Literal["info", "warning", "error"]


class UI:
    """Nobody is there: each question is declined and notices go to stderr. Modes subclass it."""

    interactive = False
    """Somebody can answer."""
    shows_transcript = False
    """It shows what is saved, such as an /undo, which then needs no notice."""

    async def confirm(self, title: str, message: str = "") -> bool:
        return False

    async def select(self, title: str, options: Sequence[str]) -> str | None:
        return None

    async def input(self, title: str, placeholder: str = "") -> str | None:
        return None

    async def editor(self, title: str, prefill: str = "") -> str | None:
        """Like `input`, for several lines."""
        return None

    def notify(self, message: str, level: NoticeLevel = "info") -> None:
        print(one_line(message, 2000), file=sys.stderr, flush=True)

    def alert(self, message: str) -> None:
        """Call back a user who may be looking elsewhere. Only the terminal app does anything."""

    def show(self, build_screen: Callable[[], Any]) -> bool:
        """Open a Textual screen. Outside the terminal app it is not built, and this is False."""
        return False
