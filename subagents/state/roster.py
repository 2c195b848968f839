"""A session's children, derived from its transcript and theirs. Only this changes their state."""

import time
from collections.abc import Callable, Container, Mapping, Sequence
from pathlib import Path
from typing import cast

from coordinator import Entry, Transcript, custom_data
from coordinator.session.metering import count_lost_request
from coordinator.text import one_line
from coordinator.transcript.entries import seconds_of
from coordinator.transcript.store import has_writer
from coordinator.transcript.usage import add_usage, empty_usage
from subagents.checks.holds import Hold
from subagents.checks.outcome import CheckOutcome
from subagents.state import entries
from subagents.state.children import (
    Child,
    Delay,
    Escalation,
    MergeState,
    Note,
    Report,
    Run,
    Script,
    Status,
    Subagent,
    Testing,
    Workflow,
)
from subagents.state.entries import Access
from subagents.state.registry import SubagentRegistry

_PROGRESS_LINES = 50


class Roster(SubagentRegistry):
    def __init__(self, transcript: Transcript, access: Access = "watch") -> None:
        super().__init__(transcript)
        self.usage = empty_usage()
        self.active: dict[Run, None] = {}
        self.asking: dict[Run, None] = {}
        self.unread: dict[Run, None] = {}
        self.damage: list[str] = []
        self.on_change: list[Callable[[Run], None]] = []
        """Called after each change to a live run."""
        self.on_charge: list[Callable[[object], None]] = []
        self._last_starts: dict[Run, float] = {}
        """When each run that has no end was last set to work."""
        for entry in transcript.entries:
            self.observe(entry)
        if self.by_id or transcript.damaged:
            self._read_files(access)
        self.follow_branch()

    @property
    def interrupted(self) -> list[Subagent]:
        return [c for c in self if c.status == "interrupted" and c.run.on_branch]

    @property
    def unmerged(self) -> list[Child]:
        return [child for child in self.children if child.unmerged]

    def queue(self, run: Run) -> None:
        run.question = None
        self._change(run, "queued", "")

    def set_running(self, run: Run) -> None:
        self._change(run, "running")

    def start_clock(self, run: Run) -> None:
        """Time spent interrupted is not time at work."""
        run.started = time.time() - ((run.ended or 0) - (run.started or 0))

    def set_activity(self, run: Run, activity: str, delay: Delay | None = None) -> None:
        self._change(run, None, activity, delay)

    def set_progress(self, workflow: Workflow, lines: list[str]) -> None:
        workflow.progress = lines[-_PROGRESS_LINES:]
        self._change(workflow.run, None, lines[-1] if lines else "")

    def set_check(self, run: Run, outcome: CheckOutcome) -> None:
        run.check = outcome
        self._change(run, None, f"check {outcome['status']}")

    def escalate(self, child: Child, escalation: Escalation) -> None:
        child.escalation, child.run.check = escalation, None
        self._change(child.run, "queued", f"escalated to {escalation['model']}")

    def ask(self, run: Run, question: str) -> None:
        run.question, run.question_shown = question, False
        self._change(run, "asking", f"asks: {question}")

    def set_question_shown(self, run: Run, shown: bool) -> None:
        run.question_shown = shown

    def answer(self, run: Run) -> None:
        run.question = None
        self._change(run, "queued", "answered")

    def end(self, run: Run, report: Report | None, *, saved: bool = True) -> None:
        """With no report, it is left interrupted."""
        run.ended = time.time() if run.started else None
        if report:
            run.question, run.unsaved = None, None if saved else report
            run.take_outcome(report)
            self._change(run, report["status"], report.get("error") or report["text"])
        else:
            self._change(run, "interrupted")

    def charge(self, child: Child, usage: object) -> None:
        self._add_usage(child, usage)
        for listener in self.on_charge:
            listener(usage)
        self._change(child.run)

    def charge_review(self, child: Child, usage: object) -> None:
        before = child.cost
        self.charge(child, usage)
        child.review_cost += child.cost - before

    def set_location(self, child: Child, location: str) -> None:
        child.location = location
        if child.run.unfinished:
            self._change(child.run)

    def set_merge_states(self, states: Mapping[str, MergeState]) -> None:
        """Take in what the ledger says, by each child's ID."""
        for id, state in states.items():
            child = self.by_id.get(id)
            if isinstance(child, Child) and child.merge != state:
                child.merge = state
                if state == "merged":
                    child.location = ""
                if child.run.settled:
                    self._change(child.run)

    def set_testing(self, subagent: Subagent, testing: Testing | None) -> None:
        subagent.testing = testing

    def set_holds(self, holds: Mapping[str, Sequence[Hold]]) -> None:
        """Take in why the ledger says that work is held, by each child's ID."""
        for id, reasons in holds.items():
            child = self.by_id.get(id)
            if isinstance(child, Child) and child.holds != reasons:
                child.holds = reasons
                if child.run.settled:
                    self._change(child.run)

    def set_vetted(self, subagent: Subagent) -> None:
        subagent.unvetted = None

    def drop_notes(self, child: Child, read: Container[str]) -> None:
        child.inbox = [note for note in child.inbox if note["id"] not in read]

    def observe(self, entry: Entry) -> None:
        """Take in one of the owner's entries."""
        if self.observe_anchor(entry):
            return
        if data := custom_data(entry, entries.NOTE):
            note = Note(id=entry["id"], text=data["text"], by=data["by"])
            if isinstance(to := self.by_id.get(data["child"]), Child):
                to.inbox.append(note)
            elif to:
                for readers in data.get("readers", ()):
                    for member in to.members[readers["start"] : readers["end"]]:
                        member.inbox.append(note)
        elif data := custom_data(entry, entries.SCRIPT):
            if isinstance(workflow := self.by_id.get(data["workflow"]), Workflow):
                workflow.script = cast(Script, data["script"])
        else:
            self._mark_delivered(entry)

    def follow_branch(self) -> None:
        """Work out again which runs the current branch holds, and which it has delivered."""
        branch = {entry["id"] for entry in self.transcript.branch}
        for child in self:
            for run in child.runs:
                run.on_branch, run.delivered = run.anchor in branch, False
                run.question_shown = False
                self._index(run)
        for entry in self.transcript.branch:
            self._mark_delivered(entry)

    def assume_live(self) -> None:
        """Another process has the session open, so what it has set to work since is at work."""
        transcript = self.transcript
        marks = (e for e in transcript.entries if custom_data(e, entries.REOPENED) is not None)
        reopened = max(map(seconds_of, marks), default=0)
        for run in (subagent.run for subagent in self.interrupted):
            began = self._last_starts.get(run)
            if (began or seconds_of(transcript.by_id[run.anchor])) >= reopened:
                self._change(run, "asking" if run.question else "running" if began else "queued")

    def _read_files(self, access: Access) -> None:
        from subagents.state.recovery import Recovery

        found = Recovery(self, access, lambda file: Roster(file, access).usage)
        for child, usage in found.read_children():
            self._add_usage(child, usage)
        for usage in found.read_strays():
            add_usage(self.usage, usage)
        self.damage, self._last_starts = found.damage, found.last_starts

    def _change(
        self,
        run: Run,
        status: Status | None = None,
        activity: str | None = None,
        delay: Delay | None = None,
    ) -> None:
        if activity is not None:
            run.activity, run.delay = one_line(activity), delay
        if status:
            run.status = status
            self._index(run)
        for listener in self.on_change:
            listener(run)

    def _add_usage(self, child: Child, usage: object) -> None:
        add_usage(self.usage, usage)
        for each in (child, child.batch) if child.batch else (child,):
            each.charged = each.charged or empty_usage()
            add_usage(each.charged, usage)

    def _index(self, run: Run) -> None:
        for index, belongs in (
            (self.active, run.unfinished),
            (self.asking, run.status == "asking"),
            (self.unread, run.unread),
        ):
            if belongs:
                index[run] = None
            else:
                index.pop(run, None)

    def _mark_delivered(self, entry: Entry) -> None:
        for mark in entries.deliveries_in(entry):
            child = self.by_id.get(mark["child"])
            for run in child.runs if child else ():
                if run.number == mark["run"]:
                    # The status holds even if the child's file is lost.
                    run.delivered, run.status = True, mark["status"]
                    self._index(run)


def load_roster(path: Path) -> Roster:
    """For a look at a session from outside. A request that its crash cut off is counted."""
    transcript = Transcript.load(path)
    if not has_writer(transcript.path):
        count_lost_request(transcript, save=False)
    return saved_roster(transcript)


def saved_roster(transcript: Transcript) -> Roster:
    """The children as the files show them. A run with no end is live if its session is."""
    live = transcript.saved and has_writer(transcript.path)
    roster = Roster(transcript, "watch" if live else "read")
    if live:
        roster.assume_live()
    return roster
