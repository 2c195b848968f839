"""`/detach`: hands each session that is at work to a process with no terminal."""

import signal

import anyio

from coordinator.errors import CoordinatorError, UsageError, describe
from coordinator.modes.background.handover import Successor
from coordinator.modes.process import intercept_signals
from coordinator.modes.stopping import waiting_for
from coordinator.modes.tui.context import AppContext
from coordinator.session.agent import AgentSession

_LABEL = "detaching"


def at_work(context: AppContext) -> list[AgentSession]:
    return [each for each in context.host.sessions if each.busy or each.unfinished_children]


async def detach(context: AppContext, typed: str = "") -> None:
    host, drain = context.host, context.host.providers.drain
    if not host.options.save_sessions:
        raise UsageError("A session that is not saved cannot be detached; leave --no-session out")
    if drain.reason:
        return
    if not at_work(context):
        raise UsageError("Nothing is running, so there is nothing to detach; use /quit to exit")
    if context.presenter.jobs.labels:
        raise UsageError("A command of yours is running; let it end, or press Esc, and try again")
    drain.begin("hand_over")
    refused = True
    try:
        # The user may well close the terminal at once.
        with intercept_signals(lambda number: number == signal.SIGHUP):
            with context.sender.job(_LABEL):
                await _prepare(context)
                refused = False
                context.app.leave()
                return
            context.ui.notify("Not detached; the work goes on here.")
    except anyio.get_cancelled_exc_class():
        refused = not context.successors  # the app is closing, and they take over all the same
        raise
    finally:
        if refused:
            drain.cancel()
            while context.successors:
                context.successors.pop().cancel()


async def _prepare(context: AppContext) -> None:
    drain = context.host.providers.drain
    for session in at_work(context):
        await session.sync()
        context.successors.append(successor := Successor(context.host, session))
        await successor.prepare()
    if drain.in_flight:
        context.ui.notify(f"Detaching. {waiting_for(drain.in_flight)}; press Esc to cancel.")
    await drain.wait()


async def start_successors(context: AppContext) -> bool:
    """Once the host has closed. False if one could not go on."""
    started = True
    for successor in context.successors:
        try:
            with anyio.CancelScope(shield=True):
                await successor.start()
            how = f"`subagents attach {successor.session.id[:8]}` shows it"
            context.ui.unseen.append(f"Detached: {how}, and `coordinator -c` takes it back.")
        except CoordinatorError as error:
            context.ui.unseen.append(describe(error))
            started = False
    return started
