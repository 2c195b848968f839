"""What a session saves when it is stopped in order, or handed over to another process."""

from coordinator.providers.admission.drain import Reason
from coordinator.session.agent import AgentSession
from coordinator.transcript.entries import custom_data
from coordinator.transcript.messages import custom_message

_HAND_OVER = "coordinator.hand_over"
_JOBS_ENDED = "coordinator.jobs_ended"
_NOTICE = (
    "[System notice] Your work was paused and has now been continued. The background jobs that "
    "you had started, such as servers, ended with the pause. Start again those that you need."
)


def save_queues(session: AgentSession, reason: Reason | None) -> None:
    """The user's messages that still wait would be lost with this process."""
    if reason == "hand_over" and session.owner is None and session.transcript.saved:
        queues = session.queues
        state = {"steering": queues.steering, "followUp": queues.follow_up}
        session.transcript.append_custom(_HAND_OVER, state)
        queues.steering, queues.follow_up = [], []


def restore_queues(session: AgentSession) -> bool:
    """False if the session was not handed over, or has been taken over since."""
    saved = (custom_data(entry, _HAND_OVER) for entry in reversed(session.transcript.entries))
    if not (state := next((data for data in saved if data is not None), None)):
        return False
    session.transcript.append_custom(_HAND_OVER, {})
    for message in state["steering"]:
        session.queues.put(message, follow_up=False)
    for message in state["followUp"]:
        session.queues.put(message, follow_up=True)
    return True


def has_turn_to_finish(session: AgentSession) -> bool:
    conversation = session.history.conversation
    return conversation.awaits_reply or bool(conversation.open_calls)


async def tell_of_ended_jobs(session: AgentSession) -> None:
    """A child that has answered needs no telling, and would be paid for another answer."""
    messages = session.history.conversation.messages
    ran_commands = any(message.get("toolName") == "bash" for message in messages)
    if ran_commands and (session.owner is None or has_turn_to_finish(session)):
        ended = await session.workspace.end_background_jobs()
        if ended:
            session.add_message(custom_message(_JOBS_ENDED, _NOTICE))
