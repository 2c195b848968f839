"""Decides when a batch's first results show that its other items would only waste money."""

from collections.abc import Iterable, Sequence

from coordinator.text import one_line
from subagents.checks.holds import Hold, describe_holds
from subagents.state.children import Batch, Child, Run, RunResult, children_of

_FIRST_ITEMS = 8
_WITHOUT_PROGRAM = 3


class FirstResults:
    """Watches whether the first items to finish all go wrong for one cause.

    Failures often end sooner than successes, which must pass a check. So after eight alike
    failures, the items that are still at work decide, and no other item begins meanwhile.
    """

    def __init__(self, batch: Batch) -> None:
        self.awaited: set[Run] = set()
        """The items whose end will decide whether the batch stops."""
        self._causes: list[str] = []
        self._example = ""
        # Whoever continues a batch has seen its results, and wants it to go on.
        self._watching = batch.run.number == 1 and not any(m.begun for m in batch.members)

    def add(self, run: Run, result: RunResult, at_work: Iterable[Run]) -> str | None:
        """Take note of an item's end. Returns why the batch should stop, if it should."""
        if not self._watching:
            return None
        self.awaited.discard(run)
        if result.status != "stopped":
            cause = _cause_of(run, result)
            self._causes.append(cause)
            if not cause or cause != self._causes[0]:
                self.stop_watching()
                return None
            self._example = one_line(result.error or f"Held: {describe_holds(_holds_of(run))}", 500)
            if len(self._causes) == _FIRST_ITEMS:
                self.awaited = set(at_work)
        if len(self._causes) < _FIRST_ITEMS or self.awaited:
            return None
        self.stop_watching()
        count = len(self._causes)
        return f"The first {count} items all went wrong in the same way. {self._example}"

    def stop_watching(self) -> None:
        self._watching = False
        self.awaited.clear()


def _cause_of(run: Run, result: RunResult) -> str:
    """A text that is equal for items that went wrong in the same way, and empty for the others."""
    if result.status == "done":
        return " ".join(hold.reason for hold in _holds_of(run))
    if result.status != "failed":
        return ""
    if result.reason == "check_failed" and run.check:
        return run.check["reason"].partition(":")[0]  # without the names of files
    return result.reason or ""


def _holds_of(run: Run) -> Sequence[Hold]:
    return run.subagent.holds if isinstance(run.subagent, Child) else ()


def fault_of_check(run: Run) -> str | None:
    """Why this member's end shows that its batch's check cannot run for any item."""
    if not run.check or run.check["status"] == "passed" or not run.batch_run:
        return None
    from subagents.checks.command import describe_failure, found_no_program

    if not found_no_program(run.check):
        return None
    runs = [member.run for member in children_of(run.batch_run.subagent)]
    checks = [
        each.check
        for each in runs
        if each.check and each.batch_run is run.batch_run and (each.settled or each is run)
    ]
    if run.check["status"] == "unrunnable":
        hopeless = all(check["status"] != "passed" for check in checks)
    else:
        hopeless = len(checks) >= _WITHOUT_PROGRAM and all(map(found_no_program, checks))
    return one_line(describe_failure(run.check), 500) if hopeless else None
