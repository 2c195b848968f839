"""Which fields each action honours. Any other is refused, since it may have been a restriction."""

from collections.abc import Collection

from coordinator import UsageError
from coordinator.text import one_line
from subagents.options import FOR_MERGE, FOR_RETRY, FOR_WORKFLOW, OPTIONS

NEW = "new"
"""As a workflow's `id`: start it even if it repeats the calls of another."""
FIELDS: dict[str, tuple[str, ...]] = {
    "start": ("task", "items", *OPTIONS),
    "status": ("id",),
    "wait": ("id", "timeout"),
    "resume": ("id", "task", *FOR_RETRY),
    "stop": ("id",),
    "message": ("id", "task"),
    "merge": ("id", *FOR_MERGE),
    "diff": ("id",),
    "discard": ("id",),
    "undo": ("id",),
    "workflow": ("script", "args", "id", *FOR_WORKFLOW),
    "job": ("args", "items"),
}
# A model that fills in every field has no way to leave `wait` out.
_ALWAYS = ("action", "wait")
_OTHER_NAMES = {
    **dict.fromkeys(("role", "subagenttype", "agenttype", "type"), "agent"),
    **dict.fromkeys(("prompt", "message", "text", "instructions"), "task"),
    **dict.fromkeys(("description", "label"), "name"),
    **dict.fromkeys(("background", "runinbackground"), "wait"),
    **dict.fromkeys(("allowedtools", "disallowedtools"), "tools"),
    "permissionmode": "readonly",
    "worktree": "isolation",
    "effort": "thinking",
    **dict.fromkeys(("verify", "test", "testcommand"), "check"),
    "budget": "max_cost",
    **dict.fromkeys(("code", "source", "workflow"), "script"),
}


def check_fields(action: str, given: Collection[str]) -> None:
    resumes = action == "start" and "id" in given
    takes = FIELDS["resume" if resumes else action]
    if wrong := [name for name in given if name not in (*takes, *_ALWAYS)]:
        who = "start with an id resumes that child, and" if resumes else action
        problems = " ".join(map(_problem, wrong[:5]))
        cure = " To start a new child, leave id out." if resumes else ""
        raise UsageError(f"Nothing was done. {problems} {who} takes: {', '.join(takes)}.{cure}")


def _problem(name: str) -> str:
    from difflib import get_close_matches

    if actions := [action for action, fields in FIELDS.items() if name in fields]:
        return f"{name} is only for {', '.join(actions)}: leave it out, or change the action."
    known = {field.replace("_", ""): field for fields in FIELDS.values() for field in fields}
    known |= _OTHER_NAMES
    close = get_close_matches(name[:80].replace("_", "").lower(), known, n=1, cutoff=0.75)
    cure = f"use {known[close[0]]}" if close else "leave it out"
    return f"There is no field {one_line(name, 80)}: {cure}."
