"""One session's changes, prompt by prompt, in an append-only file."""

import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from coordinator.disk import append_line, read_if_there
from coordinator.transcript.messages import Json
from coordinator.undo.git_history import GitDamage
from coordinator.vcs.changes import Change, Version
from coordinator.vcs.git_position import GitPosition


@dataclass(slots=True)
class PromptChanges:
    """What agents changed between one prompt and the next."""

    prompt: str
    git: GitPosition | None = None
    """git's state before the prompt's first call."""
    changes: dict[str, Change] = field(default_factory=dict)
    interleaved: set[str] = field(default_factory=set)
    """The files that someone else edited between two of its changes."""
    covers: list[str] = field(default_factory=list)
    """The names of the ledger entries, such as merges, whose writes are among its changes."""
    by_commands: set[str] = field(default_factory=set)
    """The files that changed by other means than `write` and `edit`."""
    damage: list[GitDamage] = field(default_factory=list)
    """What commands did to git's own files, oldest first."""

    def add(self, change: Change) -> None:
        if earlier := self.changes.pop(change.path, None):
            if earlier.new == change.old:
                change = change._replace(old=earlier.old)
            else:  # going further back than that edit would overwrite it
                self.interleaved.add(change.path)
        if change.old != change.new:
            self.changes[change.path] = change


class ChangeJournal:
    def __init__(self, path: Path) -> None:
        self._path = path

    def add(
        self,
        prompt: str,
        changes: Iterable[Change],
        git: GitPosition | None = None,
        covers: Sequence[str] = (),
        by_file_tools: Collection[str] = (),
        damage: GitDamage | None = None,
    ) -> None:
        record: Json = {"prompt": prompt, "changes": list(changes), "git": git}
        if covers:
            record["covers"] = covers
        if by_file_tools:
            record["by_file_tools"] = sorted(by_file_tools)
        if damage:
            record["damage"] = damage
        self._append(record)

    def mark(self, *, undone: bool) -> None:
        self._append({"undone": undone})

    def fails_again(self, failures: list[str]) -> bool:
        """Note what an undo or redo could not write. True if the last try ended the same way."""
        again = [*self._records()][-1].get("failed") == failures
        self._append({"failed": failures})
        return again

    def steps(self) -> tuple[list[PromptChanges], list[PromptChanges]]:
        """The prompts that can be undone, and those that can be redone.

        Each list ends with the next.
        """
        done, undone = list[PromptChanges](), list[PromptChanges]()
        for record in self._records():
            if "undone" in record:
                source, target = (done, undone) if record["undone"] else (undone, done)
                if source:
                    target.append(source.pop())
                continue
            if "failed" in record:
                continue
            if not done or done[-1].prompt != record["prompt"]:
                git = record.get("git")
                done.append(PromptChanges(record["prompt"], GitPosition(*git) if git else None))
            by_file_tools = set(record.get("by_file_tools", ()))
            for change in _changes_in(record):
                done[-1].add(change)
                if change.path not in by_file_tools:
                    done[-1].by_commands.add(change.path)
            if "damage" in record:
                done[-1].damage.append(GitDamage.from_json(record["damage"]))
            done[-1].covers += record.get("covers", ())
            if not done[-1].changes and not done[-1].damage:
                emptied = done.pop()
                if done:  # a merge that changed no file may rest on what an earlier prompt wrote
                    done[-1].covers += emptied.covers
            undone.clear()
        return done, undone

    def blobs(self) -> set[str]:
        changes = (change for record in self._records() for change in _changes_in(record))
        return {version.blob for change in changes for version in (change.old, change.new)}

    def damage(self) -> list[GitDamage]:
        return [GitDamage.from_json(each["damage"]) for each in self._records() if "damage" in each]

    def _records(self) -> Iterator[Json]:
        for line in read_if_there(self._path).split(b"\n"):
            with suppress(ValueError):  # cut off by a crash
                yield json.loads(line)

    def _append(self, record: Json) -> None:
        # Not orjson, which refuses a file name that is not UTF-8.
        append_line(self._path, json.dumps(record).encode(), sync=True)


def _changes_in(record: Json) -> Iterator[Change]:
    for path, old, new in record.get("changes", ()):
        yield Change(path, Version(*old), Version(*new))
