"""The live widget and the `/subagents` screens. Textual loads only when the app builds them."""

from functools import partial
from typing import Any

from coordinator import AgentSession, Command, Entry, ExtensionAPI, Host, RelatedReport, UsageError
from subagents.ui import backlog


def register(api: ExtensionAPI) -> None:
    about = "See, steer, stop and resume subagents"
    run = partial(_open, api.host)
    api.add_command(Command("subagents", about, run, key="ctrl+n", app_only=True))
    api.add_widget(partial(_widget, api.host))
    api.add_renderer(_render)
    api.on_session_start(backlog.keep_backlog)


async def _open(host: Host, session: AgentSession, text: str) -> None:
    def build() -> Any:
        from subagents.ui.list_screen import ListScreen

        return ListScreen(host, session)

    if not host.ui.show(build):
        raise UsageError("/subagents needs the terminal app; here, run: subagents list")


def _widget(host: Host, session: AgentSession) -> Any:
    from subagents.ui import alerts
    from subagents.ui.widget import LiveChildren

    alerts.watch(host.ui, session)
    backlog.watch(session)
    return LiveChildren(host, session)


def _render(entry: Entry, unfolded: bool) -> Any:
    from subagents.ui.reports import render_entry

    return render_entry(entry, unfolded)


def reports_in(entry: Entry) -> list[RelatedReport]:
    from subagents.ui import saved

    return saved.reports_in(entry)
