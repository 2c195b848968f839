"""Finds out whether a tree passes some checks, and keeps each verdict in the ledger."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import TypeAlias

from coordinator import CoordinatorError
from subagents.checks.command import describe_failure
from subagents.checks.outcome import CheckOutcome
from subagents.merging.entries import Tested, new_id
from subagents.merging.ledger import Ledger

RunChecks: TypeAlias = Callable[[str, Sequence[str]], Awaitable[list[CheckOutcome]]]
"""Runs commands on a tree, in order, until one does not pass."""


class NoVerdict(CoordinatorError):
    """The check says nothing about the changes, so none is merged and none is blamed."""


class Trials:
    """For one pass through the merge queue, in which no command runs twice on one tree."""

    def __init__(self, ledger: Ledger, run_checks: RunChecks) -> None:
        self._ledger = ledger
        self._run_checks = run_checks
        self._attempt = new_id()
        self._has_failed: set[str] = set()

    async def failure(self, tree: str, commands: Iterable[str]) -> CheckOutcome | None:
        """The outcome of the first command that fails. One that has failed before goes first."""
        commands = sorted(dict.fromkeys(commands), key=lambda each: each not in self._has_failed)
        untried = [each for each in commands if not self._verdict(tree, each)]
        if untried and not self._known_failure(tree, commands):
            outcomes = await self._run_checks(tree, untried)
            tested = (Tested(self._attempt, tree, outcome) for outcome in outcomes)
            await self._ledger.append(*tested, sync=False)
        failure = self._known_failure(tree, commands)
        if failure:
            self._has_failed.add(failure["command"])
            if failure["status"] == "unrunnable":
                raise NoVerdict(describe_failure(failure))
        return failure

    def _verdict(self, tree: str, command: str) -> CheckOutcome | None:
        return self._ledger.verdict(self._attempt, tree, command)

    def _known_failure(self, tree: str, commands: list[str]) -> CheckOutcome | None:
        for command in commands:
            outcome = self._verdict(tree, command)
            if outcome and outcome["status"] != "passed":
                return outcome
        return None
