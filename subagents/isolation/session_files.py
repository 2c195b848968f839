"""Removes a session with the files that were made for it, and no others.

The folder beside `notes.jsonl` is `notes/`, which may well be the user's own.
"""

import re
from contextlib import suppress
from pathlib import Path

from coordinator.transcript.store import folder_of
from subagents.state.entries import RESULT_LINE_START, RESULTS

OUTPUT_FOLDERS = ("scratch/plan", "scratch", "trial", "review")
"""The folders beside a transcript in which long outputs of commands are saved, inner first."""
_ID = r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_CHILD = re.compile(rf"{_ID}\.jsonl")
_OUTPUT = re.compile(r"[0-9a-f]{8}\.(log|txt|sh)")


def saved_outputs(path: Path) -> list[Path]:
    """The files with long outputs of a session's commands, and of its children's."""
    folder = folder_of(path)
    outputs = [
        output
        for name in OUTPUT_FOLDERS
        for output in _files_in(folder / name)
        if _OUTPUT.fullmatch(output.name) and output.stat().st_mode & 0o777 == 0o600
    ]
    for child in _files_in(folder):
        if _CHILD.fullmatch(child.name) and _is_child(child):
            outputs += saved_outputs(child)
    return outputs


def remove_session(path: Path) -> None:
    folder = folder_of(path)
    for output in saved_outputs(path):
        output.unlink()
    for child in _files_in(folder):
        if _CHILD.fullmatch(child.name) and _is_child(child):
            for report in folder.glob(f"{child.stem}.report-*.md"):
                report.unlink()
            remove_session(child)
    if _is_results(folder / RESULTS):
        (folder / RESULTS).unlink()
    for emptied in (*(folder / name for name in OUTPUT_FOLDERS), folder):
        with suppress(OSError):
            emptied.rmdir()
    path.unlink()  # last, so that the next prune finishes one that was cut off


def _files_in(folder: Path) -> list[Path]:
    return [path for path in folder.glob("*") if path.is_file() and not path.is_symlink()]


def _is_results(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(RESULT_LINE_START)) in (RESULT_LINE_START, b"")


def _is_child(path: Path) -> bool:
    with path.open("rb") as file:
        header = file.readline(1 << 16)
    return not header or (header.startswith(b'{"type":"session"') and b'"parentSession"' in header)
