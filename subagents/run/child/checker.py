"""Decides whether a child's answer stands: by its check, and by what it may not change."""

from contextlib import nullcontext
from dataclasses import dataclass, field

from coordinator import AgentSession, Call, Json, custom_message
from coordinator.session.callers import ProgramCaller
from coordinator.text import one_line
from subagents.checks.command import describe_failure, run_check, unrunnable
from subagents.checks.outcome import CheckOutcome
from subagents.run import prompts
from subagents.run.service import Owner, Service
from subagents.state.children import Child, RunResult
from subagents.state.entries import CHECK_FAILED, entries_of_run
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

    async def judge(self, answer: RunResult) -> RunResult | None:
        """Return how the run ends, or None if the child was told to try again."""
        for step in (self._check,):
            objection = await step(answer)
            if objection:
                return self._send_back(objection)
        return answer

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
        outcome = await self._outcome(self._session)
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

    async def _outcome(self, session: AgentSession) -> CheckOutcome:
        command = self._child.check_command or ""
        outcome = await self._violation(command)
        if outcome is None and command:
            outcome = await self._run(session, command)
            if outcome["status"] == "passed":  # it ran the child's code, which can write too
                outcome = await self._violation(command) or outcome
        return outcome or {"status": "passed", "command": command}

    async def _run(self, session: AgentSession, command: str) -> CheckOutcome:
        service, run = self._service, self._child.run
        # A model may have written it, so it must not be a way around a guard on commands.
        call = Call(session, "check", "bash", {"command": command}, ProgramCaller())
        if reason := await service.host.extensions.veto(call):
            return unrunnable(command, reason)
        self._roster.set_activity(run, "waiting to be checked", "check")
        async with service.core_for(self._child.spec.isolation):
            self._roster.set_activity(run, f"checking: {command}", "check")
            async with session.checkpoint() if session.in_place else nullcontext():
                return await run_check(session.workspace, command, service.settings.check_timeout)

    async def _violation(self, command: str) -> CheckOutcome | None:
        if not (globs := self._child.spec.protect) or not self._child.spec.isolation:
            return None
        from subagents.checks.protecting import protected_among

        workspaces, owner = self._service.workspaces, self._owner.session
        copies = await workspaces.copies(owner)
        paths = protected_among(await copies.changed(workspaces.ledger(owner), self._child), globs)
        if not paths:
            return None
        reason = f"protected files were changed: {one_line(', '.join(paths), 500)}"
        return {"status": "failed", "command": command, "reason": reason}
