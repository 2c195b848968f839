"""Print mode's live view on a terminal's stderr. It erases itself when the run ends."""

import time
from collections import Counter
from contextlib import AbstractContextManager
from itertools import islice

from rich.console import Group
from rich.spinner import Spinner
from rich.text import Text

from coordinator.host import Host
from coordinator.modes.live import live_view
from coordinator.session.activity import activity_of
from coordinator.session.agent import AgentSession
from coordinator.session.events import Event, RelatedUpdate
from coordinator.text import one_line
from coordinator.transcript.usage import format_cost

_ROWS = 8


class _ProgressView:
    def __init__(self, session: AgentSession) -> None:
        self._session = session
        self._started = time.monotonic()
        self._activity = "starting"
        self._children: dict[str, RelatedUpdate] = {}
        self._spinner = Spinner("dots", style="cyan")

    def on_event(self, event: Event) -> None:
        if event["type"] == "subagent_update":
            self._children[event["id"]] = event
        open_calls = self._session.history.conversation.open_calls
        self._activity = activity_of(event, open_calls) or self._activity

    def view(self) -> Group:
        statuses = Counter(child["status"] for child in self._children.values())
        facts = [
            f"{time.monotonic() - self._started:.0f}s",
            format_cost(self._session.spending.combined),
            *(f"{count} {status}" for status, count in statuses.items()),
            self._activity,
        ]
        head = Text.assemble(self._spinner.render(time.monotonic()), " ", " · ".join(facts))  # type: ignore[arg-type]
        active = (c for c in self._children.values() if c["status"] in ("running", "asking"))
        rows = [head]
        for child in islice(active, _ROWS):
            label = one_line(child["name"] or child["task"], 24)
            cost = format_cost(child["usage"])
            rows.append(
                Text.assemble(f"  {label:<24} ", (f"{cost:>9}  {child['activity']}", "dim"))
            )
        for row in rows:
            row.no_wrap, row.overflow = True, "ellipsis"
        return Group(*rows)


def show_progress(host: Host, session: AgentSession) -> AbstractContextManager[None]:
    progress = _ProgressView(session)
    session.subscribe(progress.on_event, deltas=False)
    return live_view(host, progress.view)
