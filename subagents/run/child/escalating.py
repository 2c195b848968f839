"""Starts a failed run over on another model, as a new branch of the child's transcript."""

from coordinator import Transcript, custom_message
from coordinator.text import one_line
from coordinator.transcript.context import message_of
from subagents.run import prompts
from subagents.run.child import run_file
from subagents.state.children import Child, Escalation, RunResult
from subagents.state.entries import ESCALATED, INPUTS, NOTICE, notes_read_in

_TOLD = 5000
_MODELS_FAULT = (
    "check_failed",
    "gave_up",
    "invalid_report",
    "no_answer",
    "no_change",
    "secret_added",
    "review_vetoed",
)


def is_due(child: Child, result: RunResult) -> bool:
    """Whether to start over on another model, which is only after the model's own failure.

    A provider's failure or a limit would stop the next model too.
    """
    if not child.spec.escalate or child.model == child.spec.escalate:
        return False
    return result.reason in _MODELS_FAULT


def save(transcript: Transcript, child: Child, result: RunResult) -> Escalation:
    """One entry holds all that the fresh attempt is told, so a crash cannot lose a part."""
    later = [run.task for run in child.runs[1:] if run.task and not run.only_resumes]
    later += [note["text"] for note in notes_read_in(transcript.entries)]
    # Work that has passed once is not thrown away for a later task's failure.
    discards = bool(child.spec.isolation) and all(run.status != "done" for run in child.runs)
    notice = prompts.ESCALATED.format(
        error=result.error[:_TOLD],
        answer=one_line(result.text, 1000) or "(none)",
        files=prompts.FILES_RESET if discards else prompts.FILES_KEPT,
    )
    if later:
        notice += "\n\nThese instructions came after the task:\n" + "\n\n".join(later)
    assert child.spec.escalate
    spent = child.cost - child.review_cost
    escalation = Escalation(first=child.model, model=child.spec.escalate, spent=spent)
    data = {"run": child.run.number, "escalation": escalation}
    transcript.move_to(None)
    transcript.append_custom(ESCALATED, data | {"notice": notice, "discards": discards})
    return escalation


def begin(transcript: Transcript) -> bool:
    """Add what a fresh attempt still lacks. Returns whether its files are still to be reset."""
    data, branch = run_file.escalation_at_root(transcript), transcript.branch
    if not data or any("message" in e and e["message"]["role"] == "assistant" for e in branch):
        return False
    kinds = {entry.get("customType") for entry in branch}
    if NOTICE not in kinds:
        inputs = [e for e in transcript.entries if e.get("customType") == INPUTS]
        if inputs and INPUTS not in kinds and (message := message_of(inputs[0])):
            transcript.append_message(message)
        transcript.append_message(custom_message(NOTICE, data["notice"]))
    return bool(data["discards"])
