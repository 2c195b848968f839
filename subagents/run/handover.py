"""Records which children were running when their session moved to another process.

Other children may be interrupted too, but the user has chosen to leave those as they are.
"""

from subagents.run.team import Team
from subagents.state.children import Run
from subagents.state.entries import last_data

_AT_WORK = "subagents.at_work"


def watch_interruptions(team: Team) -> None:
    """An app that closes cancels its children's runs before their session shuts down."""
    drain, cut_off = team.host.providers.drain, dict[Run, None]()
    team.session.state[_AT_WORK] = cut_off

    def on_change(run: Run) -> None:
        if run.status == "interrupted" and drain.reason == "hand_over":
            cut_off[run] = None

    team.roster.on_change.append(on_change)


def save_at_work(team: Team) -> None:
    if team.host.providers.drain.reason == "hand_over" and team.roster.by_id:
        runs = team.session.state[_AT_WORK] | team.roster.active
        ids = [run.subagent.id for run in runs if run.batch_run not in runs]
        team.session.transcript.append_custom(_AT_WORK, {"children": ids})


def continue_at_work(team: Team) -> None:
    transcript = team.session.transcript
    if ids := (last_data(transcript.entries, _AT_WORK) or {}).get("children"):
        transcript.append_custom(_AT_WORK, {"children": []})
        known = (team.roster.by_id.get(id) for id in ids)
        team.scheduler.continue_interrupted(each for each in known if each)
