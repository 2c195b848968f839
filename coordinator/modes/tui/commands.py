"""The app's own slash commands."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import partial

import anyio.lowlevel
from rich.table import Table
from textual import events

from coordinator.errors import SessionError, UsageError
from coordinator.host import Host
from coordinator.modes.stopping import wait_for_flight
from coordinator.modes.tui import choices, navigation
from coordinator.modes.tui.changes import show_diff
from coordinator.modes.tui.context import AppContext
from coordinator.modes.tui.detaching import detach
from coordinator.modes.tui.facts import cost_facts, session_facts, status_facts
from coordinator.session.agent import AgentSession
from coordinator.text import counted
from coordinator.transcript.messages import text_of
from coordinator.ui import Confirm, Gutter, Plain, SearchScreen, ask, plain

KEYS = {
    "Enter": "Send; while the agent works, steer it",
    "Ctrl+Q, Alt+Enter": "Queue a follow-up for when the agent is done",
    "Ctrl+J, Shift+Enter": "New line; so does \\ before Enter",
    "Esc": "Abort, and take queued messages back",
    "Up, Down, Ctrl+R": "Earlier messages; search them",
    "Ctrl+G": "Write the message in $EDITOR",
    "Ctrl+W, U, K, Y": "Cut a word, to the line's start, to its end; put it back",
    "Ctrl+_": "Undo typing",
    "Ctrl+S": "Search the conversation",
    "Tab": "Complete a /command or an @file",
    "Shift+Tab": "Next thinking level",
    "Ctrl+P": "Next model of --models",
    "Ctrl+O, Ctrl+T": "Unfold tool output; thinking",
    "PgUp, PgDn": "Scroll; Ctrl+Home and Ctrl+End go to the ends",
    "Ctrl+C": "Clear the input box; twice quits",
    "Ctrl+D": "Quit, if the input box is empty",
    "Ctrl+Z": "Suspend; fg continues",
    "!command": "Run it, and show the model; !! does not show it",
}


@dataclass(frozen=True, slots=True)
class AppCommand:
    description: str
    run: Callable[[AppContext, str], Awaitable[None]]
    yields: bool = False
    """To an extension's command or a template of the same name."""


def app_commands(host: Host) -> dict[str, AppCommand]:
    theirs = host.commands()
    return {name: own for name, own in COMMANDS.items() if not (own.yields and name in theirs)}


def key_label(key: str) -> str:
    return "+".join(part.capitalize() for part in key.split("+"))


def command_notes(host: Host) -> dict[str, str]:
    notes = {name: command.description for name, command in app_commands(host).items()}
    for name, command in host.commands().items():
        notes.setdefault(name, f"{command.hint}  {command.description}".strip())
    return notes


def _show_table(context: AppContext, rows: Mapping[str, str]) -> None:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="blue", overflow="fold")
    table.add_column(overflow="fold")
    for name, value in rows.items():
        table.add_row(plain(name), plain(value))
    context.app.view.feed.add(Plain(Gutter(table)))


async def _help(context: AppContext, typed: str) -> None:
    _show_table(context, {f"/{name}": note for name, note in command_notes(context.host).items()})
    bound = context.app.editor.command_keys
    _show_table(context, KEYS | {key_label(key): line for key, line in bound.items()})


async def _facts(
    facts: Callable[[AgentSession], Mapping[str, str]], context: AppContext, typed: str
) -> None:
    _show_table(context, facts(context.session))


def open_search(context: AppContext, typed: str = "") -> None:
    context.app.push_screen(SearchScreen(context.app.view, typed))


async def _search(context: AppContext, typed: str) -> None:
    open_search(context, typed)


async def _name(context: AppContext, typed: str) -> None:
    if not typed:
        raise UsageError("Write the name after /name")
    context.session.set_name(" ".join(typed.split()))
    context.ui.notify(f"Named this session {context.session.transcript.name}")


async def _copy(context: AppContext, typed: str) -> None:
    for entry in reversed(context.session.transcript.branch):
        message = entry.get("message")
        if message and message["role"] == "assistant" and (text := text_of(message["content"])):
            context.app.copy(text)
            return
    raise SessionError("There is no answer to copy yet")


async def _compact(context: AppContext, typed: str) -> None:
    async def compact(session: AgentSession) -> None:
        await session.compact(typed)

    context.host.spawn(compact, context.session)
    await anyio.lowlevel.checkpoint()  # so that the next message finds it begun, and queues


class _Quit(Confirm):
    KEYS = "y yes · n no · d detach"
    detach = False

    def on_key(self, event: events.Key) -> None:
        if event.key.lower() == "d":
            self.detach = True
            self.close()


async def quit_app(context: AppContext, typed: str = "") -> None:
    if isinstance(context.app.screen, _Quit):  # the key repeated before the question showed
        return
    drain = context.host.providers.drain
    count = sum(session.unfinished_children for session in context.host.sessions)
    if count and not drain.reason:
        title = f"Quit with {counted(count, 'subagent')} unfinished?"
        message = (
            "Their work so far is saved, and can be continued when you resume the session. "
            "Or detach, and it goes on with no terminal."
        )
        if not await ask(context.app, dialog := _Quit(title, message)):
            if dialog.detach:
                context.post("/detach")
            return
        drain.begin("stop")
        with context.sender.job("stopping"):
            await wait_for_flight(context.host, "Esc ends them now.")
    context.app.leave()


COMMANDS = {
    "model": AppCommand("Choose the model", choices.model),
    "thinking": AppCommand("Choose the thinking level", choices.thinking),
    "queue": AppCommand("Send queued messages all at once, or one a turn", choices.queue),
    "new": AppCommand("Start a new session", navigation.new),
    "clear": AppCommand("The same as /new", navigation.new),
    "resume": AppCommand("Open a saved session", navigation.resume),
    "branch": AppCommand("Go back to an earlier message and change it", navigation.branch),
    "tree": AppCommand("Move to any point of any branch", navigation.tree),
    "fork": AppCommand("Start a new session from an earlier message", navigation.fork),
    "compact": AppCommand("Summarise the older context, with optional instructions", _compact),
    "autocompact": AppCommand("Turn automatic compaction on or off", choices.autocompact),
    "session": AppCommand(
        "Show this session's file, tokens and cost", partial(_facts, session_facts)
    ),
    "cost": AppCommand("Show what was spent, and what is left", partial(_facts, cost_facts), True),
    "status": AppCommand("Show the model, folder and session", partial(_facts, status_facts), True),
    "diff": AppCommand("Show what agents have changed; /diff last for one prompt", show_diff, True),
    "search": AppCommand("Search the conversation", _search, True),
    "name": AppCommand("Name this session", _name),
    "copy": AppCommand("Copy the last answer", _copy),
    "theme": AppCommand("Choose the colours", choices.theme),
    "login": AppCommand("Save an API key", choices.login),
    "logout": AppCommand("Forget a saved API key", choices.logout),
    "help": AppCommand("List the commands and keys", _help),
    "detach": AppCommand("Quit, and let the work go on with no terminal", detach),
    "quit": AppCommand("Quit", quit_app),
    "exit": AppCommand("The same as /quit", quit_app, True),
}
