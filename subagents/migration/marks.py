"""Recognises data from old releases. Every session imports this, so it must load quickly."""

from typing import NamedTuple

from coordinator import Transcript, custom_data
from coordinator.transcript.entries import seconds_of
from subagents.state.children import MergeState

OLD_RECORD = "record.json"
OLD_JOURNAL = "merging.json"
"""If this file is in a repository's storage, a crash interrupted a merge or an undo."""
_OLD_MARKS = "subagents.merges"


class OldMark(NamedTuple):
    state: MergeState
    time: float


def old_marks(transcript: Transcript) -> dict[str, OldMark]:
    """The last state that release 0.2 noted for each child, and when."""
    marks = {}
    for entry in transcript.entries:
        data = custom_data(entry, _OLD_MARKS)
        for mark in data["children"] if data else ():
            marks[mark["child"]] = OldMark(mark["state"], seconds_of(entry))
    return marks
