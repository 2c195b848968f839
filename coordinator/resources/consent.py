"""Asks the user before the foreground agent goes beyond its sandbox, and saves each "always"."""

from collections.abc import Callable
from pathlib import Path

import anyio

from coordinator.errors import UsageError
from coordinator.resources.json_files import read_json, write_json
from coordinator.session.dialogs import UI

_RECORD = "unsandboxed.json"
_NO, _ONCE = "No", "Yes, this once"


class SandboxConsent:
    """For one folder. An "always" holds there in all later sessions too."""

    def __init__(self, home: Path, folder: Path, ui: Callable[[], UI]) -> None:
        self._record = home / _RECORD
        self._folder = str(folder)
        self._ui = ui
        self._asking = anyio.Lock()

    async def require(self, question: str, details: str, always: str | None = None) -> None:
        """Raise UsageError unless the user agrees. `always` names what a lasting yes covers."""
        async with self._asking:  # an "always" also answers the calls that wait here
            if always and always in self._allowed():
                return
            ui = self._ui()
            if not ui.interactive:
                self.warn(
                    "Nobody can answer this question here, so the answer is no. To allow it, "
                    f"start again with --no-sandbox.\n{question}\n{details}"
                )
                raise UsageError(
                    "This needs the user's consent, and nobody can be asked. Do without it, or "
                    "tell the user to start again with --no-sandbox."
                )
            for_good = f"Yes, and always allow {always} in this folder"
            choices = [_NO, _ONCE, for_good] if always else [_NO, _ONCE]
            answer = await ui.select(f"{question}\n{details}", choices)
            if always and answer == for_good:
                allowed = [*self._allowed(), always]
                write_json(self._record, read_json(self._record) | {self._folder: allowed})
            elif answer != _ONCE:
                raise UsageError("The user said no. Do not try another way to do the same.")

    def warn(self, message: str) -> None:
        self._ui().notify(message, "warning")

    def _allowed(self) -> list[str]:
        allowed = read_json(self._record).get(self._folder)
        return allowed if isinstance(allowed, list) else []
