"""Chooses a child's tools: those its role and caller name, except any that escape its limits."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from fnmatch import fnmatchcase

from coordinator import Tool, UsageError
from coordinator.resources.selection import is_builtin
from subagents.run.roles import Role, tool_name
from subagents.run.service import TOOL, Owner
from subagents.state.entries import ASK, GIVE_UP
from subagents.state.spec import Spec

_LONGEST_NAME, _KEPT_OF_NAME = 64, 55


def permitted(tool: Tool, spec: Spec, owner: Owner) -> bool:
    """Only built-in tools act in the child's workspace; any other acts on the user's own files.

    Each run asks again, since an extension may by then have replaced a tool of that name.
    """
    if tool.readonly or tool.name in (TOOL, ASK, "report_progress"):
        return True
    if spec.readonly:
        return tool.name == "bash" and is_builtin(tool)  # the sandbox keeps it from writing
    isolated = spec.isolation or owner.in_copy
    return not isolated or is_builtin(tool) or tool.name in (spec.named_tools or ())


def choose_tools(
    spec: Spec, role: Role, pool: Mapping[str, Tool], owner: Owner, warn: Callable[[str], None]
) -> Spec:
    """The spec, with `tools` and `named_tools` chosen from the role and its `asked_tools`."""
    names = list(pool) if role.tools is None else _matching(pool, role.tools)
    denied = _matching(names, role.disallowed or ())
    names = [name for name in names if name not in denied]
    _check_spelling(role, pool, names)
    if asked := spec.asked_tools:
        wanted = {name if name in pool else tool_name(name) for name in asked}
        if unknown := ", ".join(sorted(wanted - {*names, "report_progress", ASK, GIVE_UP})):
            raise UsageError(f"A child cannot have {unknown}; it can have: {', '.join(names)}")
        names = [name for name in names if name in wanted]
    named = None
    if asked or role.tools is not None:
        named = tuple(name for name in names if not is_builtin(pool[name]))
    spec = replace(spec, named_tools=named)
    spec = replace(spec, tools=tuple(name for name in names if permitted(pool[name], spec, owner)))

    left_out = [*role.left_out]
    if missing := missing_tools(role, pool):
        left_out.append(f"{', '.join(missing)} (children have no such tool here)")
    if role.tools and (writing := [name for name in names if name not in spec.tools]):
        left_out.append(f"{', '.join(writing)} (it is read-only)")
    if left_out:
        warn(f"Role {role.name} cannot use {'; '.join(left_out)}")
    if pool and not spec.tools and (names if asked else role.tools or role.narrowed):
        who = f"Role {role.name}" if role.name else "The child"
        why = "; ".join(left_out) or f"{', '.join(names or denied)} (not allowed to it)"
        raise UsageError(f"{who} would have no tool, as it cannot use {why}")
    return spec


def missing_tools(role: Role, pool: Mapping[str, Tool]) -> list[str]:
    return [name for name in role.tools or () if not _matching(pool, [name])]


def _matching(names: Iterable[str], patterns: Iterable[str]) -> list[str]:
    """`mcp__server` stands for all of that server's tools."""
    globs = [_plain(p + "__*" if re.fullmatch("mcp__(?!.*__).*", p) else p) for p in patterns]
    # A server's tool with too long a name is offered under its start and a digest.
    globs += [f"{glob[:_KEPT_OF_NAME]}_????????" for glob in globs if len(glob) > _LONGEST_NAME]
    return [name for name in names if any(fnmatchcase(_plain(name), glob) for glob in globs)]


def _plain(name: str) -> str:
    """Programs differ in what they make of the dots and dashes in a server's name."""
    return re.sub(r"[^\w*?\[\]]", "_", name.lower())


def _check_spelling(role: Role, pool: Mapping[str, Tool], kept: list[str]) -> None:
    for name in role.disallowed or ():
        if "__" not in name and not _matching(pool, [name]):
            from difflib import get_close_matches

            if close := get_close_matches(name, kept, n=1, cutoff=0.75):
                raise UsageError(
                    f"Role {role.name} disallows {name}, which is no tool. If that means "
                    f"{close[0]}, the user must correct its file"
                )
