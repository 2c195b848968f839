"""Lands work as commits on a branch of its own, and touches neither files nor the index."""

import json
import os
from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict, dataclass, replace

import anyio

from coordinator import UsageError
from coordinator.disk import read_if_there, save_file
from subagents.isolation.changes.applying import Applied, Applier, FilesMoved
from subagents.isolation.changes.combining import Combination, add_work
from subagents.isolation.changes.history import MergeHistory
from subagents.isolation.changes.messages import listed
from subagents.isolation.changes.undoing import UndoneWork
from subagents.isolation.repository import Repository
from subagents.isolation.storage import Work


@dataclass(slots=True)
class _Commit:
    """One piece of work, or with `reverts` its way back. If it changed nothing, it is the tip."""

    id: str
    before: str
    after: str
    work: Work
    command: str
    reverts: bool = False


class Branch:
    """Commits are noted before the branch moves, so the branch itself says which have landed.

    `owner` is the child or batch that may make it. Every method needs the storage's lock.
    """

    def __init__(
        self, repository: Repository, applier: Applier, name: str, owner: str, session: str
    ) -> None:
        self.name = name
        self._ref = f"refs/heads/{name}"
        self._repository = repository
        self._applier = applier
        self._session = session
        self._storage = repository.storage
        self._store = repository.storage.store
        self._git = repository.writer
        self._path = repository.storage.folder / "branches" / f"{owner}.json"
        self._tip = self._parent = ""
        self._landed: list[_Commit] = []

    async def check_new(self) -> None:
        """Refuse, before anything is spent, what would keep the work from landing."""
        git, name = self._git, self.name
        valid, full = await git.attempt("check-ref-format", "--branch", name, allow=[128, 129])
        if not valid or os.fsdecode(full) != f"{name}\n":
            raise UsageError(f"{name!r} is not a valid name for a branch")
        taken = (await git.line("for-each-ref", "--format=%(refname)", "refs/heads")).splitlines()
        for ref in taken:
            if f"{ref}/".startswith(f"{self._ref}/") or self._ref.startswith(f"{ref}/"):
                other = ref.removeprefix("refs/heads/")
                raise UsageError(f"The branch {other} exists; give a new name, or delete it")
        if not await self._repository.head():
            raise UsageError("A branch starts from HEAD, and the repository has no commit yet")
        for identity in ("GIT_AUTHOR_IDENT", "GIT_COMMITTER_IDENT"):
            if not (await git.attempt("var", identity, allow=[128]))[0]:
                raise UsageError("git does not know who you are; set user.name and user.email")

    async def read(self) -> str:
        """The tree that work lands on. It also finishes what a crash left undone."""
        noted, self._tip = self._noted(), await self._read_tip()
        self._landed = []
        if self._tip:
            reached = set((await self._git.line("rev-list", self._tip)).split())
            self._landed = [commit for commit in noted if commit.id in reached]
            if not self._landed:
                raise UsageError(
                    f"The branch {self.name} has no commit of this work; rename or delete it"
                )
        self._parent = self._tip or await self._repository.head()
        tree = await self._repository.tree_of(self._parent)
        await self._follow(noted, tree)
        return tree

    async def land(
        self, combination: Combination, command: str, message: Callable[[Work], str]
    ) -> Applied:
        """Raises FilesMoved unless the branch still has the combination's `before`."""
        if (tree := await self.read()) != combination.before:
            raise FilesMoved(self.name)
        commits = []
        for work in combination.work:
            after, _ = await add_work(self._storage, tree, work)
            after = combination.after if work is combination.work[-1] else after
            commits.append(_Commit("", tree, after, work, command))
            tree = after
        return await self._commit(commits, message)

    async def undo(self, children: Collection[str], *, only_last: bool) -> UndoneWork:
        """By further commits, since the branch may have been pushed or built on."""
        tree, commits = await self.read(), []
        standing = [c for c in self._standing()[::-1] if c.work.child in children]
        for commit in standing:
            if not only_last or commit.command == standing[0].command:
                after, conflicts = await self._store.merge(commit.after, tree, commit.before)
                if conflicts is not None:
                    raise UsageError(
                        "Nothing was undone: a later commit changes the same lines in "
                        f"{listed(conflicts)}; undo that first"
                    )
                commits.append(replace(commit, before=tree, after=after, reverts=True))
                tree = after
        applied = await self._commit(commits, lambda work: f"Revert the work of {work.label}\n")
        return UndoneWork([commit.work for commit in commits], applied)

    async def _commit(self, commits: list[_Commit], message: Callable[[Work], str]) -> Applied:
        if not commits:
            return Applied()
        git, parent, before, after = self._git, self._parent, commits[0].before, commits[-1].after
        where = await git.line("for-each-ref", "--format=%(worktreepath)", self._ref)
        if where:
            raise UsageError(
                f"The branch {self.name} is checked out in {where}; switch to another one first"
            )
        pack = await self._store.pack([commit.after for commit in commits], [before])
        await git("unpack-objects", "-q", stdin=pack)
        for commit in commits:
            if commit.after != commit.before:
                text = message(commit.work).encode(errors="replace")
                made = await git("commit-tree", "-p", parent, commit.after, stdin=text)
                parent = made.decode().strip()
            commit.id = parent
        noted = [*self._landed, *commits]
        with anyio.CancelScope(shield=True):
            data = json.dumps([asdict(commit) for commit in noted]).encode()
            await anyio.to_thread.run_sync(save_file, self._path, data)
            await git("update-ref", "-m", "subagents", self._ref, parent, self._tip)
            self._landed = noted
            await self._follow(noted, after)
        paths = [change.path for change in await self._store.changes(before, after)]
        return Applied(await self._store.summary(before, after), paths)

    async def _follow(self, noted: Sequence[_Commit], tree: str) -> None:
        """Make the children's records say what the branch holds."""
        standing = [commit.work for commit in self._standing()]
        for work in {(c.work.child, c.work.tree): c.work for c in noted}.values():
            record = self._storage.read(work.child)
            if not record or record.tree != work.tree:
                continue
            if work not in standing and record.undo is not None:
                await MergeHistory(self._repository).reopen(work, self._session)
            elif work in standing and record.undo is None:
                # Its next run starts from the branch, which has its work, and not from HEAD.
                await self._storage.write(replace(record, onto=tree))
                await self._applier.mark({work.child: work.tree}, "")

    def _standing(self) -> list[_Commit]:
        standing: list[_Commit] = []
        for commit in self._landed:
            standing = [each for each in standing if each.work != commit.work]
            standing += [] if commit.reverts else [commit]
        return standing

    def _noted(self) -> list[_Commit]:
        saved = json.loads(read_if_there(self._path) or "[]")
        return [_Commit(**{**each, "work": Work(**each["work"])}) for each in saved]

    async def _read_tip(self) -> str:
        _, tip = await self._git.attempt("rev-parse", "-q", "--verify", self._ref)
        return tip.decode().strip()
