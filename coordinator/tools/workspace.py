"""The seam between thinking and doing: plain data in, plain data out."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import NotRequired, Protocol, TypeAlias, TypedDict

from coordinator.redaction import Secrets
from coordinator.transcript.messages import Content, Json, Usage, text_block

AGENT_MARK = "COORDINATOR_AGENT"
"""A variable of the commands that a model runs. It names the home of their coordinator."""


class ToolResult(TypedDict):
    content: list[Content]
    details: NotRequired[Json]
    isError: NotRequired[bool]
    usage: NotRequired[Usage]


OnUpdate: TypeAlias = Callable[[ToolResult], None]


def text_result(text: str, *, details: Json | None = None, is_error: bool = False) -> ToolResult:
    result: ToolResult = {"content": [text_block(text)]}
    if details:
        result["details"] = details
    if is_error:
        result["isError"] = True
    return result


@dataclass(frozen=True, slots=True)
class Confinement:
    """What an agent may read and write. It is plain data, since it travels to cluster workers.

    Paths are absolute, or relative to the workspace or to `~`.
    """

    foreground: bool = False
    """It is the foreground agent, which may also write git's data and the system's temp folder."""
    readonly: bool = False
    """Forbids writes to the workspace itself."""
    writable: tuple[str, ...] = ()
    """Besides the workspace, a temp folder and the package caches. Naming `.git` frees git."""
    readable: tuple[str, ...] = ()
    """Exceptions to `hidden` and to the credential files. The nearest of them to a path decides."""
    hidden: tuple[str, ...] = ()
    """More that it may not read. Its workspace and `writable` stay readable beneath these."""
    namespaces: bool = True
    """False confines it as a system without user namespaces does."""
    env: tuple[tuple[str, str], ...] = ()
    """Names and values of variables for its commands."""
    private_git: str | None = None
    """The git folder of a private copy. Its index and objects may change, and nothing else."""
    copy: str = ""
    """Tells a private copy from others that have, or had, the same path."""
    fixed: tuple[str, ...] = ()
    """Absolute paths that stay read-only beneath `writable`, where the system can do that."""
    readonly_network: bool = False
    """Lets its commands use the network although it is `readonly`."""
    fills_caches: bool = False
    """Lets it write the user's package caches although it works in a private copy."""
    low_priority: bool = False
    """Its commands give way to the user's programs, for the processor and for memory."""


@dataclass(frozen=True, slots=True)
class ShellCommand:
    """A command line, and how to run it."""

    text: str
    timeout: float | None = None
    """In seconds. None means no limit."""
    env: Mapping[str, str] = field(default_factory=dict)
    """Variables that are added to the workspace's own."""
    shows_failed_stage: bool = False
    """If it ends with a pipe such as `pytest | tail`, a stage that failed gives the exit code."""
    keeps_network: bool = False
    """It may use the network even in a read-only workspace."""
    keeps_bytes: int = 0
    """If its output is too long to return, `CommandResult.start` holds up to this much of it."""


@dataclass(frozen=True, slots=True)
class Truncation:
    """What became of an output that was too long to return whole."""

    size: int
    """Of the whole output, in bytes."""
    path: str | None
    """The file in which it was saved."""
    problem: str
    """Why there is no such file, or why the file holds only a part."""

    def describe(self) -> str:
        saved = f"the full output is in {self.path}" if self.path else ""
        where = ", but ".join(filter(None, [saved, self.problem]))
        return f"This is the end of {self.size:,} bytes; {where}"


@dataclass(frozen=True, slots=True)
class CommandResult:
    """How a command ended, and what it printed."""

    exit_code: int | None
    """None if it timed out. After a signal it is 128 plus the signal's number, as in a shell."""
    output: str
    """Its stdout and stderr together, with nothing added. Only the end, if there is a lot."""
    truncation: Truncation | None = None
    signal: int | None = None
    """The signal that ended it, if one did."""
    hints: tuple[str, ...] = ()
    """For the agent: how a hidden variable or the sandbox may have made it fail."""
    cure: str = ""
    """For the user: what to do about something that the sandbox refused."""
    start: str = ""
    """If `output` is only the end: the first `ShellCommand.keeps_bytes` of the whole output."""

    def redacted(self, secrets: Secrets) -> "CommandResult":
        return replace(
            self,
            output=secrets.redact(self.output),
            hints=tuple(secrets.redact(hint) for hint in self.hints),
            cure=secrets.redact(self.cure),
            start=secrets.redact(self.start),
        )


class Workspace(Protocol):
    """One agent's hands. It knows what that agent has read, and owns its processes."""

    @property
    def root(self) -> str: ...

    async def call(
        self, tool: str, arguments: Json, on_update: OnUpdate | None = None
    ) -> ToolResult:
        """Run a built-in tool. Failures are results; only cancellation is raised."""

    async def run_command(self, command: ShellCommand) -> CommandResult:
        """Run a command as the `bash` tool does, but return data in place of text for a model.

        Raises CoordinatorError if the command cannot be started, or if its outcome is unknown.
        """

    async def end_background_jobs(self) -> int:
        """End the processes that earlier commands left running, and return how many jobs that was.

        Only cancellation is raised.
        """

    async def late_flags(self) -> list[str]:
        """After `close`: changes to hooks or configuration that no call's result has flagged."""

    async def close(self) -> None:
        """End every process that this agent started. It works in a cancelled scope too."""


def redacted(secrets: Secrets, result: ToolResult) -> ToolResult:
    for block in result["content"]:
        if block["type"] == "text":
            block["text"] = secrets.redact(block["text"])
    if "details" in result:
        result["details"] = secrets.redact_all(result["details"])
    return result
