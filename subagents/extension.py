"""The entry point: all that `subagents` registers with the host."""

from functools import partial

from coordinator import (
    AgentSession,
    Budget,
    Demo,
    ExtensionAPI,
    Related,
    RelatedSession,
    Reply,
    Request,
    Transcript,
    Usage,
)
from coordinator.text import end_of_path
from coordinator.transcript.usage import empty_usage
from subagents import ui
from subagents.items.templates import item_name
from subagents.migration.opening import show_saved_states
from subagents.run import hooks
from subagents.run.service import RunItems, Service
from subagents.run.team import team_of
from subagents.state.children import Batch, Child, RunResult, Workflow
from subagents.state.entries import JOB_PROGRAM
from subagents.state.roster import saved_roster
from subagents.tool.handler import subagent_tool

_FOLLOWER = "subagents.output_follower"
_DEMO = "Survey this project with one subagent for each top-level folder, then show me a check."


def setup(api: ExtensionAPI) -> None:
    service = Service(api.host, _run_script, _run_job)
    api.hook_timeout = None  # its hooks wait for slots and for children
    api.on_session_start(partial(hooks.attach, service))
    api.on_session_start(hooks.share_cache)
    api.on_session_start(_follow_job)
    api.on_system_prompt(hooks.describe_roles)
    api.on_turn_boundary(hooks.before_turn)
    api.on_before_idle(hooks.before_idle)
    api.on_before_exit(hooks.before_exit)
    api.on_compaction(hooks.describe_roster)
    api.on_branch(hooks.after_branch)
    api.on_session_shutdown(hooks.shut_down)
    api.on_session_shutdown(_stop_following_job)
    api.on_take_over(hooks.take_over)
    api.add_tool(subagent_tool(runners=bool(service.settings.runners)))
    sessions, overview = partial(_sessions, service), partial(_overview, service)
    api.add_related(Related(_usage, _unfinished, sessions, ui.reports_in, overview))
    api.add_demo(Demo(_DEMO, _play_demo))
    api.on_reload(service.reload)
    api.on_doctor(partial(_doctor, service))
    ui.register(api)


async def _follow_job(session: AgentSession) -> None:
    team = team_of(session)
    if team and session.transcript.header.get("program") == JOB_PROGRAM:
        from subagents.commands.jobs.following import OutputFollower

        session.state[_FOLLOWER] = OutputFollower(team)


async def _stop_following_job(session: AgentSession) -> None:
    if _FOLLOWER in session.state:
        session.state[_FOLLOWER].close()


async def _doctor(service: Service) -> dict[str, list[str]]:
    from subagents.commands.doctor import describe_setup

    return await describe_setup(service)


def _play_demo(request: Request) -> Reply:
    from subagents.demo.survey import script

    return script(request)


async def _run_script(
    session: AgentSession, workflow: Workflow, file: Transcript, budget: Budget
) -> RunResult | None:
    from subagents.tool.workflow import run_script

    return await run_script(session, workflow, file, budget)


async def _run_job(session: AgentSession, batch: Batch, run_items: RunItems) -> RunResult | None:
    from subagents.run.session_jobs import run_job

    return await run_job(session, batch, run_items)


def _usage(session: AgentSession) -> Usage:
    team = team_of(session)
    return team.roster.usage if team else empty_usage()


def _unfinished(session: AgentSession) -> int:
    team = team_of(session)
    active = team.roster.active if team else {}
    children = sum(isinstance(run.subagent, Child) for run in active)
    return children or len(active)  # a batch outlasts its members


def _sessions(service: Service, transcript: Transcript) -> list[RelatedSession]:
    roster, ledger = saved_roster(transcript), service.workspaces.ledgers.of(transcript.id)
    show_saved_states(roster, ledger)
    return [
        RelatedSession(
            id=child.id,
            name=end_of_path(item_name(child.whole_item), 40) or child.label,
            task=child.task,
            status=child.status,
            model=child.model,
            path=child.path,
            usage=child.usage,
            periods=[(run.started, run.ended) for run in child.runs if run.started and run.ended],
            facts=_facts(child),
        )
        for child in roster.children
    ]


async def _overview(service: Service, transcript: Transcript) -> str:
    """The export of a job or a workflow opens on its report."""
    if "program" not in transcript.header:
        return ""
    from coordinator.export.markup import Markup
    from subagents.review.building import build_report
    from subagents.review.html import as_html

    roster, ledger = saved_roster(transcript), service.workspaces.ledgers.of(transcript.id)
    if not any(isinstance(subagent, Batch) for subagent in roster):
        return ""
    show_saved_states(roster, ledger)
    report = await build_report(service.host, roster, ledger, roster.started)
    return as_html(report, ledger, Markup(service.host.secrets.redact))


def _facts(child: Child) -> dict[str, str]:
    facts: dict[str, str] = {"check": child.run.check["status"]} if child.run.check else {}
    return facts if child.merge == "none" else facts | {"merge": child.merge}
