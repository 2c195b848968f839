"""Refuses the items of a job on a branch that its children would not find in their copies."""

import os
from collections.abc import Sequence
from pathlib import Path

from coordinator import UsageError
from coordinator.generated import is_generated
from coordinator.text import one_line
from coordinator.vcs.paths import with_parents
from subagents.items.templates import Item, fill, names_in
from subagents.merging.repository import Repository


async def require_committed(
    repository: Repository, branch: str, folder: Path, task: str, items: Sequence[Item]
) -> None:
    """Refuse an item that names a file or folder of the user's which the branch will not have.

    Of a record, the fields that the task names are looked at. A new branch starts from HEAD.
    """
    commit = await repository.tip_of(branch) or await repository.head()
    if not commit or not items:  # without a commit the start itself is refused
        return
    committed = {".", *with_parents(await repository.committed(commit))}
    names = dict.fromkeys(["item", *names_in(task)])
    texts = dict.fromkeys(fill(f"{{{name}}}", item) for item in items for name in names)
    missing = []
    for text in texts:
        path = Path(os.path.normpath(folder / text))
        if not os.path.lexists(path) or is_generated(path):
            continue
        path = path.parent.resolve() / path.name
        inside = path.is_relative_to(repository.top)
        if inside and str(path.relative_to(repository.top)) not in committed:
            missing.append(text)
    if missing:
        raise UsageError(
            f"Not committed: {one_line(', '.join(missing), 300)}. Work for a branch starts from a "
            "commit, so no child would see that. Commit it, or use --merge."
        )
