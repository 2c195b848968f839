"""Takes a child's finished work through the user's commit hooks, in the child's own copy."""

from coordinator import CoordinatorError, Workspace
from coordinator.errors import describe
from subagents.checks.command import unrunnable
from subagents.checks.outcome import CheckOutcome
from subagents.isolation.lifecycle import Copies
from subagents.merging.commit_hooks import CommitHooks, HookName, describe_refusal
from subagents.merging.commit_messages import commit_message
from subagents.run.child.inspecting import WorkInspector
from subagents.run.service import Service
from subagents.state.children import Child

_MOST_RUNS = 3


class HookRun:
    def __init__(
        self,
        service: Service,
        copies: Copies,
        child: Child,
        workspace: Workspace,
        work: WorkInspector,
    ) -> None:
        self.message = ""
        """The commit's message, once a commit-msg hook has accepted it and perhaps edited it."""
        self._service = service
        self._copies = copies
        self._child = child
        self._workspace = workspace
        self._work = work
        self._hooks = CommitHooks(copies.repository, child.spec, service.settings.check_timeout)

    async def refusal(self, report: str) -> str:
        """Why a hook refuses the work or its message. Empty if none does."""
        for name in self._hooks.names:
            await self._work.read()
            if not self._work.files:
                break
            try:
                async with self._service.core_for(self._child.spec.isolation):
                    if name == "pre-commit":
                        outcome = await self._pre_commit()
                    else:
                        outcome = await self._commit_msg(report)
            except CoordinatorError as error:
                outcome = unrunnable(name, describe(error))
            if outcome["status"] != "passed":
                return describe_refusal(outcome)
        return ""

    async def _pre_commit(self) -> CheckOutcome:
        """A formatter often fails after it has edited the files, so then the hook runs again."""
        for _ in range(_MOST_RUNS):
            before = self._work.tree
            outcome = await self._run("pre-commit")
            if outcome["status"] == "passed" or self._work.tree == before:
                break
        return outcome

    async def _commit_msg(self, report: str) -> CheckOutcome:
        redact = self._service.host.secrets.redact
        message = commit_message(self._child, report, self._paths, redact)
        outcome = await self._run("commit-msg", message)
        if outcome["status"] == "passed":
            self.message = redact(await self._hooks.edited_message(self._workspace))
        else:
            subject = message.partition("\n")[0]
            outcome["hints"] = [*outcome.get("hints", ()), f"The subject was: {subject}"]
        return outcome

    async def _run(self, name: HookName, message: str = "") -> CheckOutcome:
        before = self._work.tree
        outcome = await self._hooks.run(name, self._workspace, self._paths, message)
        await self._work.read()
        added, _ = await self._copies.added_and_edited(before, self._work.tree)
        if added:
            await self._hooks.remove_unstaged(self._workspace, added)
            await self._work.read()
        return outcome

    @property
    def _paths(self) -> list[str]:
        return [file.path for file in self._work.files]
