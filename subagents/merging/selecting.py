"""Chooses the part of a group of work that passes the merge checks together.

A slow suite must run seldom, so a failure is read before anything is searched:

1. Work that changed a file which a new finding names is set aside, and the rest is tested.
2. A failure that names no changed file may be a flaky one, or the target's own. So the check runs
   again, and then without any of the work.
3. Only then is the group bisected. With `{failed}`, that runs only the tests that failed.
"""

import os
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from subagents.checks.command import describe_failure
from subagents.checks.findings.model import Finding, added
from subagents.checks.outcome import CheckOutcome
from subagents.merging.bisecting import find_culprits
from subagents.merging.chains import SKIPS_COMMANDS, skips_commands
from subagents.merging.check_commands import MergeChecks, full_command, narrow_command
from subagents.merging.combining import Combination, MergeRefusal
from subagents.merging.groups import Group
from subagents.merging.trials import NoVerdict, Trials, Verdict

_LISTED_FINDINGS = 30


class _Failure(NamedTuple):
    template: str
    outcome: CheckOutcome
    findings: list[Finding]
    """The findings that the work has added."""


class _Suspect(NamedTuple):
    failure: _Failure
    findings: list[Finding]
    """The findings that name a file which the suspected work changed."""


class Selection:
    """Selects the work in one group that passes the merge checks.

    `folder` is where the checks run, relative to the top of the repository. `has_baseline` says
    that a job's baseline has already accepted the checks.
    """

    def __init__(
        self, group: Group, trials: Trials, checks: MergeChecks, folder: str, *, has_baseline: bool
    ) -> None:
        self._group = group
        self._trials = trials
        self._checks = checks
        self._folder = folder
        self._has_baseline = has_baseline
        self._before: dict[str, Verdict] = {}
        self._suspects: dict[str, _Suspect] = {}
        self._cleared: set[str] = set()
        """Former suspects, whose findings were still there without them."""

    async def choose(self) -> Combination:
        """Return a combination that passes. Its `refused` has the work that was at fault."""
        culprits: dict[str, _Failure] = {}
        while True:
            left_out = culprits.keys() | self._suspects.keys()
            keys = [key for key in self._group.keys if key not in left_out]
            combination = await self._group.combined(keys)
            failure = await self._full_failure(combination)
            if not failure:
                break
            if self._clear_suspects(failure):
                continue
            if not await self._set_aside(combination, failure):
                culprits |= await self._search(keys, failure)

        for key, failure in culprits.items():
            combination.refused[key] = _refusal(failure, failure.findings)
        for key, (failure, findings) in self._suspects.items():
            combination.refused[key] = _refusal(failure, findings)
        return combination

    async def failure_of(self, combination: Combination) -> str | None:
        """How any combination on the group's start fails the checks. None if it passes."""
        try:
            failure = await self._full_failure(combination)
        except NoVerdict as problem:
            return str(problem)
        return describe_failure(failure.outcome) if failure else None

    async def _full_failure(self, combination: Combination) -> _Failure | None:
        for template in self._checks.templates if combination.works else ():
            failure = await self._failure(template, full_command(template), combination.after)
            if failure:
                return failure
        return None

    async def _failure(
        self, template: str, command: str, tree: str, runs: int = 1
    ) -> _Failure | None:
        verdict = await self._trials.last_run(tree, command, runs=runs)
        if verdict.passed:
            return None
        if not verdict.could_run:
            # This raises if the check cannot run without the work either. Otherwise some work is
            # at fault: it may have deleted the script, or made the check rewrite a lock file.
            await self._verdict_before(template)
        if not self._checks.no_new_failures:
            return _Failure(template, verdict.outcome, verdict.findings.items)
        before = await self._verdict_before(template)
        new = added(verdict.findings, before.findings)
        if before.comparable and verdict.comparable and not new:
            await self._require_all_commands_run(template, before)
            return None
        return _Failure(template, verdict.outcome, new)

    async def _require_all_commands_run(self, template: str, before: Verdict) -> None:
        """Raise `NoVerdict` if the failure without the work skips the check's later commands."""
        if not self._has_baseline and await skips_commands(self._trials, self._group.start, before):
            raise NoVerdict(f"`{template}` fails without the work too. {SKIPS_COMMANDS}.")

    async def _verdict_before(self, template: str) -> Verdict:
        if template not in self._before:
            command = full_command(template)
            self._before[template] = await self._trials.verdict(self._group.start, command)
        return self._before[template]

    async def _require_sound_start(self, failure: _Failure) -> None:
        """Raise `NoVerdict` if the check also fails without the work.

        With `--no-new-failures` it may fail there, as long as its findings can be compared.
        """
        before = await self._verdict_before(failure.template)
        if not (before.comparable if self._checks.no_new_failures else before.passed):
            raise _fails_anyway(failure)

    async def _set_aside(self, combination: Combination, failure: _Failure) -> bool:
        """Suspect the work whose files the failure names. Returns whether there is any."""
        changers: dict[str, set[str]] = defaultdict(set)
        for key, works in self._group.works_in(combination).items():
            for work in works:
                for path in work.paths:
                    changers[path].add(key)
        named: dict[str, list[Finding]] = defaultdict(list)
        for finding in failure.findings:
            paths = (os.path.normpath(os.path.join(self._folder, file)) for file in finding.files)
            keys = next((changers[path] for path in paths if path in changers), set())
            # A file that several have changed does not tell which of them is at fault.
            if len(keys) == 1 and keys.isdisjoint(self._cleared):
                named[next(iter(keys))].append(finding)
        if named:
            await self._require_sound_start(failure)
        self._suspects |= {key: _Suspect(failure, findings) for key, findings in named.items()}
        return bool(named)

    def _clear_suspects(self, failure: _Failure) -> bool:
        """Put back the suspects whose findings remain without them.

        Returns whether there were any.
        """
        remaining = {finding.key for finding in failure.findings}
        innocent = [
            key
            for key, suspect in self._suspects.items()
            if all(finding.key in remaining for finding in suspect.findings)
        ]
        for key in innocent:
            del self._suspects[key]
        self._cleared.update(innocent)
        return bool(innocent)

    async def _search(self, keys: Sequence[str], failure: _Failure) -> dict[str, _Failure]:
        """Find the work behind a failure that names no changed file. Empty if it was flaky."""
        template = failure.template
        tree, full = (await self._group.combined(keys)).after, full_command(template)
        narrow = narrow_command(template, (finding.path for finding in failure.findings))
        # A test that fails only among the others, or also on the target, cannot guide a search.
        fails_alone = narrow and await self._failure(template, narrow, tree)
        if narrow and fails_alone and not await self._start_fails_now(template, narrow, tree):
            return await self._bisect(keys, template, narrow)

        if not await self._failure(template, full, tree, runs=2):
            return {}
        await self._require_sound_start(failure)
        if await self._start_fails_now(template, full, tree):
            raise _fails_anyway(failure)
        return await self._bisect(keys, template, full)

    async def _start_fails_now(self, template: str, command: str, failed_tree: str) -> bool:
        """Whether a command that has just failed on `failed_tree` also fails without the work.

        An older pass proves nothing: a service that the tests need may have gone down since.
        """
        await self._trials.run_after(self._group.start, command, failed_tree)
        return await self._failure(template, command, self._group.start) is not None

    async def _bisect(
        self, keys: Sequence[str], template: str, command: str
    ) -> dict[str, _Failure]:
        async def test(some: Sequence[str]) -> _Failure | None:
            combination = await self._group.combined(some)
            if not combination.works:
                return None
            return await self._failure(template, command, combination.after)

        _, culprits = await find_culprits(keys, test)
        return culprits


def _fails_anyway(failure: _Failure) -> NoVerdict:
    return NoVerdict(
        "The merge check fails with the changes and also with none, so no child is blamed. "
        f"With them: {describe_failure(failure.outcome)}"
    )


def _refusal(failure: _Failure, findings: Collection[Finding]) -> MergeRefusal:
    """What a child is told: the check's output, and then the findings that its work caused.

    Those findings come last, since the end of the output may be about another child's work.
    """
    lines = [describe_failure(failure.outcome)]
    if findings:
        lines.append("This change adds these problems:")
        lines += [finding.describe() for finding in findings][:_LISTED_FINDINGS]
    return MergeRefusal("check", [], "\n".join(lines))
