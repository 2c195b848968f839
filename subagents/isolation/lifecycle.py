"""The life of an isolated child's copy: opened for a run, saved after it, and released."""

import os
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import anyio

from coordinator import Transcript, Workspace, custom_message
from coordinator.transcript.messages import tool_calls
from coordinator.vcs.store import Change
from subagents.copies import outputs
from subagents.copies.ways import Copy, CopyPlan, Way
from subagents.isolation.changes import messages
from subagents.isolation.changes.line_ends import convert_line_ends
from subagents.isolation.changes.merges import Merges
from subagents.isolation.repository import Repository, Snapshot
from subagents.isolation.start_point import starting_point
from subagents.isolation.storage import CopyRecord
from subagents.settings import SubagentSettings
from subagents.state.children import Child, Evidence, Workflow
from subagents.state.spec import IsolationKind

if TYPE_CHECKING:
    from subagents.copies.cluster.workspace import ClusterBackend

_NOTICE = "subagents.caught_up"


class Copies:
    """The copies of the children whose owner works in `folder`."""

    def __init__(
        self,
        settings: SubagentSettings,
        repository: Repository,
        folder: Path,
        merges: Merges,
        way: Way,
        cluster: Callable[[], "ClusterBackend"],
    ) -> None:
        self.merges = merges
        self._settings = settings
        self._repository = repository
        self._folder = folder
        self._way = way
        self._cluster = cluster
        self._storage = repository.storage
        self._store = repository.storage.store
        self._subfolder: str | None = None
        self._opened: set[str] = set()
        self._named: dict[str, Callable[[], set[str]]] = {}
        self._batch: tuple[object, int, Snapshot] | None = None

    async def open(
        self,
        child: Child,
        after: Sequence[Child],
        transcript: Transcript,
        session: Path,
        locate: Callable[[str], None],
    ) -> tuple[Copy, Workspace]:
        """`transcript` is the child's, and `session` is the one that can merge its work."""
        storage, kind = self._storage, child.spec.isolation or "worktree"
        readonly = child.spec.readonly
        await self._release(child.id)  # if its last run failed to begin
        asked = self._repository.snapshots_begun
        async with storage.locked():
            await self.merges.recover()
            snapshot = await self._snapshot_for(child, asked)
            record, notice = await starting_point(self._repository, snapshot, child, after, session)
            await storage.drop_clone(child.id)
        self._tell(transcript, notice)
        self._opened.add(child.id)
        try:
            plan = await self._plan(snapshot, record.tree, record.base)
            if child.spec.branch:
                plan = replace(plan, git=plan.git.at(plan.git.head))
            plan = replace(plan, child=child.id, kept=storage.kept_folder(child.id))
            copy = await self._open(kind, plan, locate, readonly)
        except BaseException:
            if not storage.has_work(record):
                with anyio.CancelScope(shield=True):
                    await storage.forget(child.id)
            raise
        storage.in_use[child.id] = copy
        workspace = copy.workspace(child.folder / "scratch", readonly=readonly)
        self._named[child.id] = partial(_named_files, transcript, workspace, plan.subfolder)
        if kind == "worktree" and workspace.root != str(self._folder):  # as an overlay's is
            locate(workspace.root)
        if record.root not in ("", workspace.root):
            self._tell(transcript, messages.moved(workspace.root))
        return copy, workspace

    @asynccontextmanager
    async def workspace_on(
        self, tree: str, scratch: Path, kind: IsolationKind = "worktree"
    ) -> AsyncIterator[Workspace]:
        """A private workspace with the files of any tree. What is done there is thrown away."""
        asked = self._repository.snapshots_begun
        async with self._storage.locked():
            snapshot = await self._repository.shared_snapshot(asked)
        plan = await self._plan(snapshot, tree, snapshot.git.head)
        copy = await self._open(kind, plan, lambda _: None, False)
        workspace = copy.workspace(scratch, readonly=False)
        try:
            yield workspace
        finally:
            with anyio.CancelScope(shield=True):
                await workspace.close()
                await copy.release()

    async def _snapshot_for(self, child: Child, asked: int) -> Snapshot:
        """The items of a batch share one, until a merge changes the files."""
        batch, merges = child.run.batch_run, self._repository.merges
        if isinstance(child.batch, Workflow):  # its earlier steps may have written in place
            batch = None
        if batch and self._batch and self._batch[:2] == (batch, merges):
            return self._batch[2]
        snapshot = await self._repository.shared_snapshot(asked)
        if batch:
            self._batch = batch, merges, snapshot
        return snapshot

    async def _plan(self, snapshot: Snapshot, tree: str, head: str) -> CopyPlan:
        settings, git = self._settings, snapshot.git
        if self._subfolder is None:
            self._subfolder = await self._repository.subfolder(self._folder)
        if head and head != git.head and await self._store.present([head]):
            git = git.at(head)
        confinement = settings.confinement()
        setup = settings.setup, settings.setup_timeout
        return CopyPlan(tree, git, self._subfolder, confinement, *setup, snapshot.environment)

    async def _open(
        self, kind: IsolationKind, plan: CopyPlan, locate: Callable[[str], None], readonly: bool
    ) -> Copy:
        if kind == "cluster":
            on_saved = partial(self._storage.set_tree, plan.child) if plan.child else None
            return await self._cluster().open(self._store, plan, on_saved, locate, readonly)
        return await self._way.open(plan)

    def _tell(self, transcript: Transcript, notice: str) -> None:
        if notice:
            transcript.append_message(custom_message(_NOTICE, notice))

    async def changed(self, child: Child) -> list[str]:
        """The paths that it has changed so far, from its working folder."""
        if not (record := await self._storage.current(child.id)):
            return []
        return self._names(await self._store.changes(record.base_tree, record.tree))

    def _names(self, changes: list[Change]) -> list[str]:
        return [os.path.relpath(f"/{c.path}", f"/{self._subfolder or ''}") for c in changes]

    async def reset(self, child: Child) -> None:
        """Throw away the work of a child whose copy is not open."""
        async with self._storage.locked():
            await self._storage.forget(child.id)

    def count_unmerged(self) -> int:
        """Among those that this process opened."""
        records = map(self._storage.read, self._opened)
        return sum(bool(record and record.unmerged) for record in records)

    async def _release(self, child: str, root: str = "") -> list[str]:
        """Keep only its changes. Returns the ignored files among them."""
        storage = self._storage
        async with storage.copy_lock(child):
            if not (copy := storage.in_use.pop(child, None)):
                return []
            named, saved = self._named.pop(child)(), False
            try:
                await storage.set_tree(child, await copy.save(), root)
                kept = await copy.keep(storage.kept_folder(child), named)
                saved = True
            finally:
                await copy.release(saved=saved)
            return kept

    async def after_run(
        self, child: Child, root: str, locate: Callable[[str], None], *, ended: bool
    ) -> Evidence:
        """`root` is where its workspace was."""
        storage, flags = self._storage, []
        if kept := await self._release(child.id, root):
            flags.append(messages.kept(storage.kept_folder(child.id), kept))
        if child.spec.isolation != "cluster":
            locate("")
        if child.spec.branch:
            await convert_line_ends(self._repository, child.id)
        record = storage.read(child.id)
        if record and record.left_out:
            flags.append(messages.left_out(record.left_out))
        if record and record.unmerged:
            return await self._evidence(record, flags)
        storage.patch_path(child.id).unlink(missing_ok=True)
        if record and (clone := storage.checkout(child.id)).has_history:
            flags.append(messages.stashed_or_committed(clone.files))
        elif ended and not (record and record.after and child.spec.isolation):
            await storage.forget(child.id)
            locate("")
        return {"flags": flags} if flags else {}

    async def _evidence(self, record: CopyRecord, flags: list[str]) -> Evidence:
        await self._storage.write_patch(record)
        changes = await self._store.changes(record.base_tree, record.tree)
        summary = await self._store.summary(record.base_tree, record.tree)
        flags += await self.merges.approvals_for(record, changes)
        paths = messages.listed([change.path for change in changes])
        return {"diffstat": f"{summary}: {paths}", "changed": self._names(changes), "flags": flags}

    async def close(self) -> None:
        for child in list(self._named):
            await self._release(child)


def _named_files(transcript: Transcript, workspace: Workspace, subfolder: str) -> set[str]:
    said = (entry.get("message") for entry in transcript.entries)
    calls = (c for m in said if m and m["role"] == "assistant" for c in tool_calls(m))
    return outputs.named_by(((c["name"], c["arguments"]) for c in calls), workspace.root, subfolder)
