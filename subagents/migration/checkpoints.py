"""Links old merges to the checkpoints that cover them, so that `/undo` takes those merges back."""

import hashlib
import json
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from coordinator import Transcript
from coordinator.disk import save_file
from coordinator.transcript.entries import seconds_of


def cover_old_merges(home: Path, session: Transcript, merged_at: Mapping[str, float]) -> None:
    """Assign each merge to the last prompt before it. `merged_at` maps merges' names to times."""
    prompts = [
        entry
        for entry in session.entries
        if entry["type"] == "message" and entry["message"]["role"] == "user"
    ]
    covers = defaultdict(list)
    for name, time in merged_at.items():
        count = bisect_right(prompts, time, key=seconds_of)
        covers[prompts[count - 1]["id"] if count else ""].append(name)
    digest = hashlib.sha256(session.id.encode()).hexdigest()[:16]
    for journal in home.glob(f"checkpoints/*/{digest}.jsonl"):
        _add_covers(journal, dict(covers))


def _add_covers(journal: Path, covers: dict[str, list[str]]) -> None:
    records = []
    for line in journal.read_bytes().splitlines():
        with suppress(ValueError):  # empty, or cut off by a crash
            records.append(json.loads(line))
    for record in records:
        names = covers.pop(record.get("prompt"), None)
        if names:
            record["covers"] = list(dict.fromkeys([*record.get("covers", ()), *names]))
    save_file(journal, "".join(f"{json.dumps(record)}\n" for record in records).encode())
