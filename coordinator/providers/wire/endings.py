"""What a reply's finish reason means. Only a reason that is known to be normal makes an answer.

Gateways pass on the words of the vendor behind them, so all three APIs share these lists.
"""

from coordinator.providers.failures import Failure
from coordinator.providers.reply import ReplyBuilder

_NORMAL = {
    "stop", "end_turn", "stop_sequence", "eos", "eos_token", "complete", "completed",
    "tool_calls", "tool_call", "tool_use", "function_call",
}  # fmt: skip
_AT_OUTPUT_LIMIT = {"length", "max_tokens", "max_output_tokens", "model_length"}
_FILTERED = (
    "content_filter", "safety", "recitation", "prohibited_content", "blocklist", "spii",
    "guardrail_intervened",
)  # fmt: skip
_BAD_CALL = ("malformed_function_call", "unexpected_tool_call")
_BROKEN = {
    "error", "network_error", "abort", "insufficient_system_resource", "server_timeout",
    "malformed_response", "missing_thought_signature", "too_many_tool_calls",
    "schema_enforcement_failed",
}  # fmt: skip


def end_reply(builder: ReplyBuilder, reason: str) -> None:
    """Mark the reply as finished, cut off at its output limit, or failed."""
    any_is_normal = builder.model.compat.get("supportsFinishReason") is False
    if failure := known_failure(reason):
        builder.stop_with(failure)
    elif reason.lower() in _AT_OUTPUT_LIMIT:
        builder.stop = "length"
    elif reason.lower() in _NORMAL or any_is_normal:
        builder.stop = "stop"
    else:
        message = f"The provider ended the reply for an unknown reason ({reason})"
        builder.stop_with(Failure(message, "transient"))


def known_failure(reason: str) -> Failure | None:
    """The failure that a finish reason stands for, if it is known to be one."""
    word = reason.lower()
    if word == "refusal":
        return refusal("")
    if word.startswith(_FILTERED):
        return Failure("The provider's content filter stopped the reply", "declined")
    if word == "model_context_window_exceeded":
        return Failure("The reply ran into the end of the context window", "overflow")
    if any(bad in word for bad in _BAD_CALL):
        return Failure(f"The model wrote a tool call that cannot be read ({reason})", "transient")
    if word in _BROKEN:
        return Failure(f"The provider ended the reply early ({reason})", "transient")
    return None


def refusal(explanation: str | None) -> Failure:
    if explanation:
        return Failure(f"The model refused to answer: {explanation}", "declined")
    return Failure("The model refused to answer", "declined")
