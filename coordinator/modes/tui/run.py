"""Runs the app and the host side by side, and hands the terminal back however they end."""

import contextlib
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

import anyio

from coordinator.host import Host
from coordinator.modes.prompts import UserPrompt
from coordinator.modes.tui.app import CoordinatorApp
from coordinator.modes.tui.controller import Controller
from coordinator.modes.tui.detaching import start_successors
from coordinator.modes.tui.exit_summary import print_exit_summary
from coordinator.modes.tui.paste import whole_pastes
from coordinator.session.agent import AgentSession
from coordinator.ui.drawing import drawing_on_stdout

Opener = Callable[[Path | None], Awaitable[AgentSession]]


async def run_app(
    host: Host, open_session: Opener, prompts: Sequence[UserPrompt], *, pick: bool
) -> int:
    """`host` is not yet entered, so that it can ask about the project in a dialog."""
    controller = Controller(CoordinatorApp(host.options.env), host)
    try:
        with drawing_on_stdout(), whole_pastes():
            await drive(controller, open_session, prompts, pick=pick)
    finally:
        detached = await start_successors(controller.context)
        with contextlib.suppress(OSError):  # after a hang-up there is nobody to tell
            print_exit_summary(controller)
    return controller.app.return_code or int(not detached)


async def drive(
    controller: Controller,
    open_session: Opener,
    prompts: Sequence[UserPrompt] = (),
    *,
    pick: bool = False,
    size: tuple[int, int] | None = None,
) -> None:
    """Run until the user quits. With a `size`, the app is headless."""
    app, failures = controller.app, []

    async def draw() -> None:
        with anyio.CancelScope(shield=True):  # it ends by `exit`, which restores the terminal
            await app.run_async(headless=size is not None, size=size)
        tasks.cancel_scope.cancel()

    async def work() -> None:
        try:
            async with controller.host:
                try:
                    await controller.serve(open_session, prompts, pick=pick)
                finally:
                    app.leave()
        except Exception as error:
            failures.append(error)  # raised outside, or the task group would wrap it
        finally:
            app.leave()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(draw)
        try:
            # Textual finds the app in a context variable, which all the host's tasks inherit.
            (await app.ready_context()).run(tasks.start_soon, work)
        except BaseException:
            app.leave()
            raise
    if failures:
        raise failures[0]
