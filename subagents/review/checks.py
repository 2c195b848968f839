"""Reads from the ledger the latest results of the checks on a job's work."""

from collections import defaultdict
from collections.abc import Callable, Collection

from coordinator.text import one_line
from subagents.checks.findings.model import from_json
from subagents.merging.entries import (
    Based,
    Discarded,
    Landed,
    Rechecked,
    Rejected,
    TakenBack,
    Tested,
)
from subagents.merging.standing import Standing
from subagents.reports.causes import cause_of_check
from subagents.review.model import CheckResult


def last_checks(
    ledger: Standing, ids: Collection[str], redact: Callable[[str], str]
) -> tuple[list[CheckResult], bool]:
    """The checks' results, and whether work was taken out since they last ran.

    `ids` are those of the job's batch and its children.
    """
    outcomes: dict[str, dict[str, Tested]] = defaultdict(dict)
    base = tree = ""
    was_checked = was_taken_out = False
    for entry in ledger.entries:
        match entry:
            case Tested():
                outcomes[entry.tree][entry.outcome["command"]] = entry
            case Based() if entry.batch in ids:
                base = base or entry.tree
                if entry.tree in outcomes:  # the baseline of a job that goes on
                    tree = entry.tree
            case Rechecked() if entry.subagent in ids:
                tree, was_taken_out = entry.tree, False
            case Landed() if any(work.child in ids for work in entry.works):
                tree = entry.after
                if tree in outcomes:
                    was_checked, was_taken_out = True, False
            case TakenBack() if any(child in ids for child in entry.children):
                tree, was_taken_out = "", True
            case Rejected() | Discarded() if entry.child in ids:  # it may have left a tip
                was_taken_out = True

    results = [
        _result_of(tested, outcomes[base].get(command), redact)
        for command, tested in outcomes[tree].items()
    ]
    return results, was_checked and was_taken_out and not results


def _result_of(tested: Tested, on_base: Tested | None, redact: Callable[[str], str]) -> CheckResult:
    command = one_line(redact(tested.outcome["command"]))
    failed_before = on_base is not None and on_base.outcome["status"] != "passed"
    if tested.outcome["status"] == "passed":
        return CheckResult(command, True, failed_before=failed_before)
    error = one_line(redact(cause_of_check(tested.outcome, "")), 300)
    before = _count_findings(on_base) if on_base else 0
    return CheckResult(command, False, error, failed_before, _count_findings(tested), before)


def _count_findings(tested: Tested) -> int:
    """The number of findings, or 0 if the run may not have listed them all."""
    findings = from_json(tested.findings)
    return len(findings.items) if findings.complete and not findings.capped else 0
