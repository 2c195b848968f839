"""The app's two themes, and what the terminal's colour names mean in any theme."""

from rich.terminal_theme import TerminalTheme
from textual.color import Color
from textual.theme import Theme

DARK = Theme(
    name="dark",
    primary="#7aa7f0",
    secondary="#6cc5cf",
    accent="#c39af2",
    success="#86c98a",
    warning="#e3b566",
    error="#f07f85",
    foreground="#dadde3",
    background="#15171c",
    surface="#1d2027",
    panel="#272b34",
)
LIGHT = Theme(
    name="light",
    primary="#1f5fc4",
    secondary="#0b7480",
    accent="#8040c0",
    success="#1d7a35",
    warning="#946200",
    error="#c42b36",
    foreground="#1c2026",
    background="#fcfcfb",
    surface="#f1f2f4",
    panel="#e4e6ea",
    dark=False,
)


def palette(theme: Theme) -> TerminalTheme:
    usual = DARK if theme.dark else LIGHT

    def colour(name: str) -> tuple[int, int, int]:
        return Color.parse(getattr(theme, name) or getattr(usual, name)).rgb

    names = ("error", "success", "warning", "primary", "accent", "secondary", "foreground")
    back, front = colour("background"), colour("foreground")
    colours = [colour(name) for name in names]
    grey = Color(*back).blend(Color(*front), 0.55).rgb
    return TerminalTheme(back, front, [back, *colours], [grey, *colours])
