"""The entries that this extension saves, and reading a child's file.

The owner's transcript anchors each run, keeps messages for children, and names each delivery in
the entry that shows it. The child's transcript marks where each run starts and ends.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, Literal, NotRequired, TypeAlias, TypedDict, get_args

from coordinator import Entry, Json, SessionError, Transcript, custom_data
from coordinator.transcript.entries import read_last_entry
from coordinator.transcript.messages import tool_calls
from coordinator.transcript.usage import empty_usage, is_usage
from subagents.state.children import Author, Ending, EndReason, Limits, Report, Run, Script

ANCHOR = "subagents.run"
ROUND = "subagents.round"
SCRIPT = "subagents.script"
NOTE = "subagents.message"
REOPENED = "subagents.reopened"
DELIVERY = "subagents.reports"
NOTICE = "subagents.notice"
RUN_START = "subagents.run_start"
RUN_END = "subagents.run_end"
INPUTS = "subagents.inputs"
FINDINGS = "subagents.findings"
INVALID = "subagents.invalid"
CHECK_FAILED = "subagents.check_failed"
CHECK_OUTPUTS = "subagents.check_outputs"
HOOK_REFUSED = "subagents.hook_refused"
NO_CHANGE = "subagents.no_change"
LEFTOVERS = "subagents.leftovers"
SHARED_START = "subagents.shared_start"
SECRET_ADDED = "subagents.secret_added"
WOULD_BE_HELD = "subagents.would_be_held"
REVIEW_VETOED = "subagents.review_vetoed"
ESCALATED = "subagents.escalated"
RESULTS = "results.jsonl"
"""The name of a batch's file of results, in its folder."""
RESULT_LINE_START = b'{"item":'
"""How each line of a file of results begins."""
JOB_PROGRAM = "subagents run"
"""The `program` in the header of a job's session."""
ASK = "ask_parent"
GIVE_UP = "give_up"
NOTHING_TO_CHANGE = "nothing_to_change"

Access: TypeAlias = Literal["write", "read", "watch"]
"""What an open reservation in a child's file means: a crash, which the session's writer records
and a reader only counts; or, while another process writes, a live request."""

_ENDINGS = get_args(Ending)
_REPORT: dict[str, Any] = {"run": int, "status": str, "text": str, "evidence": dict}
_REPORT |= dict.fromkeys(("started", "ended"), int | float)


class MemberAnchor(TypedDict):
    child: str
    run: int
    item: NotRequired[str | Json]
    spec: NotRequired[Json]
    """Only where a change makes it differ from the batch's new one."""
    spent: NotRequired[float]


class Round(TypedDict):
    """Further runs of a batch's members, and new members, within the batch's present run."""

    owner: str
    batch: str
    task: str
    """For the members that have run before."""
    onlyResumes: NotRequired[bool]
    spec: Json
    members: list[MemberAnchor]


class UnbegunMembers(TypedDict):
    """The slice `[start:end]` of a batch's members. None has ever begun, and each gets `run`."""

    start: int
    end: int
    run: int


class Anchor(TypedDict):
    owner: str
    """A fork copies anchors, and this is how it knows that they are not its own."""
    child: str
    run: int
    task: str
    by: Author
    spec: NotRequired[Json]
    """A `Spec` as JSON. The first run has one, and so has each run that changes it."""
    call: NotRequired[list[str]]
    """The entry of the reply that made the call, and the call's ID."""
    limits: NotRequired[Limits]
    spent: NotRequired[float]
    onlyResumes: NotRequired[bool]
    """The run was given no new task, so `task` just tells the child to go on."""
    members: NotRequired[list[MemberAnchor]]
    unbegun: NotRequired[list[UnbegunMembers]]
    script: NotRequired[Script]
    """It makes this a workflow. An edit is an entry of its own."""
    workflow: NotRequired[str]
    """The workflow that this run is part of."""
    key: NotRequired[str]
    """Of the script's call that began it."""
    unvetted: NotRequired[Json]
    """The arguments of a start that a crash cut off before the veto hooks had seen it."""


def details_of(entry: Entry) -> Json:
    holder: Any = entry.get("message", entry)
    details = holder.get("details") if isinstance(holder, dict) else None
    return details if isinstance(details, dict) else {}


def last_data(entries: Sequence[Entry], custom_type: str) -> Json | None:
    return next(filter(None, (custom_data(e, custom_type) for e in reversed(entries))), None)


def delivery_details(runs: Iterable[Run]) -> Json:
    """For the entry that shows these reports, so that one append delivers and acknowledges."""
    marks = [{"child": run.subagent.id, "run": run.number, "status": run.status} for run in runs]
    return {"subagentReports": marks, "keepWhole": True} if marks else {}


def deliveries_in(entry: Entry) -> list[Json]:
    marks: list[Json] = details_of(entry).get("subagentReports", [])
    return marks


def notes_read_in(entries: Iterable[Entry]) -> list[Json]:
    return [note for entry in entries for note in details_of(entry).get("subagentNotes", ())]


def entries_of_run(transcript: Transcript, number: int) -> Sequence[Entry]:
    """The latest run's entries from its first start; empty if it has not begun."""
    for index, entry in enumerate(transcript.branch):
        if (start := custom_data(entry, RUN_START)) and start["run"] == number:
            return transcript.branch[index:]
    return ()


def open_question(entries: Sequence[Entry]) -> str | None:
    """What the child asked in its last reply, unless a message has reached it since."""
    for entry in reversed(entries):
        if details_of(entry).get("subagentNotes"):
            return None
        message = entry.get("message")
        if message and message["role"] == "assistant":
            asked = (
                c["arguments"].get("question") for c in tool_calls(message) if c["name"] == ASK
            )
            return "\n".join(text for text in asked if isinstance(text, str)) or None
    return None


def report_in(entry: Entry | None) -> Report | None:
    """None also for a report that is damaged, whose run can then end again from its answer."""
    report: Any = entry and custom_data(entry, RUN_END)
    if not report or not all(isinstance(report.get(k), kind) for k, kind in _REPORT.items()):
        return None
    return report if is_usage(report.get("usage")) and report["status"] in _ENDINGS else None


def read_report(run: Run) -> Report:
    """A settled run's report. Reports stay on disk, so that a settled child costs no memory."""
    report = run.unsaved or report_in(read_last_entry(run.subagent.path))
    if report and report["run"] == run.number:
        return report
    try:
        for entry in Transcript.load(run.subagent.path).entries:
            if (report := report_in(entry)) and report["run"] == run.number:
                return report
        cause = f"its report is missing from {run.subagent.path}"
    except SessionError as error:
        cause = str(error)
    return _bare_report(run.number, "failed", "host_error", f"The run ended, but: {cause}")


@lru_cache(16)
def stopped_report(number: int, error: str) -> Report:
    """One for all the members of a batch that never began."""
    return _bare_report(number, "stopped", "not_started", error)


def _bare_report(number: int, status: Ending, reason: EndReason, error: str) -> Report:
    return {
        "run": number,
        "status": status,
        "text": "",
        "reason": reason,
        "error": error,
        "evidence": {},
        "usage": empty_usage(),
        "started": 0,
        "ended": 0,
    }
