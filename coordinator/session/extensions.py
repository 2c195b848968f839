"""The extension API: what an extension's `setup(api)` can register."""

from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeAlias, TypeVar

import anyio

from coordinator.errors import StorageError, describe
from coordinator.providers.scripted import Script
from coordinator.session.tool import Call, Tool
from coordinator.transcript.messages import Usage
from coordinator.transcript.store import Transcript

if TYPE_CHECKING:
    from coordinator.host import Host
    from coordinator.session.agent import AgentSession

T = TypeVar("T")
SessionHook: TypeAlias = Callable[["AgentSession"], Awaitable[None]]
TextHook: TypeAlias = Callable[["AgentSession"], Awaitable[str | None]]


class Registry(list[T], Generic[T]):
    """Call it to add an item. It returns the item, so it also works as a decorator."""

    def __call__(self, item: T) -> T:
        self.append(item)
        return item


@dataclass(frozen=True, slots=True)
class Command:
    """A slash command. `run` gets the session and the text after the name."""

    name: str
    description: str
    run: Callable[["AgentSession", str], Awaitable[str | None]]
    """Returns a prompt for the model, or None if it has done all itself."""
    source: Literal["extension", "prompt", "skill"] = "extension"
    path: Path | None = None


@dataclass(frozen=True, slots=True)
class RelatedSession:
    id: str
    name: str
    task: str
    status: str
    model: str
    path: Path
    usage: Usage
    periods: list[tuple[float, float]]
    """When it ran, in seconds since the epoch."""


@dataclass(frozen=True, slots=True)
class Related:
    """Sessions that an extension runs on another session's behalf."""

    usage: Callable[["AgentSession"], Usage]
    """Their total. It is called often, for footers and budgets."""
    unfinished: Callable[["AgentSession"], int]
    """How many are still at work, which quitting would interrupt."""
    sessions: Callable[[Transcript], list[RelatedSession]]
    """All of them, from the files alone."""


@dataclass(frozen=True, slots=True)
class Demo:
    prompt: str
    script: Script


class ExtensionAPI:
    """One extension's registrations. Hooks run for children too; `session.owner` tells which."""

    def __init__(self, host: "Host", name: str, path: Path | None = None) -> None:
        self.host = host
        self.name = name
        self.path = path
        self.hook_timeout: float | None = 30.0
        """Seconds that each hook may take."""

        self.add_tool = Registry[Tool]()
        self.add_command = Registry[Command]()
        self.add_related = Registry[Related]()
        self.add_demo = Registry[Demo]()
        self.add_widget = Registry[Callable[["AgentSession"], Any]]()
        """Builds a Textual widget for above the editor. Only the terminal app calls it."""

        self.on_session_start = Registry[SessionHook]()
        self.on_session_shutdown = Registry[SessionHook]()
        self.on_system_prompt = Registry[TextHook]()
        """Returns text for the system prompt. Keep it the same for siblings, for the cache."""
        self.on_tool_call = Registry[Callable[[Call], Awaitable[str | None]]]()
        """Returns a reason to block the call, or None. A failure blocks it too."""
        self.on_turn_boundary = Registry[SessionHook]()
        """Runs before each request, after all tool results. It may add messages."""
        self.on_before_idle = Registry[SessionHook]()
        """Runs after a final answer. Adding a message gives the model another turn."""
        self.on_compaction = Registry[TextHook]()
        """Returns text that must survive, to follow the summary."""
        self.on_branch = Registry[SessionHook]()
        """Runs after the session has moved to another entry."""
        self.on_reload = Registry[Callable[[], Awaitable[str | None]]]()
        """Reads the extension's own files again, and says what it loaded."""


class Extensions:
    """Runs the hooks of all loaded extensions, in load order."""

    def __init__(self, report: Callable[[str], None]) -> None:
        self.loaded: list[ExtensionAPI] = []
        self._report = report

    def each(self, pick: Callable[[ExtensionAPI], list[T]]) -> Iterator[T]:
        for extension in self.loaded:
            yield from pick(extension)

    async def run(
        self,
        pick: Callable[[ExtensionAPI], list[Callable[["AgentSession"], Awaitable[T]]]],
        session: "AgentSession",
    ) -> list[T]:
        """Returns the hooks' results. One that fails is reported and skipped."""
        results = []
        for extension in self.loaded:
            for hook in pick(extension):
                try:
                    results.append(await _bounded(extension, hook(session)))
                except StorageError:
                    raise
                except Exception as error:
                    self._report(f"Extension {extension.name} failed: {describe(error)}")
        return results

    async def veto(self, call: Call) -> str | None:
        for extension in self.loaded:
            for hook in extension.on_tool_call:
                try:
                    if reason := await _bounded(extension, hook(call)):
                        return f"Blocked by extension {extension.name}: {reason}"
                except Exception as error:
                    return f"Blocked, since extension {extension.name} failed: {describe(error)}"
        return None


async def _bounded(extension: ExtensionAPI, running: Awaitable[T]) -> T:
    if extension.hook_timeout is None:
        return await running
    with anyio.move_on_after(extension.hook_timeout):
        return await running
    raise TimeoutError(f"a hook took more than {extension.hook_timeout:g} s")
