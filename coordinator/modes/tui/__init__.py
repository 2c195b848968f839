"""The terminal app."""

from coordinator.modes.tui.running import run_app

__all__ = ["run_app"]
