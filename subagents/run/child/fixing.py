"""A child of `subagents fix`: the findings that it is given, and how its answer is judged."""

import hashlib
import os
from functools import partial

from coordinator import AgentSession, SessionError, Transcript, custom_message
from coordinator.text import counted
from coordinator.transcript.store import holds_entries
from subagents.checks.findings.model import Finding, added
from subagents.checks.findings.progress import Setback, by_file, list_findings
from subagents.checks.outcome import CheckOutcome
from subagents.merging.check_commands import full_command
from subagents.merging.entries import Work
from subagents.merging.progress import failure_for, judge_progress
from subagents.merging.trials import Trials, Verdict
from subagents.run import prompts
from subagents.run.merge_checks import run_checks_on
from subagents.run.service import Service
from subagents.state.children import Child, RunResult
from subagents.state.entries import FINDINGS, details_of, entries_of_run

_MOST_TOLD = 300


def fingerprint(findings: list[Finding]) -> str:
    """A short text that changes when a file's findings do, but not when their lines move."""
    return hashlib.sha256(ascii(sorted(each.key for each in findings)).encode()).hexdigest()[:16]


def last_fingerprint(child: Child) -> str:
    """The fingerprint of the findings that began the child's latest round, or "" before any."""
    try:
        entries = Transcript.load(child.path).entries if holds_entries(child.path) else []
    except SessionError:
        return ""
    told = [entry for entry in entries if entry.get("customType") == FINDINGS]
    return str(details_of(told[-1])["fingerprint"]) if told else ""


class FixingChild:
    """Gives a child its findings, and judges its answer.

    The child's copy must be open. `owner` is the session that started the child.
    """

    def __init__(self, service: Service, owner: AgentSession, child: Child) -> None:
        self._service = service
        self._owner = owner
        self._child = child
        self._file = child.item or ""
        self._ledger = service.workspaces.ledger(owner)
        batch = child.batch.id if child.batch else ""
        self._trials = Trials(
            self._ledger, partial(run_checks_on, service, owner, child.spec, batch)
        )

    async def begin(self, session: AgentSession) -> RunResult | None:
        """Give the child its findings. If none are left, return its result, which costs nothing.

        A run that the merge queue or the user has asked for has its own task, and gets no findings.
        """
        run, saved = self._child.run, self._ledger.latest(self._child.id)
        if not run.has_item:
            return None
        if not saved or saved.run != run.number:  # no money is left, so it was given no copy
            return None
        entries = entries_of_run(session.transcript, run.number)
        told = [entry for entry in entries if entry.get("customType") == FINDINGS]
        details = details_of(told[0]) if told else await self._tell(session)
        if details["gone"]:
            return RunResult("done", "Other work had fixed its findings.", needs_no_change=True)
        return None

    async def _tell(self, session: AgentSession) -> dict[str, object]:
        command, work = full_command(self._child.spec.fix or ""), self._work
        verdict = await self._trials.verdict(work.base, command)
        own = by_file(verdict.findings.items)[self._file]
        lead = prompts.FINDINGS if work.is_empty else prompts.FINDINGS_BEFORE_CHANGES
        parts = [
            lead.format(count=counted(len(own), "finding"), file=self._file),
            list_findings(own, _MOST_TOLD),
            prompts.FIX_TESTS if any(each.is_test for each in own) else prompts.FIX_FILE,
            prompts.FIX_CHECKED.format(command=self._child.check_command),
        ]
        text = self._service.host.secrets.redact("\n\n".join(filter(None, parts)))
        is_gone = not own and work.is_empty
        details = {"fingerprint": fingerprint(own), "gone": is_gone}
        session.add_message(custom_message(FINDINGS, text, details))
        return dict(details)

    async def judge(self, after: Verdict) -> CheckOutcome:
        """The outcome of a check that passes on progress. The caller holds no check's slot."""
        command = after.outcome["command"]
        if after.outcome["status"] != "failed":
            return after.outcome
        before = await self._trials.verdict(self._work.base, command)
        folder = (await self._service.workspaces.copies(self._owner)).working_folder or "."
        changed = [os.path.relpath(path, folder) for path in self._work.paths]
        setback = judge_progress(before, after, [self._file], changed)
        if setback:
            return failure_for(setback, after.outcome)
        if self._file not in by_file(before.findings.items) and self._has_own_check:
            return after.outcome  # that check says nothing about this file, so it must pass
        return {"status": "passed", "command": command}

    async def compare(self, tree: str, with_originals: str) -> CheckOutcome:
        """Fail if putting back the tests and configuration of the work in `tree` adds a finding.

        Progress is not enough here: work could fix one test, and weaken the others.
        """
        command = full_command(self._child.spec.fix or "")
        own = await self._trials.verdict(tree, command)
        restored = await self._trials.verdict(with_originals, command)
        hidden = added(restored.findings, own.findings)
        if hidden or (own.passed and not restored.passed):
            return failure_for(Setback("the change hides findings", hidden), restored.outcome)
        return {"status": "passed", "command": command}

    @property
    def _has_own_check(self) -> bool:
        return self._child.spec.check != self._child.spec.fix

    @property
    def _work(self) -> Work:
        saved = self._ledger.latest(self._child.id)
        assert saved
        return saved.work
