"""Calls the user back for a child's question, and when the work in the background has ended."""

from collections import Counter

import anyio

from coordinator import UI, AgentSession, Event
from coordinator.modes.background.notifying import StuckWatch, notify_user
from subagents.run.team import Team, team_of
from subagents.state.children import Child

_CHECK_SECONDS = 10


class _Alerts:
    def __init__(self, ui: UI, team: Team) -> None:
        self._ui, self._team = ui, team
        self._statuses: dict[str, str] = {}
        """Of the children that have worked since all were last at rest."""
        self._outlived_a_turn = False

    def on_event(self, event: Event) -> None:
        roster, session = self._team.roster, self._team.session
        host = self._team.host
        if event["type"] == "subagent_update":
            child, status = roster.by_id[event["id"]], event["status"]
            if isinstance(child, Child) and status != self._statuses.get(child.id):
                self._statuses[child.id] = status
                if status == "asking":
                    self._ui.alert(text := f"{child.label} asks: {child.run.question}")
                    if len(roster.asking) == 1:  # a whole batch may ask at once
                        host.spawn(notify_user, host, session, "question", text)
        elif event["type"] != "agent_settled":
            return
        if roster.active:
            self._outlived_a_turn |= event["type"] == "agent_settled" or not session.busy
            return
        counts, self._statuses = Counter(self._statuses.values()), {}
        if self._outlived_a_turn and counts.keys() - {"stopped", "interrupted"}:
            tally = ", ".join(f"{count:,} {status}" for status, count in counts.items())
            self._ui.alert(text := f"Background work has ended: {tally}")
            host.spawn(notify_user, host, session, "ended", text)
        self._outlived_a_turn = False


async def _watch_for_standstill(team: Team) -> None:
    stuck, roster = StuckWatch(team.host, team.session), team.roster
    while not team.session.closed:
        at_work = bool(roster.active) and not roster.asking
        stuck.check(at_work, lambda: next((r.activity for r in roster.active if r.activity), ""))
        await anyio.sleep(_CHECK_SECONDS)


def watch(ui: UI, session: AgentSession) -> None:
    if team := team_of(session):
        session.subscribe(_Alerts(ui, team).on_event, deltas=False)
        if team.host.settings.notify:
            team.host.spawn(_watch_for_standstill, team)
