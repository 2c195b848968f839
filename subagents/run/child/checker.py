"""Decides whether a child's answer stands: by its check, and by what it may not change."""

from dataclasses import dataclass, field

from coordinator import AgentSession, Call, Json, custom_message
from coordinator.session.callers import ProgramCaller
from coordinator.text import one_line
from subagents.checks.command import describe_failure, unrunnable
from subagents.checks.outcome import CheckOutcome
from subagents.run import prompts
from subagents.run.child.checking import CheckInCopy, CheckRunner
from subagents.run.child.mailbox import confirmed_no_change
from subagents.run.service import Owner, Service
from subagents.state.children import Child, RunResult
from subagents.state.entries import CHECK_FAILED, NO_CHANGE, entries_of_run
from subagents.state.roster import Roster


@dataclass(frozen=True, slots=True)
class Objection:
    """Why an answer does not stand. The child is told so `chances` times, and then its run ends."""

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

    async def judge(self, answer: RunResult) -> RunResult | None:
        """Return how the run ends, or None if the child was told to try again."""
        for step in (self._check, self._require_change):
            objection = await step(answer)
            if objection:
                return self._send_back(objection)
        return answer._replace(needs_no_change=self._needs_no_change)

    def _send_back(self, objection: Objection) -> RunResult | None:
        entries = entries_of_run(self._session.transcript, self._child.run.number)
        times_told = sum(entry.get("customType") == objection.kind for entry in entries)
        if times_told >= objection.chances:
            return objection.ending
        message = custom_message(objection.kind, objection.notice, objection.details)
        self._session.add_message(message)
        return None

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
            chances = 0
            ending = RunResult("failed", answer.text, failure, reason="check_unrunnable")
        else:
            chances = self._service.settings.check_retries
            ending = RunResult("failed", answer.text, failure, reason="check_failed")
        template = prompts.RUNNER_CHECK_FAILED if spec.runner else prompts.CHECK_FAILED
        notice = template.format(failure=failure)
        return Objection(CHECK_FAILED, notice, chances, ending, {"check": outcome})

    async def _require_change(self, answer: RunResult) -> Objection | None:
        """The step that asks a child which has changed nothing whether it meant that."""
        spec = self._child.spec
        if not spec.must_change or await self._changed():
            return None
        entries = entries_of_run(self._session.transcript, self._child.run.number)
        if confirmed_no_change(entries, in_text=bool(spec.runner)):
            self._needs_no_change = True
            return None
        notice = prompts.RUNNER_NO_CHANGE if spec.runner else prompts.NO_CHANGE
        error = "It changed nothing, and did not confirm that nothing needs to change."
        ending = RunResult("failed", answer.text, error, reason="no_change")
        return Objection(NO_CHANGE, notice, 1, ending)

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
