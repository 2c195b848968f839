"""Runs a child's check, and deals with the files that the check itself writes."""

import shlex
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING

import anyio

from coordinator import AgentSession, CoordinatorError, Workspace
from coordinator.errors import describe
from coordinator.text import one_line
from coordinator.tools.leftovers import SANDBOX_FILES
from coordinator.tools.workspace import ShellCommand
from subagents.checks.command import run_check, run_check_for_findings, unrunnable
from subagents.checks.outcome import CheckOutcome
from subagents.checks.slots import met_another_check
from subagents.copies.index import update_index
from subagents.merging.entries import Work
from subagents.merging.ledger import Ledger
from subagents.run.service import Service
from subagents.state.children import Child
from subagents.state.entries import CHECK_OUTPUTS

if TYPE_CHECKING:
    from subagents.isolation.lifecycle import Copies

_MOST_RUNS = 3
"""One formatter's edits can give another something to do."""
_TIMEOUT = 120
_OUR_FILES = f'"$TMPDIR"/{SANDBOX_FILES}'
_MARKER = f"{_OUR_FILES}/check-began"


class CheckRunner:
    """Runs the check of one child. `session` is the one whose undo history gets its edits."""

    def __init__(
        self,
        service: Service,
        child: Child,
        session: AgentSession,
        show: Callable[[str], None] = lambda activity: None,
    ) -> None:
        self.child = child
        self.session = session
        self._service = service
        self._show = show

    async def run(self, workspace: Workspace) -> CheckOutcome:
        """Run it once. If it found a port or a lock taken, run it again with no other beside it."""
        outcome = await self._run_in_slot(workspace, alone=False)
        if met_another_check(outcome):
            outcome = await self._run_in_slot(workspace, alone=True)
        return outcome

    async def _run_in_slot(self, workspace: Workspace, *, alone: bool) -> CheckOutcome:
        service, child, session = self._service, self.child, self.session
        command = child.check_command or ""
        self._show("waiting to be checked")
        if child.spec.fix:
            return await self._judge_progress(workspace, command, alone=alone)
        async with service.core_for(child.spec.isolation, alone=alone):
            self._show(f"checking: {command}")
            async with session.checkpoint() if session.in_place else nullcontext():
                return await run_check(workspace, command, service.settings.check_timeout)

    async def _judge_progress(
        self, workspace: Workspace, command: str, *, alone: bool
    ) -> CheckOutcome:
        from subagents.merging.trials import Verdict
        from subagents.run.child.fixing import FixingChild

        service, owner = self._service, self.session.owner
        assert owner
        async with service.core_for(self.child.spec.isolation, alone=alone):
            self._show(f"checking: {command}")
            after = await run_check_for_findings(workspace, command, service.settings.check_timeout)
        return await FixingChild(service, owner, self.child).judge(Verdict(*after))


class CheckInCopy:
    """The check of a child with a private copy, where every change becomes part of its work.

    So new files that the check writes are removed. Its edits to other files stay, and it runs
    again, since a pass must hold for the files as they are.
    """

    def __init__(
        self, service: Service, runner: CheckRunner, copies: "Copies", ledger: Ledger
    ) -> None:
        self._service = service
        self._runner = runner
        self._child = runner.child
        self._workspace = runner.session.workspace
        self._copies = copies
        self._saved_work = copies.saved_work(ledger)

    async def run(self) -> CheckOutcome:
        try:
            for _ in range(_MOST_RUNS):
                outcome, edited = await self._run_once()
                if not edited or outcome["status"] == "unrunnable":
                    return outcome
        except CoordinatorError as error:
            return unrunnable(self._child.check_command or "", describe(error))
        if outcome["status"] == "passed":
            outcome["status"] = "failed"
            outcome["reason"] = f"each run of it changes {one_line(', '.join(edited), 500)}"
        return outcome

    async def _run_once(self) -> tuple[CheckOutcome, list[str]]:
        """The outcome, and the files of the work that the check has edited."""
        before = await self._work()
        new, _ = await self._copies.added_and_edited(before.base, before.tree)
        await self._copies.show_to_git(self._workspace, before)
        by_hand = self._copies.files_written_by_hand(self._child)
        made_by_commands = [path for path in new if path not in by_hand]
        if made_by_commands:
            await _shell(self._workspace, f"mkdir -p {_OUR_FILES} && : >{_MARKER}")
        try:
            outcome = await self._runner.run(self._workspace)
        finally:
            with anyio.CancelScope(shield=True):
                await self._workspace.end_background_jobs()
                after = await self._work()
                added, edited = await self._copies.added_and_edited(before.tree, after.tree)
                await self._leave_out(added)
        earlier = await self._earlier_outputs(before.tree, made_by_commands)
        await self._leave_out(earlier)
        return outcome, [path for path in edited if path not in earlier]

    async def _earlier_outputs(self, tree: str, new: Sequence[str]) -> list[str]:
        """Find the new files that the check wrote when the child itself ran it, such as junit.xml.

        The check has just written them again, but so does a formatter with new source files. Only
        an output comes back once it is removed, and that is tried in a copy that is thrown away.
        """
        rewritten = await _those_that(self._workspace, new, f'"$file" -nt {_MARKER}')
        if not rewritten:
            return []
        scratch, kind = self._child.folder / "trial", self._child.spec.isolation or "worktree"
        batch = self._child.batch.id if self._child.batch else ""
        async with self._copies.workspace_on(tree, scratch, kind, batch=batch) as trial:
            await remove_files(trial, rewritten)
            await update_index(trial, [], drop_deleted=True)
            await self._runner.run(trial)
            return await _those_that(trial, rewritten, '-e "$file"')

    async def _leave_out(self, paths: list[str]) -> None:
        if paths:
            await remove_files(self._workspace, paths)
            self._runner.session.transcript.append_custom(CHECK_OUTPUTS, {"paths": paths})
            self._service.warn_once(
                f"The check writes {one_line(', '.join(paths), 200)}, which is left out of the work"
            )

    async def _work(self) -> Work:
        await self._saved_work.catch_up_with_copy(self._child.id)
        saved = self._saved_work.ledger.latest(self._child.id)
        assert saved
        return saved.work


async def _shell(workspace: Workspace, command: str) -> str:
    result = await workspace.run_command(ShellCommand(command, _TIMEOUT))
    if result.exit_code != 0:
        raise CoordinatorError(f"Cannot tidy the private copy: {result.output[-500:]}")
    return result.output


async def remove_files(workspace: Workspace, paths: Sequence[str]) -> None:
    await _shell(workspace, f"printf '%s\\0' {shlex.join(paths)} | xargs -0 rm -f --")


async def _those_that(workspace: Workspace, paths: Sequence[str], test: str) -> list[str]:
    """The paths for which `[ test ]` holds of `$file`. The workspace may be on another machine."""
    if not paths:
        return []
    mark = f"if [ {test} ]; then printf 1; else printf 0; fi"
    marks = await _shell(workspace, f"for file in {shlex.join(paths)}; do {mark}; done")
    return [path for path, found in zip(paths, marks.strip(), strict=False) if found == "1"]
