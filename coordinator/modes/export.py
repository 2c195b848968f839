"""`--export`."""

from pathlib import Path

from coordinator.export.page import export_html, overview_of
from coordinator.host import Host
from coordinator.modes.process import write_out
from coordinator.transcript.store import Transcript


async def run_export(host: Host, session: str, output: str | None = None) -> int:
    """`session` is a path, an ID or the start of one. It is only read, so it may be in use."""
    transcript = Transcript.load(host.directory.find(session))
    if transcript.damage:
        host.warn(transcript.damage)
    overview = await overview_of(host, transcript)
    write_out(str(export_html(host, transcript, Path(output) if output else None, overview)))
    return 0
