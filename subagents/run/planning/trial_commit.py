"""Tries the user's commit hooks before anything is spent, since every child must pass them."""

from collections.abc import Sequence

from coordinator import AgentSession, UsageError
from subagents.items.templates import Item
from subagents.merging.commit_hooks import CommitHooks, describe_refusal
from subagents.merging.commit_messages import sample_message
from subagents.run.planning.planner import Planner
from subagents.run.service import Service
from subagents.state.spec import Spec


async def try_hooks(
    service: Service, session: AgentSession, planner: Planner, spec: Spec, items: Sequence[Item]
) -> None:
    """Run them in a copy of the branch, with nothing staged and with a sample message."""
    message = sample_message(spec.commit_message, items)
    copies = await service.workspaces.copies(session)
    repository = copies.repository
    hooks = CommitHooks(repository, spec, service.settings.check_timeout)
    if not hooks.names:
        return
    await planner.require_checks_allowed()
    async with repository.locked():
        head = await repository.tip_of(spec.branch or "") or await repository.head()
        tree = await repository.tree_of(head)
    scratch = session.transcript.folder / "scratch"
    async with copies.workspace_on(tree, scratch, spec.isolation or "worktree", head) as workspace:
        for name in hooks.names:
            outcome = await hooks.run(name, workspace, [], message)
            if outcome["status"] == "passed":
                continue
            problem = "A hook fails in a private copy before any change. Make it pass there"
            if name == "commit-msg":
                subject = message.partition("\n")[0]
                problem = (
                    f"A hook refuses the sample subject {subject!r}. Give a template that it "
                    "accepts, such as --commit-message 'fix: {subject}'"
                )
            raise UsageError(
                f"{problem}, or skip the hooks with --no-verify.\n{describe_refusal(outcome)}"
            )
