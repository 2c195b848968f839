"""Decides whether a child's answer stands: by its check, and by what it may not change."""

from collections.abc import Sequence
from contextlib import nullcontext

from coordinator import AgentSession, Call, Entry, custom_message
from coordinator.aio import PausableTimeout
from coordinator.session.callers import ProgramCaller
from coordinator.text import one_line
from subagents.checks.command import describe_failure, run_check, unrunnable
from subagents.checks.outcome import CheckOutcome
from subagents.run import prompts
from subagents.run.service import Owner, Service
from subagents.state.children import Child, RunResult
from subagents.state.entries import CHECK_FAILED, entries_of_run
from subagents.state.roster import Roster


class Checker:
    """A failure that goes back to the child is saved as that message, and the last outcome in the
    report. So a crash can repeat a check, but never skips one or grants a further retry."""

    def __init__(self, service: Service, owner: Owner, roster: Roster, child: Child) -> None:
        self._service = service
        self._owner = owner
        self._roster = roster
        self._child = child

    async def judge(
        self, session: AgentSession, answer: RunResult, clock: PausableTimeout
    ) -> RunResult | None:
        """None if the child was told to try again. `clock` is the run's own time limit."""
        run = self._child.run
        with clock.paused():
            outcome = await self._outcome(session)
        self._roster.set_check(run, outcome)
        if outcome["status"] == "passed":
            return answer
        failures = _failures_in(entries_of_run(session.transcript, run.number))
        failure = describe_failure(outcome)
        if outcome["status"] == "unrunnable":
            return RunResult("failed", answer.text, failure, reason="check_unrunnable")
        if failures >= self._service.settings.check_retries:
            return RunResult("failed", answer.text, failure, reason="check_failed")
        by_runner = self._child.spec.runner
        notice = prompts.RUNNER_CHECK_FAILED if by_runner else prompts.CHECK_FAILED
        text = notice.format(failure=failure)
        session.add_message(custom_message(CHECK_FAILED, text, {"check": outcome}))
        return None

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


def _failures_in(entries: Sequence[Entry]) -> int:
    return sum(entry.get("customType") == CHECK_FAILED for entry in entries)
