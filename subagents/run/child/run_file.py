"""Writes a run's first and last transcript entries.

After a crash, it adds only the missing ones.
"""

from coordinator import AgentSession, Json, Transcript, custom_data
from coordinator.transcript.context import build_context, choices_of, inherited
from coordinator.transcript.messages import tool_calls, user_message
from subagents.reports.evidence import build_report
from subagents.run import prompts
from subagents.state.children import Child, Evidence, Report, Run, RunResult, Workflow
from subagents.state.entries import (
    ESCALATED,
    RUN_END,
    RUN_START,
    details_of,
    entries_of_run,
)


def open_file(run: Run, owner: AgentSession) -> Transcript:
    id, path = run.subagent.id, run.subagent.path
    return Transcript.open(path, owner.workspace.root, id=id, parent=owner.transcript.path)


def escalation_at_root(transcript: Transcript) -> Json | None:
    """The entry's data, if the current branch is a fresh attempt on another model."""
    return custom_data(transcript.branch[0], ESCALATED) if transcript.branch else None


def save_beginning(transcript: Transcript, run: Run, owner: Transcript) -> None:
    spec, entries = run.subagent.spec, entries_of_run(transcript, run.number)
    fresh = (escalation_at_root(transcript) or {}).get("run") == run.number
    first, task = fresh or run.number == 1, run.subagent.task if fresh else run.task
    if not first and run.has_item and not _has_earlier_task(transcript, run):
        # It was stopped with its batch, before it began.
        later = (each.task for each in run.subagent.runs[1:] if not each.only_resumes)
        first, task = True, "\n\n".join([run.subagent.task, *later])
    if first and not entries:
        # Past whatever a crash left of an earlier beginning.
        transcript.move_to(transcript.branch[0]["id"] if fresh else None)
    if not entries:
        model, level = choices_of(transcript.branch)
        (provider, id), thinking = run.subagent.model.split("/", 1), run.subagent.thinking
        if model != (provider, id):
            transcript.append("model_change", lazy=True, provider=provider, modelId=id)
        if level != thinking:
            transcript.append("thinking_level_change", lazy=True, thinkingLevel=thinking)
    if first and not entries:
        if run.subagent.name:
            transcript.append("session_info", lazy=True, name=run.subagent.name)
        if spec.fork and isinstance(run.subagent, Child):
            _copy_conversation(transcript, owner, run.subagent.runs[0])
    has_task = any(details_of(entry).get("subagentRun") for entry in entries)
    needs_task = bool(task) and not has_task and not isinstance(run.subagent, Workflow)
    transcript.append_custom(RUN_START, {"run": run.number}, lazy=needs_task)
    if needs_task:
        parts = [prompts.FORKED] if first and spec.fork else []
        parts.append(task)
        if spec.note:
            parts.append(prompts.NOTE.format(note=spec.note))
        if spec.check and not spec.fix and isinstance(run.subagent, Child):
            parts.append(prompts.CHECKED.format(command=run.subagent.check_command))
        if spec.protect:
            parts.append(prompts.PROTECTED.format(globs=", ".join(spec.protect)))
        if spec.schema:
            from coordinator.schemas.answers import request_for

            parts.append(request_for(spec.schema))
        message = user_message("\n\n".join(parts))
        message["details"] = {"subagentRun": run.number}
        if run.only_resumes and not first:
            message["details"]["onlyResumes"] = True
        transcript.append_message(message)


def save_report(transcript: Transcript, run: Run, result: RunResult, late: Evidence) -> Report:
    report = build_report(run, result, entries_of_run(transcript, run.number), late)
    transcript.append_custom(RUN_END, dict(report))
    return report


def _has_earlier_task(transcript: Transcript, run: Run) -> bool:
    numbers = (details_of(entry).get("subagentRun") for entry in transcript.entries)
    return any(number and number < run.number for number in numbers)


def _copy_conversation(transcript: Transcript, owner: Transcript, run: Run) -> None:
    """The owner's context up to the reply that made the start, whose calls are not the child's."""
    for entry, message in build_context(owner.path_to(run.anchor)):
        if entry["id"] == run.reply_id and message["role"] == "assistant" and tool_calls(message):
            return
        if message["role"] in ("compactionSummary", "branchSummary"):
            message = user_message(f"Summary of the earlier conversation:\n{entry['summary']}")
        transcript.append_message(inherited(message))
