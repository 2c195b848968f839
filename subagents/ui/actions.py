"""What the user can do to a child."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from textual.app import App

from coordinator import UsageError
from coordinator.text import counted
from coordinator.ui import Confirm, Question
from subagents.run.team import Team
from subagents.state.children import Batch, Child, Subagent, Workflow, children_of, is_isolated
from subagents.ui.base import Action
from subagents.ui.merging import merge_actions, show_diff
from subagents.ui.needs import FAILURES


def child_actions(app: App[Any], team: Team | None, child: Subagent) -> dict[str, Action]:
    if team is None or team.session.closed:
        return {}
    spawn = team.host.spawn
    if child.run.unfinished:
        word = "answer" if child.run.question else "message"
        return {
            "m": Action(word, partial(_message, app, team, child)),
            "s": Action("stop", partial(team.request_stop, [child])),
        }
    actions = {}
    if child.run.question and not child.run.settled:
        actions["m"] = Action("answer", partial(_message, app, team, child))
    if isinstance(child, Workflow):
        actions["r"] = Action("replay", partial(spawn, _send, team, child, None))
    elif isinstance(child, Child) or any(member.status != "done" for member in child.members):
        actions["r"] = Action(_verb(child), partial(_resume, app, team, child))
    if is_isolated(child) and any(c.unmerged or not c.run.settled for c in children_of(child)):
        actions["d"] = Action("diff", partial(spawn, show_diff, app, team, child))
    return actions | merge_actions(app, team, child)


def _verb(child: Subagent) -> str:
    return "retry" if child.status in FAILURES else "resume"


# Dialogs open at once, not in a task: the next keys of a quick typist must not act as commands.
def _message(app: App[Any], team: Team, child: Subagent) -> None:
    def send(text: str | None) -> None:
        if text and text.strip():
            team.host.spawn(_send, team, child, text.strip())

    question = child.run.question or ""
    title = f"{'Answer' if question else 'Message to'} {child.label}"
    app.push_screen(Question(title, "Type here", message=question), send)


def _resume(app: App[Any], team: Team, child: Subagent) -> None:
    def send(text: str | None) -> None:
        if text is not None:
            team.host.spawn(_send, team, child, text.strip() or None)

    hint, question = "A new task, or nothing to continue", child.run.question or ""
    app.push_screen(Question(f"{_verb(child).title()} {child.label}", hint, message=question), send)


def retry_items(app: App[Any], team: Team, batch: Batch, items: Sequence[Child]) -> None:
    """As one run of the batch, so under its cap and with one report."""

    def send(text: str | None) -> None:
        if text is not None:
            team.host.spawn(_send, team, batch, text.strip() or None, items)

    title = f"Retry {counted(len(items), 'item')} of {batch.label}"
    app.push_screen(Question(title, "A message for them, or nothing"), send)


async def _send(
    team: Team, child: Subagent, text: str | None, only: Sequence[Child] | None = None
) -> None:
    if team.session.closed:
        raise UsageError(f"Not sent, since the session of {child.label} has closed: {text}")
    await team.send(child, text, "user", only=only)


def stop_all(app: App[Any], teams: list[Team]) -> None:
    def stop(confirmed: bool | None) -> None:
        for team in teams if confirmed else ():
            team.request_stop(run.subagent for run in team.roster.active)

    app.push_screen(Confirm("Stop all subagents?", "Each can be resumed later."), stop)
