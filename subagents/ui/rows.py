"""Which children the list shows: as a tree in start order, or all of them sorted."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from coordinator import AgentSession, Host, SessionError, Transcript
from coordinator.transcript.store import holds_entries
from subagents.run.service import TOOL
from subagents.run.team import Team, team_of
from subagents.state.children import Batch, Child, Subagent
from subagents.state.roster import Roster
from subagents.ui.endings import Endings
from subagents.ui.needs import ORDERS, live_session

_OPEN_BATCH = 20


class Row(NamedTuple):
    child: Subagent
    team: Team | None
    """None below a child that is not running: such rows can only be looked at."""
    depth: int = 0
    earlier: bool = False
    """It belongs to a session that has left the screen."""


def has_rows_below(child: Subagent) -> bool:
    return isinstance(child, Batch) or TOOL in child.spec.tools


class Outline:
    def __init__(self, host: Host, session: AgentSession) -> None:
        self.words: list[str] = []
        """A row must hold all of them. A search also looks into folded batches."""
        self.pinned: str | None = None
        """A child that stays listed when it stops matching, or a key would hit its neighbour."""
        self.order = "start"
        self.endings = Endings()
        self._host = host
        self._session = session
        self._toggled: set[str] = set()
        self._texts: dict[str, str] = {}
        self._saved: dict[str, tuple[float | None, list[Subagent]]] = {}

    @property
    def teams(self) -> list[Team]:
        others = [other for other in self._host.sessions if other is not self._session]
        return list(filter(None, map(team_of, [self._session, *others])))

    def is_open(self, child: Subagent) -> bool:
        usual = len(child.members) <= _OPEN_BATCH if isinstance(child, Batch) else not child.batch
        return usual != (child.id in self._toggled)

    def toggle(self, child: Subagent) -> None:
        self._toggled ^= {child.id}

    @property
    def folds(self) -> bool:
        return self.order == "start" and not self.words

    def reveal(self, child: Subagent) -> None:
        if isinstance(child, Child) and child.batch and not self.is_open(child.batch):
            self.toggle(child.batch)

    def rows(self) -> list[Row]:
        self.endings.begin_frame()
        rows: list[Row] = []
        for team in self.teams:
            rows += self._walk(team.roster.started, team, 0, team.session is not self._session)
        if (key := ORDERS[self.order]) is None:
            return rows
        if self.order != "need":  # a batch's sums would hide the item that stands out
            rows = [row for row in rows if isinstance(row.child, Child)]
        return sorted(rows, key=lambda row: key(row.team, row.child))

    def _walk(
        self, children: Iterable[Subagent], team: Team | None, depth: int, earlier: bool
    ) -> Iterator[Row]:
        for child in children:
            if not self.words or self._matches(child) or child.id == self.pinned:
                yield Row(child, team, depth, earlier)
            if isinstance(child, Batch):
                if not self.folds or self.is_open(child):
                    yield from self._walk(child.members, team, depth + 1, earlier)
            elif has_rows_below(child) and self.is_open(child):
                own = team_of(session) if (session := live_session(team, child)) else None
                below = own.roster.started if own else self._saved_below(child)
                yield from self._walk(below, own, depth + 1, earlier)

    def _matches(self, child: Subagent) -> bool:
        if child.id not in self._texts:
            first, item = child.runs[0], isinstance(child, Child) and child.item
            # A batch's long task is found on its own row, and is not kept for each member.
            task = f"{first.task_start} {item}" if item else first.task
            fixed = [child.id, child.label, child.model, child.spec.agent or "", task]
            self._texts[child.id] = " ".join(fixed).lower()
        run, text = child.run, self._texts[child.id]
        merge = child.merge if isinstance(child, Child) and child.merge != "none" else ""
        now = f"{run.status} {merge} {run.question or run.activity}".lower()
        if not (missing := [word for word in self.words if word not in now and word not in text]):
            return True
        ending = self.endings.of(run)
        return ending is not None and all(word in ending.words for word in missing)

    def _saved_below(self, child: Subagent) -> list[Subagent]:
        known = self._saved.get(child.id)
        if known is None or known[0] != child.run.ended:
            try:
                found = holds_entries(child.path) and Roster(Transcript.load(child.path)).started
            except SessionError:
                found = []  # viewing the child tells what is wrong with its file
            known = self._saved[child.id] = child.run.ended, found or []
        return known[1]
