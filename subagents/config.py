"""The `subagents` section of `settings.json`."""

from pydantic import Field, PositiveInt

from coordinator import SettingsSection


class SubagentSettings(SettingsSection):
    max_active: PositiveInt = 16
    max_report_characters: PositiveInt = 12_000
    max_batch_bytes: PositiveInt = 40_000
    max_turns: PositiveInt = 200
    max_depth: PositiveInt = 1
    allow_expensive_models: bool = False
    allow_unsandboxed: bool = False
    writable: list[str] = Field(default_factory=list)
    tools: list[str] | None = None
