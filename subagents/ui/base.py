"""What all of the screens share. One table gives both the keys shown and those that work."""

from collections.abc import Callable
from typing import ClassVar, NamedTuple

from textual import events
from textual.screen import Screen

from coordinator import AgentSession, Event, Host
from coordinator.ui import Lines, key_hints, next_frame
from subagents.run.team import team_of


class Action(NamedTuple):
    label: str
    run: Callable[[], object]


class ActionScreen(Screen[None], inherit_bindings=False):
    """A screen that follows the children's changes, and shows exactly the keys that it takes."""

    AUTO_FOCUS = ""
    DEFAULT_CSS = "ActionScreen > Lines { background: $surface; }"
    ALIASES: ClassVar[dict[str, str]] = {
        "escape": "b",
        "ctrl+c": "b",
        "enter": "v",
        "space": "Space",
        "tab": "Tab",
        "ctrl+n": "Tab",
    }
    """For a key that Textual names, the key of `actions` that it stands for."""

    def __init__(self, host: Host) -> None:
        super().__init__()
        self.host = host
        self.top, self.hints = Lines(), Lines()
        self._unsubscribers: list[Callable[[], None]] = []

    def actions(self) -> dict[str, Action]:
        raise NotImplementedError

    def draw(self) -> None:
        raise NotImplementedError

    def navigate(self, key: str) -> bool:
        raise NotImplementedError

    def changed(self, event: Event | None = None) -> None:
        next_frame(self, self.paint)

    def listen_to(self, session: AgentSession) -> None:
        self._unsubscribers.append(session.subscribe(self.changed, deltas=False))

    def on_mount(self) -> None:
        for session in self.host.sessions:
            self.listen_to(session)
        self.set_interval(1, self._tick)
        self.paint()

    def on_unmount(self) -> None:
        for unsubscribe in self._unsubscribers:
            unsubscribe()

    def on_resize(self) -> None:
        self.changed()

    def on_screen_resume(self) -> None:
        self.changed()

    def _tick(self) -> None:
        teams = filter(None, map(team_of, self.host.sessions))
        if any(team.roster.active for team in teams):
            self.changed()

    def paint(self) -> None:
        if self.is_current:
            self.draw()
            self.draw_hints()

    def draw_hints(self) -> None:
        keys = {key: action.label for key, action in self.actions().items()}
        self.hints.show(key_hints(keys, self.app.size.width - 2))

    def on_key(self, event: events.Key) -> None:
        if self.focused or not self.is_active:
            return
        event.stop()
        if action := self.actions().get(self.ALIASES.get(event.key) or event.character or ""):
            action.run()
            self.paint()
        else:
            self.navigate(event.key)
