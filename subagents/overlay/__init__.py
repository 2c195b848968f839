"""The live widget and the `/subagents` screens. Textual loads only when the app builds them."""

from typing import Any

from coordinator import AgentSession, Command, Entry, ExtensionAPI, UsageError
from subagents.overlay import backlog


def register(api: ExtensionAPI) -> None:
    api.add_command(Command("subagents", "See, steer, stop and resume subagents", _open))
    api.add_widget(_widget)
    api.add_renderer(_render)
    api.on_session_start(backlog.keep_backlog)


async def _open(session: AgentSession, text: str) -> None:
    def build() -> Any:
        from subagents.overlay.list_screen import ListScreen

        return ListScreen(session)

    if not session.host.ui.show(build):
        raise UsageError("/subagents needs the terminal app; here, run: subagents list")


def _widget(session: AgentSession) -> Any:
    from subagents.overlay.widget import LiveChildren

    backlog.watch(session)
    return LiveChildren(session)


def _render(entry: Entry, unfolded: bool) -> Any:
    from subagents.overlay.reports import render_entry

    return render_entry(entry, unfolded)
