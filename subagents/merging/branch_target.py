"""Lands work as commits on a branch of its own. It touches neither the user's files nor the index.

Commits are noted in the ledger before the branch moves. So after a crash, or after the user has
reset the branch, the branch itself tells which of them count.
"""

import os
from collections.abc import Callable, Collection, Sequence

import anyio

from coordinator import UsageError
from coordinator.vcs.changes import Change
from coordinator.vcs.git import GitError
from coordinator.vcs.spelling import folded
from coordinator.vcs.writer import FilesMoved
from subagents.merging.approvals import Approvals, Approved
from subagents.merging.combining import Candidates, Combination, MergeRefusal, combine
from subagents.merging.entries import (
    Commit,
    Delivered,
    Entry,
    Landed,
    Saved,
    TakenBack,
    Work,
    authors_of,
    new_id,
)
from subagents.merging.ledger import Ledger
from subagents.merging.notices import listed
from subagents.merging.repository import Repository
from subagents.merging.standing import Landing
from subagents.merging.taking_back import landings_to_undo
from subagents.merging.targets import Applied, UndoneWork
from subagents.merging.unseen_files import overwriting_unseen, unfetched_in, with_unfetched
from subagents.state.spec import Spec


async def check_branch(repository: Repository, name: str, *, exists: bool) -> None:
    """Refuse, before anything is spent, what would keep work from landing on a branch."""
    git = repository.committer
    valid, full = await git.attempt("check-ref-format", "--branch", name, allow=[128, 129])
    if not valid or os.fsdecode(full) != f"{name}\n":
        raise UsageError(f"{name!r} is not a valid name for a branch")
    if not exists:
        await _require_new(repository, name)
    elif await repository.tip_of(name):
        await _require_not_checked_out(repository, name)
    else:
        raise UsageError(f"There is no branch {name}; --branch makes a new one")
    for identity in ("GIT_AUTHOR_IDENT", "GIT_COMMITTER_IDENT"):
        known, _ = await git.attempt("var", identity, allow=[128])
        if not known:
            raise UsageError("git does not know who you are; set user.name and user.email")


async def require_signing(repository: Repository) -> None:
    """If git is set to sign commits, sign one that no branch gets, to see that the key works."""
    if await _signs(repository):
        head = await repository.head()
        await _make_commit(repository, f"{head}^{{tree}}", head, "Try signing\n", sign=True)


async def _signs(repository: Repository) -> bool:
    _, value = await repository.committer.attempt("config", "--type=bool", "commit.gpgSign")
    return value.strip() == b"true"


async def _make_commit(
    repository: Repository, tree: str, parent: str, message: str, *, sign: bool
) -> str:
    arguments = ["commit-tree", "--gpg-sign" if sign else "--no-gpg-sign", "-p", parent, tree]
    try:
        made = await repository.committer(*arguments, stdin=message.encode(errors="replace"))
    except GitError as error:
        if not sign:
            raise
        raise UsageError(
            f"git is set to sign commits, and cannot: {error}. Unlock your key, or turn "
            "commit.gpgSign off, and try again. Finished work waits for `subagents merge`"
        ) from error
    return made.decode().strip()


async def _require_new(repository: Repository, name: str) -> None:
    # Where names ignore case, `Main` would be the file of the branch `main`.
    git, ref = repository.committer, folded(f"refs/heads/{name}/")
    for taken in (await git.line("for-each-ref", "--format=%(refname)", "refs/heads")).splitlines():
        if folded(f"{taken}/").startswith(ref) or ref.startswith(folded(f"{taken}/")):
            other = taken.removeprefix("refs/heads/")
            raise UsageError(
                f"The branch {other} exists; give a new name, or add to it with --onto"
            )
    if not await repository.head():
        raise UsageError("A branch starts from HEAD, and the repository has no commit yet")


async def _require_not_checked_out(repository: Repository, name: str) -> None:
    ref = f"refs/heads/{name}"
    asked = ("for-each-ref", "--ignore-case", "--format=%(worktreepath)", ref)
    where = (await repository.committer.line(*asked)).strip("\n")
    if where:
        raise UsageError(
            f"The branch {name} is checked out in {where}; switch to another one first"
        )


class BranchTarget:
    is_tip = False

    def __init__(
        self,
        repository: Repository,
        ledger: Ledger,
        approvals: Approvals,
        spec: Spec,
        batch: str,
        message_for: Callable[[Work], str],
    ) -> None:
        """If `batch` has a base, a new branch starts from that."""
        self.branch = spec.branch or ""
        self._ref = f"refs/heads/{self.branch}"
        self._existed = bool(spec.onto)
        self._batch = batch
        self._storage = repository.storage
        self._repository = repository
        self._ledger = ledger
        self._approvals = approvals
        self._message_for = message_for
        self._locked = repository.storage.locked
        self._store = repository.storage.store
        self._git = repository.committer
        self._tip = ""
        """The branch's commit when it was last read; empty if there was no such branch."""
        self._in_step = False
        """Whether the ledger is known to agree with the branch at `_tip`."""
        self._parent = ""
        """The commit that the next one builds on."""

    async def present_tree(self) -> str:
        async with self._locked():
            return await self._read()

    async def combine(self, candidates: Candidates, approved: Approved, start: str) -> Combination:
        asked = {path for works in candidates.values() for work in works for path in work.paths}
        filtered = set(await self._repository.filtered(asked))
        async with self._locked():
            parent = self._parent or await self._first_parent()
            unfetched = await unfetched_in(self._repository, parent)

        async def vet(changes: list[Change]) -> MergeRefusal | None:
            written = [change.path for change in changes if not change.deletes]
            renamed = set(written) - asked
            if renamed:
                filtered.update(await self._repository.filtered(renamed))
            paths = [path for path in written if path in filtered]
            if paths:
                return MergeRefusal("filtered", paths)
            paths = overwriting_unseen(changes, unfetched)
            if paths:
                return MergeRefusal("unseen", paths)
            return self._approvals.unapproved_configuration(changes, approved)

        async with self._locked():
            return await combine(self._storage, candidates, start, vet)

    async def land(self, combination: Combination, command: str) -> Applied:
        before, after, works = combination.before, combination.after, combination.works
        async with self._locked():
            if await self._read() != before:
                raise FilesMoved(self.branch)
            trees = [before]
            for work in works[:-1]:
                step = await combine(self._storage, {work.id: [work]}, trees[-1])
                trees.append(step.after)
            trees.append(after)
            commits = await self._commit(trees, [self._message_for(work) for work in works])
            landed = Landed(command, before, after, works, self.branch, commits)
            await self._move([landed], [Delivered(landed.id, authors_of(works))])
        return await self._applied(before, after)

    async def undo(self, children: Collection[str], *, only_last: bool) -> UndoneWork:
        """Revert by further commits, since the branch may have been pushed or built on."""
        async with self._locked():
            trees, leaving = [await self._read()], list[tuple[Landing, Work]]()
            chosen = landings_to_undo(self._ledger, children, self.branch, only_last=only_last)
            for landing, works in chosen:
                for work in reversed(works):
                    commit = landing.commit_of(work)
                    if self._ledger.is_pruned(work):
                        await self._repository.tree_of(commit.id)
                        await self._repository.tree_of(f"{commit.id}^")
                    trees.append(await self._reverted(trees[-1], commit))
                    leaving.append((landing, work))
            if not leaving:
                return UndoneWork([], Applied())
            messages = [await self._revert_message(each.commit_of(work)) for each, work in leaving]
            commits = await self._commit(trees, messages)
            await self._move(
                [
                    TakenBack(landing.entry.id, [work.child], commit.id)
                    for (landing, work), commit in zip(leaving, commits, strict=True)
                ]
            )
            for landing, work in reversed(leaving):
                if self._ledger.is_pruned(work):
                    await self._save_again(work, landing.commit_of(work))
        return UndoneWork([work for _, work in leaving], await self._applied(trees[0], trees[-1]))

    async def _revert_message(self, commit: Commit) -> str:
        """As `git revert` writes it. After a rebase, the commit itself may be gone."""
        show = ("show", "--no-patch", "--no-show-signature", "--format=%s", commit.id)
        _, found = await self._git.attempt(*show, allow=[128])
        subject = found.decode(errors="replace").strip() or commit.id[:12]
        return f'Revert "{subject}"\n\nThis reverts commit {commit.id}.\n'

    async def _save_again(self, work: Work, commit: Commit) -> None:
        """Make pruned work mergeable again, as the changes of its commit."""
        last = self._ledger.last_saved(work.child)
        if last and commit.before != commit.after:
            changes = await self._store.changes(commit.before, commit.after)
            paths = [change.path for change in changes]
            again = Work(new_id(), work.child, work.label, commit.before, commit.after, paths, [])
            top = str(self._repository.top)
            await self._ledger.append(Saved(again, last.run, "", [], [], "", top, last.session))

    async def _reverted(self, tree: str, commit: Commit) -> str:
        tree, conflicts = await self._store.merge(commit.after, tree, commit.before)
        if conflicts is not None:
            raise UsageError(
                "Nothing was undone: a later commit changes the same lines in "
                f"{listed(conflicts)}; undo that first"
            )
        return tree

    async def _read(self) -> str:
        """The tree that work lands on. It also makes the ledger say what the branch holds."""
        tip = await self._repository.tip_of(self.branch)
        self._parent = tip or await self._first_parent()
        tree = await self._repository.tree_of(self._parent)
        if not self._in_step or tip != self._tip:
            await self._correct_ledger(tip, tree)
        self._tip, self._in_step = tip, True
        return tree

    async def _first_parent(self) -> str:
        """A job's base, unless the user has rewritten that commit away."""
        job_tip = self._ledger.tip_of(self._batch)
        if job_tip and job_tip.is_open and await self._store.present([job_tip.base.head]):
            return job_tip.base.head
        return await self._repository.head()

    async def _correct_ledger(self, tip: str, tree: str) -> None:
        reached = set((await self._git.line("rev-list", tip)).split() if tip else ())
        corrections, is_ours = list[Entry](), self._existed or not tip
        for landing in self._ledger.landings_on(self.branch):
            there = set()
            for work in landing.entry.works:
                if landing.commit_of(work).id in reached:
                    is_ours = True
                    if landing.reverts.get(work.child) not in reached:
                        there.add(work.child)
                elif tip and work.child in landing.delivered and await self._is_in(tree, work):
                    is_ours = True
                    there.add(work.child)
            if there - landing.delivered:
                corrections.append(Delivered(landing.entry.id, sorted(there - landing.delivered)))
            if landing.delivered - there:
                corrections.append(TakenBack(landing.entry.id, sorted(landing.delivered - there)))
        if not is_ours:
            raise UsageError(
                f"The branch {self.branch} has no commit of this work; rename or delete it"
            )
        await self._ledger.append(*corrections)

    async def _is_in(self, tree: str, work: Work) -> bool:
        """Whether a branch still has work whose commit a rebase or an amend has replaced.

        If the work conflicts with it, its lines were edited there, and that counts as having it.
        """
        if self._ledger.is_pruned(work):
            return True
        return (await combine(self._storage, {work.id: [work]}, tree)).after == tree

    async def _commit(self, trees: Sequence[str], messages: Sequence[str]) -> list[Commit]:
        """Make a commit for each step from one tree to the next. The branch does not move yet."""
        await _require_not_checked_out(self._repository, self.branch)
        whole = await with_unfetched(self._repository, self._parent, trees)
        await self._git("unpack-objects", "-q", stdin=await self._store.pack(whole[1:], whole[:1]))
        self._repository.note_stored(whole[-1], trees[-1])
        commits, sign = [], await _signs(self._repository)
        for before, after, tree, message in zip(
            trees, trees[1:], whole[1:], messages, strict=False
        ):
            if after != before:
                self._parent = await _make_commit(
                    self._repository, tree, self._parent, message, sign=sign
                )
            commits.append(Commit(self._parent, before, after))
        return commits

    async def _move(self, before: Sequence[Entry], after: Sequence[Entry] = ()) -> None:
        """Move the branch to the last new commit, between appending two lists of entries."""
        with anyio.CancelScope(shield=True):
            await self._ledger.append(*before)
            try:
                await self._git("update-ref", "-m", "subagents", self._ref, self._parent, self._tip)
            except GitError:
                self._in_step = False
                await self._read()
                raise
            await self._ledger.append(*after)
            self._tip = self._parent

    async def _applied(self, before: str, after: str) -> Applied:
        paths = [change.path for change in await self._store.changes(before, after)]
        return Applied(await self._store.summary(before, after), paths)
