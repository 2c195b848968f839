"""Where a child's tools act: its owner's folder, or a private copy that is merged later."""

from collections.abc import Awaitable, Callable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from coordinator import AgentSession, Budget, Host, Transcript, UsageError, Workspace
from subagents.merging.ledger import Ledger, Ledgers
from subagents.merging.restoring import receipts_for_restore
from subagents.settings import SubagentSettings
from subagents.state.children import Child, Evidence, Subagent, children_of, is_isolated
from subagents.state.spec import IsolationKind

if TYPE_CHECKING:  # loaded only once a child is isolated
    from subagents.copies.ways import Copy
    from subagents.isolation.lifecycle import Copies
    from subagents.isolation.projects import Projects

_CENT = 0.01


class Workspaces:
    """Opens workspaces for all the children of one host.

    `locate` is called with the place of a child's copy whenever that changes.
    """

    def __init__(self, host: Host, settings: SubagentSettings) -> None:
        self.ledgers = Ledgers(host.home)
        host.checkpoints.on_restore.append(partial(receipts_for_restore, self.ledgers))
        self._host = host
        self._settings = settings
        self._private: dict[Workspace, Callable[[], Awaitable[Copy]]] = {}
        """The workspaces that lie in a copy."""
        self._own: set[str] = set()
        """The running children that have a copy of their own."""

    @cached_property
    def _projects(self) -> "Projects":
        from subagents.isolation.projects import Projects

        return Projects(self._host, self._settings)

    def check(self, owner: AgentSession, kind: IsolationKind) -> None:
        """Refuse a start whose isolation cannot work here."""
        if owner.workspace in self._private:
            raise UsageError(
                "You already work in a private copy, so your subagents cannot have their own. "
                "Leave isolation out: they will work in yours."
            )
        self._projects.check(owner.workspace.root, kind)

    def can_isolate(self, owner: AgentSession) -> bool:
        """Whether its children could have private copies of the folder that it works in."""
        try:
            self.check(owner, "worktree")
        except UsageError:
            return False
        return self._projects.covers(owner.workspace.root)

    async def copies(self, owner: AgentSession) -> "Copies":
        return await self._projects.copies(owner.workspace.root)

    def ledger(self, owner: AgentSession) -> Ledger:
        return self.ledgers.of(owner.id)

    async def open(
        self,
        owner: AgentSession,
        child: Child,
        after: Sequence[Subagent],
        transcript: Transcript,
        budget: Budget,
        locate: Callable[[str], None],
    ) -> Workspace:
        """Called each time a run gets its slot, also when it continues after a restart."""
        folder, readonly = owner.workspace.root, child.spec.readonly
        if shared := self._private.get(owner.workspace):
            workspace = (await shared()).workspace(child.folder / "scratch", readonly=readonly)
            self._private[workspace] = shared
            return workspace
        earlier = [c for each in after if each.spec.isolation for c in children_of(each)]
        # One that only reads has nothing to merge, so it can be shown their work in a copy unasked.
        if child.spec.isolation or (readonly and earlier):
            from subagents.isolation.deferred import DeferredWorkspace

            session, copies = owner.top.transcript.path, await self.copies(owner)
            ledger = self.ledger(owner)
            begin = partial(copies.begin, ledger, child, earlier, transcript, session)
            start = await begin() if child.spec.merges_itself and not child.spec.runner else None

            async def opening() -> tuple["Copy", Workspace]:
                return await copies.open(start or await begin(), child, transcript, locate)

            reader = None
            if start and start.is_users_files:
                confinement = self._settings.confinement(readonly=True)
                reader = self._host.machine.workspace(
                    Path(folder), child.folder / "scratch", confinement
                )
            deferred = DeferredWorkspace(opening, str(child.folder / "copy"), reader)
            may_wait = reader or (_is_used_up(budget) and not child.spec.runner)
            workspace = deferred if may_wait else await deferred.opened()
            self._private[workspace] = deferred.copy
            self._own.add(child.id)
            return workspace
        confinement = self._settings.confinement(readonly=readonly)
        return self._host.machine.workspace(Path(folder), child.folder / "scratch", confinement)

    async def after_run(
        self,
        owner: AgentSession,
        child: Child,
        workspace: Workspace,
        locate: Callable[[str], None],
    ) -> Evidence:
        """What the closed workspace shows."""
        self._private.pop(workspace, None)
        # A copy's configuration is flagged from its changes, which saves a walk of its folders.
        flags = [] if child.spec.isolation == "worktree" else await workspace.late_flags()
        if child.id not in self._own:
            return {"flags": flags}
        self._own.discard(child.id)
        copies = await self.copies(owner)
        evidence = await copies.after_run(self.ledger(owner), child, workspace.root, locate)
        evidence["flags"] = [*flags, *evidence.get("flags", ())]
        return evidence

    async def diff(self, owner: AgentSession, subagent: Subagent) -> str:
        if not is_isolated(subagent):
            return ""
        saved_work = (await self.copies(owner)).saved_work(self.ledger(owner))
        return self._host.secrets.redact(await saved_work.diff(subagent))


def reach(workspace: Workspace, path: Path) -> Path:
    """The path by which this process reaches a workspace's file, which an overlay may hold."""
    return Path(workspace.reach(path)) if hasattr(workspace, "reach") else path


def _is_used_up(budget: Budget) -> bool:
    """Whether the budget is used up.

    The child then most likely fails at once, and needs no copy.
    """
    if budget.lineage[-1].reached:
        return True
    caps = ((each, each.cap) for each in budget.lineage if each.cap is not None)
    return any(each.reached or cap - each.spent() < _CENT for each, cap in caps)
