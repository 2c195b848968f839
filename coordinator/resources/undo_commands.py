"""`/undo` and `/redo`, which every mode has."""

from collections.abc import Callable
from functools import partial

from coordinator.errors import SessionError, UsageError
from coordinator.extensions.api import Command
from coordinator.session.agent import AgentSession
from coordinator.session.dialogs import UI
from coordinator.transcript.messages import custom_message

RESTORED = "coordinator.restored"
"""A message whose first line is for the model. The others say what /undo or /redo did."""


def require_rest(session: AgentSession, purpose: str) -> None:
    if session.busy or session.unfinished_children:
        raise SessionError(f"Agents are at work; wait for them, or stop them before {purpose}")


async def restore_files(session: AgentSession, ui: UI, *, back: bool = True) -> None:
    """Undo or redo one prompt's changes, and tell the user and the model."""
    name = "undo" if back else "redo"
    require_rest(session, f"/{name}")
    undone = await session.checkpoints.step(session.workspace.root, session.transcript, back=back)
    if not undone:
        raise SessionError(f"There is nothing to {name} in this session")
    if not ui.shows_transcript:
        for line in undone.lines:
            ui.notify(line)
    told = [
        f"[The user ran /{name}. Read these files again before you change them.]",
        *undone.lines,
    ]
    message = custom_message(RESTORED, "\n".join(told))
    message["display"] = False
    session.add_message(message, at_boundary=True)
    if not undone.complete:
        raise SessionError(
            f"Some files could not be changed; mend the cause, then /{name} again. "
            "If they fail again, they are skipped"
        )


def undo_commands(ui: Callable[[], UI]) -> list[Command]:
    async def run(back: bool, session: AgentSession, argument: str) -> None:
        if argument.strip():
            raise UsageError("/undo and /redo take no argument; repeat one to go further")
        await restore_files(session, ui(), back=back)

    return [
        Command("undo", "Take back the last prompt's changes to files", partial(run, True)),
        Command("redo", "Bring back what /undo took back", partial(run, False)),
    ]
