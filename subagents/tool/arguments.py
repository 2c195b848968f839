"""The `subagent` tool's one flat object of arguments."""

import contextlib
import os
from pathlib import Path
from typing import Any, Literal, cast

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator
from pydantic.json_schema import SkipJsonSchema

from coordinator import Json, ThinkingLevel, UsageError
from coordinator.files import read_text
from coordinator.session.callers import Caller, ModelCaller
from coordinator.transcript.codec import loads
from subagents.isolation.workspaces import reach
from subagents.run.request import Changes, StartRequest, limits_of
from subagents.run.team import Team
from subagents.state.children import Limits
from subagents.tool.fields import CHANGES, FIELDS, check_fields


class Arguments(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    action: Literal[
        "start",
        "status",
        "wait",
        "resume",
        "stop",
        "message",
        "merge",
        "diff",
        "discard",
        "undo",
        "workflow",
    ] = Field(json_schema_extra={"enum": [action for action in FIELDS if action != "undo"]})
    task: str | None = None
    id: str | None = Field(None, description="Child's id or name")
    name: str | None = Field(None, description="Short label")
    wait: bool | None = Field(None, description="Default true")
    agent: str | None = Field(None, description="Role")
    runner: str | None = None
    model: str | None = Field(None, description="Default: yours")
    thinking: ThinkingLevel | None = None
    tools: list[str] | None = None
    readonly: bool | None = None
    isolation: Literal["worktree", "cluster"] | None = Field(
        None, description="Work in a private copy, to merge later"
    )
    fork: bool | None = Field(None, description="Start from this conversation")
    report_schema: Json | None = Field(
        None, alias="schema", description="JSON Schema of the report"
    )
    after: list[str] | None = Field(None, description="Ids or names whose reports it needs first")
    items: list[str | SkipJsonSchema[Any]] | str | None = Field(
        None,
        description="List, or file (lines, JSON, CSV): a child each, as {item} or {field} in task",
    )
    check: str | None = Field(None, description="Command that must pass after its answer")
    script: str | None = None
    args: list[str] | None = Field(None, description="For script")
    # For programs. A parent model pays for each field in every request.
    protect: SkipJsonSchema[list[str] | None] = None
    escalate: SkipJsonSchema[str | None] = None
    merge_check: SkipJsonSchema[str | None] = None
    branch: SkipJsonSchema[str | None] = None
    max_cost: float | None = Field(None, description="USD")
    max_turns: int | None = None
    timeout: float | None = Field(None, description="Seconds")

    @model_validator(mode="before")
    @classmethod
    def _as_models_send_them(cls, given: Json) -> Json:
        """Some fill in every field, so an empty value means absent. A list may come as text."""
        values: dict[str, Any] = {}
        for key, value in given.items():
            if isinstance(value, str):
                if not value.strip():
                    continue
                if (
                    key in ("schema", "items", "tools", "after", "args")
                    and value.lstrip()[0] in "[{"
                ):
                    with contextlib.suppress(ValueError):
                        value = loads(value)
                elif key in ("protect", "args"):
                    value = [value]
                elif key in ("tools", "after"):
                    value = [name.strip() for name in value.split(",")]
            if value or (key == "wait" and value is False):
                values[key] = value
        if isinstance(action := values.get("action"), str) and action in FIELDS:
            check_fields(action, values)
        # A search that found nothing must not start one child on the bare template.
        if given.get("items") in ([], "[]") and "{item}" in str(values.get("task")):
            values["items"] = []
        return values

    @field_validator("max_cost", "max_turns", "timeout")
    @classmethod
    def _positive(cls, limit: float) -> float:
        if not limit >= 0:
            raise ValueError("must be greater than 0")
        return limit

    @property
    def changes(self) -> Changes:
        return cast(Changes, {name: value for name in CHANGES if (value := getattr(self, name))})

    @property
    def limits(self) -> Limits:
        return limits_of(self.max_cost, self.max_turns, self.timeout)

    def vet_commands(self, team: Team, caller: Caller) -> None:
        """A check is a command: no way around the user's choice to give children no shell."""
        if isinstance(caller, ModelCaller) and (self.merge_check or self.branch):
            raise UsageError("Only the user can give merge_check or branch; leave it out")
        if (self.check or self.merge_check) and not team.planner.allows_commands:
            raise UsageError("Children may not run commands here, so leave check out")

    def start_request(self, team: Team) -> StartRequest:
        """A file of items is read as the workspace of the team's session has it."""
        items = self.items
        if isinstance(items, str):
            from subagents.items.files import parse_items

            workspace, secrets = team.session.workspace, team.host.secrets
            path = Path(workspace.root, os.path.expanduser(items))
            if not (file := reach(workspace, path)).is_file():
                raise UsageError(f"items must be a list or a file, and {path} is neither")
            items = parse_items(secrets.redact(read_text(file) or ""), items, self.task or "")
        apart = {"action", "id", "wait", "task", "items", "report_schema", "script", "args"}
        same = self.model_dump(exclude=apart)
        return StartRequest(self.task or "", items=items, schema=self.report_schema, **same)


def require_text(text: str | None) -> str:
    if not text or text.isspace():
        raise UsageError("message needs the text to send, in task")
    return text
