"""The settings of isolation, in the `subagents` section."""

from pydantic import Field, PositiveFloat

from coordinator import SettingsSection


class ClusterSettings(SettingsSection):
    address: str | None = None
    lease_seconds: float = Field(default=15, ge=1)
    wait_seconds: PositiveFloat = 120


class IsolationSettings(SettingsSection):
    setup: str | None = None
    setup_timeout: PositiveFloat = 600
    cluster: ClusterSettings = Field(default_factory=ClusterSettings)
