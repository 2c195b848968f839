"""`settings.json`: the user's, then a trusted project's, then a program's own."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any, Literal, get_args

from pydantic import BaseModel, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat

from coordinator.resources.json_files import Shape, read_json, update_json, validate
from coordinator.session.config import SessionSettings, SettingsSection
from coordinator.transcript.codec import merged
from coordinator.transcript.messages import Json, ThinkingLevel


class Settings(SessionSettings):
    user_only = frozenset({"default_max_cost", "notify", "pass_env", "sandbox", "web_fetch_allow"})

    default_provider: str | None = None
    default_model: str | None = None
    default_thinking_level: ThinkingLevel = "medium"
    default_max_cost: NonNegativeFloat = 25
    enabled_models: list[str] = Field(default_factory=list)
    session_dir: str | None = None
    http_idle_timeout_ms: NonNegativeInt | Literal["disabled"] = 300_000
    bash_timeout: PositiveFloat = 120
    sandbox: bool = True
    shell_path: str | None = None
    pass_env: list[str] = Field(default_factory=list)
    mcp_startup_wait: NonNegativeFloat = 8
    web_fetch_allow: list[str] = Field(default_factory=list)
    web_fetch_timeout: PositiveFloat = 30
    skills: list[str] = Field(default_factory=list)
    prompts: list[str] = Field(default_factory=list)
    notify: str | None = None
    theme: str | None = None
    hide_thinking_block: bool = False


_UNSUPPORTED = {
    "packages": "",
    "extensions": "",
    "defaultTools": " (use --tools)",
    "httpProxy": " (set HTTPS_PROXY)",
    "shellCommandPrefix": "",
    "modelThinkingLevels": "",
    "images.blockImages": "",
}
"""Pi's settings that change what an agent does or sends, each with its cure."""


class SettingsFiles:
    def __init__(
        self, home: Path, projects: Sequence[Path], overrides: Json, warn: Callable[[str], None]
    ) -> None:
        self._user = home / "settings.json"
        self._projects = [folder / "settings.json" for folder in reversed(projects)]
        self.files = [self._user, *self._projects]
        self._layers: list[tuple[Path | str, Json]] = [
            (path, read_json(path, comments=True)) for path in self.files
        ]
        self._layers.append(("settings", overrides))
        self._warn_once = cache(warn)
        self._shapes: dict[str | None, list[type[BaseModel]]] = {}
        for where, layer in self._layers:
            if found := [key + cure for key, cure in _UNSUPPORTED.items() if _asks_for(layer, key)]:
                warn(f"{where}: ignored Pi's {', '.join(found)}, which cannot be set here")

    def read(self, shape: type[Shape], section: str | None = None) -> Shape:
        """The merged settings, or one section of them. An error names the file at fault."""
        values: Json = {}
        if shape not in self._shapes.setdefault(section, []):
            self._shapes[section].append(shape)
        for where, layer in self._layers:
            if part := layer.get(section) if section else layer:
                if where in self._projects:
                    part = self._without_user_only(shape, part, where)
                validate(shape, part, f"{where}, in {section}" if section else where)
                values = merged(values, part)
        return validate(shape, values, "settings")

    def unread(self) -> Iterator[tuple[Path | str, list[str]]]:
        """The keys of each file that no `read` has had a use for."""
        for where, layer in self._layers:
            keys: list[str] = []
            for section, shapes in self._shapes.items():
                fields = [item for shape in shapes for item in shape.model_fields.items()]
                known = {word for name, field in fields for word in (name, field.alias)}
                if section is None:
                    keys += (key for key in layer if key not in {*known, *self._shapes, "$schema"})
                else:
                    keys += (f"{section}.{k}" for k in layer.get(section) or () if k not in known)
            if keys:
                yield where, keys

    def paths(self, key: str) -> list[tuple[Path | None, list[str]]]:
        """Each layer's list under `key`, with the folder of its file. The last layer is first."""
        return [
            (where.parent if isinstance(where, Path) else None, layer.get(key, []))
            for where, layer in reversed(self._layers)
        ]

    def source_of(self, key: str) -> Path | str:
        """The file whose value for a top-level key is in force."""
        return next((where for where, layer in self._layers[::-1] if key in layer), "settings")

    def save(self, changes: Json) -> None:
        """Change keys of the user's file, and keep all others."""
        update_json(self._user, changes)

    def _without_user_only(self, shape: type[BaseModel], values: Any, where: Path | str) -> Any:
        if not isinstance(values, dict):
            return values
        kept = dict(values)
        for name, field in shape.model_fields.items():
            for key in kept.keys() & {name, field.alias}:
                if name in getattr(shape, "user_only", ()):
                    del kept[key]
                    self._warn_once(
                        f"{where}: ignored {key}, which only your own settings.json can set"
                    )
                    continue
                for kind in (field.annotation, *get_args(field.annotation)):
                    if isinstance(kind, type) and issubclass(kind, SettingsSection):
                        kept[key] = self._without_user_only(kind, kept[key], where)
        return kept


def _asks_for(layer: Json, key: str) -> bool:
    value: Any = layer
    for part in key.split("."):
        value = value.get(part) if isinstance(value, dict) else None
    if key == "extensions" and isinstance(value, list):
        return any(not str(entry).startswith(("!", "-")) for entry in value)
    return bool(value) or (key == "defaultTools" and value == [])
