"""What a `Host` is started with. The command line fills in the same fields as a program does."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from coordinator.transcript.messages import Json, ThinkingLevel


@dataclass(frozen=True, kw_only=True)
class Options:
    cwd: Path
    env: Mapping[str, str]
    """Where keys and `COORDINATOR_HOME` are looked up, and what commands inherit."""
    model: str | None = None
    provider: str | None = None
    models: Sequence[str] = ()
    thinking: ThinkingLevel | None = None
    max_cost: float | None = None
    demo: bool = False
    session_dir: Path | None = None
    save_sessions: bool = True
    tools: Sequence[str] | None = None
    """Names or globs of the tools to keep; None keeps all."""
    exclude_tools: Sequence[str] = ()
    builtin_tools: bool = True
    approve: bool | None = None
    """Whether to trust the project, without asking and without saving the answer."""
    settings: Json = field(default_factory=dict)
    """Overrides `settings.json`."""

    @property
    def home(self) -> Path:
        if home := self.env.get("COORDINATOR_HOME"):
            return Path(home).expanduser().resolve()
        return (Path(self.env.get("HOME") or Path.home()) / ".coordinator").resolve()
