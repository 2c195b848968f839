"""The seven tools as a model sees them. Every request pays for these words."""

import json
from typing import Any

from pydantic import BaseModel, Field, field_validator, model_validator
from pydantic.json_schema import SkipJsonSchema

from coordinator.providers.request import ToolSpec
from coordinator.tools.schema import parameters_of
from coordinator.transcript.codec import dumps, loads


class ReadArgs(BaseModel):
    path: str
    offset: int | None = Field(None, ge=0, description="First line, from 1")
    limit: int | None = Field(None, ge=1, description="Number of lines")


class WriteArgs(BaseModel):
    path: str
    content: str

    @model_validator(mode="before")
    @classmethod
    def _never_appends(cls, call: dict[str, Any]) -> dict[str, Any]:
        if call.get("append") or call.get("mode") in ("a", "append"):
            raise ValueError("write replaces the whole file and cannot append; use edit")
        return call


class Replacement(BaseModel):
    oldText: str
    newText: str
    replace_all: SkipJsonSchema[bool | None] = None
    """Not offered, but some models know it from elsewhere."""


def listed_edits(edits: Any) -> Any:
    """`edits` as a list, also if it is one object or JSON text. Raises ValueError for bad JSON."""
    if isinstance(edits, str):
        # Models leave line breaks unescaped there. Encoding once more replaces lone surrogates.
        edits = loads(dumps(json.loads(edits, strict=False)))
    return [edits] if isinstance(edits, dict) else edits


class EditArgs(BaseModel):
    path: str
    edits: list[Replacement] = Field(min_length=1)

    @model_validator(mode="before")
    @classmethod
    def _lone_replacement(cls, call: dict[str, Any]) -> dict[str, Any]:
        return {**call, "edits": [call]} if "oldText" in call and "edits" not in call else call

    @field_validator("edits", mode="before")
    @classmethod
    def _encoded_twice(cls, edits: Any) -> Any:
        return listed_edits(edits)


class BashArgs(BaseModel):
    command: str
    timeout: float | None = Field(None, ge=0, description="Seconds; raise it for slow commands")


class ForegroundBashArgs(BashArgs):
    unsandboxed: str | None = Field(
        None, description="Why this must run outside the sandbox, which the user is asked to allow"
    )


class GrepArgs(BaseModel):
    pattern: str
    path: str | None = Field(None, description="File or folder")
    glob: str | None = Field(None, description="Only these files, such as *.{ts,tsx}")
    ignoreCase: bool | None = None
    literal: bool | None = Field(None, description="The pattern is plain text")
    context: int | None = Field(None, ge=0, description="Lines around each match")
    limit: int = Field(100, ge=1)


class FindArgs(BaseModel):
    pattern: str
    path: str | None = Field(None, description="Folder to search")
    limit: int = Field(1000, ge=1)


class LsArgs(BaseModel):
    path: str | None = None
    limit: int = Field(500, ge=1)


BUILTIN_TOOLS: tuple[ToolSpec, ...] = (
    ToolSpec(
        "read",
        "Read a text file, or view a PNG, JPEG, GIF or WebP image. Shows up to 2000 lines or "
        "50 KB and says how to go on. Paths are absolute or relative to the working folder.",
        parameters_of(ReadArgs),
    ),
    ToolSpec(
        "write",
        "Create a file and its folders, or replace one that you have read. Use edit for a part.",
        parameters_of(WriteArgs),
    ),
    ToolSpec(
        "edit",
        "Replace text in a file. Each oldText must match exactly one place in the file as it is "
        "before this call, whitespace included, and must not overlap another. All edits apply, or "
        "none. If the file changed since you read it, read it again first.",
        parameters_of(EditArgs),
    ),
    ToolSpec(
        "bash",
        "Run a command in a fresh shell in the working folder, with no stdin or terminal. Returns "
        "the last 2000 lines or 50 KB of stdout and stderr, and a file with the rest. A job "
        "started with & keeps running; redirect its output to a file to read it later.",
        parameters_of(BashArgs),
    ),
    ToolSpec(
        "grep",
        "Search file contents with a regular expression. Returns path:line:text. Skips binary "
        "files and what .gitignore lists.",
        parameters_of(GrepArgs),
    ),
    ToolSpec(
        "find",
        "List the files that match a glob: *.py at any depth, or src/**/test_*.py by path. Skips "
        "what .gitignore lists.",
        parameters_of(FindArgs),
    ),
    ToolSpec(
        "ls",
        "List one folder, hidden entries included. Folders end in /.",
        parameters_of(LsArgs),
    ),
)

FOREGROUND_BASH = ToolSpec(
    "bash",
    next(tool.description for tool in BUILTIN_TOOLS if tool.name == "bash")
    + " A sandbox hides credentials, and allows writes only in the project, $TMPDIR and caches.",
    parameters_of(ForegroundBashArgs),
)

READ_ONLY_TOOLS: frozenset[str] = frozenset({"read", "grep", "find", "ls"})
