"""`/plan`: the foreground agent and its children can look, and can change nothing.

The mode is announced in a message, so the cached prompt and tools stay as they are. The last such
message on the branch says whether the mode is on, also after a restart.
"""

from collections.abc import Callable

from coordinator.extensions.api import Command, Extension
from coordinator.resources.undo_commands import require_rest
from coordinator.session.agent import AgentSession
from coordinator.session.dialogs import UI
from coordinator.tools.foreground import ForegroundWorkspace
from coordinator.transcript.context import message_of
from coordinator.transcript.messages import custom_message

_PLAN_MODE = "coordinator.plan"
_BEGUN = (
    "[System notice] The user has turned plan mode on. You and your subagents are read-only: "
    "commands have no network, and what they write is refused or thrown away. Investigate, ask "
    "what is unclear, and answer with a plan: the changes, their order, and how to check them. "
    "Only the user can end this mode, with /plan off."
)
_ENDED = "[System notice] The user has turned plan mode off. You may change files again."


def add_plan_hooks(api: Extension) -> None:
    api.on_session_start(_follow_transcript)
    api.on_branch(_follow_transcript)
    api.on_compaction(_reminder)


def plan_command(ui: Callable[[], UI]) -> Command:
    async def run(session: AgentSession, argument: str) -> str | None:
        task = argument.strip()
        if task.lower() in ("on", "off"):
            wanted, task = task.lower() == "on", ""
        else:
            wanted = bool(task) or not session.planning
        if wanted != session.planning:
            require_rest(session, "/plan")
            message = custom_message(_PLAN_MODE, _BEGUN if wanted else _ENDED, {"on": wanted})
            session.add_message(message | {"display": False})
            await _follow_transcript(session)
        if wanted:
            ui().notify("Plan mode is on: agents can change nothing until /plan off")
        else:
            ui().notify("Plan mode is off: agents can change files")
        return task or None

    return Command("plan", "Let agents only look and plan", run, hint="[task|off]")


async def _follow_transcript(session: AgentSession) -> None:
    if not isinstance(session.workspace, ForegroundWorkspace):
        return
    is_on = False
    for entry in reversed(session.transcript.branch):
        message = message_of(entry)
        if message and message["role"] == "custom" and message["customType"] == _PLAN_MODE:
            is_on = message["details"]["on"]
            break
    await session.workspace.set_readonly(is_on)


async def _reminder(session: AgentSession) -> str | None:
    return _BEGUN if session.planning else None
