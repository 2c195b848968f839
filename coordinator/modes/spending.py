"""Applies the `defaultMaxCost` setting. Each mode that wants it does so for its sessions."""

from coordinator.host import Host
from coordinator.providers.admission.default_limit import DefaultLimit
from coordinator.session.agent import AgentSession
from coordinator.transcript.usage import format_dollars


def limit_spending(host: Host, session: AgentSession, *, ask: bool = False) -> None:
    """Stop a session that has no cap at `defaultMaxCost`, or with `ask` let the user decide."""
    budget, step = session.budget, host.settings.default_max_cost
    if not step or budget.cap is not None or budget.default_limit:
        return

    async def confirm(spent: float) -> bool:
        return await host.ui.confirm(
            f"This session has spent {format_dollars(spent)} since you opened it. Go on?",
            f"You are asked after every {format_dollars(step)}, as defaultMaxCost says.",
        )

    budget.default_limit = DefaultLimit(step, budget.spent, confirm if ask else None)
