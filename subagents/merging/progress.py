"""Chooses the part of a group that makes progress with the command of `subagents fix`."""

import os
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence

from subagents.checks.findings.progress import Setback, list_findings, setback_of
from subagents.checks.outcome import CheckOutcome, headline_of
from subagents.merging.combining import Combination, MergeRefusal
from subagents.merging.groups import Group
from subagents.merging.trials import Trials, Verdict

_LISTED_FINDINGS = 50


def judge_progress(
    before: Verdict, after: Verdict, files: Collection[str], changed: Collection[str]
) -> Setback | None:
    """Why work is not progress, or None if it is. All paths are as the command prints them."""
    if after.passed:
        return None
    if after.outcome.get("timedOut") or not after.could_run:
        return Setback(after.outcome["reason"], [])
    return setback_of(before.findings, after.findings, files, changed)


def failure_for(setback: Setback, outcome: CheckOutcome) -> CheckOutcome:
    """The failed outcome that a child is shown. The rest of the output is about other files."""
    failure = outcome.copy()
    failure["reason"] = setback.reason
    if setback.findings:
        failure["output"] = list_findings(setback.findings, _LISTED_FINDINGS)
        failure.pop("hints", None)
    return failure


class ProgressSelection:
    """Selects the work in one group that reduces the findings.

    `items` has each candidate's file, and `folder` is where the command runs.

    A group that is progress as a whole costs one run. Otherwise it is split, and each part is
    judged on top of the parts that were accepted before it.
    """

    def __init__(
        self, group: Group, trials: Trials, command: str, items: Mapping[str, str], folder: str
    ) -> None:
        self._group = group
        self._trials = trials
        self._command = command
        self._items = items
        self._folder = folder
        self._refused: dict[str, MergeRefusal] = {}

    async def choose(self, merge_checks: Callable[[Group], Awaitable[Combination]]) -> Combination:
        """A combination that is progress, and that `merge_checks` has accepted whole."""
        keys = self._group.keys
        while True:
            keys = await self._add([], keys)
            combination = await merge_checks(self._group.only(keys))
            self._refused |= combination.refused
            if combination.accepted == keys:
                combination.refused = self._refused
                return combination
            keys = combination.accepted  # their progress may have needed the others

    async def _add(self, accepted: list[str], keys: Sequence[str]) -> list[str]:
        """`accepted`, followed by those of `keys` that are progress on top of it."""
        combination = await self._group.combined([*accepted, *keys])
        fitting = [key for key in keys if key in combination.accepted]
        setback, after = None, None
        if fitting:
            start = (await self._group.combined(accepted)).after if accepted else self._group.start
            after = await self._trials.last_run(combination.after, self._command)
            if not after.could_run:  # the work is at fault only if it still runs without that
                await self._trials.run_after(start, self._command, combination.after)
            before = await self._trials.verdict(start, self._command)
            changed = {path for key in fitting for path in self._changed_by(key, combination)}
            setback = judge_progress(before, after, [self._items[k] for k in fitting], changed)
        if not setback or not after:
            self._refused |= combination.refused
            return [*accepted, *fitting]
        if len(keys) == 1:
            failure = failure_for(setback, after.outcome)
            detail = f"{headline_of(failure, self._command)}\n{failure.get('output', '')}"
            self._refused[keys[0]] = MergeRefusal("check", [], detail)
            return accepted

        named = {finding.path for finding in setback.findings}
        suspects = [key for key in keys if self._items[key] in named]
        if not 0 < len(suspects) < len(keys):
            suspects = list(keys[len(keys) // 2 :])
        accepted = await self._add(accepted, [key for key in keys if key not in suspects])
        return await self._add(accepted, suspects)

    def _changed_by(self, key: str, combination: Combination) -> list[str]:
        works = self._group.works_in(combination)[key]
        return [os.path.relpath(path, self._folder or ".") for w in works for path in w.paths]
