"""Reads from the children's own files how far their runs came, when a session is opened."""

import os
from collections.abc import Callable, Container, Iterator
from contextlib import suppress
from typing import cast

from coordinator import SessionError, Transcript, Usage, custom_data
from coordinator.session.metering import count_lost_request
from coordinator.transcript.entries import read_last_entry, seconds_of
from coordinator.transcript.store import holds_entries
from coordinator.transcript.usage import empty_usage, sum_usage
from subagents.state import entries
from subagents.state.children import Child, Escalation, Report, Run, Subagent
from subagents.state.entries import Access
from subagents.state.registry import SubagentRegistry


class Recovery:
    def __init__(
        self, registry: SubagentRegistry, access: Access, usage_below: Callable[[Transcript], Usage]
    ) -> None:
        """`usage_below` adds up what a child's own children have spent."""
        self.damage: list[str] = []
        self.last_starts: dict[Run, float] = {}
        self._registry = registry
        self._folder = registry.transcript.folder
        self._access = access
        self._usage_below = usage_below

    def read_children(self) -> Iterator[tuple[Child, Usage]]:
        """Bring each run up to date, and yield what its child has spent."""
        saved = self._saved_ids()
        for subagent in self._registry:
            try:
                usage = self._read(subagent) if subagent.id in saved else None
            except SessionError as error:
                self.damage.append(str(error))
                continue
            if usage is None:
                self._do_without_file(subagent)
            elif isinstance(subagent, Child):
                yield subagent, usage

    def read_strays(self) -> Iterator[Usage]:
        """A damaged line may have been a child's anchor. What that child spent is still spent."""
        if not self._registry.transcript.damaged:
            return
        for path in self._folder.glob("*-*.jsonl"):
            if path.stem not in self._registry.by_id:
                self.damage.append(f"The start of the child in {path} is lost; its cost is counted")
                with suppress(SessionError):
                    yield Transcript.load(path).usage

    def _saved_ids(self) -> Container[str]:
        try:
            return {name.removesuffix(".jsonl") for name in os.listdir(self._folder)}
        except OSError:
            return self._registry.by_id  # reading each tells what is wrong

    def _do_without_file(self, subagent: Subagent) -> None:
        """A member that never began has none, and is stopped with its batch."""
        for run in subagent.runs:
            ended_early = run.batch_run and run.batch_run.status in ("stopped", "failed")
            if ended_early and run.status in ("interrupted", "stopped"):
                run.status, run.reason = "stopped", "not_started"
                run.unsaved = entries.stopped_report(run.number, "Not started: its batch ended")
        if subagent.run.settled and not subagent.run.unsaved:
            self.damage.append(f"{subagent.path} is missing, so that child's cost is left out")

    def _read(self, subagent: Subagent) -> Usage | None:
        """None if its file holds nothing. Most have one run, whose report is the last line."""
        path = subagent.path
        if len(subagent.runs) == 1 and (report := entries.report_in(read_last_entry(path))):
            _apply(subagent, report)
            return report["usage"]
        return self._read_whole(subagent) if holds_entries(path) else None

    def _read_whole(self, subagent: Subagent) -> Usage:
        file = Transcript.load(subagent.path)
        if self._access != "watch":
            count_lost_request(file, save=self._access == "write")
        if file.damage:
            self.damage.append(file.damage)
        for entry in file.entries:
            if report := entries.report_in(entry):
                _apply(subagent, report)
            elif data := custom_data(entry, entries.ESCALATED):
                subagent.escalation = cast(Escalation, data["escalation"])
        for run in subagent.runs[:-1]:
            run.status = run.status if run.settled else "failed"
        run = subagent.run
        if not run.settled and (own := entries.entries_of_run(file, run.number)):
            run.started, run.ended = seconds_of(own[0]), seconds_of(own[-1])
            run.question = entries.open_question(own)
            for entry in own:
                if entry.get("customType") == entries.CHECK_FAILED:
                    run.check = entries.details_of(entry)["check"]
            starts = [entry for entry in own if custom_data(entry, entries.RUN_START)]
            self.last_starts[run] = seconds_of(starts[-1])
        return sum_usage([file.usage, self._usage_below(file), self._read_reviews(subagent)])

    def _read_reviews(self, subagent: Subagent) -> Usage:
        if not isinstance(subagent, Child) or not holds_entries(subagent.reviews_path):
            return empty_usage()
        file = Transcript.load(subagent.reviews_path)
        if self._access != "watch":
            count_lost_request(file, save=self._access == "write")
        subagent.review_cost = file.usage["cost"]["total"]
        return file.usage


def _apply(subagent: Subagent, report: Report) -> None:
    for run in subagent.runs:
        if run.number == report["run"]:
            run.status = report["status"]
            run.started, run.ended = report["started"], report["ended"]
            run.take_outcome(report)
    subagent.escalation = report.get("escalation")
    subagent.review_cost = report.get("reviewCost", 0.0)
    if isinstance(subagent, Child) and report["run"] == subagent.run.number:
        pending = report.get("pending", ())
        subagent.inbox = [note for note in subagent.inbox if note["id"] in pending]
