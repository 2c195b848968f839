"""Textual's inputs, with a cursor that does not blink, so that an idle app draws nothing."""

from textual import events
from textual.geometry import Offset
from textual.widgets import Input, TextArea

from coordinator.text import one_line


class Field(Input):
    """One line of input. A pasted text keeps all its lines, joined, and no control codes."""

    DEFAULT_CSS = "Field:ansi > .input--cursor { text-style: reverse; }"

    def __init__(self, placeholder: str, *, secret: bool = False) -> None:
        hint = one_line(placeholder)
        super().__init__(placeholder=hint, password=secret, compact=True, select_on_focus=False)
        self.cursor_blink = False

    def on_paste(self, event: events.Paste) -> None:
        event.stop().prevent_default()
        self.replace(one_line(event.text, len(event.text) + 1), *self.selection)


class Area(TextArea):
    """Several lines of input."""

    DEFAULT_CSS = "Area:ansi .text-area--cursor { text-style: reverse; }"

    def __init__(self, text: str = "", placeholder: str = "") -> None:
        super().__init__(text, highlight_cursor_line=False, placeholder=placeholder)
        self.cursor_blink = False

    def scroll_cursor_visible(self, center: bool = False, animate: bool = False) -> Offset:
        # An undo that removes the scrollbar gets here before it has moved the cursor back.
        if self.cursor_location[0] >= self.document.line_count:
            return Offset()
        return super().scroll_cursor_visible(center, animate)
