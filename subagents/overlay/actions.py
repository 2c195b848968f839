"""What the user can do to a child."""

from functools import partial
from typing import Any

from textual.app import App

from coordinator import UsageError
from coordinator.ui import Confirm, Question, ask
from subagents.children import Child
from subagents.overlay.base import Action
from subagents.overlay.merging import show_diff
from subagents.team import Team


def child_actions(app: App[Any], team: Team | None, child: Child) -> dict[str, Action]:
    if team is None or team.session.closed:
        return {}
    spawn = team.session.host.spawn
    if child.run.unfinished:
        word = "answer" if child.run.question else "message"
        return {
            "m": Action(word, partial(spawn, _message, app, team, child)),
            "s": Action("stop", partial(team.request_stop, child, "Stopped by the user.")),
        }
    actions = {}
    if not child.members or any(member.status != "done" for member in child.members):
        actions["r"] = Action("resume", partial(spawn, _resume, app, team, child))
    if "isolation" in child.spec:
        actions["d"] = Action("diff", partial(spawn, show_diff, app, team, child))
    return actions


async def _message(app: App[Any], team: Team, child: Child) -> None:
    question = child.run.question or ""
    title = f"{'Answer' if question else 'Message to'} {child.label}"
    if text := (await ask(app, Question(title, message=question)) or "").strip():
        await _send(team, child, text)


async def _resume(app: App[Any], team: Team, child: Child) -> None:
    hint = "A new task, or nothing to continue"
    question = Question(f"Resume {child.label}", hint, message=child.run.question or "")
    if (text := await ask(app, question)) is not None:
        await _send(team, child, text.strip() or None)


async def _send(team: Team, child: Child, text: str | None) -> None:
    if team.session.closed:
        raise UsageError(f"Not sent, since the session of {child.label} has closed: {text}")
    await team.send(child, text, "user")


async def stop_all(app: App[Any], teams: list[Team]) -> None:
    if await ask(app, Confirm("Stop all subagents?", "Each can be resumed later.")):
        for team in teams:
            for run in list(team.roster.active):
                team.request_stop(run.child, "Stopped by the user.")
