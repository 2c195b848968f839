"""What the user sends that is not a command of the app: prompts, and shell commands."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import anyio

from coordinator.errors import UsageError
from coordinator.modes.prompts import Prompt, attach
from coordinator.modes.tui.app import CoordinatorApp
from coordinator.modes.tui.completion import MENTION
from coordinator.modes.tui.stage import Stage
from coordinator.session.agent import AgentSession
from coordinator.session.shell import run_user_command
from coordinator.text import one_line
from coordinator.transcript.messages import ImageContent
from coordinator.ui.blocks import Shell

_MOST_ATTACHED = 100_000
_SHELL_TAIL = 50_000


class Sender:
    def __init__(self, app: CoordinatorApp, stage: Stage) -> None:
        self._app, self._stage = app, stage
        self._jobs: dict[anyio.CancelScope, anyio.Event] = {}

    @contextmanager
    def job(self, label: str) -> Iterator[None]:
        """Work beside the model's, which shows in the status line and which Esc cancels."""
        scope, label = anyio.CancelScope(), one_line(label)
        self._jobs[scope] = anyio.Event()
        self._stage.jobs.append(label)
        self._stage.show_activity()
        try:
            with scope:
                yield
        finally:
            self._jobs.pop(scope).set()
            self._stage.jobs.remove(label)
            self._stage.show_activity()

    async def cancel_jobs(self) -> None:
        jobs = dict(self._jobs)
        for scope in jobs:
            scope.cancel()
        for ended in jobs.values():
            await ended.wait()

    def send(self, session: AgentSession, prompt: Prompt, typed: str, *, follow_up: bool) -> None:
        session.host.models.require_key(session.require_model())
        if session.busy:
            self._stage.typed[prompt.text] = typed
        session.send(prompt.text, prompt.images, follow_up=follow_up)

    def with_files(self, session: AgentSession, text: str, typed: str) -> Prompt:
        """Attach the files that were mentioned with `@`. Others are left for the model to read."""
        texts, root = [text], Path(session.workspace.root)
        images: list[ImageContent] = []
        for name in dict.fromkeys(quoted or bare for quoted, bare in MENTION.findall(typed)):
            paths = (root / os.path.expanduser(n) for n in (name, name.rstrip(".,;:!?)")))
            if path := next(filter(os.path.isfile, paths), None):
                try:
                    file = attach("", [path])
                    if len(file.text) > _MOST_ATTACHED:
                        raise UsageError(f"{name} is too long to attach; the model can read it")
                except UsageError as error:
                    session.host.warn(str(error))
                    continue
                texts.append(session.host.secrets.redact(file.text))
                images += file.images
        return Prompt("\n\n".join(texts), images)

    async def run_shell(self, session: AgentSession, typed: str) -> None:
        private = typed.startswith("!!")
        command = typed[1 + private :].strip()
        if not command:
            raise UsageError("Write a command after the !")
        block, feed = Shell(command), self._app.view.feed

        def on_output(delta: str) -> None:
            block.output = (block.output + delta)[-_SHELL_TAIL:]
            block.changed()
            feed.on_change()

        feed.add(block)
        with self.job(command):
            await run_user_command(session, command, on_output, exclude_from_context=private)
