"""One entry of `mcpServers`, and the same with its variables filled in."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from coordinator.errors import ConfigError

_VARIABLE = re.compile(r"\$\{(?:env:)?(\w+|(?:input|config|command):\w[\w.-]*)(?::-([^}]*))?\}")
UNSUPPORTED = ("headersHelper", "envFile", "oauth", "auth")


class Exposure(BaseModel):
    """The ways to hide tools. Pi's other values, on how a tool is offered, all mean offered."""

    model_config = ConfigDict(defer_build=True)

    exposure: str | None = None
    by_tool: dict[str, str] | None = Field(None, alias="toolExposure")
    only: list[str] | None = Field(None, alias="includeTools")
    excluded: list[str] | None = Field(None, alias="excludeTools")
    disabled: list[str] | None = Field(None, alias="disabledTools")

    def hides(self, tool: str) -> bool:
        def among(patterns: list[str] | None) -> bool:
            return any(fnmatchcase(tool, pattern) for pattern in patterns or ())

        if among(self.excluded) or among(self.disabled) or (self.only and not among(self.only)):
            return True
        rules = self.by_tool or {}
        matching = (rule for pattern, rule in rules.items() if fnmatchcase(tool, pattern))
        return (rules.get(tool) or next(matching, self.exposure)) == "hidden"


@dataclass(frozen=True, slots=True)
class ConnectionSpec:
    """All that decides a connection. While it stays equal, `/reload` keeps that connection."""

    transport: Literal["stdio", "http", "sse"]
    timeout: float
    argv: tuple[str, ...] = ()
    cwd: str = ""
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    url: str = field(default="", repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)


class ServerEntry(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, defer_build=True)

    type: Literal["stdio", "http", "streamable-http", "streamableHttp", "sse"] | None = None
    command: str | None = None
    args: list[str] = Field(default_factory=list)
    env: dict[str, str | bool] = Field(default_factory=dict)
    cwd: str = "."
    url: str | None = None
    headers: dict[str, str] = Field(default_factory=dict)
    timeout: float = Field(60, gt=0)

    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, entry: Any) -> Any:
        if not isinstance(entry, dict):
            raise ValueError("expected an object with a command or a url")
        return {key: value for key, value in entry.items() if value is not None}

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("give either a command or a url")
        if self.type and (self.type == "stdio") != bool(self.command):
            raise ValueError(f"type {self.type} needs a {'url' if self.command else 'command'}")
        return self

    def launch(
        self,
        variables: Mapping[str, str] | None,
        inherited: Mapping[str, str],
        cwd: Path,
        home: Path,
    ) -> ConnectionSpec:
        """`variables` is what `${NAME}` can name, and with None it is plain text. `inherited` is
        what a program gets unasked."""

        def value_of(match: re.Match[str]) -> str:
            if variables is None:
                return match[0]
            if ":" in match[1]:
                raise ConfigError(f"only an editor can fill in {match[0]}; use ${{NAME}} instead")
            value = variables.get(match[1], str(home) if match[1] == "userHome" else None)
            if match[2] is not None:
                return value or match[2]
            if value is None:
                raise ConfigError(
                    f"the variable {match[1]} is not set, or a project's configuration is not "
                    "allowed to read it"
                )
            return value

        def fill(text: str | bool) -> str:
            return _VARIABLE.sub(value_of, text) if isinstance(text, str) else str(text).lower()

        def path(text: str) -> str:
            return f"{home}{fill(text[1:])}" if f"{text}/".startswith("~/") else fill(text)

        if self.command:
            argv = tuple(map(path, [self.command, *self.args]))
            folder = str(cwd / path(self.cwd))
            env = {**inherited, "PWD": folder, **{k: fill(v) for k, v in self.env.items()}}
            return ConnectionSpec("stdio", self.timeout, argv, folder, env)
        url = fill(self.url or "").strip()
        if not url.lower().startswith(("http://", "https://")):
            raise ConfigError("the url must start with http:// or https://")
        headers = {name: fill(value).strip() for name, value in self.headers.items()}
        for name, value in headers.items():
            if self.headers[name].startswith("!"):  # Pi runs it; it must not be sent as it is
                raise ConfigError(f"the header {name} is a !command; use ${{NAME}} instead")
            # The HTTP library's own refusal would quote the value, which is often a secret.
            if not (value.isascii() and value.isprintable()):
                raise ConfigError(f"the header {name} must be one line of ASCII")
        transport: Literal["sse", "http"] = "sse" if self.type == "sse" else "http"
        return ConnectionSpec(transport, self.timeout, url=url, headers=headers)
