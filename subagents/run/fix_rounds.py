"""`subagents fix`: takes a job's items from a command's findings, round after round."""

from dataclasses import replace

from coordinator import UsageError
from coordinator.text import counted, one_line
from subagents.checks.command import describe_failure
from subagents.checks.findings.model import Finding
from subagents.checks.findings.progress import by_file, count_by_rule, list_findings
from subagents.items.templates import refuse_placeholders
from subagents.merging.check_commands import full_command
from subagents.merging.trials import NoVerdict, Verdict
from subagents.options import StartRequest
from subagents.run.child.fixing import fingerprint, last_fingerprint
from subagents.run.merge_command import MergeCommand
from subagents.run.team import Team
from subagents.state import anchors
from subagents.state.children import Batch, Child
from subagents.state.spec import Spec

MOST_ROUNDS = 5
_AGAIN = "Your copy now has the work that has landed, and {item} still has findings. Fix them."


def as_fix(command: str, request: StartRequest) -> StartRequest:
    """Turn a start, whose task may be empty, into one that fixes a command's findings.

    The result has one placeholder item. `FixRounds.with_items` replaces it with the real files.
    """
    if not command.strip():
        raise UsageError("The command to fix is empty")
    refuse_placeholders(command, [], "means nothing in the command, which covers all files")
    lead = f"Fix what `{command}` reports in {{item}}"
    if request.get("readonly") or request.get("isolation") == "none":
        raise UsageError(
            "A fix must write in private copies, so leave out readonly and isolation none"
        )
    fix = request.copy()
    fix["task"] = f"{lead}\n\n{request['task']}".strip()
    fix["fix"], fix["items"] = command, ["FILE"]
    # The command's own check refuses an answer that changes nothing. A quicker one may not.
    fix["must_change"] = "check" in request
    fix.setdefault("check", command)
    fix.setdefault("isolation", "worktree")
    return fix


class FixRounds:
    """Runs the rounds of one fix job. Call `prepare` first."""

    def __init__(self, team: Team, merge_command: MergeCommand, spec: Spec) -> None:
        self.command = full_command(spec.fix or "")
        self.at_start: list[Finding] = []
        self._team = team
        self._merge_command = merge_command
        self._spec = spec
        self._tree = ""

    @property
    def left(self) -> list[Finding]:
        """The findings on the tip. After delivery, those in the user's files or on the branch."""
        return self._verdict.findings.items

    @property
    def is_clean(self) -> bool:
        return self._verdict.passed

    @property
    def files(self) -> list[str]:
        """The files that have findings, in the order of the output."""
        return list(dict.fromkeys(finding.path for finding in self.left if finding.path))

    @property
    def has_failing_tests(self) -> bool:
        return any(finding.is_test for finding in self.left)

    def with_items(self, request: StartRequest) -> StartRequest:
        """The start from `as_fix`, with an item for each file that has findings."""
        started = request.copy()
        started["items"], started["fixes_tests"] = [*self.files], self.has_failing_tests
        return started

    def findings_by_file(self, most: int) -> dict[str, str]:
        return {file: list_findings(own, most) for file, own in by_file(self.left).items()}

    async def prepare(self, batch_id: str, tree: str) -> None:
        """Run the command on the tree where the job begins. Refuse a job that cannot help."""
        self._trials = self._merge_command.trials_for(self._spec, batch_id)
        self._tell(f"Running `{one_line(self.command)}` in a private copy.")
        try:
            await self._look_at_start(batch_id, tree)
        except UsageError:
            await self._team.ledger.forget_verdicts()
            raise
        self.at_start = self.left
        if not self.is_clean:
            self._tell(f"It reports {self.count()}.")

    async def _look_at_start(self, batch_id: str, tree: str) -> None:
        try:
            await self.look_at(tree)
        except NoVerdict as problem:
            raise UsageError(f"Nothing was done. {problem}") from None
        outcome = self._verdict.outcome
        if outcome.get("timedOut"):
            cure = "Raise subagents.checkTimeout in your settings, or give a quicker command"
            raise UsageError(f"The command {outcome['reason']}, so nothing was done. {cure}")
        if not self.is_clean and not self.files and not batch_id:
            self._merge_command.say(describe_failure(outcome))
            raise UsageError(
                "The command fails, but its output has no finding with a file, so nothing was "
                "done. Have it print lines such as `path:line: message`, or use `subagents run`"
            )
        if self.is_clean and self._spec.branch and not self._spec.onto and not batch_id:
            await self._refuse_uncommitted_findings()

    async def _refuse_uncommitted_findings(self) -> None:
        repository = self._merge_command.copies.repository
        async with repository.locked():
            own_files = await repository.snapshot()
        if not (await self._trials.verdict(own_files, self.command)).passed:
            raise UsageError(
                "The command passes on HEAD, where a branch starts, and fails only with your "
                "uncommitted changes. Commit them first, or leave --branch out"
            )

    async def look_at(self, tree: str) -> None:
        """Take the findings from this tree. The queue has usually run the command there."""
        if tree != self._tree:
            self._verdict: Verdict = await self._trials.verdict(tree, self.command)
            self._tree = tree

    async def begin_round(self, batch: Batch, tip: str) -> bool:
        """Give a run to each file that may gain from one. Returns whether there is any."""
        if not all(member.run.settled for member in batch.members) or self._is_out_of_money(batch):
            return False
        await self.look_at(tip)
        members, findings = {each.item: each for each in batch.members}, by_file(self.left)
        new = [file for file in self.files if file not in members]
        again = []
        for file in self.files:
            member = members.get(file)
            if not member or self._team.ledger.held.is_rejected(member.id):
                continue
            if _is_due(member, batch, findings[file]):
                again.append(member)
        # These end as `done` with no request, so that a clean file is not listed as a failure.
        failed = [each for each in batch.members if each.status == "failed" and not each.unmerged]
        fixed_by_others = [each for each in failed if self.is_clean and _is_due(each, batch, [])]
        if not new and not again and not fixed_by_others:
            return False
        spec = replace(batch.spec, fixes_tests=self.has_failing_tests)
        anchors.save_round(self._team.roster, batch, _AGAIN, spec, again + fixed_by_others, new)
        if not self.is_clean:
            files = counted(len(again) + len(new), "file")
            self._tell(f"Left: {self.count()}. Another round for {files}.")
        return True

    def count(self) -> str:
        return f"{counted(len(self.left), 'finding')} in {counted(len(self.files), 'file')}"

    def describe_end(self) -> list[str]:
        """Lines that say whether the command passes now, and if not, what is left by rule."""
        command = one_line(self.command)
        if self.is_clean:
            return [f"`{command}` passes."]
        if not self.left:
            return describe_failure(self._verdict.outcome).splitlines()
        lead = f"`{command}` still reports {self.count()}, from {len(self.at_start):,}:"
        return [lead, *count_by_rule(self.left)]

    def _is_out_of_money(self, batch: Batch) -> bool:
        was_cut_off = any(member.run.reason == "cost_limit" for member in batch.members)
        return was_cut_off or bool(self._team.session.budget.reached)

    def _tell(self, line: str) -> None:
        if self._merge_command.request.tell:
            self._merge_command.say(line)


def _is_due(member: Child, batch: Batch, findings: list[Finding]) -> bool:
    """Whether a file gets another round. Given the same findings, it would fail the same way."""
    rounds = sum(run.has_item and run.batch_run is batch.run for run in member.runs)
    if rounds >= MOST_ROUNDS or member.status == "stopped" or member.holds:
        return False
    if rounds == 0:  # the user has continued a job that had ended
        return True
    # It has no fingerprint if it failed before it began, as when its copy cannot be made.
    return last_fingerprint(member) not in ("", fingerprint(findings))
