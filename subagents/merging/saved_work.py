"""Saves the work of one session's children: trees in the store, and entries in the ledger."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal

from coordinator import UsageError
from coordinator.disk import replace_file
from coordinator.text import one_line
from subagents.merging.entries import Discarded, Saved, Work, new_id
from subagents.merging.ledger import Ledger
from subagents.merging.storage import CopyStorage
from subagents.state.children import Child, Subagent, children_of


class SavedWork:
    def __init__(self, storage: CopyStorage, ledger: Ledger, top: Path) -> None:
        """`top` is the repository whose storage this is."""
        self._top = top
        self.storage = storage
        self.ledger = ledger
        self._store = storage.store

    async def version(self, work: Work, base: str, tree: str) -> Work:
        """The same work between two other trees."""
        changes = await self._store.changes(base, tree)
        return replace(work, base=base, tree=tree, paths=[change.path for change in changes])

    async def start(self, saved: Saved) -> None:
        """Note which files a child's run starts from."""
        async with self.storage.child_lock(saved.work.child):
            await self.ledger.append(saved)

    async def go_on(self, last: Saved, run: int) -> Saved:
        """Note that a run of a child's goes on with its last work."""
        if last.run != run:
            last = replace(last, id=new_id(), time=time.time(), run=run)
            await self.start(last)
        return last

    async def save(self, child: str, tree: str, root: str = "") -> None:
        """Note that a child's files are now this tree. `root` is the path at which it worked."""
        last = self.ledger.latest(child)
        if last and (tree, root or last.root) != (last.work.tree, last.root):
            work = await self.version(last.work, last.work.base, tree)
            root = root or last.root
            await self.ledger.append(
                replace(last, id=new_id(), time=time.time(), work=work, root=root)
            )

    async def catch_up_with_copy(self, child: str) -> None:
        """Save what has changed in a child's running copy, or in one that a crash left."""
        async with self.storage.child_lock(child):
            if not self.ledger.latest(child):
                return
            copy = self.storage.in_use.get(child)
            tree = await copy.save() if copy else await self.storage.read_unsaved(child)
            if tree:
                await self.save(child, tree)
            await self.storage.drop_unsaved(child)

    async def pending(self, child: str) -> list[Work]:
        """What merging a child brings, with the latest changes in its copy."""
        await self.catch_up_with_copy(child)
        works, last = self.ledger.pending(child), self.ledger.latest(child)
        if works and last and last.repository != str(self._top):
            raise UsageError(
                f"The work of {last.work.label} was made in {last.repository}, which is not this "
                "repository. `subagents prune` shows the command that applies it by hand"
            )
        return works

    async def diff(self, subagent: Subagent) -> str:
        """The changes that a merge would bring."""
        return await self.diff_of(children_of(subagent), alone=isinstance(subagent, Child))

    async def diff_of(
        self, children: Sequence[Child], *, alone: bool, with_merged: bool = False
    ) -> str:
        """These children's changes, each under a heading.

        If one child is shown `alone`, its own finished and unmerged work needs no heading.
        """
        parts: list[str] = []
        for child in children:
            merged = self.ledger.merged(child.id) if with_merged else []
            for work in [*merged, *await self.pending(child.id)]:
                if work.is_empty:
                    continue
                is_own = work.child == child.id
                marks = _marks(child, is_merged=work in merged) if is_own else []
                if parts or marks or not (alone and is_own):
                    parts.append(_heading(work, child.item if is_own else None, marks))
                if self.ledger.is_pruned(work):
                    parts.append("# `subagents prune` has removed this diff.\n")
                else:
                    parts.append(await self._store.diff(work.base, work.tree))
        return "".join(parts)

    async def write_patch(self, child: str) -> Path | None:
        """Save a child's unmerged changes in a form that outlives the session and the store."""
        work = self.ledger.unmerged_work(child)
        if not work:
            return None
        path = self.storage.patch_path(child)
        replace_file(path, await self._store.patch(work.base, work.tree))
        return path

    async def discard(self, children: list[str], by: Literal["user", "escalation"]) -> None:
        await self.ledger.append(*(Discarded(child, by) for child in children))
        for child in children:
            await self.storage.drop_unsaved(child)
            self.clear_folder(child)

    def clear_folder(self, child: str) -> None:
        """Remove the patch and the folder of a child that has no unmerged work and no copy."""
        self.storage.patch_path(child).unlink(missing_ok=True)
        with suppress(OSError):
            self.storage.child_folder(child).rmdir()


def _marks(child: Child, *, is_merged: bool) -> list[str]:
    """What sets a child's work apart from finished work that only waits for a merge."""
    if is_merged:
        return ["merged"]
    marks: list[str] = [] if child.status == "done" else [child.status]
    if child.merge in ("refused", "landed"):
        marks.append(child.merge)
    if child.holds:
        marks.append("held")
    return marks


def _heading(work: Work, item: str | None, marks: Sequence[str]) -> str:
    heading = f"# {one_line(work.label)}"
    if item:
        heading += f": {one_line(item, 100)}"
    if marks:
        heading += f" ({', '.join(marks)})"
    return f"{heading}\n"
