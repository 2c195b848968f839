"""Begins a workflow, or takes one up again with a script that may have changed."""

from typing import NamedTuple

from coordinator import Transcript, UsageError
from coordinator.session.callers import Caller
from subagents.reports.cards import progress_of
from subagents.run.runners.choosing import model_for
from subagents.run.team import Team
from subagents.state import anchors
from subagents.state.children import Limits, Script, Subagent, Workflow
from subagents.state.spec import Spec
from subagents.workflows.interpreter import ScriptCall, ScriptError, open_interpreter
from subagents.workflows.journal import Journal, Keys
from subagents.workflows.library import Source

_MAX_NAME = 80


class WorkflowRequest(NamedTuple):
    """For a workflow that exists, None keeps what it has."""

    source: Source | None
    args: list[str] | None
    limits: Limits
    name: str | None = None
    may_repeat: bool = True
    """Whether a new one may pay for calls that another in the session has made."""


async def start_workflow(
    team: Team, request: WorkflowRequest, earlier: Subagent | None, caller: Caller, call_id: str
) -> Workflow:
    if earlier:
        return await _take_up(team, earlier, request, caller, call_id)
    if not (source := request.source):
        raise UsageError("A workflow needs a script")
    script = Script(text=source.text, args=request.args or [])
    session, runners = team.session, team.settings.runners
    # With no model of ours, runners can still do all of its work.
    model = model_for("any") if runners and not session.model else session.require_model()
    opening = await _check(script)
    if not request.may_repeat:
        _refuse_repeat(team, script, opening)
    name = " ".join((request.name or source.name or "").split())[:_MAX_NAME]
    spec = Spec(model.provider, model.id, session.thinking, tools=(), name=name or None)
    call = anchors.call_key(caller, call_id)
    workflow = anchors.save_workflow(
        team.roster, source.summary, script, spec, request.limits, call
    )
    team.scheduler.launch(workflow.run)
    return workflow


async def _take_up(
    team: Team, workflow: Subagent, request: WorkflowRequest, caller: Caller, call_id: str
) -> Workflow:
    if not isinstance(workflow, Workflow):
        raise UsageError(f"{workflow.label} is not a workflow. To start a new one, leave id out")
    text = request.source.text if request.source else workflow.script["text"]
    args = workflow.script["args"] if request.args is None else request.args
    if (script := Script(text=text, args=args)) != workflow.script:
        await _check(script)
        await team.scheduler.until_open(workflow)
        if workflow.run.unfinished:
            raise UsageError(f"Workflow {workflow.label} is running; stop it before you change it")
        anchors.save_script(team.roster, workflow, script)
    if workflow.status == "interrupted" and request.limits.items() - workflow.run.limits.items():
        await team.stop([workflow], "parent")  # a run keeps its limits
    await team.send(workflow, None, "parent", request.limits, caller, call_id)
    return workflow


def _refuse_repeat(team: Team, script: Script, opening: list[ScriptCall]) -> None:
    """A model that mends or resends a script often forgets the ID. The newest one that began alike
    decides. If that is done and has the very same script, fresh results are what is wanted."""
    keys = Keys()
    wanted = {keys.next(call.function, call.arguments) for call in opening}
    for other in reversed(team.roster.started):
        if isinstance(other, Workflow) and other.members and _has_made(other, wanted):
            if other.status == "done" and other.script["text"] == script["text"]:
                return
            go_on = "Call wait for it" if other.run.unfinished else "Call workflow with that id"
            if other.run.unfinished and other.script != script:
                go_on += ", or stop it and call workflow with that id"
            raise UsageError(
                f"Nothing was run: this script would pay again for calls of workflow "
                f"{other.short_id}, which is {other.status}. {progress_of(other)}. {go_on}"
                f"{' and this script' * (other.script != script)}: finished calls are kept. "
                'To run every call afresh, give id "new".'
            )


def _has_made(workflow: Workflow, keys: set[str]) -> bool:
    if keys & workflow.calls.keys():
        return True
    saved = workflow.path.is_file() and Journal(Transcript.load(workflow.path)).results
    return bool(saved and keys & saved.keys())


async def _check(script: Script) -> list[ScriptCall]:
    try:
        async with open_interpreter(lambda _: None) as interpreter:
            return await interpreter.check(script["text"], script["args"])
    except ScriptError as error:
        raise ScriptError(f"The script was not run: {error}") from None
