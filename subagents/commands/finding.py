"""Looks up the IDs on a command line, in all of the folder's sessions."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from coordinator import Host, SessionError, Transcript, UsageError
from coordinator.text import one_line
from subagents.items.templates import item_path, text_of
from subagents.merging.ledger import Ledger
from subagents.migration.opening import read_session
from subagents.state.children import Child, Subagent, children_of
from subagents.state.entries import ANCHOR
from subagents.state.registry import SubagentRegistry
from subagents.state.roster import Roster, load_roster

# A shorter start of an ID could be a mistyped item, and must not stand for a whole job.
_SESSION_ID = re.compile(r"[0-9a-f]{8}[0-9a-f-]*")


class UnknownId(UsageError):
    pass


@dataclass(slots=True)
class Found:
    """One session, and the subagents in it that the user named."""

    session: Path
    ids: list[str] = field(default_factory=list)
    """The full IDs of the children and batches. Empty if the whole session is meant."""

    def subagents(self, roster: SubagentRegistry) -> list[Subagent]:
        """The subagents that the user named, or else all that the session has started."""
        return [roster.by_id[id] for id in self.ids] or roster.started

    def children(self, roster: SubagentRegistry) -> list[Child]:
        """Like `subagents`, but each batch is replaced by its members."""
        members = (child for each in self.subagents(roster) for child in children_of(each))
        return list(dict.fromkeys(members))

    async def read(self, host: Host) -> tuple[Roster, Ledger]:
        """Read the session without opening it, so this works while it runs."""
        roster = load_roster(self.session)
        ledger = await read_session(host, roster)
        for problem in filter(None, [roster.transcript.damage, ledger.damage, *roster.damage]):
            host.warn(problem)
        return roster, ledger


def find_ids(host: Host, references: Sequence[str], session: str | None = None) -> list[Found]:
    """Look up IDs of sessions, jobs, batches or children, names, and items' texts.

    Each is taken from the newest session that has it, or only from `session`. The result has one
    entry for each session. With no references, that is the newest session that has children.
    """
    paths = [host.directory.find(session)] if session else host.directory.recent(programs=True)
    sessions = _Sessions(list(paths), is_chosen=bool(session))
    if session and not references:
        return [Found(sessions.paths[0])]
    if not references:
        path = next((path for path, _ in sessions.with_children()), None)
        if not path and not sessions.paths:
            raise SessionError(f"No session has been saved for {host.cwd}")
        return [Found(path or sessions.paths[0])]

    named: dict[Path, list[str | None]] = {}
    for reference in references:
        path, id = _find(host, sessions, reference.strip())
        named.setdefault(path, []).append(id)
    return [
        Found(path, [] if None in ids else list(dict.fromkeys(filter(None, ids))))
        for path, ids in named.items()
    ]


class _Sessions:
    """The sessions to search, the newest first. Each is read once, and only when it is reached."""

    def __init__(self, paths: list[Path], *, is_chosen: bool) -> None:
        self.paths = paths
        self.is_chosen = is_chosen
        self._read: dict[Path, SubagentRegistry | None] = {}

    def with_children(self) -> Iterator[tuple[Path, SubagentRegistry]]:
        for path in self.paths:
            if path not in self._read:
                self._read[path] = self._registry_of(path)
            registry = self._read[path]
            if registry and registry.by_id:
                yield path, registry

    def _registry_of(self, path: Path) -> SubagentRegistry | None:
        try:
            # Most chats have no children, and a search of the bytes is far quicker than parsing.
            if not self.is_chosen and ANCHOR.encode() not in path.read_bytes():
                return None
            transcript = Transcript.load(path)
        except (SessionError, OSError):
            if self.is_chosen:
                raise
            return None  # one damaged session must not hide the others
        registry = SubagentRegistry(transcript)
        for entry in transcript.entries:
            registry.observe_anchor(entry)
        return registry


def _find(host: Host, sessions: _Sessions, reference: str) -> tuple[Path, str | None]:
    """The session, and the ID of the subagent. That is None for the session's own ID."""
    for path, registry in sessions.with_children():
        if _SESSION_ID.fullmatch(reference) and registry.transcript.id.startswith(reference):
            return path, None
        subagent = registry.lookup(reference) or _by_item(registry, reference)
        if subagent:
            return path, subagent.id
    if _SESSION_ID.fullmatch(reference) and not sessions.is_chosen:
        try:
            return host.directory.find(reference), None  # `subagents jobs` lists other folders too
        except SessionError:
            pass
    where = "that session" if sessions.is_chosen else f"the sessions of {host.cwd}"
    raise UnknownId(
        f"Nothing in {where} has the ID or item {one_line(reference, 200)!r}; "
        "`subagents list` and `subagents jobs` show the IDs"
    )


def _by_item(registry: SubagentRegistry, reference: str) -> Child | None:
    """The child for this item, in the latest batch that has it."""
    for started in reversed(registry.started):
        members = children_of(started)
        found = [child for child in members if child.item == reference]
        if not found:
            path = os.path.normpath(reference)
            found = [child for child in members if reference and path in _names_of(child)]
        if len(found) > 1:
            labels = ", ".join(child.label for child in found[:20])
            raise UsageError(f"{len(found):,} items match {reference!r}; give an ID: {labels}")
        if found:
            return found[0]
    return None


def _names_of(child: Child) -> list[str]:
    """The names by which a user may refer to a child's item: the file, or its `id` or `name`."""
    record = child.record or {}
    names = [text_of(record[key]) for key in ("id", "name") if key in record]
    return [os.path.normpath(name) for name in (item_path(child.whole_item), *names) if name]
