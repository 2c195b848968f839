"""Replaces the older part of a conversation with a summary."""

from typing import TYPE_CHECKING

import anyio

from coordinator.errors import SessionError, StorageError, describe
from coordinator.providers.estimate import estimate_tokens
from coordinator.session.events import CompactionEnd, CompactionReason, CompactionResult
from coordinator.session.summary import summarize
from coordinator.transcript.context import build_context, for_model
from coordinator.transcript.messages import Message, is_fragment, text_block, text_of, tool_calls
from coordinator.transcript.usage import empty_usage

if TYPE_CHECKING:
    from coordinator.session.agent import AgentSession


_SHORT_TOKENS = 500


def _token_limits(session: "AgentSession") -> tuple[int, int]:
    model = session.require_model()
    reserve, keep = session.settings.compaction.tokens_for(model.ref, model.context_window)
    return model.context_window - reserve, keep


async def compact_at_threshold(session: "AgentSession") -> None:
    """After one failure it waits for the next run, or each turn would pay for another try."""
    wanted = session.settings.compaction.enabled and not session.compaction_failed
    if wanted and session.context_tokens > _token_limits(session)[0]:
        await _try_to_compact(session, "threshold")


async def make_room(session: "AgentSession") -> bool:
    """After an overflow. Returns whether the context is now smaller."""
    if not session.settings.compaction.enabled:
        return False
    # The provider has just refused this much, whatever its window is said to be.
    target = min(_token_limits(session)[0], session.context_tokens * 3 // 4)
    compacted = await _try_to_compact(session, "overflow")
    return _shorten_largest(session, session.context_tokens - target) or compacted


async def _try_to_compact(session: "AgentSession", reason: CompactionReason) -> bool:
    if not _first_kept(session.history.messages, _token_limits(session)[1]):
        return False
    try:
        await compact(session, reason)
    except StorageError:
        raise
    except SessionError as error:
        session.compaction_failed = True
        session.host.warn(f"Compaction failed: {error}")
        return False
    return True


def _shorten_largest(session: "AgentSession", excess: int) -> bool:
    """Cut long tool results and earlier prompts down to their ends. The file keeps them whole."""
    context = build_context(session.transcript.branch)
    last_prompt = next((m for _, m in reversed(context) if m["role"] == "user"), None)
    long = [
        (entry["id"], message, size)
        for entry, message in context
        if (message["role"] == "toolResult" or message["role"] == "user")
        and message is not last_prompt
        and not message.get("details", {}).get("keepWhole")
        and (size := estimate_tokens(message)) > _SHORT_TOKENS
    ]
    if excess <= 0 or not long:
        return False
    total = sum(size for _, _, size in long)
    for entry_id, message, _ in long:
        text = text_of(message["content"])
        half = max(_SHORT_TOKENS, len(text) * (total - excess) // total // 3)
        if len(text) > 2 * half:
            text = f"{text[:half]}\n[… cut, since it did not fit the context …]\n{text[-half:]}"
        replacement = {"content": [text_block(text or "[cut]")]}
        session.transcript.append("context_edit", targetId=entry_id, replacement=replacement)
    session.history.rebuild()
    return True


async def compact(
    session: "AgentSession", reason: CompactionReason, instructions: str = ""
) -> CompactionResult:
    end: CompactionEnd = {
        "type": "compaction_end",
        "reason": reason,
        "aborted": False,
        "willRetry": False,
    }
    session.events.emit({"type": "compaction_start", "reason": reason})
    session.compacting = True
    try:
        end["result"] = await _compact(session, instructions)
        end["willRetry"] = reason == "overflow"
        return end["result"]
    except anyio.get_cancelled_exc_class():
        end["aborted"] = True
        raise
    except Exception as error:
        end["errorMessage"] = describe(error)
        raise
    finally:
        session.compacting = False
        session.events.emit(end)


async def _compact(session: "AgentSession", instructions: str) -> CompactionResult:
    context = build_context(session.transcript.branch)
    messages = [message for _, message in context]
    cut = _first_kept(messages, _token_limits(session)[1])
    if not cut:
        raise SessionError("Nothing to compact yet")
    before, usage, first_kept = session.context_tokens, empty_usage(), context[cut][0]["id"]
    summary = await summarize(session, messages[:cut], "compaction", usage, instructions)
    extras = await session.host.extensions.run(lambda api: api.on_compaction, session)
    summary = "\n\n".join(filter(None, [summary, *extras]))
    session.transcript.append(
        "compaction", summary=summary, firstKeptEntryId=first_kept, tokensBefore=before
    )
    session.history.rebuild()
    return {
        "summary": summary,
        "firstKeptEntryId": first_kept,
        "tokensBefore": before,
        "estimatedTokensAfter": session.context_tokens,
        "usage": usage,
        "details": {},
    }


def _first_kept(messages: list[Message], keep: int) -> int:
    """Where the kept part begins, or 0 if there is nothing to summarise.

    Whatever follows the last reply is kept, however large: the model has not seen it yet.
    """
    sizes = [estimate_tokens(sent) if (sent := for_model(m)) else 0 for m in messages]
    keep = min(keep, sum(sizes) // 2)
    cut, kept, latest, answered = 0, 0, len(messages) - 1, False
    for index in range(len(messages) - 1, -1, -1):
        message = messages[index]
        if not answered and message["role"] == "assistant" and not is_fragment(message):
            answered = True
            cut = index if tool_calls(message) or index == latest else index + 1
        kept += sizes[index]
        if answered and kept > keep:
            break
        if answered and message["role"] != "toolResult":
            cut = index
    return cut if any(m["role"] != "compactionSummary" for m in messages[:cut]) else 0
