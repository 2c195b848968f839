"""The extension API: what an extension's `setup(api)` can register."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, Literal, NamedTuple, TypeAlias, TypeVar

from coordinator.providers.scripted import Script
from coordinator.session.agent import AgentSession, Call, Tool
from coordinator.transcript.entries import Entry
from coordinator.transcript.messages import Usage
from coordinator.transcript.store import Transcript

T = TypeVar("T")
SessionHook: TypeAlias = Callable[[AgentSession], Awaitable[None]]
TextHook: TypeAlias = Callable[[AgentSession], Awaitable[str | None]]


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
    run: Callable[[AgentSession, str], Awaitable[str | None]]
    """Returns a prompt for the model, or None if it has done all itself."""
    source: Literal["extension", "prompt", "skill"] = "extension"
    path: Path | None = None
    hint: str = ""
    """Its arguments, such as `<file> [focus]`."""
    key: str = ""
    """A key that runs it in the terminal app, by Textual's name for it, such as `f2`."""
    app_only: bool = False
    """It needs the terminal app, so an editor's menu leaves it out."""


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
    facts: Mapping[str, str] = field(default_factory=dict)
    """More about it, such as how its check went. Each key is a column of the export's chart."""


class RelatedReport(NamedTuple):
    name: str
    status: str
    text: str
    """Markdown."""
    facts: dict[str, str]
    alarming: bool = False
    """The user should see it, also where many reports are folded into one line."""


@dataclass(frozen=True, slots=True)
class Related:
    """Sessions that an extension runs on another session's behalf."""

    usage: Callable[[AgentSession], Usage]
    """Their total. It is called often, for footers and budgets."""
    unfinished: Callable[[AgentSession], int]
    """How many are still at work, which quitting would interrupt."""
    sessions: Callable[[Transcript], list[RelatedSession]]
    """All of them, from the files alone."""
    reports: Callable[[Entry], list[RelatedReport]] = lambda entry: []
    """The reports in an entry, which the export shows in place of the entry's text."""
    overview: Callable[[Transcript], Awaitable[str]] | None = None
    """HTML with which the export opens. The extension must escape and redact its text."""


@dataclass(frozen=True, slots=True)
class Demo:
    prompt: str
    script: Script


class Extension:
    """One extension's registrations. Hooks run for children too; `session.owner` tells which."""

    def __init__(self, name: str, path: Path | None = None) -> None:
        self.name = name
        self.path = path
        self.hook_timeout: float | None = 30.0
        """Seconds that each hook may take, besides its waits for the user."""

        self.add_tool = Registry[Tool]()
        self.add_command = Registry[Command]()
        self.add_skills = Registry[Path | str]()
        """A skill, or a folder of them. A relative path starts at the extension's folder."""
        self.add_prompts = Registry[Path | str]()
        """A prompt template, or a folder of them."""
        self.add_related = Registry[Related]()
        self.add_demo = Registry[Demo]()
        self.add_widget = Registry[Callable[[AgentSession], Any]]()
        """Builds a Textual widget for above the editor. Only the terminal app calls it."""
        self.add_renderer = Registry[Callable[[Entry, bool], Any]]()
        """Returns a Rich renderable for an entry, or None. The flag is True when it is unfolded."""

        self.on_session_start = Registry[SessionHook]()
        self.on_session_shutdown = Registry[SessionHook]()
        self.on_take_over = Registry[SessionHook]()
        """Runs when a session has moved to this process, to continue what its shutdown ended."""
        self.on_system_prompt = Registry[TextHook]()
        """Returns text for the system prompt. Keep it the same for siblings, for the cache."""
        self.on_tool_call = Registry[Callable[[Call], Awaitable[str | None]]]()
        """Returns a reason to block the call, or None. A failure blocks it too."""
        self.on_turn_boundary = Registry[SessionHook]()
        """Runs before each request, after all tool results. It may add messages."""
        self.on_before_idle = Registry[SessionHook]()
        """Runs after a final answer. Adding a message gives the model another turn."""
        self.on_before_exit = Registry[TextHook]()
        """Runs after the last answer of `coordinator -p`. Returns a reason to exit with 1."""
        self.on_compaction = Registry[TextHook]()
        """Returns text that must survive, to follow the summary."""
        self.on_branch = Registry[SessionHook]()
        """Runs after the session has moved to another entry."""
        self.on_reload = Registry[Callable[[], Awaitable[str | None]]]()
        """Reads the extension's own files again, and says what it loaded."""
        self.on_doctor = Registry[Callable[[], Awaitable[dict[str, list[str]]]]]()
        """Returns lines for `--doctor`, by heading. Only installed extensions are asked."""
