"""Starts the app's work, and hands what the user sends or presses to the part that does it."""

import asyncio
import math
import re
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import cache, partial
from pathlib import Path

from coordinator.errors import UsageError, describe
from coordinator.host import Host
from coordinator.modes.background.notifying import notify_user
from coordinator.modes.prompts import UserPrompt
from coordinator.modes.tui import choices, navigation
from coordinator.modes.tui.app import CoordinatorApp
from coordinator.modes.tui.commands import app_commands, command_notes, open_search, quit_app
from coordinator.modes.tui.completion import list_files
from coordinator.modes.tui.context import AppContext
from coordinator.modes.tui.dialogs import AppUI
from coordinator.modes.tui.history import InputHistory
from coordinator.modes.tui.presenter import SessionPresenter
from coordinator.modes.tui.sender import Sender
from coordinator.modes.tui.suspending import edit_outside, suspend
from coordinator.session.agent import AgentSession
from coordinator.ui import Select
from coordinator.ui.blocks import without_files

_COMMAND = re.compile(r"/([^\s/]+)(?:\s+(.*))?", re.DOTALL)
_KEY_LULL_SECONDS = 0.1
"""A key takes a dozen turns of the event loop, each of which would read every stream."""
_TWICE_SECONDS = 2.0
_DEMO = "This is a scripted demo: no model is called, and any message runs the same script."


class Controller:
    def __init__(self, app: CoordinatorApp, host: Host) -> None:
        self.app, self.host = app, host
        self.ui = host.ui = AppUI(app)
        self.presenter = SessionPresenter(app, host, self.ui)
        self.context = AppContext(
            app, host, self.ui, self.presenter, Sender(app, self.presenter), self._post
        )
        # One line at a time, so that what follows /new reaches the new session. It also holds
        # what is sent before the first session is open.
        self._lines: asyncio.Queue[tuple[str, bool, bool]] = asyncio.Queue()
        self._interrupted_at = -math.inf
        history_file, save = host.home / "history.jsonl", host.options.save_sessions
        self._history = InputHistory(history_file, host.cwd, save=save)
        self._warn_once = cache(self.host.warn)
        self.ui.on_question = self._on_question
        app.editor.on_send = self._on_send
        app.on_suspend_key = partial(suspend, app)
        app.editor.shortcuts = {"ctrl+c": app.leave}

    async def serve(
        self,
        open_session: Callable[[Path | None], Awaitable[AgentSession]],
        prompts: Sequence[UserPrompt],
        *,
        pick: bool,
    ) -> None:
        """Runs until it is cancelled, which the app's exit does."""
        app, host = self.app, self.host
        app.use_theme(host.settings.theme)
        app.view.thinking = "hide_thinking_block" in host.settings.model_fields_set and (
            not host.settings.hide_thinking_block
        )
        picked = await navigation.pick_session(self.context) if pick else None
        await self.presenter.switch(partial(open_session, picked))
        self._bind()
        if host.options.demo:
            self.ui.notify(_DEMO)
            if not prompts and not self.context.session.transcript.saved:
                prompts = [UserPrompt(host.demo.prompt)]
        elif self.context.session.model is None:
            await self._guarded(choices.first_start(self.context, demo=not prompts))
        for prompt in [given.redacted(host.secrets) for given in prompts]:
            app.editor.remember([without_files(prompt.text)])
            await self._guarded(self._handle(prompt.text, True, prompt), prompt.text)
        while True:
            text, follow_up, typed = await self._lines.get()
            if typed:
                host.spawn(self._history.add, text, host.secrets.in_use())
            self.ui.recent.clear()
            app.view.navigate("end")
            await self._guarded(self._handle(text, follow_up), text)

    def _on_question(self, question: str) -> None:
        if session := self.presenter.current:
            self.host.spawn(notify_user, self.host, session, "question", question)

    def _on_send(self, text: str, follow_up: bool) -> None:
        self._lines.put_nowait((text, follow_up, True))

    def _post(self, text: str, follow_up: bool = False) -> None:
        self._lines.put_nowait((text, follow_up, False))

    def _on_command_key(self, line: str) -> None:
        """One that shows a screen keeps the reader's place, and waits for no other command."""
        if (command := self.host.command(line[1:])) and command.app_only:
            self.host.spawn(lambda: self._guarded(self._handle(line, False)))
        else:
            self._post(line)

    async def _guarded(self, work: Awaitable[None], typed: str = "") -> None:
        try:
            await work
        except Exception as error:
            self.ui.notify(describe(error), "error")
            # The next command would be typed onto a failed one, and both sent as a prompt.
            if typed and not _COMMAND.fullmatch(typed):
                self.app.editor.put_back(typed)
        self.presenter.refresh()
        self._bind_commands()

    async def _handle(self, text: str, follow_up: bool, prompt: UserPrompt | None = None) -> None:
        session, sender = self.context.session, self.context.sender
        command = _COMMAND.fullmatch(text)
        if text.startswith("!") and prompt is None:
            self.host.spawn(sender.run_shell, session, text)
        elif command is None:
            prompt = prompt or sender.with_files(session, text, text)
            sender.send(session, prompt, text, follow_up=follow_up)
        elif own := app_commands(self.host).get(command[1]):
            await own.run(self.context, (command[2] or "").strip())
        elif self.host.command(command[1]):
            with sender.job(f"/{command[1]}"):
                if expanded := await self.host.expand(session, text):
                    prompt = sender.with_files(session, expanded, text)
                    sender.send(session, prompt, text, follow_up=follow_up)
        else:
            raise UsageError(
                f"Unknown command /{command[1]}; /help lists the commands, and Up brings back your "
                "text"
            )

    def _bind(self) -> None:
        app, context, spawn = self.app, self.context, self.host.spawn
        app.editor.completer.commands = partial(command_notes, self.host)
        app.editor.completer.want_files = partial(spawn, self._list_files)
        app.editor.shortcuts = {
            "escape": partial(spawn, context.interrupt),
            "ctrl+c": self._clear_or_quit,
            "ctrl+d": partial(spawn, quit_app, context),
            "shift+tab": partial(spawn, choices.cycle_thinking, context),
            "ctrl+p": partial(spawn, choices.cycle_model, context),
            "ctrl+r": self._search_history,
            "ctrl+s": partial(open_search, context),
            "ctrl+g": partial(spawn, edit_outside, app, self.host.options.env),
            "ctrl+o": app.view.toggle_tools,
            "ctrl+t": partial(spawn, choices.toggle_thinking_text, context),
            "pageup": partial(app.view.navigate, "pageup"),
            "pagedown": partial(app.view.navigate, "pagedown"),
            "ctrl+home": partial(app.view.navigate, "home"),
            "ctrl+end": partial(app.view.navigate, "end"),
        }
        app.on_any_key = partial(self.host.providers.lull.begin, _KEY_LULL_SECONDS)
        app.editor.on_command = self._on_command_key
        self._bind_commands()
        spawn(self._load_history)

    def _bind_commands(self) -> None:
        editor, keys, own = self.app.editor, dict[str, str](), app_commands(self.host)
        for name, command in self.host.commands().items():
            key = command.key.lower()
            if key and editor.is_free(key) and key not in keys:
                keys[key] = f"/{name}"
            elif key:
                self._warn_once(f"/{name} cannot have the key {key}, which is taken or types text")
            if command.source == "prompt" and name in own:
                self._warn_once(f"Skipped prompt {command.path}: /{name} is the app's; rename it")
        editor.command_keys = keys

    async def _load_history(self) -> None:
        await self._history.load()
        here = (sent.text for sent in self._history.messages if sent.folder == self._history.folder)
        self.app.editor.remember(here, older=True)

    def _search_history(self) -> None:
        editor = self.app.editor
        anywhere = (sent.text for sent in self._history.messages)
        texts = list(dict.fromkeys(reversed([*anywhere, *editor.sent])))

        def take(index: int | None) -> None:
            if index is not None:
                editor.recall(texts[index])

        self.app.push_screen(Select("Earlier messages", texts), take)

    async def _list_files(self) -> None:
        editor = self.app.editor
        editor.completer.files = await list_files(Path(self.context.session.workspace.root))
        editor.suggest()

    def _clear_or_quit(self) -> None:
        app, now = self.app, time.monotonic()
        if selected := app.editor.selected_text:
            app.copy(selected)
        elif now - self._interrupted_at < _TWICE_SECONDS and not app.editor.text:
            self.host.spawn(quit_app, self.context)
        else:
            self._interrupted_at = now
            app.editor.discard()
            app.status.set_hint("Ctrl+C again quits")
            app.set_timer(_TWICE_SECONDS, partial(app.status.set_hint, ""))
