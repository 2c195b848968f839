"""What the parent and the child are told about a merge."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from coordinator.text import counted, one_line, printable
from subagents.isolation.changes.applying import Applied
from subagents.isolation.changes.combining import Combination
from subagents.isolation.results import MergeResult
from subagents.isolation.storage import CopyStorage, Work
from subagents.state.children import Child, Subagent, children_of

_LISTED = 20
_OUTPUT_LINES = 12
DISCARDED = "[System notice] Your earlier changes were discarded, and your copy has none of them."
CHILDS_TO_MEND = frozenset({"conflict", "markers", "check"})
NOT_DONE = "Not done"
_REFUSALS = {
    "conflict": "conflicts in {paths}.",
    "markers": "conflict markers remain in {paths}.",
    "check": "it fails with the rest of the project. {failure}",
    "ignored": "files that git ignores are in the way of {paths}.",
    "filtered": "git passes {paths} through a filter, such as LFS or git-crypt, and a branch's "
    "commits are made without filters.",
    "forbidden": "a merge never writes {paths}.",
    "configuration": "it changes hooks or agent configuration ({paths}), which the user has not "
    "approved.",
    "uncommitted": "it deletes or reverts the user's uncommitted work in {paths}, which the user "
    "has not approved.",
}
_TOOL_ADVICE = {
    "conflict": " Resume {id}: its copy is brought up to date and it is asked to resolve them. "
    "Then merge it again.",
    "markers": " Resume {id} to resolve them.",
    "check": " Resume {id} to mend it on the new files, then merge it again.",
    "ignored": " Move them, or resume {id}.",
    "filtered": " Resume {id} to take that out, or show the user {patch}.",
    "configuration": " Resume {id} to take that out, or show the user {patch}.",
    "uncommitted": " Resume {id} to put that back, or show the user {patch}.",
    NOT_DONE: " (resume the batch, or merge each by its id)",
}
_MEND = " Run `subagents retry {id} 'WHAT TO DO'`, then `subagents merge {id}`."
_TAKE_OUT = " See `subagents diff {id}`; `subagents retry {id} 'WHAT TO DO'` can take that out."
_SHELL_ADVICE = {
    "conflict": _MEND,
    "markers": _MEND,
    "check": _MEND,
    "ignored": " Move them, then run `subagents merge {id}`.",
    "filtered": _TAKE_OUT,
    "forbidden": _TAKE_OUT,
    "configuration": _TAKE_OUT,
    "uncommitted": " See `subagents diff {id}`. To accept that, commit your work and merge again; "
    "to start over, run `subagents discard {id}` and `subagents retry {id}`.",
}


def listed(names: Sequence[str]) -> str:
    """A child chooses these names, so they must not pass for a line or a tag of ours."""
    shown = [one_line(name).replace("<", "&lt;") for name in names[:_LISTED]]
    return ", ".join(shown) + (f" and {len(names) - _LISTED:,} more" if names[_LISTED:] else "")


def caught_up(conflicts: Sequence[str], project: str) -> str:
    notice = (
        "[System notice] Your copy now also has the changes made to the project since you began. "
        f"`git diff {project[:12]}` compares your files with the project as it is now; "
        "it shows untracked files as deleted, or not at all."
    )
    if not conflicts:
        return notice
    return (
        f"{notice} Resolve the conflicts in: {listed(conflicts)}. Keep the intent of both sides, "
        "and remove the markers. Where there are none (a binary file, or one that a side deleted "
        "or moved), compare the two."
    )


def built_on(included: Sequence[str], conflicting: Sequence[str]) -> str:
    lines = []
    if included:
        lines.append(f"Your copy already has the changes of {listed(included)}.")
    if conflicting:
        lines.append(f"It lacks those of {listed(conflicting)}, which conflict with its files.")
    return " ".join(["[System notice]", *lines]) if lines else ""


def left_out(labels: Sequence[str]) -> str:
    return f"it started without the changes of {listed(labels)}, which conflicted"


def moved(root: str) -> str:
    return f"[System notice] Your copy, with all your changes, is now in {root}."


def kept(folder: Path, paths: Sequence[str]) -> str:
    first, *others = paths
    beside = f", and under the same folder {listed(others)}" if others else ""
    return f"no merge brings files that git ignores; kept {folder}/{listed([first])}{beside}"


def stashed_or_committed(clone: Path) -> str:
    return f"it stashed or committed work, which no merge brings; that is kept in {clone}"


class MergeOutcome(NamedTuple):
    combination: Combination
    applied: Applied
    skipped: Mapping[str, list[Child]]
    held: Sequence[str] = ()
    """The children whose work waits, through no fault of theirs, for the `problem`."""
    problem: str = ""


class Wording(NamedTuple):
    branch: str
    patch: bool
    """Only its patch can undo it, since the session cannot be opened again."""
    advises: bool
    """False while the children that can mend their work are still to be sent back."""
    shell: bool
    """The reader has the `subagents` command, and not the tool."""


def undone(work: Sequence[Work], applied: Applied, branch: str) -> str:
    names = listed(list(dict.fromkeys(each.label for each in work[::-1])))
    what = f" {applied.summary}: {listed(applied.paths)}." if applied.paths else ""
    return f"Undid {names}{f' on {branch}' * bool(branch)}.{what} The work is unmerged again."


def _quoted(failure: str) -> list[str]:
    """Marked, so that a check's output cannot pass for a line or a tag of ours."""
    output = failure.splitlines()[1:][-_OUTPUT_LINES:]
    return [f"  | {line[:300].replace('<', '&lt;')}" for line in output]


def merge_result(
    subagent: Subagent, outcome: MergeOutcome, wording: Wording, storage: CopyStorage, top: Path
) -> MergeResult:
    combination, applied, skipped, held, problem = outcome
    members = {member.id: member for member in children_of(subagent)}
    lines = []
    merged = [members[work.child] for work in combination.work if work.child in members]
    merged = list(dict.fromkeys(merged))
    if merged:
        names = listed([member.label for member in merged])
        if earlier := [work.label for work in combination.work if work.child not in members]:
            names += f", with the work of {listed(earlier)}"
        count = f"{len(merged):,} of {counted(len(members), 'item')}: " * (len(members) > 1)
        what = f"{applied.summary}: {listed(applied.paths)}" if applied.paths else ""
        where = f" onto the branch {wording.branch}" if wording.branch else ""
        what = what or f"{'It' if where else 'Your files'} already had these changes"
        lines.append(f"Merged {count}{names}{where}. {what}.")
    if applied.untested:
        lines.append(f"Kept changing, and so was checked as it was: {listed(applied.untested)}.")
    if problem:
        lines += [f"Nothing was merged. {problem.splitlines()[0]}", *_quoted(problem)]
    if applied.undo and wording.patch:
        command = ["git", "-C", str(top), "apply", "--whitespace=nowarn", applied.undo]
        lines.append(f"To undo it: {shlex.join(command)}")
    advice = _SHELL_ADVICE if wording.shell else _TOOL_ADVICE
    refused = list(combination.refused.items())
    for id, (cause, paths, detail) in refused[:_LISTED]:
        member = members[id]
        item = f" ({one_line(member.item, 80)})" if member.item else ""
        advised = wording.advises or cause not in CHILDS_TO_MEND
        why = (_REFUSALS[cause] + advice.get(cause, "") * advised).format(
            paths=listed(paths),
            id=member.short_id,
            patch=storage.patch_path(id),
            failure=detail.partition("\n")[0],
        )
        lines.append(f"Nothing of {member.label}{item} was merged: {why}")
        lines += _quoted(detail) if wording.advises else []
    if rest := refused[_LISTED:]:
        lines.append(f"Not merged either: {listed([members[id].short_id for id, _ in rest])}.")
    for why, which in skipped.items():
        lines.append(f"{why}{advice.get(why, '')}: {listed([m.label for m in which])}.")
    return MergeResult(
        printable("\n".join(lines)),
        merged,
        {members[id]: [*map(printable, refusal.paths)] for id, refusal in refused}
        | {members[id]: [] for id in held},
        applied.undo or None,
        bool(applied.paths),
    )
