"""The state shared by all children of one host, and the state shared by those of one session."""

import os
import sys
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, TypeAlias

import anyio

from coordinator import AgentSession, Budget, Host, Tool, Transcript, UsageError
from coordinator.resources.selection import is_builtin
from coordinator.text import counted
from subagents.checks.slots import CheckSlots
from subagents.isolation.workspaces import Workspaces
from subagents.run.consent import Consents
from subagents.run.item_order import ItemOrder
from subagents.run.roles import load_roles, usable
from subagents.settings import SubagentSettings
from subagents.state.children import Batch, RunResult, Workflow
from subagents.state.spec import RUNNER, IsolationKind, Spec

if TYPE_CHECKING:
    from coordinator.schemas.answers import AnswerParser

TOOL = "subagent"
RunScript: TypeAlias = Callable[
    [AgentSession, Workflow, Transcript, Budget], Awaitable[RunResult | None]
]
"""Does a workflow's work, given its own file. None leaves it interrupted."""
RunItems: TypeAlias = Callable[[ItemOrder], Awaitable[None]]
RunJob: TypeAlias = Callable[[AgentSession, Batch, RunItems], Awaitable[RunResult | None]]
"""Lands a batch's work while `RunItems` runs its items. None leaves it interrupted."""


@dataclass(frozen=True, slots=True)
class Owner:
    """A session that may start children."""

    session: AgentSession
    depth: int = 1
    """Of its children."""
    spec: Spec | None = None
    """Its own, if it is a child itself."""

    @property
    def readonly(self) -> bool:
        return self.session.planning or bool(self.spec and self.spec.readonly)

    @property
    def in_copy(self) -> bool:
        session = self.session
        # An overlay has the path of the user's own folder.
        elsewhere = not session.in_place or session.workspace.root != session.top.workspace.root
        return self.spec is not None and elsewhere


class Service:
    def __init__(self, host: Host, run_script: RunScript, run_job: RunJob) -> None:
        self.host = host
        self.run_script = run_script
        self.run_job = run_job
        self.settings = host.settings_files.read(SubagentSettings, "subagents")
        self.roles = load_roles(host)
        self.slots = anyio.Semaphore(self.settings.max_active, fast_acquire=True)
        self.runner_slots = anyio.Semaphore(self.settings.max_runners, fast_acquire=True)
        self.started_runners: set[str] = set()
        """Those that have opened a session, so that a failed start is not their set-up's fault."""
        self.workspaces = Workspaces(host, self.settings)
        self._check_slots = CheckSlots(self.settings.max_checks or _count_cores())
        self.consents = Consents(host)
        self._warned: set[str] = set()

    def set_max_active(self, count: int) -> None:
        """Only before any child has started."""
        self.settings.max_active = count
        self.slots = anyio.Semaphore(count, fast_acquire=True)

    async def reload(self) -> str:
        self.roles = load_roles(self.host)
        return counted(len(usable(self.roles)), "role")

    @cached_property
    def report_parser(self) -> "AnswerParser":
        from coordinator.schemas.answers import AnswerParser

        return AnswerParser(self.host)

    def tools_for_children(self, owner: Owner) -> dict[str, Tool]:
        chosen = self.settings.tools
        tools = dict(owner.session.tools if chosen is None else self.host.tools(chosen))
        delegate = tools.pop(TOOL, None) or owner.session.tools.get(TOOL)
        if delegate and owner.depth < self.settings.max_depth:
            tools[TOOL] = delegate
        return tools

    def core_for(
        self, isolation: IsolationKind | None, *, alone: bool = False
    ) -> AbstractAsyncContextManager[object]:
        """To hold while a check runs. A cluster's workers share out their own cores."""
        if isolation == "cluster" and not alone:
            return nullcontext()
        return self._check_slots.take(alone=alone)

    def require_key(self, spec: Spec) -> None:
        if spec.provider != RUNNER:
            models = self.host.models
            models.require_key(models.get(spec.provider, spec.model))

    def allows_commands(self, owner: Owner) -> bool:
        bash = self.tools_for_children(owner).get("bash")
        return bash is not None and is_builtin(bash)

    def check_can_run(self, owner: Owner, spec: Spec) -> None:
        """Refuse now what would stop the run later, so that it does not wait in the queue first."""
        self.require_key(spec)
        if owner.readonly and not spec.readonly:
            raise UsageError("Its parent is read-only now; resume it with readonly")

    def warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            self.host.warn(message)


def _count_cores() -> int:
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
