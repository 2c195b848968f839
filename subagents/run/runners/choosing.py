"""Whether a runner may do a child's work. It loads nothing of the protocol."""

import sys
from collections.abc import Mapping, Sequence

from coordinator import Model, UsageError
from subagents.run.roles import Role
from subagents.run.service import Owner, Service
from subagents.settings import RunnerSettings, SubagentSettings
from subagents.state.spec import RUNNER, Spec

_OWN_CHOICE = "a runner chooses its own"
_CANNOT_APPLY = {
    "fork": "a runner cannot take over this conversation",
    "model": _OWN_CHOICE,
    "thinking": _OWN_CHOICE,
    "escalate": _OWN_CHOICE,
    "tools": "a runner has its own; readonly does hold",
}


def model_for(name: str) -> Model:
    """The runner keeps its own context, so ours is never compacted."""
    return Model(RUNNER, name, name, "acp", "", context_window=sys.maxsize)


def find_runner(settings: SubagentSettings, name: str) -> RunnerSettings:
    if name not in settings.runners:
        listed = ", ".join(settings.runners)
        cure = f"use one of: {listed}" if listed else "the user can list it in subagents.runners"
        raise UsageError(f"Unknown runner {name!r}; leave it out, or {cure}")
    return settings.runners[name]


def refuse_what_cannot_apply(name: str, asked: Mapping[str, object], role: Role) -> None:
    for field, why in _CANNOT_APPLY.items():
        if asked.get(field):
            raise UsageError(f"{field} cannot apply to runner {name}, as {why}; leave one out")
    if role.tools is not None or role.disallowed:
        raise UsageError(
            f"Role {role.name} limits its tools, which cannot apply to runner {name}; leave one out"
        )


def require_allowed(service: Service, owner: Owner, spec: Spec, caps: Sequence[str]) -> None:
    """Asked at the start, and again before each prompt. `caps` names the cost limits over it."""
    name = spec.runner or ""
    runner = find_runner(service.settings, name)
    if not service.allows_commands(owner):
        raise UsageError(f"Runner {name} runs commands, and children have no bash here")
    if spec.isolation == "cluster":
        raise UsageError(f"Runner {name} works only on this machine; use isolation worktree")
    if not service.host.machine.sandboxed:
        lack = service.host.machine.no_sandbox
        raise UsageError(f"Runner {name} cannot be confined, since this system has {lack}")
    if caps and not runner.flat_rate:
        raise UsageError(
            f"Runner {name} is refused under {caps[0]}, since its spending cannot be bounded. If "
            f"it costs a flat rate, the user can set subagents.runners.{name}.flatRate"
        )


def list_runners(settings: SubagentSettings) -> str:
    """A line to add to the list of roles."""
    if not settings.runners:
        return ""
    lead = "Other agents for the subagent tool's optional `runner` field, if the user asks for one"
    return f"\n{lead}: {', '.join(settings.runners)}"
