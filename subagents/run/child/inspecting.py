"""Applies the rules in `subagents.checks` to the work of a child that has just answered."""

import os
from collections.abc import Sequence

from coordinator import AgentSession, UsageError, custom_data
from subagents.checks import rules
from subagents.checks.changed_files import ChangedFile, read_changes
from subagents.checks.command import describe_failure
from subagents.checks.holds import Hold
from subagents.checks.originals import originals_of
from subagents.checks.outcome import CheckOutcome
from subagents.isolation.lifecycle import Copies
from subagents.items.templates import item_path
from subagents.reports.evidence import files_changed_in
from subagents.run.child.checking import CheckRunner, remove_files
from subagents.run.child.fixing import FixingChild
from subagents.run.leftovers import describe_leftovers, find_leftovers
from subagents.run.service import Owner, Service
from subagents.state.children import Child
from subagents.state.entries import LEFTOVERS, SHARED_START


async def note_shared_start(service: Service, owner: Owner, session: AgentSession) -> None:
    """Save the files as a child that shares its folder finds them, to compare its work with."""
    try:
        service.workspaces.check(owner.session, "worktree")
    except UsageError:  # there is no repository, or it is a copy whose own child is judged
        return
    repository = (await service.workspaces.copies(owner.session)).repository
    async with repository.locked():
        start = _shared_start(session)
        if not start or not await repository.storage.store.present([start]):
            session.transcript.append_custom(SHARED_START, {"tree": await repository.snapshot()})


def _shared_start(session: AgentSession) -> str:
    saved = (custom_data(entry, SHARED_START) for entry in reversed(session.transcript.entries))
    return next((data["tree"] for data in saved if data), "")


def can_inspect(child: Child, session: AgentSession) -> bool:
    return not child.spec.readonly and bool(child.spec.isolation or _shared_start(session))


class WorkInspector:
    """Inspects a child's changes. Call `read` first, and again whenever its files may change."""

    def __init__(
        self, service: Service, owner: Owner, child: Child, session: AgentSession, copies: Copies
    ) -> None:
        self.base = self.tree = ""
        self.files: list[ChangedFile] = []
        self._service = service
        self._owner = owner.session
        self._child = child
        self._session = session
        self._copies = copies
        self._ledger = service.workspaces.ledger(owner.session)
        self._store = copies.repository.storage.store

    async def read(self) -> None:
        base, tree = await self._trees()
        if (base, tree) == (self.base, self.tree):
            return
        self.base, self.tree = base, tree
        changes = await self._store.changes(base, tree)
        if not self._child.spec.isolation:  # the user and other agents write there too
            named = files_changed_in(self._child.run, self._session.transcript.entries)
            own = {self._copies.from_top(path) for path in named}
            changes = [change for change in changes if change.path in own]
        self.files = await read_changes(self._store, changes)

    async def _trees(self) -> tuple[str, str]:
        if not self._child.spec.isolation:
            async with self._copies.repository.locked():
                return _shared_start(self._session), await self._copies.repository.snapshot()
        await self._copies.saved_work(self._ledger).catch_up_with_copy(self._child.id)
        saved = self._ledger.latest(self._child.id)
        return (saved.work.base, saved.work.tree) if saved else ("", "")

    async def leave_out_leftovers(self) -> None:
        """Remove backup files, logs and links into the copy, unless they were asked for."""
        child, workspace = self._child, self._session.workspace
        folder = self._copies.working_folder
        home = self._service.host.home
        unwanted = find_leftovers(self.files, child, self._copies, workspace.root, home)
        if unwanted:
            paths = [os.path.relpath(path, folder) for path in unwanted]
            await remove_files(workspace, paths)
            self._session.transcript.append_custom(LEFTOVERS, {"paths": paths})
            self._service.warn_once(describe_leftovers(child, paths))

    async def files_with_secrets(self) -> list[str]:
        return await rules.files_adding_secrets(self._service.host.secrets, self.files)

    async def holds(self, runner: CheckRunner) -> list[Hold]:
        """All the reasons to hold the work. Its own check, if it has one, has just passed."""
        item = item_path(self._child.whole_item)
        item = item and self._copies.from_top(item)
        holds = rules.holds_for(self.files, item)
        if self._child.check_command:
            exempt = [item] if item and not self._child.spec.fixes_tests else []
            holds += await self._weakened_tests(runner, exempt)
        return holds

    async def _weakened_tests(self, runner: CheckRunner, exempt: Sequence[str]) -> list[Hold]:
        child = self._child
        commands = [child.check_command or "", child.spec.fix or ""]
        originals = await originals_of(self._store, self.files, commands, exempt)
        failure = ""
        for changes in originals.attempts:
            tree = await self._store.with_changes(self.tree, changes)
            outcome = await self._check_with_originals(runner, tree)
            if outcome["status"] == "passed":
                return []
            failure = failure or self._service.host.secrets.redact(describe_failure(outcome))
        return [Hold("weakened_tests", originals.paths, failure)] if failure else []

    async def _check_with_originals(self, runner: CheckRunner, tree: str) -> CheckOutcome:
        child = self._child
        if child.spec.fix:
            return await FixingChild(self._service, self._owner, child).compare(self.tree, tree)
        scratch, kind = child.folder / "trial", child.spec.isolation or "worktree"
        batch = child.batch.id if child.batch else ""
        async with self._copies.workspace_on(tree, scratch, kind, batch=batch) as workspace:
            return await runner.run(workspace)
