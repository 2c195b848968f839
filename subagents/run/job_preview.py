"""Says what a job would do, before anything is spent."""

from collections.abc import Sequence
from textwrap import indent

from coordinator.text import counted, one_line
from coordinator.transcript.usage import format_dollars
from subagents.items.templates import Item, item_text, task_for
from subagents.state.spec import Spec

_LISTED_ITEMS = 20
_SHOWN_TASKS = 2


def describe_job(
    spec: Spec, items: Sequence[Item], baseline: Sequence[str], cap: float | None, *, lands: bool
) -> list[str]:
    """Lines with the items, the checks, the target and the cap."""
    names = [one_line(item_text(item), 80) for item in items[:_LISTED_ITEMS]]
    if len(items) > _LISTED_ITEMS:
        names.append(f"and {len(items) - _LISTED_ITEMS:,} more")
    lines = [f"{counted(len(items), 'item')}: {', '.join(names)}"]
    lines.append(
        f"Runner: {spec.runner}" if spec.runner else f"Model: {spec.provider}/{spec.model}"
    )
    if spec.check:
        lines.append(f"Check: {one_line(spec.check, 500)}")
    lines += [f"Baseline: {line}" for line in baseline]
    if spec.branch:
        lines.append(f"Work lands on the branch {spec.branch}.")
    elif lands:
        lines.append("Work goes into your files when the job ends.")
    elif spec.isolation:
        lines.append("Work stays in private copies until you merge it.")
    elif not spec.readonly:
        lines.append("Children work in your folder.")
    lines.append(f"Cap: {format_dollars(cap)}" if cap else "Cap: none")
    return lines


def first_tasks(task: str, items: Sequence[Item], extra: dict[str, str]) -> list[str]:
    """Lines with the first items' tasks. `extra` has what follows the task, by item."""
    lines = []
    for item in items[:_SHOWN_TASKS]:
        name = item_text(item)
        text = f"{task_for(task, item)}\n\n{extra.get(name, '')}".strip()
        lines += [f"The task for {one_line(name, 80)}:", *indent(text, "    ").splitlines()]
    return lines
