"""The life of an isolated child's copy: opened for a run, saved after it, and released."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import anyio

from coordinator import CoordinatorError, Transcript, Workspace, custom_message
from coordinator.transcript.messages import tool_calls
from coordinator.vcs.git_position import GitPosition, git_position
from subagents.copies import outputs
from subagents.copies.files import walk
from subagents.copies.index import ChildIndex, update_index
from subagents.copies.ways import Copy, CopyPlan, Way
from subagents.isolation.start_point import starting_point
from subagents.merging import notices
from subagents.merging.approvals import Approvals
from subagents.merging.entries import Saved, Work
from subagents.merging.ledger import Ledger
from subagents.merging.line_ends import convert_line_ends
from subagents.merging.repository import Repository, Snapshot
from subagents.merging.saved_work import SavedWork
from subagents.settings import SubagentSettings
from subagents.state.children import Child, Evidence, Run, Workflow
from subagents.state.spec import IsolationKind

if TYPE_CHECKING:
    from subagents.copies.cluster.workspace import ClusterBackend

_NOTICE = "subagents.caught_up"


class Start(NamedTuple):
    """Where a run starts from."""

    saved_work: SavedWork
    snapshot: Snapshot
    saved: Saved
    is_users_files: bool
    """If so, the child can read those until it needs a copy."""


class _OpenCopy(NamedTuple):
    saved_work: SavedWork
    named_files: Callable[[], set[str]]
    """The files that its child has given to `write` or `edit`."""
    child_index: ChildIndex


class _BatchSnapshot(NamedTuple):
    run: Run
    writes: int
    position: GitPosition
    snapshot: Snapshot


class Copies:
    """Opens, saves and releases the copies of the children whose owner works in `folder`."""

    def __init__(
        self,
        settings: SubagentSettings,
        repository: Repository,
        folder: Path,
        approvals: Approvals,
        way: Way,
        cluster: Callable[[], "ClusterBackend"],
    ) -> None:
        self.approvals = approvals
        self._settings = settings
        self.repository = repository
        self._folder = folder
        self._way = way
        self._cluster = cluster
        self._storage = repository.storage
        self._store = repository.storage.store
        self._subfolder: str | None = None
        self._ledgers: dict[str, Ledger] = {}
        """The ledger of each child that this process has given a copy."""
        self._open_copies: dict[str, _OpenCopy] = {}
        self._temporary: dict[Workspace, Copy] = {}
        """The copies that `workspace_on` has open."""
        self._batch: _BatchSnapshot | None = None

    @property
    def working_folder(self) -> str:
        """Where commands run, from the top of the repository."""
        return os.path.relpath(self._folder, self.repository.top)

    def saved_work(self, ledger: Ledger) -> SavedWork:
        return SavedWork(self._storage, ledger, self.repository.top)

    async def begin(
        self,
        ledger: Ledger,
        child: Child,
        after: Sequence[Child],
        transcript: Transcript,
        session: Path,
    ) -> Start:
        """Fix the files that a run starts from. `session` is the one that can merge its work."""
        saved_work = self.saved_work(ledger)
        await self._release(child.id)  # if its last run failed to begin
        asked = self.repository.snapshots_begun
        ledger.refresh()
        may_need_left_copy = bool(after or ledger.last_saved(child.id))
        # A workflow's earlier steps may have written in place.
        batch = None if isinstance(child.batch, Workflow) else child.run.batch_run
        async with self.repository.locked(sweep=may_need_left_copy):
            ledger.refresh()
            snapshot = await self._snapshot_for(batch, asked)
            saved, notice = await starting_point(
                self.repository, saved_work, snapshot, child, after, session
            )
        self._tell(transcript, notice)
        self._ledgers[child.id] = ledger
        has_kept_files = self._storage.kept_folder(child.id).exists()
        return Start(
            saved_work, snapshot, saved, saved.work.tree == snapshot.tree and not has_kept_files
        )

    async def open(
        self, start: Start, child: Child, transcript: Transcript, locate: Callable[[str], None]
    ) -> tuple[Copy, Workspace]:
        """Make the child's copy."""
        storage, kind, readonly = (
            self._storage,
            child.spec.isolation or "worktree",
            child.spec.readonly,
        )
        saved_work, snapshot, saved, _ = start
        ledger = saved_work.ledger
        storage.child_folder(child.id).mkdir(exist_ok=True)
        try:
            head, indexed = await self._head_for(ledger, child, start)
            plan = await self._plan(snapshot, saved.work.tree, head)
            if child.spec.branch:
                plan = replace(plan, git=plan.git.at(plan.git.head))
            plan = replace(plan, child=child.id, kept=storage.kept_folder(child.id))
            on_saved = partial(saved_work.save, child.id)
            copy = await self._open(kind, plan, on_saved, locate, readonly)
        except BaseException:
            if not ledger.pending(child.id):
                saved_work.clear_folder(child.id)
            raise
        storage.in_use[child.id] = copy
        workspace = copy.workspace(child.folder / "scratch", readonly=readonly)
        named_files = partial(_named_files, transcript, workspace, plan.subfolder)
        self._open_copies[child.id] = _OpenCopy(saved_work, named_files, ChildIndex())
        if kind == "worktree" and workspace.root != str(self._folder):  # as an overlay's is
            locate(workspace.root)
        if saved.root not in ("", workspace.root):
            self._tell(transcript, notices.moved(workspace.root))
        with suppress(CoordinatorError):  # the child can work without this
            await self._show_earlier_files(copy, child, indexed, plan.tree)
        return copy, workspace

    async def _head_for(self, ledger: Ledger, child: Child, start: Start) -> tuple[str, str]:
        """The commit that is HEAD in a child's copy, and the tree whose files its git knows.

        If the child starts on other items' work, HEAD is a private commit that has that work.
        Otherwise the child's `git checkout .` would revert it, and the revert would land.
        """
        head, base, snapshot = start.saved.head, start.saved.work.base, start.snapshot
        tip = ledger.tip_of(child.batch.id) if child.batch else None
        if not tip or base == tip.base.tree:
            return head, base if tip and child.spec.branch else snapshot.tree
        has_parent = head in ("", snapshot.git.head) or await self._store.present([head])
        return await self._store.commit(base, head if has_parent else ""), base

    async def _show_earlier_files(self, copy: Copy, child: Child, known: str, tree: str) -> None:
        """Let a child's git see the new files of the work that it starts from."""
        added, deleted = await self._added_and_deleted(known, tree)
        self._open_copies[child.id].child_index.may_list_deleted_files = bool(added or deleted)
        if not added:
            return
        writer = copy.workspace(child.folder / "scratch", readonly=False)
        try:
            await update_index(writer, added, drop_deleted=False)
        finally:
            if child.spec.isolation != "cluster":  # there it is the child's own workspace
                await writer.close()

    @asynccontextmanager
    async def workspace_on(
        self,
        tree: str,
        scratch: Path,
        kind: IsolationKind = "worktree",
        head: str = "",
        batch: str = "",
    ) -> AsyncIterator[Workspace]:
        """A private workspace with the files of any tree. What is done there is thrown away.

        While the items of `batch` run, it has the same ignored files as their copies.
        """
        asked, run = self.repository.snapshots_begun, self._batch.run if self._batch else None
        if run and not (run.subagent.id == batch and run.unfinished):
            run = None
        async with self._storage.locked():
            snapshot = await self._snapshot_for(run, asked)
        plan = await self._plan(snapshot, tree, head or snapshot.git.head)
        copy = await self._open(kind, plan, None, lambda _: None, False)
        workspace = copy.workspace(scratch, readonly=False)
        self._temporary[workspace] = copy
        try:
            added, deleted = await self._added_and_deleted(snapshot.tree, tree)
            if added or deleted:
                await update_index(workspace, added, drop_deleted=True)
            yield workspace
        finally:
            del self._temporary[workspace]
            with anyio.CancelScope(shield=True):
                await workspace.close()
                await copy.release()

    @asynccontextmanager
    async def readonly_workspace_on(
        self, tree: str, scratch: Path, kind: IsolationKind
    ) -> AsyncIterator[Workspace]:
        """The same for an agent that may only read. The caller closes the workspace."""
        async with self.workspace_on(tree, scratch, kind) as writable:
            yield self._temporary[writable].workspace(scratch, readonly=True)

    async def tree_in(self, workspace: Workspace) -> str:
        """The present files of a workspace that `workspace_on` has open."""
        return await self._temporary[workspace].save()

    async def added_and_edited(self, old: str, new: str) -> tuple[list[str], list[str]]:
        """The files that only the `new` tree has, and the others in which the two trees differ.

        The paths are from the working folder.
        """
        changes = await self._store.changes(old, new)
        added = [change.path for change in changes if change.adds]
        edited = [change.path for change in changes if not change.adds]
        return self._from_working_folder(added), self._from_working_folder(edited)

    async def _added_and_deleted(self, old: str, new: str) -> tuple[list[str], list[str]]:
        changes = await self._store.changes(old, new)
        added = [change.path for change in changes if change.adds]
        deleted = [change.path for change in changes if change.deletes]
        return self._from_working_folder(added), self._from_working_folder(deleted)

    async def show_to_git(self, workspace: Workspace, work: Work) -> None:
        """Let the git of a running child see which files its work adds and deletes."""
        added, deleted = await self._added_and_deleted(work.base, work.tree)
        await self._open_copies[work.child].child_index.update(workspace, added, deleted)

    def files_written_by_hand(self, child: Child) -> set[str]:
        """What a running child has given to `write` or `edit`, from its working folder."""
        return set(self._from_working_folder(list(self._open_copies[child.id].named_files())))

    async def _snapshot_for(self, batch: Run | None, asked: int) -> Snapshot:
        """The items of a batch and their checks share one, until a merge changes the files."""
        writes = self.repository.writes
        position, kept = git_position(self.repository.top), self._batch
        if not batch or not kept or (kept.run, kept.writes) != (batch, writes):
            kept = None
        if kept and kept.position == position:
            return kept.snapshot
        snapshot = await self.repository.shared_snapshot(asked)
        if kept:  # only git's own data is read again, since the old HEAD may have been collected
            snapshot = kept.snapshot._replace(git=snapshot.git)
        if batch:
            self._batch = _BatchSnapshot(batch, writes, position, snapshot)
        return snapshot

    async def _plan(self, snapshot: Snapshot, tree: str, head: str) -> CopyPlan:
        settings, git = self._settings, snapshot.git
        if self._subfolder is None:
            self._subfolder = await self.repository.subfolder(self._folder)
        if head and head != git.head and await self._store.present([head]):
            git = git.at(head)
        confinement = settings.confinement()
        setup = settings.setup, settings.setup_timeout
        return CopyPlan(tree, git, self._subfolder, confinement, *setup, snapshot.environment)

    async def _open(
        self,
        kind: IsolationKind,
        plan: CopyPlan,
        on_saved: Callable[[str], Awaitable[None]] | None,
        locate: Callable[[str], None],
        readonly: bool,
    ) -> Copy:
        if kind == "cluster":
            return await self._cluster().open(self._store, plan, on_saved, locate, readonly)
        return await self._way.open(plan)

    def _tell(self, transcript: Transcript, notice: str) -> None:
        if notice:
            transcript.append_message(custom_message(_NOTICE, notice))

    async def changed(self, ledger: Ledger, child: Child) -> list[str]:
        """The paths that a child has changed so far, from its working folder."""
        await self.saved_work(ledger).catch_up_with_copy(child.id)
        last = ledger.latest(child.id)
        return self._from_working_folder(last.work.paths) if last else []

    def from_top(self, path: str) -> str:
        """A path that is absolute or from the working folder, as the repository's trees name it."""
        return os.path.relpath(self._folder / path, self.repository.top)

    def _from_working_folder(self, paths: list[str]) -> list[str]:
        return [os.path.relpath(f"/{path}", f"/{self._subfolder or ''}") for path in paths]

    async def reset(self, ledger: Ledger, child: Child) -> None:
        """Throw away the work of a child whose copy is not open, for a fresh attempt."""
        async with self._storage.locked():
            await self.saved_work(ledger).discard([child.id], by="escalation")

    def count_unmerged(self) -> int:
        """Among the children that this process has given a copy."""
        return sum(bool(ledger.unmerged_work(child)) for child, ledger in self._ledgers.items())

    async def _release(self, child: str, root: str = "") -> tuple[list[str], list[str], bool]:
        """Save a child's changes and give up its copy.

        Returns the ignored files that are kept, those for which there was no room, and whether it
        had installed packages.
        """
        storage = self._storage
        async with storage.child_lock(child):
            copy = storage.in_use.pop(child, None)
            if not copy:
                return [], [], False
            saved_work, named_files, _ = self._open_copies.pop(child)
            saved, folder = False, storage.kept_folder(child)
            try:
                await saved_work.save(child, await copy.save(), root)
                named = named_files()
                kept_before = walk(folder) if folder.exists() else {}
                kept = await copy.keep(folder, named)
                installed = outputs.has_packages(copy.ignored_written())
                saved = True
            finally:
                await copy.release(saved=saved)
            dropped = outputs.drop_if_no_room(folder, kept, {*named, *kept_before})
            return sorted(set(kept).difference(dropped)), dropped, installed

    async def after_run(
        self, ledger: Ledger, child: Child, root: str, locate: Callable[[str], None]
    ) -> Evidence:
        """Save a child's work, and say what it is. `root` is where its workspace was."""
        saved_work, flags = self.saved_work(ledger), []
        kept, dropped, installed = await self._release(child.id, root)
        if installed and child.spec.merges_itself:
            flags.append(notices.INSTALLED)
        if kept:
            flags.append(notices.kept(self._storage.kept_folder(child.id), kept))
        if dropped:
            flags.append(notices.not_kept(dropped))
        if child.spec.branch:
            await convert_line_ends(self.repository, saved_work, child.id)
        has_patch = await saved_work.write_patch(child.id)
        if not has_patch:
            saved_work.clear_folder(child.id)
        if child.spec.isolation != "cluster" or not has_patch:
            locate("")
        last = ledger.latest(child.id)
        if last and last.left_out:
            flags.append(notices.left_out(last.left_out))
        evidence: Evidence = {"flags": flags} if flags else {}
        if last and last.work == ledger.unmerged_work(child.id):
            # A tip holds more than the user's own work, so there the queue judges this.
            tip = ledger.tip_of(child.batch.id) if child.batch else None
            into_files = not child.spec.branch and not (tip and tip.is_open)
            evidence = await self._evidence(last, flags, into_files=into_files)
        if kept:
            evidence["keptIgnored"] = len(kept)
        if installed:
            evidence["installedPackages"] = True
        return evidence

    async def _evidence(self, saved: Saved, flags: list[str], *, into_files: bool) -> Evidence:
        work = saved.work
        summary = await self._store.summary(work.base, work.tree)
        return {
            "diffstat": f"{summary}: {notices.listed(work.paths)}",
            "changed": self._from_working_folder(work.paths),
            "flags": [*flags, *await self.approvals.flags_for(saved, into_files=into_files)],
        }

    async def close(self) -> None:
        for child in list(self._open_copies):
            await self._release(child)


def _named_files(transcript: Transcript, workspace: Workspace, subfolder: str) -> set[str]:
    said = (entry.get("message") for entry in transcript.entries)
    calls = (c for m in said if m and m["role"] == "assistant" for c in tool_calls(m))
    return outputs.named_by(((c["name"], c["arguments"]) for c in calls), workspace.root, subfolder)
