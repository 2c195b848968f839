"""Accepts or refuses a child's answer, by its check, the rules for work, and a second opinion."""

from dataclasses import dataclass, field, replace

from coordinator import AgentSession, Call, Json, custom_message
from coordinator.session.callers import ProgramCaller
from coordinator.text import one_line
from subagents.checks.command import describe_failure, unrunnable
from subagents.checks.holds import explain_holds
from subagents.checks.outcome import CheckOutcome
from subagents.run import prompts
from subagents.run.child.checking import CheckInCopy, CheckRunner
from subagents.run.child.inspecting import WorkInspector, can_inspect
from subagents.run.child.mailbox import confirmed_no_change
from subagents.run.service import Owner, Service
from subagents.state.children import Child, RunResult
from subagents.state.entries import (
    CHECK_FAILED,
    HOOK_REFUSED,
    NO_CHANGE,
    REVIEW_VETOED,
    SECRET_ADDED,
    WOULD_BE_HELD,
    entries_of_run,
)
from subagents.state.roster import Roster


@dataclass(frozen=True, slots=True)
class Objection:
    """Why an answer is refused. The child may try again `chances` times, and then its run ends."""

    kind: str
    """The type of the messages that tell the child, by which they are counted."""
    notice: str
    chances: int
    ending: RunResult
    details: Json = field(default_factory=dict)


class Checker:
    """Takes an answer through each step in turn, until one of them objects.

    An objection that goes back to the child is saved as that message, and the last outcome in the
    report. So a crash can repeat a check, but never skips one or grants a further retry.
    """

    def __init__(
        self, service: Service, owner: Owner, roster: Roster, child: Child, session: AgentSession
    ) -> None:
        self._service = service
        self._owner = owner
        self._roster = roster
        self._child = child
        self._session = session
        self._needs_no_change = False
        self._commit_message = ""
        self._work: WorkInspector | None = None

    async def judge(self, answer: RunResult) -> RunResult | None:
        """Return how the run ends, or None if the child was told to try again."""
        if can_inspect(self._child, self._session):
            copies = await self._service.workspaces.copies(self._owner.session)
            self._work = WorkInspector(
                self._service, self._owner, self._child, self._session, copies
            )
        for step in (
            self._leave_out_leftovers,
            self._run_hooks,
            self._check,
            self._refuse_secrets,
            self._require_change,
            self._hold,
            self._review,
        ):
            objection = await step(answer)
            if objection:
                return self._send_back(objection)
        return answer._replace(
            needs_no_change=self._needs_no_change, commit_message=self._commit_message
        )

    def _send_back(self, objection: Objection) -> RunResult | None:
        if self._times_told(objection.kind) >= objection.chances:
            return objection.ending
        message = custom_message(objection.kind, objection.notice, objection.details)
        self._session.add_message(message)
        return None

    def _times_told(self, kind: str) -> int:
        entries = entries_of_run(self._session.transcript, self._child.run.number)
        return sum(entry.get("customType") == kind for entry in entries)

    def _failure(self, kind: str, ending: RunResult) -> Objection:
        """An objection that goes back to the child as a failed check does."""
        template = prompts.RUNNER_CHECK_FAILED if self._child.spec.runner else prompts.CHECK_FAILED
        notice = template.format(failure=ending.error)
        return Objection(kind, notice, self._service.settings.check_retries, ending)

    @property
    def _has_any_check(self) -> bool:
        spec = self._child.spec
        is_merged_with_check = spec.merge_check or self._service.settings.merge_check
        return bool(spec.check or (spec.isolation and is_merged_with_check))

    async def _leave_out_leftovers(self, answer: RunResult) -> Objection | None:
        """The step that tidies a private copy, so that the check sees only what would land."""
        if self._work and self._child.spec.isolation and self._has_any_check:
            await self._work.read()
            await self._work.leave_out_leftovers()
        return None

    async def _run_hooks(self, answer: RunResult) -> Objection | None:
        """The step that runs the user's commit hooks, for work that will land on a branch."""
        if not self._work or not self._child.spec.branch:
            return None
        from subagents.run.child.committing import HookRun

        copies = await self._service.workspaces.copies(self._owner.session)
        hooks = HookRun(self._service, copies, self._child, self._session.workspace, self._work)
        refusal = await hooks.refusal(answer.text)
        self._commit_message = hooks.message
        if not refusal:
            return None
        ending = RunResult("failed", answer.text, refusal, reason="hook_refused")
        return self._failure(HOOK_REFUSED, ending)

    async def _check(self, answer: RunResult) -> Objection | None:
        """The step that runs the child's check, and looks at its protected files."""
        spec = self._child.spec
        if not spec.check and not spec.protect:
            return None
        outcome = await self._outcome()
        self._roster.set_check(self._child.run, outcome)
        if outcome["status"] == "passed":
            return None
        failure = describe_failure(outcome)
        if outcome["status"] == "unrunnable":
            ending = RunResult("failed", answer.text, failure, reason="check_unrunnable")
            return Objection(CHECK_FAILED, "", 0, ending)
        ending = RunResult("failed", answer.text, failure, reason="check_failed")
        return replace(self._failure(CHECK_FAILED, ending), details={"check": outcome})

    async def _refuse_secrets(self, answer: RunResult) -> Objection | None:
        """The step that reads the finished work, and fails it if it would land a secret."""
        if not self._work:
            return None
        await self._work.read()
        paths = await self._work.files_with_secrets() if self._child.spec.isolation else []
        if not paths:
            return None
        error = f"The change adds one of the user's secrets to {one_line(', '.join(paths), 500)}."
        ending = RunResult("failed", answer.text, error, reason="secret_added")
        return self._failure(SECRET_ADDED, ending)

    async def _require_change(self, answer: RunResult) -> Objection | None:
        """The step that asks a child which has changed nothing whether it meant that."""
        spec = self._child.spec
        # The step before this one, `_refuse_secrets`, has just read the work.
        has_changed = self._work is not None and self._work.tree != self._work.base
        if not spec.must_change or has_changed:
            return None
        entries = entries_of_run(self._session.transcript, self._child.run.number)
        if confirmed_no_change(entries, in_text=bool(spec.runner)):
            self._needs_no_change = True
            return None
        notice = prompts.RUNNER_NO_CHANGE if spec.runner else prompts.NO_CHANGE
        error = "It changed nothing, and did not confirm that nothing needs to change."
        ending = RunResult("failed", answer.text, error, reason="no_change")
        return Objection(NO_CHANGE, notice, 1, ending)

    async def _hold(self, answer: RunResult) -> Objection | None:
        """The step that tells a child once why its work would be held, and after that holds it."""
        child, ledger = self._child, self._service.workspaces.ledger(self._owner.session)
        holds = []
        if self._work and self._has_any_check and not child.spec.no_hold:
            runner = CheckRunner(self._service, child, self._session, self._show)
            holds = ledger.held.not_accepted(child.id, await self._work.holds(runner))
        if holds and not self._times_told(WOULD_BE_HELD):
            notice = f"[System notice] {explain_holds(holds)}"
            return Objection(WOULD_BE_HELD, notice, 1, answer)
        await ledger.set_holds(child.id, holds)
        return None

    async def _review(self, answer: RunResult) -> Objection | None:
        """The step in which a second agent must approve the diff."""
        if not self._child.spec.review or not self._work or not self._work.files:
            return None
        from subagents.run.child.reviewing import Reviewer

        self._show("being reviewed")
        reviewer = Reviewer(self._service, self._owner, self._roster, self._child, self._session)
        review = await reviewer.review(self._work.base, self._work.tree)
        if review.verdict == "approved":
            return None
        if review.verdict == "vetoed":
            error = f"The review vetoed the change:\n{review.text}"
            ending = RunResult("failed", answer.text, error, reason="review_vetoed")
            return self._failure(REVIEW_VETOED, ending)
        error = f"The review gave no clear approval: {one_line(review.text, 500)}"
        if review.limit:
            ending = RunResult("limited", answer.text, error, reason=review.limit)
        else:
            ending = RunResult("failed", answer.text, error, reason="review_unclear")
        return Objection(REVIEW_VETOED, "", 0, ending)

    async def _outcome(self) -> CheckOutcome:
        command = self._child.check_command or ""
        outcome = await self._violation(command)
        if outcome is None and command:
            outcome = await self._run(command)
            if outcome["status"] == "passed":  # it ran the child's code, which can write too
                outcome = await self._violation(command) or outcome
        return outcome or {"status": "passed", "command": command}

    async def _run(self, command: str) -> CheckOutcome:
        service, session, child = self._service, self._session, self._child
        # A model may have written it, so it must not be a way around a guard on commands.
        call = Call(session, "check", "bash", {"command": command}, ProgramCaller())
        if reason := await service.host.extensions.veto(call):
            return unrunnable(command, reason)
        runner = CheckRunner(service, child, session, self._show)
        if not child.spec.isolation or child.spec.readonly:
            return await runner.run(session.workspace)
        workspaces, owner = service.workspaces, self._owner.session
        copies = await workspaces.copies(owner)
        return await CheckInCopy(service, runner, copies, workspaces.ledger(owner)).run()

    def _show(self, activity: str) -> None:
        self._roster.set_activity(self._child.run, activity, "check")

    async def _changed(self) -> list[str]:
        workspaces, owner = self._service.workspaces, self._owner.session
        copies = await workspaces.copies(owner)
        return await copies.changed(workspaces.ledger(owner), self._child)

    async def _violation(self, command: str) -> CheckOutcome | None:
        if not (globs := self._child.spec.protect) or not self._child.spec.isolation:
            return None
        from subagents.checks.protecting import protected_among

        paths = protected_among(await self._changed(), globs)
        if not paths:
            return None
        reason = f"protected files were changed: {one_line(', '.join(paths), 500)}"
        return {"status": "failed", "command": command, "reason": reason}
