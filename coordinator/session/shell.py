"""A shell command that the user runs by hand, whose output joins the conversation."""

from collections.abc import Callable

import anyio

from coordinator.session.agent import AgentSession
from coordinator.tools.foreground import ForegroundWorkspace
from coordinator.tools.workspace import ToolResult
from coordinator.transcript.messages import BashExecutionMessage, now_ms, text_of

_TIMEOUT = 86_400  # the user is watching and can cancel


async def run_user_command(
    session: AgentSession,
    command: str,
    on_output: Callable[[str], None] | None = None,
    *,
    exclude_from_context: bool = False,
    scope: anyio.CancelScope | None = None,
) -> BashExecutionMessage:
    """Cancelling it, or its `scope`, ends the command, and still saves what it printed."""
    message: BashExecutionMessage = {
        "role": "bashExecution",
        "command": command,
        "output": "",
        "cancelled": True,
        "truncated": False,
        "timestamp": now_ms(),
    }
    if exclude_from_context:
        message["excludeFromContext"] = True

    def update(result: ToolResult, *, last: bool = False) -> None:
        details = result.get("details", {})
        if not last or "exitCode" not in details:  # the last one has notes for a model in its text
            message["output"] = text_of(result["content"])
        message["truncated"] = details.get("truncated", False)
        if path := details.get("fullOutputPath"):
            message["fullOutputPath"] = path
        if on_output and (delta := details.get("delta")):
            on_output(delta)

    try:
        with scope or anyio.CancelScope():
            arguments = {"command": command, "timeout": _TIMEOUT}
            workspace = session.workspace
            if isinstance(workspace, ForegroundWorkspace):
                workspace = workspace.for_user
            result = await workspace.call("bash", arguments, update)
            update(result, last=True)
            message["cancelled"] = False
            message["exitCode"] = result.get("details", {}).get("exitCode")
        return message
    finally:
        session.add_message(message, at_boundary=True)
