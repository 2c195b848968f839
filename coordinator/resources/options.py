"""What a `Host` is started with. The command line fills in the same fields as a program does."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from coordinator.transcript.messages import Json, ThinkingLevel


@dataclass(frozen=True, kw_only=True)
class Options:
    cwd: Path = field(default_factory=Path.cwd)
    env: Mapping[str, str] = field(default_factory=lambda: dict(os.environ), repr=False)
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
    sandbox: bool = True
    """False leaves the foreground agent unconfined. Children are confined in any case."""
    extensions: bool = True
    """Whether to load those in the `extensions` folders. Installed ones always load."""
    skills: bool = True
    prompt_templates: bool = True
    context_files: bool = True
    mcp: bool = True
    mcp_servers: Json = field(default_factory=dict, repr=False)
    """Entries as in `mcp.json`, which replace those of their name. No variable is filled in."""
    extension_paths: Sequence[Path] = ()
    """Files or folders that load whatever `extensions` says; so do the next two."""
    skill_paths: Sequence[Path] = ()
    prompt_paths: Sequence[Path] = ()
    approve: bool | None = None
    """Whether to trust the project, without asking and without saving the answer."""
    settings: Json = field(default_factory=dict)
    """Overrides `settings.json`."""

    @property
    def user_home(self) -> Path:
        return Path(self.env.get("HOME") or Path.home()).resolve()

    @property
    def home(self) -> Path:
        if home := self.env.get("COORDINATOR_HOME"):
            return Path(os.path.expanduser(home)).resolve()
        return (self.user_home / ".coordinator").resolve()
