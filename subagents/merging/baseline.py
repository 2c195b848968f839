"""Runs a job's merge checks on its base, before anything is spent."""

from typing import NamedTuple

from coordinator import UsageError
from coordinator.text import counted
from subagents.checks.command import describe_failure
from subagents.merging.chains import SKIPS_COMMANDS, skips_commands
from subagents.merging.check_commands import MergeChecks, full_command
from subagents.merging.trials import Trials, Verdict


class BaselineFailed(UsageError):
    """The job must not start. The message has the cure, and `failure` what the check printed."""

    def __init__(self, failure: str, cure: str) -> None:
        super().__init__(f"The merge check does not pass before any work, so none was done. {cure}")
        self.failure = failure


class Baseline(NamedTuple):
    """How each merge check did on the base, by its template."""

    verdicts: dict[str, Verdict]
    no_new_failures: bool

    @property
    def provisional(self) -> list[str]:
        """The checks that fail on the base and cannot judge a group. They run only at delivery."""
        return [
            template
            for template, verdict in self.verdicts.items()
            if not verdict.passed and not (verdict.comparable and self.no_new_failures)
        ]

    def results(self) -> list[str]:
        """A line for each check."""
        return [
            f"`{template}` {'passes' if verdict.passed else 'fails'}."
            for template, verdict in self.verdicts.items()
        ]

    def consequences(self) -> list[str]:
        """For each check that fails, a line that says how it will judge the work."""
        lines = []
        for template, verdict in self.verdicts.items():
            if template in self.provisional:
                lines.append(
                    f"`{template}` {_how_it_fails(verdict)}, so it runs again only at the end, "
                    "and nothing is delivered unless it passes then."
                )
            elif not verdict.passed:
                count = counted(len(verdict.findings.items), "finding")
                lines.append(f"`{template}` starts with {count}; work lands if it adds none.")
        return lines


def _how_it_fails(verdict: Verdict) -> str:
    if verdict.comparable:
        return "fails without the work"
    if verdict.findings.items:
        return "fails and stops early, which hides findings"
    return "fails with no findings to compare"


async def run_baseline(
    trials: Trials, checks: MergeChecks, tree: str, *, is_all_done: bool
) -> Baseline:
    """Run each check on the base, and raise `BaselineFailed` if the job must not start.

    With `is_all_done` nothing is left to pay for, so a check may fail: the work may cure that.
    """
    verdicts = {}
    for template in checks.templates:
        verdict = verdicts[template] = await trials.last_run(tree, full_command(template))
        if not verdict.could_run:
            cure = "Correct the merge check"
        elif verdict.outcome.get("timedOut"):
            cure = "Raise subagents.checkTimeout in your settings, or give a quicker check"
        elif not (verdict.passed or checks.no_new_failures or is_all_done):
            cure = (
                "Fix that first, or add --no-new-failures to land work that adds no failure. "
                "It ran in a private copy: if it passes for you, subagents.setup can supply what "
                "the copy lacks"
            )
        elif checks.no_new_failures and await skips_commands(trials, tree, verdict):
            cure = SKIPS_COMMANDS
        else:
            continue
        raise BaselineFailed(describe_failure(verdict.outcome), cure)
    return Baseline(verdicts, checks.no_new_failures)
