"""Gathers any number of changes into one repaint, so that events cannot starve the keyboard."""

import asyncio
import time
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

from textual.app import App
from textual.widget import Widget

_SHORTEST_GAP = 0.05
_REST_PER_WORK = 4


class _Frames:
    def __init__(self) -> None:
        self.due: dict[Callable[[], None], Widget] = {}
        self.not_before = 0.0

    def paint(self) -> None:
        due, self.due, start = self.due, {}, time.monotonic()
        for paint, widget in due.items():
            if widget.is_attached and widget.is_running:
                paint()
        now = time.monotonic()
        self.not_before = now + max(_SHORTEST_GAP, (now - start) * _REST_PER_WORK)


_FRAMES: WeakKeyDictionary[App[Any], _Frames] = WeakKeyDictionary()


def next_frame(widget: Widget, paint: Callable[[], None]) -> None:
    """Call `paint` once, soon. All that are due run together, so their figures agree."""
    if not widget.is_attached:
        return
    app = widget.app
    if (frames := _FRAMES.get(app)) is None:
        frames = _FRAMES[app] = _Frames()
    if not frames.due:
        delay = frames.not_before - time.monotonic()
        asyncio.get_running_loop().call_later(max(0.0, delay), app.call_later, frames.paint)
    frames.due[paint] = widget
