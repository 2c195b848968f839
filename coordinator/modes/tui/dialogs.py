"""How the host and its extensions reach the user of the app."""

import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import anyio

from coordinator.modes.tui.app import CoordinatorApp
from coordinator.session.dialogs import UI, NoticeLevel
from coordinator.text import one_line
from coordinator.ui import Confirm, Question, Select, ask
from coordinator.ui.blocks import Block, notice
from coordinator.ui.dialogs import Dialog, EditorDialog

T = TypeVar("T")
_PAUSE_SECONDS = 1.0


class AppUI(UI):
    interactive = True
    shows_transcript = True

    def __init__(self, app: CoordinatorApp) -> None:
        self._app = app
        self._turn = anyio.Lock()
        self.recent: list[Block] = []
        """The notices since the user last sent something. They outlive a change of session."""
        self.unseen: list[str] = []
        """The notices that came while the app was closing."""
        self.on_question: Callable[[str], None] = lambda question: None
        """Told of each dialog that the user has not asked for."""

    async def confirm(self, title: str, message: str = "") -> bool:
        return bool(await self._ask(Confirm(title, message)))

    async def select(self, title: str, options: Sequence[str]) -> str | None:
        index = await self._ask(Select(title, options))
        return None if index is None else options[index]

    async def input(self, title: str, placeholder: str = "") -> str | None:
        return await self._ask(Question(title, placeholder))

    async def editor(self, title: str, prefill: str = "") -> str | None:
        return await self._ask(EditorDialog(title, prefill))

    def notify(self, message: str, level: NoticeLevel = "info") -> None:
        app = self._app
        if app.leaving or not app.is_running:
            self.unseen.append(message)
            return
        self.recent.append(notice(message, level))
        app.view.feed.add(self.recent[-1])
        if len(app.screen_stack) > 1:
            severity = "information" if level == "info" else level
            app.notify(one_line(message, 300), severity=severity, markup=False)

    def alert(self, message: str) -> None:
        self._app.attention.alert(message)

    def show(self, build_screen: Callable[[], Any]) -> bool:
        self._app.push_screen(build_screen())
        return True

    async def _ask(self, dialog: Dialog[T]) -> T | None:
        async with self._turn:
            # A "y" that was meant for a message must not approve anything.
            while (left := self._app.typed_at + _PAUSE_SECONDS - time.monotonic()) > 0:
                await anyio.sleep(left)
            if self._app.leaving:
                return None
            if time.monotonic() - self._app.pressed_at > _PAUSE_SECONDS:  # else they asked for it
                self.alert(dialog.heading)
                self.on_question(dialog.heading)
            with self._app.attention.asking():
                return await ask(self._app, dialog)
