"""The hooks that tie a team to its session's turns, compactions, branches and end."""

import time

from coordinator import AgentSession, Event, custom_message
from coordinator.text import counted
from subagents.migration.opening import migrate
from subagents.reports.cards import status_cards
from subagents.reports.tags import TaggedText
from subagents.reports.unmerged import unmerged_line
from subagents.run import prompts
from subagents.run.child.agent import AGENT, ChildAgent
from subagents.run.handover import continue_at_work, save_at_work, watch_interruptions
from subagents.run.roles import list_roles
from subagents.run.runners.choosing import list_runners
from subagents.run.service import TOOL, Service
from subagents.run.team import TEAM, Team, team_of
from subagents.state import entries
from subagents.state.anchors import save_follow_up
from subagents.state.children import Child

_ROSTER_SIZE = 200
_JUST_REOPENED = "subagents.reopened"
_OPENED_AT = "subagents.opened_at"


async def attach(service: Service, session: AgentSession) -> None:
    if session.owner and TOOL not in session.tools:
        return
    above = team_of(session.owner) if session.owner else None
    team = session.state[TEAM] = Team(service, session, above)
    await migrate(service.host, team.roster, team.ledger, session.top.transcript)
    session.state[_JUST_REOPENED] = session.transcript.saved
    session.state[_OPENED_AT] = time.time()
    for problem in filter(None, [team.ledger.damage, *team.roster.damage[:5]]):
        service.host.warn(problem)
    for child in team.roster.children:
        save_follow_up(team.roster, child)
    if team.roster.interrupted:
        session.transcript.append_custom(entries.REOPENED, {})

    async def wake_when_due() -> None:
        team.delivery.wake_when_due()
        children = (run for run in team.roster.active if isinstance(run.subagent, Child))
        if not session.busy and team.roster.asking and all(r.status == "asking" for r in children):
            await session.requester.rest()  # only the user can go on, so no cache is kept warm

    def on_event(event: Event) -> None:
        if event["type"] == "queue_update":
            team.scheduler.wake_waiters()
        elif event["type"] in ("agent_settled", "compaction_end"):
            service.host.spawn(wake_when_due)

    session.subscribe(on_event, deltas=False)
    watch_interruptions(team)
    if session.owner:
        continue_at_work(team)


async def share_cache(session: AgentSession) -> None:
    """What a forked child takes over from its parent beyond the conversation."""
    team = team_of(session.owner) if session.owner else None
    if team and (child := team.roster.by_id.get(session.id)) and child.spec.fork:
        parent = team.session
        session.requester.share_cache(parent.requester, tuple(parent.tools.values()), TOOL)


async def take_over(session: AgentSession) -> None:
    if team := team_of(session):
        session.state[_JUST_REOPENED] = False
        continue_at_work(team)
        team.delivery.wake_when_due()


async def describe_roles(session: AgentSession) -> str | None:
    team = team_of(session)
    if not team or TOOL not in session.tools:
        return None
    roles = list_roles(team.service.roles) + list_runners(team.settings)
    return f"{roles}\n{team.planner.describe_models()}"


async def before_turn(session: AgentSession) -> None:
    agent: ChildAgent | None = session.state.get(AGENT)
    if agent:
        await agent.before_turn(session)
    if team := team_of(session):
        if not (session.state.pop(_JUST_REOPENED, False) and _tell_what_was_found(team)):
            team.delivery.deliver()
        await team.delivery.sync()


def _tell_what_was_found(team: Team) -> bool:
    """A reopened session's first turn gets a notice in place of the reports."""
    roster, session = team.roster, team.session
    told = (entries.details_of(entry).get("forked") for entry in session.transcript.branch)
    if roster.inherited and session.id not in told:
        session.add_message(
            custom_message(entries.NOTICE, prompts.LEFT_BEHIND, {"forked": session.id})
        )
    interrupted = [each for each in roster.interrupted if not each.run.batch_run]
    if not interrupted and not roster.unread:
        return False
    what = f"{counted(len(roster.unread), 'unread report')} and {len(interrupted)} interrupted"
    found = list(dict.fromkeys([*(run.subagent for run in roster.unread), *interrupted]))
    heading = prompts.REOPENED.format(what=f"{what} among your subagents")
    notice = TaggedText(status_cards(found), heading=heading)
    session.add_message(notice.message(entries.NOTICE, team.host.secrets))
    return True


async def before_idle(session: AgentSession) -> None:
    if not (team := team_of(session)):
        return
    if session.wakes:
        team.delivery.deliver_if_due()
        return
    roster = team.roster
    await team.scheduler.interrupt(run for run in roster.asking if run.question_shown)
    while roster.active and not roster.asking and not session.queues.steering:
        await team.wait([run.subagent for run in roster.active])
    team.delivery.deliver()


async def before_exit(session: AgentSession) -> str | None:
    """Returns why the user's files still fail a check that a child has failed in them."""
    team = team_of(session)
    if not team:
        return None
    failed = [
        child
        for child in team.roster.children
        if child.run.check
        and child.run.check["status"] == "failed"
        and (child.run.ended or 0) >= session.state[_OPENED_AT]
        and not (child.spec.isolation or child.spec.readonly)
    ]
    if not failed:
        return None
    from subagents.run.last_check import check_once_more

    return await check_once_more(team, failed)


async def describe_roster(session: AgentSession) -> str | None:
    if not (team := team_of(session)):
        return None
    started = [each for each in team.roster.started if each.runs[0].on_branch]
    started.sort(key=lambda each: each.run.delivered)
    shown = TaggedText(status_cards(started, _ROSTER_SIZE), heading="Your subagents at this point:")
    return shown.render(team.host.secrets)[0] or None


async def after_branch(session: AgentSession) -> None:
    if team := team_of(session):
        team.roster.follow_branch()
        team.delivery.begin_turn()
        await team.stop([e for e in team.roster if not e.run.on_branch and not e.run.settled])


async def shut_down(session: AgentSession) -> None:
    if team := team_of(session):
        try:
            save_at_work(team)
        finally:
            await team.scheduler.interrupt(team.roster.active)
        _name_unmerged(team)
        team.ledger.on_change.clear()  # the ledger may outlive this team


def _name_unmerged(team: Team) -> None:
    """A program says that in its own way, and so does a host that saves no session."""
    session, host = team.session, team.host
    if session.owner or "program" in session.transcript.header or not host.options.save_sessions:
        return
    if line := unmerged_line(team.roster.unmerged):
        host.warn(f"{line} See `subagents diff`, `merge` or `discard` ID --session {session.id}")
