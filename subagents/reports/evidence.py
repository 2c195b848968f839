"""Makes a run's report from its entries. The evidence never comes from the model's own words."""

import re
import time
from collections.abc import Sequence

from coordinator import Entry, Json, text_of
from coordinator.text import one_line
from coordinator.transcript.messages import is_fragment, tool_calls
from coordinator.transcript.usage import sum_usage
from coordinator.undo.checkpoints import CHANGED
from subagents.reports.commands import left_failing
from subagents.state.children import Child, Evidence, Report, Run, RunResult, Workflow
from subagents.state.entries import CHECK_OUTPUTS, LEFTOVERS, details_of, notes_read_in

_POINTS_BACK = re.compile(
    r"\b(above|earlier|previous|already|as (noted|described|mentioned))", re.I
)
_SHORT_ANSWER = 500
_SUBSTANTIAL = 300


def build_report(run: Run, result: RunResult, entries: Sequence[Entry], late: Evidence) -> Report:
    now = time.time()
    report: Report = {
        "run": run.number,
        "status": result.status,
        "text": result.text,
        "evidence": _evidence(run, entries, late),
        "usage": sum_usage([run.subagent.usage]),
        "started": run.started or now,
        "ended": now,
    }
    if result.reason:
        report["reason"] = result.reason
    if run.check:
        report["check"] = run.check
    if result.commit_message:
        report["commitMessage"] = result.commit_message
    if result.needs_no_change:
        report["needsNoChange"] = True
    if run.subagent.review_cost:
        report["reviewCost"] = run.subagent.review_cost
    if run.subagent.escalation:
        report["escalation"] = run.subagent.escalation
    if failing := left_failing(entries):
        report["evidence"]["leftFailing"] = failing
    if result.error:
        asked = f" Its question was still open: {run.question}" if run.question else ""
        report["error"] = result.error + asked
    if not run.subagent.spec.schema and (earlier := _earlier_text(entries, result.text)):
        report["earlier"] = earlier
    has_value = run.subagent.spec.schema or isinstance(run.subagent, Workflow)
    if has_value and result.status == "done":
        report["value"] = result.value
    if isinstance(run.subagent, Child) and run.subagent.inbox:
        report["pending"] = [note["id"] for note in run.subagent.inbox]
    return report


def _earlier_text(entries: Sequence[Entry], answer: str) -> str:
    texts = []
    for entry in entries:
        message = entry.get("message")
        if message and message["role"] == "assistant" and not is_fragment(message):
            texts.append(text_of(message["content"]).strip())
            notes = (c["arguments"] for c in tool_calls(message) if c["name"] == "report_progress")
            texts += [str(note.get("text", "")) for note in notes if not answer]
    texts = [text for text in texts if text and text != answer.strip()]
    if not answer:
        return "\n\n".join(texts[-3:])
    if len(answer) > _SHORT_ANSWER or not _POINTS_BACK.search(answer):
        texts = [text for text in texts if len(text) > max(_SUBSTANTIAL, 2 * len(answer))]
    return "\n\n".join(texts)


def files_changed_in(run: Run, entries: Sequence[Entry]) -> list[str]:
    """The files that the calls in these entries changed, from the working folder or absolute."""
    return _evidence(run, entries, {})["changed"]


def _evidence(run: Run, entries: Sequence[Entry], late: Evidence) -> Evidence:
    turns = commands = 0
    arguments: dict[str, Json] = {}
    changed = dict.fromkeys(late.get("changed", ()), False)
    failed, flags = [], []
    for entry in entries:
        message = entry.get("message")
        if message and message["role"] == "assistant" and not is_fragment(message):
            turns += 1
            arguments = {call["id"]: call["arguments"] for call in tool_calls(message)}
        elif message and message["role"] == "toolResult":
            details = details_of(entry)
            flags += details.get("flags", ())
            if message["toolName"] == "bash" and details.keys() & {"exitCode", "interrupted"}:
                commands += 1
                if message["isError"]:
                    command = arguments.get(message["toolCallId"], {}).get("command")
                    failed.append(one_line(str(command), 100))
            elif message["toolName"] in ("write", "edit") and not message["isError"]:
                changed[details.get("path", "?")] = False
        elif entry.get("customType") == CHECK_OUTPUTS:
            paths = one_line(", ".join(entry["data"]["paths"]), 500)
            flags.append(f"left out, since the check wrote it: {paths}")
        elif entry.get("customType") == LEFTOVERS:
            paths = one_line(", ".join(entry["data"]["paths"]), 500)
            flags.append(f"left out, as a backup, a log or a link into its copy: {paths}")
        elif entry.get("customType") == CHANGED:
            overlapping = set(entry["data"]["overlapping"])
            for name in entry["data"]["files"]:
                changed[name] = name in overlapping and changed.get(name, True)
    told = [note["text"] for note in notes_read_in(entries) if note["by"] == "user"]
    if run.by == "user" and run.task and not run.only_resumes:
        told.insert(0, run.task)
    return late | {
        "turns": turns,
        "changed": list(changed),
        "overlapping": [name for name, unsure in changed.items() if unsure],
        "commands": commands,
        "failed": failed,
        "told": told,
        "flags": list(dict.fromkeys([*flags, *late.get("flags", ())])),
    }
