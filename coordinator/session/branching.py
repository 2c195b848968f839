"""Going back to an earlier entry, in the same file or in a new one."""

from typing import TYPE_CHECKING, Any

from coordinator.session.calls import answer_open_calls
from coordinator.session.metering import CAP, RESERVATION, saved_cap
from coordinator.session.summary import summarize
from coordinator.transcript.context import Conversation, inherited, message_of, unknown_result
from coordinator.transcript.store import Transcript
from coordinator.transcript.usage import empty_usage

if TYPE_CHECKING:
    from coordinator.session.agent import AgentSession

BRANCH = "coordinator.branch"


async def move_to(session: "AgentSession", entry_id: str | None, *, with_summary: bool) -> None:
    transcript, summary = session.transcript, ""
    shared = {entry["id"] for entry in transcript.path_to(entry_id)}
    if with_summary:
        left = (message_of(entry) for entry in transcript.branch if entry["id"] not in shared)
        summary = await summarize(session, filter(None, left), "branch_summary", empty_usage())
    leaf = transcript.leaf
    transcript.move_to(entry_id)
    try:
        # A file's leaf is its last line, so without an entry the move would not be saved.
        transcript.append_custom(BRANCH, {"fromId": leaf})
    except BaseException:
        transcript.move_to(leaf)
        raise
    session.history.rebuild()
    await session.host.extensions.run(lambda api: api.on_branch, session)
    answer_open_calls(session)
    if summary:
        transcript.append("branch_summary", fromId=leaf, summary=summary)
        session.history.rebuild()
    session.record_choices()


def copy_branch(source: Transcript, entry_id: str | None, fork: Transcript) -> None:
    """Fill a new transcript with the entries up to `entry_id`. They cost nothing again."""
    conversation = Conversation()
    for entry in source.path_to(entry_id):
        if entry.get("customType") in (CAP, RESERVATION):
            continue
        fields: dict[str, Any] = {k: v for k, v in entry.items() if k not in ("type", "parentId")}
        if "usage" in fields:
            fields["usage"] = empty_usage()
        if entry["type"] == "message":
            fields["message"] = inherited(entry["message"])
        fork.append(entry["type"], **fields)
        if message := message_of(entry):
            conversation.add(message)
    for call in conversation.open_calls.values():
        fork.append_message(unknown_result(call))
    if (cap := saved_cap(source)) is not None:
        fork.append_custom(CAP, {"usd": cap}, lazy=True)
