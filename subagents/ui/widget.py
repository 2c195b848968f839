"""The lines above the editor while any child is unfinished, or waits for the user."""

from collections import Counter
from collections.abc import Callable
from itertools import chain, islice

from rich.text import Text
from textual.timer import Timer

from coordinator import AgentSession, Event, Host
from coordinator.text import counted
from coordinator.transcript.usage import format_cost
from coordinator.ui import ROOMY, Lines, next_frame, spread
from subagents.run.team import Team, team_of
from subagents.state.children import Child, batch_of
from subagents.ui import labels
from subagents.ui.needs import FAILURES, Need, need_of

_MOST_ROWS = 5
_NEEDS = {"asking": "magenta", "failed": "red", "silent": "yellow", "unmerged": "cyan"}
_KEY = Text.assemble(("Ctrl+N", "bold blue"), (" opens", "dim"))


class LiveChildren(Lines):
    def __init__(self, host: Host, session: AgentSession) -> None:
        super().__init__()
        self._host = host
        self._session = session
        self._clock: Timer | None = None
        self._unsubscribe: Callable[[], None] = lambda: None

    def on_mount(self) -> None:
        self._unsubscribe = self._session.subscribe(self._changed, deltas=False)
        self._changed()

    def on_unmount(self) -> None:
        self._unsubscribe()

    def on_resize(self) -> None:
        self._changed()

    def on_click(self) -> None:
        self._host.spawn(self._host.expand, self._session, "/subagents")

    def _changed(self, event: Event | None = None) -> None:
        next_frame(self, self._paint)

    def _paint(self) -> None:
        self.show(self._draw())
        working = self._session.unfinished_children
        if working and self._clock is None:
            self._clock = self.set_interval(1, self._changed)
        elif not working and self._clock:
            self._clock.stop()
            self._clock = None

    def _draw(self) -> list[Text]:
        team = team_of(self._session)
        if not team or not (active := team.roster.active):
            return _left_over(team, self.columns) if team else []
        width, height, earlier = self.columns, self.app.size.height, self.has_class("-earlier")
        title = Text.assemble(("Earlier session  " if earlier else "/subagents  ", "bold"))
        needs = {child: need_of(team, child) for child in team.roster.children}
        title += (waiting := _waiting_for_user(needs))
        cost = format_cost(self._session.spending.combined)
        key = _KEY if width >= 70 and not earlier else ""
        right = Text.assemble(key, ("  combined " if width >= 60 else "", "dim"), (cost, "bold"))
        gap = Text(" · " if waiting else "")
        room = width - title.cell_len - gap.cell_len - right.cell_len - 1
        rest = (r.subagent for r in active if isinstance(r.subagent, Child) and not r.question)
        if (tally := labels.tally(rest, room)) and (tally.cell_len <= room or not waiting):
            title += gap + tally
        lines = [spread(title, right, width)]
        if height < ROOMY or earlier:
            return lines
        others = (r for r in active if r.status == "running" and not batch_of(r.subagent))
        stuck = (child.run for child, need in needs.items() if need is Need.STUCK)
        listed = dict.fromkeys(chain(team.roster.asking, stuck, others))
        runs = list(islice(listed, min(_MOST_ROWS, height // 8)))
        names = min(20, max((len(run.subagent.label) for run in runs), default=0))
        for child in (run.subagent for run in runs):
            name = labels.cell(child.label, names)
            right = labels.figures(child, aligned=width >= 70)
            if isinstance(child, Child) and (badges := labels.badges(team, child)):
                right = Text.assemble(badges, " ", right)
            doing = labels.activity(child, width - names - right.cell_len - 5)
            left = Text.assemble(labels.mark(child.status), " ", name, "  ", doing)
            lines.append(spread(left, right, width))
        return lines


def _waiting_for_user(needs: dict[Child, Need]) -> Text:
    """The most urgent first. A failure is counted only until the parent has been told of it."""
    counts = Counter[str]()
    for child, need in needs.items():
        run = child.run
        if need is Need.QUESTION:
            counts["asking"] += 1
        elif need is Need.STUCK:
            counts["silent"] += 1
        elif run.status in FAILURES and run.on_branch and not (run.batch_run or run).delivered:
            counts["failed"] += 1
        elif need is not Need.NONE and child.unmerged:
            counts["unmerged"] += 1
    return Text(" · ").join(Text(f"{counts[w]:,} {w}", c) for w, c in _NEEDS.items() if counts[w])


def _left_over(team: Team, width: int) -> list[Text]:
    """What only the user can move on. After Esc or a restart nothing wakes the parent."""
    parts = []
    if unmerged := len(team.roster.unmerged):
        parts.append(Text(f"{unmerged:,} unmerged", "cyan"))
    if team.session.quiet and not team.session.busy:
        runs = (child.run for child in team.roster.children)
        cut_off = [run for run in runs if run.status == "interrupted" and run.on_branch]
        if asking := sum(bool(run.question) for run in cut_off):
            parts.insert(0, Text(f"{asking:,} asking", "magenta"))
        if others := len(cut_off) - asking:
            parts.append(Text(f"{others:,} interrupted", "yellow"))
        if unread := len(team.roster.unread):
            parts.append(Text(f"{counted(unread, 'report')} for your next message", "yellow"))
    line = Text.assemble(("/subagents  ", "bold"), Text(" · ").join(parts))
    fits = line.cell_len + _KEY.cell_len < width
    return [spread(line, _KEY, width) if fits else line] if parts else []
