"""The *steps* that a person can take with a report's items: accept, reject or retry them."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

from subagents.review.model import Item, Section
from subagents.run.request import MergeRequest
from subagents.state.children import Batch, Child, Subagent, Workflow, children_of
from subagents.tool.client import ProgramClient

StepKind: TypeAlias = Literal["accept", "reject", "retry", "check"]


class Step(NamedTuple):
    kind: StepKind
    children: list[str]
    """The children's IDs. A `check` step has none, since it is for the whole job."""
    note: str = ""


def items_for(kind: StepKind, section: Section, items: Sequence[Item]) -> list[Child]:
    """The children among a group's `items` to which a kind of step applies."""
    children = [item.child for item in items if item.child.run.settled]
    if kind == "retry":
        return children
    done = [child for child in children if child.status == "done"]
    if kind == "accept":
        return [child for child in done if child.unmerged]
    if section == "rejected":
        return []
    landed = {item.child for item in items if item.has_landed}
    finished = {child for child in done if child.unmerged or child.merge == "merged"}
    return [child for child in children if child in finished or child in landed]


async def take_step(
    client: ProgramClient, step: Step, subjects: Sequence[str], request: MergeRequest
) -> None:
    """Carry out a step on the job with the IDs `subjects`. Progress goes to `request.tell`."""
    by_id, tell = client.team.roster.by_id, request.tell
    assert tell
    if step.kind == "check":
        for id in subjects:
            await client.team.merger.check_what_is_left(by_id[id], request)
        return
    by_owner: dict[Subagent, list[Child]] = defaultdict(list)
    for id in step.children:
        for child in children_of(by_id[id]):
            by_owner[child.batch or child].append(child)
    for owner, children in by_owner.items():
        if step.kind == "accept":
            await client.merge(owner, request._replace(only=children))
        elif step.kind == "reject":
            tell(await client.reject(owner, children))
        else:
            await _retry(client, owner, children, step.note or None)
            done = sum(child.status == "done" for child in children)
            tell(f"Retried {len(children):,}: {done:,} done. New work waits until you accept it.")


async def _retry(
    client: ProgramClient, owner: Subagent, children: list[Child], note: str | None
) -> None:
    """A batch retries its failures in one run, under its cap. Any other child gets its own run."""
    is_plain_batch = isinstance(owner, Batch) and not isinstance(owner, Workflow)
    if is_plain_batch and all(child.status != "done" for child in children):
        await client.resume(owner, note, children)
        await client.wait(owner)
        return
    for child in children:
        await client.resume(child, note)
    for child in children:
        await client.wait(child)
