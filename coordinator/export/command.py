"""`/export`, as an extension that the `coordinator` command adds."""

from pathlib import Path

import anyio.to_thread

from coordinator.errors import UsageError
from coordinator.extensions.api import Command
from coordinator.host import ExtensionAPI, Host
from coordinator.session.agent import AgentSession
from coordinator.transcript.store import Transcript


async def export_session(host: Host, session: AgentSession, path: Path | None) -> Path:
    """Export a session that is open, and may be at work."""
    from coordinator.export.page import export_html, overview_of

    live, leaf = session.transcript, session.transcript.leaf
    if not live.saved:
        raise UsageError("There is nothing to export yet")
    overview = await overview_of(host, live)

    def write() -> Path:
        # In a thread, so that children keep streaming; it reads a copy, which they cannot change.
        copy = Transcript.load(live.path)
        copy.move_to(leaf)
        return export_html(host, copy, path, overview)

    return await anyio.to_thread.run_sync(write)


def setup(api: ExtensionAPI) -> None:
    async def export(session: AgentSession, argument: str) -> None:
        name = argument.strip().strip("\"'")
        path = await export_session(api.host, session, Path(name) if name else None)
        api.host.ui.notify(f"Exported to {path}")

    description = "Save this session and its children as HTML"
    api.add_command(Command("export", description, export, hint="[path]"))
