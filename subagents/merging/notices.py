"""What a child is told about its copy, and what its report says of that copy."""

from collections.abc import Sequence
from pathlib import Path

from coordinator.text import one_line
from coordinator.vcs.store import is_moved_aside

MOST_LISTED = 20
INSTALLED = "it installed packages in its private copy, which no merge brings"
DISCARDED = "[System notice] Your earlier changes were discarded, and your copy has none of them."


def listed(names: Sequence[str]) -> str:
    """A child chooses these names, so they must not pass for a line or a tag of ours."""
    shown = [one_line(name).replace("<", "&lt;") for name in names[:MOST_LISTED]]
    return ", ".join(shown) + (
        f" and {len(names) - MOST_LISTED:,} more" if names[MOST_LISTED:] else ""
    )


def caught_up(conflicts: Sequence[str], project: str) -> str:
    notice = (
        "[System notice] Your copy now also has the changes made to the project since you began. "
        f"`git diff {project[:12]}` compares your files with the project as it is now; "
        "it shows untracked files as deleted, or not at all."
    )
    if not conflicts:
        return notice
    return (
        f"{notice} Resolve the conflicts in: {listed(conflicts)}. The side marked `subagent` is "
        "yours, and `parent` is the project now, with any work that others have merged. Keep the "
        "intent of both sides, and remove the markers. Where there are none (a binary file, or one "
        f"that a side deleted or moved), compare the two.{explain_moved_aside(conflicts)}"
    )


def explain_moved_aside(conflicts: Sequence[str]) -> str:
    moved_aside = [path for path in conflicts if is_moved_aside(path)]
    if not moved_aside:
        return ""
    return (
        " Where one side has a file and the other a folder of the same name, the file was renamed "
        f"with a ~. Give it a proper name, or delete it: {listed(moved_aside)}."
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


def not_kept(paths: Sequence[str]) -> str:
    return (
        f"dropped {listed(paths)}, which git ignores, since the limit for such files is reached; "
        "`subagents prune` shows how to make room"
    )


def kept(folder: Path, paths: Sequence[str]) -> str:
    first, *others = paths
    beside = f", and under the same folder {listed(others)}" if others else ""
    return f"no merge brings files that git ignores; kept {folder}/{listed([first])}{beside}"
