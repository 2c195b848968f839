"""Runs checks on trees, and keeps each verdict in the ledger, so that no run is repeated."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import NamedTuple, TypeAlias

from coordinator import CoordinatorError
from subagents.checks.command import describe_failure
from subagents.checks.findings.model import Findings, from_json, to_json
from subagents.checks.outcome import CheckOutcome
from subagents.merging.entries import Tested
from subagents.merging.ledger import Ledger

RunChecks: TypeAlias = Callable[
    [str, Sequence[str]], Awaitable[list[tuple[CheckOutcome, Findings]]]
]
"""Runs each command in turn, in one private copy of a tree. It may stop after any of them."""

_COMMANDS_PER_COPY = 100
"""A crash loses the verdicts of at most this many of the items' own checks."""


class NoVerdict(CoordinatorError):
    """The check says nothing about the changes, so none lands and no child is blamed."""


class Verdict(NamedTuple):
    outcome: CheckOutcome
    findings: Findings

    @property
    def passed(self) -> bool:
        return self.outcome["status"] == "passed"

    @property
    def could_run(self) -> bool:
        return self.outcome["status"] != "unrunnable"

    @property
    def comparable(self) -> bool:
        """Whether the findings list everything that is wrong. Only then can runs be compared."""
        findings = self.findings
        return self.passed or (bool(findings.items) and findings.complete and not findings.capped)


class Trials:
    def __init__(self, ledger: Ledger, run_checks: RunChecks) -> None:
        self._ledger = ledger
        self._run_checks = run_checks

    async def verdict(self, tree: str, command: str) -> Verdict:
        """How a command does on a tree. It raises `NoVerdict` if the command cannot run."""
        verdict = await self.last_run(tree, command)
        if not verdict.could_run:
            raise NoVerdict(describe_failure(verdict.outcome))
        return verdict

    async def last_run(self, tree: str, command: str, *, runs: int = 1) -> Verdict:
        """The newest result of a command on a tree, once it has run there `runs` times."""
        while len(self._ledger.tests_of(tree, command)) < runs:
            await self._run(tree, [command])
        tested = self._ledger.tests_of(tree, command)[-1]
        return Verdict(tested.outcome, from_json(tested.findings))

    async def run_after(self, tree: str, command: str, other_tree: str) -> None:
        """Run a command on `tree`, unless it has run there since its last run on `other_tree`."""
        runs = self._ledger.tests_of(tree, command)
        other_runs = self._ledger.tests_of(other_tree, command)
        if not runs or not other_runs or runs[-1].time < other_runs[-1].time:
            await self._run(tree, [command])

    async def failures(self, tree: str, commands: Iterable[str]) -> list[Verdict]:
        """Run many small commands, several in each copy. Returns those that did not pass.

        That includes those that could not run.
        """
        commands = list(dict.fromkeys(commands))
        for position, command in enumerate(commands):
            if not self._ledger.tests_of(tree, command):
                following = commands[position : position + _COMMANDS_PER_COPY]
                await self._run(tree, [c for c in following if not self._ledger.tests_of(tree, c)])
        verdicts = [await self.last_run(tree, command) for command in commands]
        return [verdict for verdict in verdicts if not verdict.passed]

    async def _run(self, tree: str, commands: Sequence[str]) -> None:
        results = await self._run_checks(tree, commands)
        entries = (Tested(tree, outcome, to_json(findings)) for outcome, findings in results)
        await self._ledger.append(*entries, sync=False)
