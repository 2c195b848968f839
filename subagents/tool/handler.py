"""The `subagent` tool: it turns each action into a call of the session's team."""

from dataclasses import replace

import anyio

from coordinator import (
    Call,
    CoordinatorError,
    ModelError,
    StorageError,
    Tool,
    ToolResult,
    UsageError,
    text_result,
    typed_tool,
)
from coordinator.session.callers import ModelCaller
from coordinator.tools.schema import parse_arguments
from subagents.options import OPTIONS, By
from subagents.run.request import MergeRequest, changes_of, limits_of
from subagents.run.service import TOOL
from subagents.run.team import TEAM, Team
from subagents.state.anchors import call_key
from subagents.state.children import Run, Subagent
from subagents.tool.arguments import Arguments, require_text
from subagents.tool.fields import NEW
from subagents.tool.prompts import DESCRIPTION
from subagents.tool.replies import Replies

_STOP_SECONDS = 20
_STARTS = ("start", "workflow", "job")
_NOT_BEGUN = "This call was interrupted before it began, and started nothing."


def subagent_tool(*, runners: bool) -> Tool:
    tool = typed_tool(TOOL, DESCRIPTION, Arguments, handle, recover=_recover)
    for name, option in OPTIONS.items():
        listed = option.in_tool and By.MODEL in option.by
        if not listed or (name == "runner" and not runners):
            del tool.parameters["properties"][name]
    return replace(tool, changes="nothing")  # children and merges have their own checkpoints


async def handle(arguments: Arguments, call: Call, timeout: float | None = None) -> ToolResult:
    """After `timeout` seconds, an action that waits for children returns their state so far."""
    team: Team = call.session.state[TEAM]
    replies, action = Replies(team, call.caller), arguments.action
    subagent = _find(team, arguments)
    arguments.vet(team, call.caller)
    options = arguments.options
    if action == "status":
        return replies.status(subagent)
    if action == "wait":
        seconds = min(filter(None, [timeout, options.get("timeout")]), default=timeout)
        await team.continue_and_wait(subagent, seconds)
        return replies.waited_for(subagent) if subagent else replies.waited_for_all()
    if action == "undo":
        return text_result(await team.undo(subagent))
    if action == "workflow":
        from subagents.tool import workflow

        if not (arguments.script or subagent):
            return text_result(workflow.guide_for(team, arguments))
        subagent = await workflow.start(team, arguments, subagent, call)
        if arguments.wait is False and _has_key(team, subagent):
            await team.session.sync()
            return replies.queued(subagent)
    elif action == "job":
        from subagents.tool import job

        started = await job.start(team, arguments, call)
        if isinstance(started, str):
            return text_result(team.host.secrets.redact(started))
        subagent = started
        if arguments.wait is False and _has_key(team, subagent):
            await team.session.sync()
            return replies.queued(subagent)
    elif subagent is None:
        if action != "start":
            raise UsageError(f"{action} needs the id or name of a subagent")
        request = arguments.start_request(team)
        subagent = await team.start(request, call.caller, call.id)
        by_default = not team.planner.role(request.get("agent")).background
        waits = by_default if arguments.wait is None else arguments.wait
        if not waits and _has_key(team, subagent):
            await team.session.sync()
            return replies.queued(subagent)
    elif action == "stop":
        await team.stop([subagent], "parent")
        return replies.stopped(subagent)
    elif action == "merge":
        tolerant = options.get("no_new_failures", False)
        merge = MergeRequest(options.get("merge_check"), no_new_failures=tolerant)
        merge = merge._replace(no_verify=options.get("no_verify", False))
        return replies.merged(await team.merge(subagent, merge))
    elif action == "diff":
        return replies.diff(subagent, await team.diff(subagent), await team.patch_of(subagent))
    elif action == "discard":
        return text_result(await team.discard(subagent))
    else:
        text = require_text(arguments.task) if action == "message" else arguments.task
        limits, changes = limits_of(options), changes_of(options)
        await team.send(subagent, text, "parent", limits, call.caller, call.id, changes)
        waits = action != "message" if arguments.wait is None else arguments.wait
        if not waits and (action == "message" or _has_key(team, subagent)):
            return replies.queued(subagent)
    await _wait_or_stop(team, subagent, call, timeout)
    return replies.finished(subagent)


def _has_key(team: Team, subagent: Subagent) -> bool:
    """Without one its run fails at once, so `queued` would be a false promise."""
    try:
        team.service.require_key(subagent.spec)
    except ModelError:
        return False
    return True


def _find(team: Team, arguments: Arguments) -> Subagent | None:
    if (arguments.action, arguments.id) == ("workflow", NEW):
        return None
    try:
        return team.roster.find(arguments.id) if arguments.id else None
    except UsageError as error:
        if arguments.action not in _STARTS:
            raise
        kind = "child" if arguments.action == "start" else "workflow"
        raise UsageError(f"{error}. To start a new {kind}, leave id out; name labels it") from None


async def _wait_or_stop(team: Team, subagent: Subagent, call: Call, timeout: float | None) -> None:
    try:
        await team.wait([subagent], timeout)
    except anyio.get_cancelled_exc_class():
        # Esc stops the child. Quitting, a signal or a cancelled caller leaves it to be continued.
        if team.session.activity.escaped and isinstance(call.caller, ModelCaller):
            with anyio.move_on_after(_STOP_SECONDS, shield=True):
                await team.stop([subagent], "user")
        raise


def _recover(call: Call, crashed: bool) -> ToolResult | None:
    """Answer a start with its child's ID, so that the parent has no reason to repeat it."""
    if call.arguments.get("action") in ("wait", "status"):
        return text_result("This call was interrupted. Nothing is lost; call it again.")
    team: Team = call.session.state[TEAM]
    key = call_key(call.caller, call.id)
    run = team.roster.by_call.get(key)
    try:
        if crashed and key not in team.roster.by_call:
            run = _restore_start(team, call)
    except StorageError:
        raise
    except CoordinatorError as error:
        return text_result(str(error), is_error=True)
    if run is None or not run.on_branch:
        is_start = call.arguments.get("action") in _STARTS and not call.arguments.get("id")
        return text_result(_NOT_BEGUN, is_error=True) if is_start else None
    return Replies(team, call.caller).recovered(run)


def _restore_start(team: Team, call: Call) -> Run | None:
    arguments = parse_arguments(Arguments, call.arguments)
    if arguments.action != "start" or arguments.id:
        return None
    arguments.vet(team, call.caller)
    request = arguments.start_request(team)
    return team.restore_start(request, call.caller, call.id, call.arguments).run
