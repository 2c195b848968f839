"""Runs checks on a tree, in a private copy that is thrown away."""

from collections.abc import Iterable

from coordinator import AgentSession, Call, CoordinatorError
from coordinator.session.callers import ProgramCaller
from subagents.checks.command import describe_failure, run_check, unrunnable
from subagents.checks.outcome import CheckOutcome
from subagents.copies.ways import SetupFailed
from subagents.isolation.lifecycle import Copies
from subagents.run.service import Service
from subagents.state.children import Subagent


class NoVerdict(CoordinatorError):
    """The check says nothing about the changes, so none is merged and none is blamed."""


class Trials:
    """No command runs twice on one tree."""

    def __init__(
        self, service: Service, session: AgentSession, copies: Copies, subagent: Subagent
    ) -> None:
        self._service = service
        self._session = session
        self._copies = copies
        self._kind = subagent.spec.isolation or "worktree"
        self._scratch = subagent.folder / "merge" / "scratch"
        self._known: dict[tuple[str, str], CheckOutcome] = {}
        self._has_failed: set[str] = set()

    async def failure(self, tree: str, commands: Iterable[str]) -> CheckOutcome | None:
        """Of the first command that fails. One that has failed before goes first."""
        commands = sorted(dict.fromkeys(commands), key=lambda each: each not in self._has_failed)
        if not self._known_failure(tree, commands):
            await self._run(tree, [each for each in commands if (tree, each) not in self._known])
        if (failure := self._known_failure(tree, commands)) and failure["status"] == "unrunnable":
            raise NoVerdict(describe_failure(failure))
        return failure

    def _known_failure(self, tree: str, commands: list[str]) -> CheckOutcome | None:
        outcomes = filter(None, (self._known.get((tree, each)) for each in commands))
        return next((each for each in outcomes if each["status"] != "passed"), None)

    async def _run(self, tree: str, commands: list[str]) -> None:
        if not commands:
            return
        service = self._service
        try:
            async with self._copies.workspace_on(tree, self._scratch, self._kind) as workspace:
                for command in commands:
                    call = Call(
                        self._session, "check", "bash", {"command": command}, ProgramCaller()
                    )
                    if reason := await service.host.extensions.veto(call):
                        outcome = unrunnable(command, reason)
                    else:
                        async with service.core_for(self._kind):
                            timeout = service.settings.check_timeout
                            outcome = await run_check(workspace, command, timeout)
                    self._known[tree, command] = outcome
                    if outcome["status"] != "passed":
                        self._has_failed.add(command)
                        return
        except SetupFailed as error:  # a change can break the build that it runs
            self._known[tree, commands[0]] = {
                "status": "failed",
                "command": commands[0],
                "reason": "its copy could not be set up",
                "output": str(error),
            }
