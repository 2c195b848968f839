"""Decides which files a child's run starts from."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from subagents.merging import notices
from subagents.merging.combining import add_work, combine
from subagents.merging.entries import Saved, Work, new_id
from subagents.merging.ledger import Ledger
from subagents.merging.repository import Repository, Snapshot
from subagents.merging.saved_work import SavedWork
from subagents.state.children import Child


async def starting_point(
    repository: Repository,
    saved_work: SavedWork,
    snapshot: Snapshot,
    child: Child,
    after: Sequence[Child],
    session: Path,
) -> tuple[Saved, str]:
    """The child's entry in the ledger, and what it must be told. The caller holds the lock.

    A child goes on with its unmerged work. If that was refused, or its job's tip has moved, it is
    first combined with what the target has now. Otherwise the child starts afresh, on the work of
    those in `after`.
    """
    ledger = saved_work.ledger
    pending = ledger.off_tip(await saved_work.pending(child.id))
    tip = ledger.tip_of(child.batch.id) if child.batch else None
    tip = tip if tip and tip.is_open else None
    # Without isolation it only reads, and each run is shown the others' newest work.
    last = ledger.latest(child.id) if child.spec.isolation else None
    if last and ledger.is_waiting(last.work) and not ledger.is_on_tip(last.work):
        same_run = last.run == child.run.number
        is_behind = tip is not None and tip.tree != last.work.base
        if (same_run or (pending and not is_behind)) and not ledger.must_catch_up(child.id):
            return await saved_work.go_on(last, child.run.number), ""

    start = ledger.sent_back_onto(child.id) or (tip.tree if tip else "")
    on_branch = await _branch_commit(repository, ledger, child)
    if not start and child.spec.branch:
        start = await repository.tree_of(on_branch or snapshot.git.head)
    start = start or snapshot.tree
    fresh = Saved(
        work=Work(new_id(), child.id, child.label, start, start, paths=[], marked=[]),
        run=child.run.number,
        head=on_branch or (tip.base.head if tip else snapshot.git.head),
        built_on=[],
        left_out=[],
        root="",
        repository=str(repository.top),
        session=str(session),
    )
    if last and pending:
        saved = await _caught_up(saved_work, replace(fresh, root=last.root), pending)
        notice = notices.caught_up(saved.work.marked, start)
    else:
        saved, notice = await _built_on(saved_work, fresh, after)
        if child.merge == "discarded":
            notice = f"{notices.DISCARDED} {notice}".strip()
    await saved_work.start(saved)
    return saved, notice


async def _branch_commit(repository: Repository, ledger: Ledger, child: Child) -> str:
    """Where the child's branch stands. Empty if it has none, or if that is not made yet."""
    branch = child.spec.branch
    if branch and (child.spec.onto or ledger.landings_on(branch)):
        return await repository.tip_of(branch)
    return ""


async def _caught_up(saved_work: SavedWork, fresh: Saved, pending: list[Work]) -> Saved:
    """Add the child's unmerged work to the fresh files, with markers where it conflicts.

    The work that it built on becomes part of its own, since it must resolve both.
    """
    store, start = saved_work.storage.store, fresh.work.base
    tree, marked = start, list[str]()
    for work in pending:
        tree, conflicts = await add_work(store, tree, work)
        marked += conflicts or []
        marked += await store.with_markers(tree, work.marked)
    *earlier, own = pending
    own = await saved_work.version(replace(own, marked=list(dict.fromkeys(marked))), start, tree)
    taken_over = [
        replace(work, base=work.tree, marked=[], taken_over_by=own.child) for work in earlier
    ]
    return replace(fresh, work=own, built_on=taken_over)


async def _built_on(
    saved_work: SavedWork, fresh: Saved, after: Sequence[Child]
) -> tuple[Saved, str]:
    candidates, labels = {}, {earlier.id: earlier.label for earlier in after}
    for earlier in after:
        works = await saved_work.pending(earlier.id)
        if works:
            candidates[earlier.id] = works
    combination = await combine(saved_work.storage, candidates, fresh.work.base)
    left_out = [labels[id] for id in candidates if id in combination.refused]
    included = [labels[id] for id in candidates if id not in combination.refused]
    work = replace(fresh.work, base=combination.after, tree=combination.after)
    saved = replace(fresh, work=work, built_on=combination.works, left_out=left_out)
    return saved, notices.built_on(included, left_out)
