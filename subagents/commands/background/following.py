"""Follows a job or a detached session to its end, from another process."""

import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import anyio

from coordinator import CoordinatorError
from coordinator.modes.background.records import POLL_SECONDS, JobFiles, JobRecord
from coordinator.modes.process import intercept_signals
from coordinator.text import format_duration, one_line, printable
from subagents.commands.background.records import (
    cost_text,
    how_to_go_on,
    progress_text,
    recounted,
    state_text,
)
from subagents.commands.reporting import tell_saved_report

_SECONDS_BETWEEN_LINES = 10


async def attach(home: Path, record: JobRecord) -> int:
    try:
        ended = await _follow(home, record, log_from=0)
    except anyio.get_cancelled_exc_class():
        _say(f"It goes on; `subagents stop {record['id'][:8]}` ends it.")
        raise
    return 0 if ended is None or ended["state"] == "done" else 1


async def stop(home: Path, record: JobRecord, *, now: bool) -> int:
    files = JobFiles(home, record["id"])
    logged = files.log.stat().st_size if files.log.exists() else 0
    if not files.send("stop_now" if now else "stop"):
        _say(f"{record['id'][:8]} is not running: {_summary(recounted(record))}")
        return 0

    def on_signal(number: int) -> bool:
        nonlocal now
        hurry, now = number == signal.SIGINT and not now, True
        return hurry and files.send("stop_now")

    if not now:
        _say(f"Stopping {record['id'][:8]}; Ctrl+C ends what is in flight now.")
    with intercept_signals(on_signal):
        await _follow(home, record, log_from=logged)
    return 0


async def _follow(home: Path, first: JobRecord, log_from: int) -> JobRecord | None:
    """Wait for the job to end, and return its last record.

    Returns None if the terminal app has reopened the session meanwhile.
    """
    files, told = JobFiles(home, first["id"]), ""
    with _progress_view() as show:
        while True:
            # The record comes first, so that the log is complete once it says that all is over.
            alive, record = files.alive, files.read()
            with suppress(FileNotFoundError), files.log.open("rb") as file:
                file.seek(log_from)
                lines, end, _ = file.read().rpartition(b"\n")
                if end:
                    log_from += len(lines) + 1
                    _say(lines.decode(errors="replace"))
            if record is None or (record["ended"] and not alive):
                break
            if record["state"] == "asking" and record["text"] != told:
                _say(f"It asks: {(told := record['text'])}\n{how_to_go_on(record)}")
            show(record)
            await anyio.sleep(POLL_SECONDS)
    if record is None:
        _say("The app has taken it back.")
        return None
    has_logged_report = files.log.exists() and record["state"] not in ("stopped", "died")
    if record["kind"] == "session":
        _say(_summary(recounted(record)))
    elif not has_logged_report:
        with suppress(CoordinatorError):  # its files may have been removed since
            await tell_saved_report(Path(record["session"]))
    if record["state"] != "done":
        cause = f"{record['text']}\n"
        if record["state"] == "stopped" or (has_logged_report and record["kind"] != "session"):
            cause = ""
        _say(f"{cause}{how_to_go_on(record)}")
    return record


def _summary(record: JobRecord) -> str:
    facts = [state_text(record), progress_text(record), cost_text(record)]
    if record["secondsLeft"] is not None:
        facts.append(f"{format_duration(record['secondsLeft'])} left")
    if not record["ended"]:
        facts.append(one_line(record["text"]))
    return " · ".join(fact for fact in facts if fact not in ("", "-"))


def _say(text: str) -> None:
    with suppress(OSError):
        print(printable(text), file=sys.stderr, flush=True)


@contextmanager
def _progress_view() -> Iterator[Callable[[JobRecord], None]]:
    """Show progress. On a terminal it is redrawn in place.

    Elsewhere, a line is printed for each new state, and every few seconds.
    """
    if not os.isatty(2):
        state, due = "", 0.0

        def write_line(record: JobRecord) -> None:
            nonlocal state, due
            if not record["ended"] and (record["state"] != state or anyio.current_time() > due):
                state, due = record["state"], anyio.current_time() + _SECONDS_BETWEEN_LINES
                _say(_summary(record))

        yield write_line
        return

    from rich.console import Console, Group
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.text import Text

    def draw(record: JobRecord) -> None:
        texts = [_summary(record), *(f"  {one_line(child)}" for child in record["children"])]
        settled, total = record["done"] + record["failed"], record["total"]
        bar = [ProgressBar(total, settled, width=30), Text(" ", end="")] if total else []
        rows = (Text(text, no_wrap=True, overflow="ellipsis") for text in texts)
        live.update(Group(*bar, *rows), refresh=True)  # type: ignore[arg-type]

    with Live(
        console=Console(stderr=True, soft_wrap=True), transient=True, auto_refresh=False
    ) as live:
        yield draw
