"""Saves a new run or a message in the owner's transcript, from where the roster takes it."""

import uuid
from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import TypeAlias, TypeVar, cast

from coordinator import Json, UsageError
from coordinator.session.callers import Caller, ModelCaller
from subagents.items.templates import Item
from subagents.state import entries
from subagents.state.children import (
    Author,
    Batch,
    Child,
    Limits,
    Script,
    Subagent,
    Workflow,
    batch_of,
)
from subagents.state.entries import Anchor, MemberAnchor
from subagents.state.roster import Roster
from subagents.state.spec import Spec

CallKey: TypeAlias = tuple[str, ...]
T = TypeVar("T")

_CONTINUE = "Continue your task from where you stopped, and finish with a complete report."


def call_key(caller: Caller, call_id: str) -> CallKey:
    """How an anchor names a model's call. A program's is never answered later, so it has none."""
    return (caller.reply_id, call_id) if isinstance(caller, ModelCaller) else ()


def save_start(
    roster: Roster,
    task: str,
    spec: Spec,
    limits: Limits,
    items: Sequence[Item] | None,
    call: CallKey,
    unvetted: Json | None = None,
) -> Subagent:
    """A new child, or with `items` a batch. It stays `interrupted` until it is launched."""
    id, owner = str(uuid.uuid4()), roster.transcript.id
    anchor = Anchor(owner=owner, child=id, run=1, task=task, by="parent", spec=spec.to_json())
    if items:
        anchor["members"] = [{"child": str(uuid.uuid4()), "run": 1, "item": i} for i in items]
    if unvetted:
        anchor["unvetted"] = unvetted
    _save(roster, anchor, limits, call)
    return roster.by_id[id]


def save_workflow(
    roster: Roster, about: str, script: Script, spec: Spec, limits: Limits, call: CallKey
) -> Workflow:
    id, owner = str(uuid.uuid4()), roster.transcript.id
    anchor = Anchor(owner=owner, child=id, run=1, task=about, by="parent", script=script)
    anchor["spec"] = spec.to_json()
    _save(roster, anchor, limits, call)
    return cast(Workflow, roster.by_id[id])


def save_script(roster: Roster, workflow: Workflow, script: Script) -> None:
    roster.transcript.append_custom(entries.SCRIPT, {"workflow": workflow.id, "script": script})


def save_call(
    roster: Roster, workflow: Workflow, key: str, task: str | None, spec: Spec, limits: Limits
) -> Child:
    """The member for a script's call; or, if the call has one, another run of that."""
    member, reply_id = workflow.calls.get(key), workflow.run.reply_id
    id, number = (member.id, member.run.number + 1) if member else (str(uuid.uuid4()), 1)
    anchor = _anchor(roster, id, number, task, "parent")
    anchor["workflow"], anchor["key"] = workflow.id, key
    if member:
        anchor["spent"] = member.cost
    else:
        anchor["spec"] = spec.to_json()
    _save(roster, anchor, limits, (reply_id, key) if reply_id else ())
    return workflow.calls[key]


def save_next_run(
    roster: Roster,
    subagent: Subagent,
    task: str | None,
    by: Author,
    limits: Limits,
    call: CallKey,
    specs: Mapping[Subagent, Spec] | None = None,
    only: Collection[Child] | None = None,
) -> None:
    """For a batch, each member that has ended without being done gets another run too; or `only`
    some of those.

    `specs` has the new spec of it and of each such member, if any changes.
    """
    anchor = _anchor(roster, subagent.id, subagent.run.number + 1, task, by)
    anchor["spent"] = subagent.cost
    if specs:
        anchor["spec"] = specs[subagent].to_json()
    batch = batch_of(subagent)
    if batch and (isinstance(batch, Workflow) or batch.spec.is_job) and batch.run.unfinished:
        anchor["workflow"] = batch.id  # so it is under that one's cap, and in its one report
    if isinstance(subagent, Batch) and not isinstance(subagent, Workflow):
        left = [member for member in subagent.members if member.status != "done"]
        # A job may still have work to land, and a fix finds out for itself what is left.
        if not left and not subagent.spec.fix and not subagent.spec.is_job:
            label = subagent.label
            raise UsageError(f"Every item of batch {label} is done; resume one by its own id")
        ended = {m for m in left if m.run.settled and (only is None or m in only)}
        _list_retried(anchor, subagent, ended, specs or {})
    _save(roster, anchor, limits, call)


def save_round(
    roster: Roster,
    batch: Batch,
    task: str | None,
    spec: Spec,
    again: Sequence[Child],
    new: Sequence[Item],
) -> None:
    """Give the members `again` a run with `task`, and add a member for each of the `new` items.

    If `task` is None, they go on with their earlier one.
    """
    members = [MemberAnchor(child=m.id, run=m.run.number + 1, spent=m.cost) for m in again]
    members += [MemberAnchor(child=str(uuid.uuid4()), run=1, item=item) for item in new]
    data = entries.Round(
        owner=roster.transcript.id,
        batch=batch.id,
        task=task or _CONTINUE,
        spec=spec.to_json(),
        members=members,
    )
    if task is None:
        data["onlyResumes"] = True
    roster.transcript.append_custom(entries.ROUND, dict(data))


def _anchor(roster: Roster, id: str, number: int, task: str | None, by: Author) -> Anchor:
    """Make a run's anchor. If `task` is None, the child goes on with its earlier one."""
    owner = roster.transcript.id
    if task is None:
        return Anchor(owner=owner, child=id, run=number, task=_CONTINUE, by=by, onlyResumes=True)
    return Anchor(owner=owner, child=id, run=number, task=task, by=by)


def _list_retried(
    anchor: Anchor, batch: Batch, retried: Container[Child], specs: Mapping[Subagent, Spec]
) -> None:
    """Those that never began are only counted, since a large batch is mostly made of them."""
    unbegun: list[int | None] = []
    for member in batch.members:
        number, spec = member.run.number + 1, specs.get(member, member.spec)
        has_own_spec = bool(specs) and spec != specs[batch]
        counted = member in retried and not (member.begun or has_own_spec)
        unbegun.append(number if counted else None)
        if member in retried and not counted:
            listed = MemberAnchor(child=member.id, run=number, spent=member.cost)
            if has_own_spec:
                listed["spec"] = spec.to_json()
            anchor.setdefault("members", []).append(listed)
    for start, end, run in _stretches(unbegun):
        anchor.setdefault("unbegun", []).append({"start": start, "end": end, "run": run})


def _stretches(values: Iterable[T | None]) -> Iterator[tuple[int, int, T]]:
    """The start, end and value of each stretch of equal values, but for the false ones."""
    end = 0
    for value, equal in groupby(values):
        start, end = end, end + sum(1 for _ in equal)
        if value:
            yield start, end, value


def save_follow_up(roster: Roster, child: Child) -> bool:
    """Another run, if messages came while the last one gave its answer."""
    # A follow-up that fails may not have read them, and must not be followed by another.
    due = child.status == "done" or (child.status in ("failed", "limited") and child.run.task)
    if not (child.inbox and due and child.run.on_branch):
        return False
    save_next_run(roster, child, "", child.inbox[-1]["by"], child.run.limits, ())
    return True


def save_note(roster: Roster, subagent: Subagent, text: str, by: Author) -> None:
    """For a child; or in one entry, for each member of a batch that has not ended."""
    note: Json = {"child": subagent.id, "text": text, "by": by}
    if isinstance(subagent, Batch):
        readers = _stretches(not member.run.settled for member in subagent.members)
        note["readers"] = [{"start": start, "end": end} for start, end, _ in readers]
    roster.transcript.append_custom(entries.NOTE, note)


def _save(roster: Roster, anchor: Anchor, limits: Limits, call: CallKey) -> None:
    if call:
        anchor["call"] = list(call)
    if limits:
        anchor["limits"] = limits
    roster.transcript.append_custom(entries.ANCHOR, dict(anchor))
