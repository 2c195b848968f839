"""Which check a child gets, and the isolation that follows from it."""

from collections.abc import Sequence
from dataclasses import replace

from coordinator import UsageError
from subagents.checks.quoting import command_for
from subagents.items.templates import Item, names_in, require_fields
from subagents.run.service import Owner, Service
from subagents.state.spec import Spec

_WRITING = ("write", "edit", "bash")


def may_write(spec: Spec) -> bool:
    return not spec.readonly and any(name in _WRITING for name in spec.tools)


def choose_check(
    spec: Spec, asked: str | None, items: Sequence[Item] | None, service: Service
) -> Spec:
    """The spec with its check. `asked` is the caller's or the role's; it beats the settings."""
    check = asked or (service.settings.check if may_write(spec) else None)
    if not check:
        return spec
    if not items and "item" in names_in(check):
        if asked:
            raise UsageError(
                "The check has {item}, which only a batch fills in; replace it with the actual "
                "value"
            )
        service.warn_once("subagents.check has {item}, so it holds only for batches")
        return spec
    if "\0" in check:
        raise UsageError("A check cannot hold a NUL character")
    if items:
        require_fields(check, items)
        command_for(check, items[0])  # refuses a place where an item cannot stay text
    return replace(spec, check=check)


def needs_copy_for_checks(spec: Spec, service: Service, owner: Owner, *, batch: bool) -> bool:
    """Whether the child gets a private copy that was not asked for."""
    wanted = spec.protect or (batch and spec.check and not spec.stays_in_folder)
    if spec.isolation or not wanted or not may_write(spec):
        return False
    try:
        service.workspaces.check(owner.session, "worktree")
    except UsageError as error:
        if spec.protect:
            raise UsageError(f"protect needs a private copy to compare. {error}") from error
        return False
    return True
