"""What the parent or the user is told about a merge, and a child about being sent back."""

from collections.abc import Collection, Mapping, Sequence
from typing import Literal, NamedTuple, TypeAlias

from coordinator.text import counted, one_line, printable
from subagents.merging.combining import MergeRefusal
from subagents.merging.entries import Work, authors_of
from subagents.merging.notices import MOST_LISTED, explain_moved_aside, listed
from subagents.merging.results import MergeResult
from subagents.merging.storage import CopyStorage
from subagents.merging.targets import Applied, UndoneWork
from subagents.state.children import Child

Skipped: TypeAlias = Literal[
    "not_done", "merged", "discarded", "rejected", "only_ignored", "unchanged"
]
"""Why a merge had nothing to bring of a child."""

CHILD_CAN_FIX = frozenset({"conflict", "markers", "check", "newly_held"})
_OUTPUT_LINES = 12
_MOST_IN_SHELL = 3
"""In a shell, more items than this are only counted, so that a job ends in one screen."""
_AGAIN = "then give your complete report on the whole task again."
_SKIPPED: dict[Skipped, str] = {
    "not_done": "Not done",
    "merged": "Already merged",
    "discarded": "Discarded earlier",
    "rejected": "Rejected earlier, and left out until a merge names it",
    "only_ignored": "Only ignored files, which are kept in {kept}",
    "unchanged": "No changes to merge",
}
_REFUSALS = {
    "conflict": "conflicts in {paths}.",
    "markers": "conflict markers remain in {paths}.",
    "check": "it fails with the rest of the project. {failure}",
    "no_verdict": "its check fails or cannot run, whatever it is merged with. {failure}",
    "ignored": "files that git ignores are in the way of {paths}.",
    "filtered": "git passes {paths} through a filter, such as LFS or git-crypt, and a branch's "
    "commits are made without filters.",
    "unseen": "it writes {paths} in a submodule, or over files that this partial clone has not "
    "fetched, and a branch cannot take that.",
    "secret": "it adds one of the user's secrets to {paths}.",
    "held": "it is held, since it {failure}.",
    "newly_held": "it is held, since it {failure}.",
    "on_held": "it builds on the work of {failure}, which is held.",
    "on_rejected": "it builds on the work of {failure}, which was rejected.",
    "forbidden": "a merge never writes {paths}.",
    "configuration": "it changes hooks, agent configuration or a denied path ({paths}), which the "
    "user has not approved.",
    "uncommitted": "it deletes or reverts the user's uncommitted work in {paths}, which the user "
    "has not approved.",
}
_TOOL_ACCEPT = " If its diff is right for the task, merge {id} by that ID to accept it."
_TOOL_ADVICE = {
    "held": _TOOL_ACCEPT,
    "newly_held": _TOOL_ACCEPT,
    "secret": " Resume {id} to take that out.",
    "conflict": " Resume {id}: its copy is brought up to date and it is asked to resolve them. "
    "Then merge it again.",
    "markers": " Resume {id} to resolve them.",
    "check": " Resume {id} to mend it on the new files, then merge it again.",
    "no_verdict": " Fix that, or resume {id} with another check. Then merge it again.",
    "ignored": " Move them, or resume {id}.",
    "unseen": " Resume {id} to take that out, or show the user {patch}.",
    "filtered": " Resume {id} to take that out, or show the user {patch}.",
    "configuration": " Resume {id} to take that out, or show the user {patch}.",
    "uncommitted": " Resume {id} to put that back, or show the user {patch}.",
    "not_done": " (resume the batch, or merge each by its id)",
}
_MEND = " Run `subagents retry {id} 'WHAT TO DO'`, then `subagents merge {id}`."
_TAKE_OUT = " See `subagents diff {id}`; `subagents retry {id} 'WHAT TO DO'` can take that out."
_ACCEPT = " See `subagents diff {id}`; `subagents merge {id}` accepts it."
_SHELL_ADVICE = {
    "held": _ACCEPT,
    "newly_held": _ACCEPT,
    "secret": _TAKE_OUT,
    "conflict": _MEND,
    "markers": _MEND,
    "check": _MEND,
    "no_verdict": " Fix that, then run `subagents merge {id}`.",
    "ignored": " Move them, then run `subagents merge {id}`.",
    "unseen": _TAKE_OUT,
    "filtered": _TAKE_OUT,
    "forbidden": _TAKE_OUT,
    "configuration": _TAKE_OUT,
    "uncommitted": " See `subagents diff {id}`. To accept that, commit your work and merge again; "
    "to start over, run `subagents discard {id}` and `subagents retry {id}`.",
}


class MergeOutcome(NamedTuple):
    """What became of one group."""

    works: list[Work]
    """What has landed."""
    applied: Applied
    refused: dict[str, MergeRefusal]
    """By each child's ID."""
    waiting: Sequence[str] = ()
    """The children whose work did not land because of the `problem`, which is not their fault."""
    problem: str = ""


class Wording(NamedTuple):
    branch: str
    going_back: Collection[str]
    """The children that are sent back to fix their work, so that the reader need do nothing."""
    shell: bool
    """The reader has the `subagents` command, and not the tool."""


def task_after(refusal: MergeRefusal) -> str:
    """The task of a child that is sent back."""
    if refusal.cause == "check":
        return (
            "Your changes were not merged: together with the project as it is now, they fail. "
            f"{refusal.detail}\n\nYour copy now has your changes and the project's. Run the "
            "command that failed above, as well as any check below. Make it pass by fixing your "
            "change, never by weakening or skipping a test. Keep the others' changes, "
            f"{_AGAIN}"
        )
    if refusal.cause == "markers":
        return (
            f"Your changes were not merged, since conflicts remain in: {listed(refusal.paths)}. "
            "Keep the intent of both sides, and remove the lines with <<<<<<<, ======= and "
            f">>>>>>>.{explain_moved_aside(refusal.paths)} Look at the result, {_AGAIN}"
        )
    return (
        f"Your changes to these files could not be merged: {listed(refusal.paths)}. "
        f"Resolve any conflicts in them, {_AGAIN}"
    )


def undone(result: UndoneWork, branch: str) -> str:
    names = listed(list(dict.fromkeys(work.label for work in reversed(result.works))))
    where = f" on {branch}" if branch else ""
    applied = result.applied
    what = f" {applied.summary}: {listed(applied.paths)}." if applied.paths else ""
    return f"Undid {names}{where}.{what} The work is unmerged again."


def merge_result(
    children: Sequence[Child], outcome: MergeOutcome, wording: Wording, storage: CopyStorage
) -> MergeResult:
    members = {member.id: member for member in children}
    landed = authors_of(outcome.works)
    merged = [members[id] for id in landed if id in members]
    applied, advice = outcome.applied, _SHELL_ADVICE if wording.shell else _TOOL_ADVICE

    lines = [_merged_line(merged, members, outcome, wording)] if merged else []
    if outcome.problem:
        lines.append(f"Nothing was merged. {outcome.problem.splitlines()[0]}")
        lines += _quoted(outcome.problem)
    refused = [(members[id], refusal) for id, refusal in outcome.refused.items()]
    for member, refusal in refused[:MOST_LISTED]:
        advised = member.id not in wording.going_back
        lines.append(_refused_line(member, refusal, advice if advised else {}, storage))
        if advised:
            lines += _quoted(refusal.detail)
    if len(refused) > MOST_LISTED:
        others = [member.short_id for member, _ in refused[MOST_LISTED:]]
        lines.append(f"Not merged either: {listed(others)}.")

    paths_at_fault = {member: [*map(printable, refusal.paths)] for member, refusal in refused}
    paths_at_fault |= {members[id]: [] for id in outcome.waiting}
    text = printable("\n".join(lines))
    return MergeResult(text, merged, paths_at_fault, applied.undo or None, bool(applied.paths))


def skipped_line(
    reason: Skipped, children: list[Child], storage: CopyStorage, *, shell: bool
) -> str:
    kept = storage.kept_folder(children[0].id)
    why = _SKIPPED[reason].format(kept=kept if len(children) == 1 else kept.parent)
    advice = "" if shell else _TOOL_ADVICE.get(reason, "")
    if shell and len(children) > _MOST_IN_SHELL:
        return f"{why}: {counted(len(children), 'item')}."
    return f"{why}{advice}: {listed([child.label for child in children])}."


def _merged_line(
    merged: list[Child], members: Mapping[str, Child], outcome: MergeOutcome, wording: Wording
) -> str:
    names = listed([member.label for member in merged])
    branch, paths = wording.branch, outcome.applied.paths
    share = f"{len(merged):,} of {counted(len(members), 'item')}"
    onto = f" onto the branch {branch}" if branch else ""
    too_many_to_list = wording.shell and len(merged) > _MOST_IN_SHELL
    if too_many_to_list:
        names = share + onto
    elif len(members) > 1:
        names = f"{share}{onto}: {names}"
    else:
        names += onto
    earlier = [work.label for work in outcome.works if work.child not in members]
    if earlier:
        names += f", with the work of {listed(earlier)}"
    if too_many_to_list and paths:
        return f"Merged {names}. {outcome.applied.summary}."
    if paths:
        return f"Merged {names}. {outcome.applied.summary}: {listed(paths)}."
    return f"Merged {names}. {'It' if branch else 'Your files'} already had these changes."


def _refused_line(
    member: Child, refusal: MergeRefusal, advice: Mapping[str, str], storage: CopyStorage
) -> str:
    item = f" ({one_line(member.item, 80)})" if member.item else ""
    why = (_REFUSALS[refusal.cause] + advice.get(refusal.cause, "")).format(
        paths=listed(refusal.paths),
        id=member.short_id,
        patch=storage.patch_path(member.id),
        failure=refusal.detail.partition("\n")[0],
    )
    return f"Nothing of {member.label}{item} was merged: {why}"


def _quoted(failure: str) -> list[str]:
    """The end of a check's output, marked so that it cannot pass for a line or a tag of ours."""
    output = failure.splitlines()[1:][-_OUTPUT_LINES:]
    return [f"  | {line[:300].replace('<', '&lt;')}" for line in output]
