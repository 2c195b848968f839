"""Takes one command's work through the merge queue, and reports what became of it."""

from collections.abc import Awaitable, Callable, Collection, Sequence
from functools import partial
from typing import TypeAlias

from coordinator import AgentSession, UsageError
from coordinator.text import one_line, printable
from subagents.checks.holds import explain_holds
from subagents.isolation.lifecycle import Copies
from subagents.merging import messages
from subagents.merging.branch_target import BranchTarget
from subagents.merging.check_commands import MergeChecks
from subagents.merging.combining import MergeRefusal
from subagents.merging.commit_hooks import hooks_for
from subagents.merging.commit_messages import commit_message
from subagents.merging.entries import Work, new_id
from subagents.merging.files_target import FilesTarget
from subagents.merging.judging import Judge
from subagents.merging.landing import Lander
from subagents.merging.ledger import Ledger
from subagents.merging.messages import MergeOutcome
from subagents.merging.results import MergeResult
from subagents.merging.screening import Screening
from subagents.merging.targets import Destination, Target
from subagents.merging.trials import Trials
from subagents.run.leftovers import describe_leftovers, remove_from_saved_work
from subagents.run.merge_checks import run_checks_on
from subagents.run.request import MergeRequest, merge_commands
from subagents.run.service import Service
from subagents.state.children import Child, Limits, Subagent, children_of
from subagents.state.entries import read_report
from subagents.state.roster import Roster
from subagents.state.spec import Spec

RunAgain: TypeAlias = Callable[[Child, str, Limits], Awaitable[None]]
"""Gives a child another task, and waits for it."""


class MergeCommand:
    def __init__(
        self,
        service: Service,
        session: AgentSession,
        roster: Roster,
        ledger: Ledger,
        copies: Copies,
        request: MergeRequest,
        run_again: RunAgain,
    ) -> None:
        self.id = new_id()
        self.copies = copies
        self.saved_work = copies.saved_work(ledger)
        self.request = request
        self.changed = False
        self.undo_patches: list[str] = []
        self.landed: list[str] = []
        """The IDs of the children whose own changes it has delivered, in order."""
        self._service = service
        self._session = session
        self._roster = roster
        self._ledger = ledger
        self._run_again = run_again
        self._screening = Screening(self.saved_work, roster, service.host.secrets, copies.from_top)
        self._lines: list[str] = []
        self._merged: list[Child] = []
        self._resumed: list[Child] = []
        self._refused: dict[Child, list[str]] = {}

    def checks_for(self, spec: Spec) -> MergeChecks:
        given = self.request.check or spec.merge_check or self._service.settings.merge_check
        tolerant = self.request.no_new_failures or spec.no_new_failures
        return MergeChecks(merge_commands(given), tolerant, spec.fix or "")

    def named(self, subagent: Subagent) -> list[Subagent]:
        """The subagent, and the others that the request merges together with it."""
        return [subagent, *self.request.together_with]

    def members(self, subagent: Subagent) -> list[Child]:
        """The same, with each batch's members in its place."""
        return list(dict.fromkeys(c for each in self.named(subagent) for c in children_of(each)))

    @property
    def retries(self) -> int:
        return max(1, self._service.settings.check_retries)

    def trials_for(self, spec: Spec, batch: str = "") -> Trials:
        return Trials(
            self._ledger, partial(run_checks_on, self._service, self._session, spec, batch)
        )

    def destination_for(self, spec: Spec, batch: str) -> Destination:
        """The user's files or the branch, for work of this spec."""
        repository, approvals = self.copies.repository, self.copies.approvals
        if not spec.branch:
            return FilesTarget(repository, self._ledger, approvals, self._session)
        return BranchTarget(repository, self._ledger, approvals, spec, batch, self._commit_message)

    def lander(self, target: Target, trials: Trials, checks: MergeChecks | None) -> Lander:
        folder = self.copies.working_folder
        judge = Judge(self._ledger, self._roster, trials, checks, folder, for_tip=target.is_tip)
        return Lander(self.saved_work, target, judge, self._screening, self.id)

    async def leave_out_leftovers(self, children: Sequence[Child]) -> None:
        """Tidy the work of children that had no check when they answered."""
        home = self._service.host.home
        for child in children:
            paths = await remove_from_saved_work(child, self.copies, self._ledger, home)
            if paths:
                self.say(describe_leftovers(child, paths))

    async def send_back(self, child: Child, refusal: MergeRefusal) -> bool:
        """Have a child fix its refused work. Returns whether it finished."""
        batch = child.batch
        cap = batch.run.limits.get("maxCost") if batch else None
        batch_has_no_money = batch and cap and batch.cost - batch.run.spent_before >= cap
        # An item would otherwise lose its `done` to a run that cannot make one request.
        if batch_has_no_money or self._session.budget.reached:
            self.say(f"No money is left to send {child.label} back.")
            return False
        has_news = self._roster.asking or self._session.queues.steering
        is_needed_elsewhere = has_news and not self.request.in_background
        is_stopping = self._service.host.providers.drain.reason
        if not child.run.settled or is_needed_elsewhere or is_stopping:
            self.say(f"Resume {child.short_id} to have it mended, then merge it again.")
            return False
        self.say(f"Sent {child.label} back to fix its work on top of the latest files.")
        is_held = refusal.cause == "newly_held"
        task = explain_holds(child.holds) if is_held else messages.task_after(refusal)
        await self._run_again(child, task, self.request.limits or Limits())
        self._resumed.append(child)
        if child.status != "done":
            self.say(f"{child.label} is {child.status}: {one_line(child.run.activity, 300)}")
            self._refused.setdefault(child, refusal.paths)
        return child.status == "done"

    def report(
        self,
        subagent: Subagent,
        group: Sequence[Child],
        outcome: MergeOutcome,
        going_back: Collection[str] = (),
    ) -> None:
        """Tell what became of a group of the subagent's children, and add it to the result."""
        wording = messages.Wording(subagent.spec.branch or "", going_back, bool(self.request.tell))
        members, storage = self.members(subagent), self.saved_work.storage
        result = messages.merge_result(members, outcome, wording, storage)
        self.say(result.text)
        for child in group:
            self._refused.pop(child, None)
        self._merged += result.merged
        self._refused |= result.refused
        self.changed |= result.changed
        self.landed += [work.child for work in outcome.works if not work.is_empty]
        if result.undo:
            self.undo_patches.append(result.undo)

    def refuse(self, children: Sequence[Child], text: str) -> None:
        self.say(text)
        self._refused |= {child: [] for child in children}

    def say(self, text: str) -> None:
        for line in printable(self._service.host.secrets.redact(text)).splitlines():
            self._lines.append(line)
            if self.request.tell:
                self.request.tell(line)

    @property
    def text(self) -> str:
        return "\n".join(self._lines)

    def result(self, summary: str) -> MergeResult:
        undo = self.undo_patches[-1] if self.undo_patches else None
        return MergeResult(
            self.text, self._merged, self._refused, undo, self.changed, self._resumed, summary
        )

    def _commit_message(self, work: Work) -> str:
        child = self._roster.by_id[work.child]
        assert isinstance(child, Child)
        is_judged = child.status == "done" or work.is_empty or self.request.no_verify
        if not is_judged and hooks_for(self.copies.repository, child.spec):
            raise UsageError(
                f"{child.label} is {child.status}, so its work has not passed your commit hooks. "
                "Retry it, or merge it with --no-verify"
            )
        report = read_report(child.run) if child.run.settled else None
        if report and report.get("commitMessage"):
            return report["commitMessage"]
        text = report["text"] if report else ""
        return commit_message(child, text, work.paths, self._service.host.secrets.redact)
