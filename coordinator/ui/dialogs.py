"""Questions for the user. Each can be answered from the keyboard, and Esc declines it."""

from collections.abc import Sequence
from typing import Any, TypeVar

import anyio
from rich.text import Text
from textual import events
from textual.app import App, ComposeResult
from textual.containers import Vertical, VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import Input, Static

from coordinator.text import one_line, printable
from coordinator.ui.fields import Area, Field
from coordinator.ui.lines import Rows
from coordinator.ui.renderables import plain

T = TypeVar("T")


class Dialog(ModalScreen[T | None]):
    DEFAULT_CSS = """
    Dialog { align: center middle; background: $background 55%; }
    Dialog > Vertical {
        width: 100%; max-width: 90; height: auto; max-height: 100%; padding: 0 1;
        border: round $primary; background: $surface;
        border-title-style: bold; border-title-color: $foreground;
        border-subtitle-color: $foreground 70%;
    }
    Dialog VerticalScroll { height: auto; max-height: 60vh; scrollbar-size-vertical: 1; }
    Dialog Input, Dialog Input:focus { background: $surface; background-tint: 0%; }
    """
    KEYS = ""

    def __init__(self, title: str, message: str = "") -> None:
        super().__init__()
        self.heading, self._message = title, message
        self._over = False
        self._answer: T | None = None

    def compose(self) -> ComposeResult:
        with Vertical() as box:
            fits = len(self.heading) <= min(self.app.size.width, 90) - 8
            fits = fits and "\n" not in self.heading
            box.border_title = Text(one_line(self.heading)) if fits else None
            box.border_subtitle = self.KEYS
            parts = [plain("" if fits else self.heading, "bold"), plain(self._message)]
            if any(parts):
                yield VerticalScroll(Static(Text("\n").join(filter(None, parts))), can_focus=False)
            yield from self.body()

    def body(self) -> ComposeResult:
        yield from ()

    def close(self, answer: T | None = None) -> None:
        """Only the top screen can leave, so one that is covered leaves when it shows again."""
        if not self._over:
            self._over, self._answer = True, answer
            self.on_screen_resume()

    def on_screen_resume(self) -> None:
        if self._over and self.is_attached and self.is_active:
            self.dismiss(self._answer)

    def on_key(self, event: events.Key) -> None:
        if event.key in ("escape", "ctrl+c"):
            event.stop()
            self.close()
        elif step := {"up": -1, "down": 1, "pageup": -5, "pagedown": 5}.get(event.key):
            for text in self.query(VerticalScroll):
                text.scroll_relative(y=step, animate=False)


class Confirm(Dialog[bool]):
    KEYS = "y yes · n no"

    def on_key(self, event: events.Key) -> None:
        if event.key.lower() in ("y", "n"):
            self.close(event.key.lower() == "y")


class Question(Dialog[str]):
    KEYS = "Enter accept · Esc cancel"

    def __init__(
        self, title: str, placeholder: str = "", *, message: str = "", secret: bool = False
    ) -> None:
        super().__init__(title, message)
        self._input = Field(placeholder, secret=secret)

    def body(self) -> ComposeResult:
        yield self._input

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self.close(event.value)


class EditorDialog(Dialog[str]):
    """Several lines to edit."""

    DEFAULT_CSS = "EditorDialog TextArea { height: auto; min-height: 3; max-height: 60vh; }"
    KEYS = "Ctrl+S accept · Esc cancel"

    def __init__(self, title: str, text: str = "") -> None:
        super().__init__(title)
        self._given, self._area = text, Area(printable(text))
        self._area.compact = True

    def body(self) -> ComposeResult:
        yield self._area

    def on_mount(self) -> None:
        self._area.move_cursor(self._area.document.end)

    def on_key(self, event: events.Key) -> None:
        if event.key == "tab":
            event.stop()
            self._area.write("\t")
        elif event.key == "ctrl+s":
            untouched = self._area.text == printable(self._given)
            self.close(self._given if untouched else self._area.text)


class Select(Dialog[int]):
    """Answers with an option's index. Typing filters the options."""

    KEYS = "↑↓ move · Enter choose · Esc cancel"

    def __init__(self, title: str, options: Sequence[str | Text], chosen: int = 0) -> None:
        super().__init__(title)
        self._options = options
        self._matches = list(range(len(options)))
        self._rows = Rows(self._draw, "Nothing matches.")
        self._rows.on_chosen = self.on_input_submitted
        self._rows.show(len(options), chosen)
        self._filter = ""

    def body(self) -> ComposeResult:
        yield Field("Type to filter")
        yield self._rows

    def on_resize(self) -> None:
        self._rows.styles.height = max(1, min(len(self._options), 20, self.size.height - 4))

    def _draw(self, index: int, width: int) -> list[Text]:
        option = self._options[self._matches[index]]
        return [option if isinstance(option, Text) else Text(one_line(option))]

    def on_input_changed(self, event: Input.Changed) -> None:
        if event.value != self._filter:
            self._filter, words = event.value, event.value.lower().split()
            texts = (str(option).lower() for option in self._options)
            self._matches = [n for n, text in enumerate(texts) if all(w in text for w in words)]
            self._rows.show(len(self._matches), 0)

    def on_input_submitted(self) -> None:
        if self._matches:
            self.close(self._matches[self._rows.cursor])

    def on_key(self, event: events.Key) -> None:
        aliases = {"ctrl+p": "up", "ctrl+n": "down", "ctrl+r": "down"}
        self._rows.navigate(aliases.get(event.key, event.key))


async def ask(app: App[Any], dialog: Dialog[T]) -> T | None:
    """Show a dialog and wait for its answer. Cancelling this takes the dialog away."""
    answers: list[T | None] = []
    answered = anyio.Event()

    def keep(answer: T | None) -> None:
        answers.append(answer)
        answered.set()

    app.push_screen(dialog, keep)
    try:
        await answered.wait()
    finally:
        if not answers and app.is_running:
            dialog.close()
    return answers[0]
