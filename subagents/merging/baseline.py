"""Runs a job's merge checks on its base, before anything is spent."""

from coordinator import UsageError
from subagents.checks.command import describe_failure
from subagents.merging.check_commands import MergeChecks, full_command
from subagents.merging.trials import NoVerdict, Trials, Verdict


class BaselineFailed(UsageError):
    """The job must not start. The message has the cure, and `failure` what the check printed."""

    def __init__(self, failure: str, cure: str) -> None:
        super().__init__(f"The merge check does not pass before any work, so none was done. {cure}")
        self.failure = failure


async def run_baseline(trials: Trials, checks: MergeChecks, tree: str) -> dict[str, Verdict]:
    """Each check's verdict, or `BaselineFailed`."""
    verdicts = {}
    for template in checks.templates:
        try:
            verdict = verdicts[template] = await trials.verdict(tree, full_command(template))
        except NoVerdict as problem:
            raise BaselineFailed(str(problem), "Correct the merge check") from None
        if verdict.outcome.get("timedOut"):
            cure = "Raise subagents.checkTimeout in your settings, or give a quicker check"
            raise BaselineFailed(describe_failure(verdict.outcome), cure)
        if not verdict.passed and not checks.no_new_failures:
            cure = (
                "Fix that first, or add --no-new-failures to land work that adds no failure. "
                "It ran in a private copy: if it passes for you, subagents.setup can supply what "
                "the copy lacks"
            )
            raise BaselineFailed(describe_failure(verdict.outcome), cure)
    return verdicts
