"""The `subagents` section of `settings.json`."""

from typing import Annotated, ClassVar

from pydantic import ConfigDict, Field, NonNegativeInt, PositiveFloat, PositiveInt

from coordinator import SettingsSection
from coordinator.tools.workspace import Confinement


class ClusterSettings(SettingsSection):
    address: str | None = None
    lease_seconds: float = Field(default=15, ge=1)
    wait_seconds: PositiveFloat = 120


class RunnerSettings(SettingsSection):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    command: str = Field(min_length=1)
    args: list[str] = Field(default_factory=list)
    env: dict[str, str] = Field(default_factory=dict)
    writable: list[Annotated[str, Field(pattern="^~?/")]] = Field(default_factory=list)
    flat_rate: bool = False


class SubagentSettings(SettingsSection):
    user_only: ClassVar[frozenset[str]] = frozenset(
        {
            "writable",
            "readable",
            "readonly_network",
            "namespaces",
            "copy_cache_gigabytes",
            "allow_expensive_models",
            "allow_unsandboxed",
            "cluster",
            "runners",
        }
    )

    max_active: PositiveInt = 16
    max_runners: PositiveInt = 4
    max_report_characters: PositiveInt = 12_000
    max_batch_bytes: PositiveInt = 40_000
    max_turns: PositiveInt = 200
    max_depth: PositiveInt = 1
    allow_expensive_models: bool = False
    allow_unsandboxed: bool = False
    writable: list[str] = Field(default_factory=list)
    readable: list[str] = Field(default_factory=list)
    readonly_network: bool = False
    namespaces: bool = True
    copy_cache_gigabytes: float = Field(default=10, ge=0, le=1e6)
    tools: list[str] | None = None
    setup: str | None = None
    setup_timeout: PositiveFloat = 600
    check: str | None = None
    merge_check: str | list[str] | None = None
    max_checks: PositiveInt | None = None
    check_retries: NonNegativeInt = 2
    check_timeout: PositiveFloat = 600
    runners: dict[str, RunnerSettings] = Field(default_factory=dict)
    cluster: ClusterSettings = Field(default_factory=ClusterSettings)

    def confinement(self, *, readonly: bool = False) -> Confinement:
        return Confinement(
            readonly=readonly,
            writable=tuple(self.writable),
            readable=tuple(self.readable),
            namespaces=self.namespaces,
            readonly_network=self.readonly_network,
            low_priority=True,
        )
