"""The `subagent` tool's one flat object of arguments."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, model_validator
from pydantic.json_schema import SkipJsonSchema

from coordinator import Json, UsageError
from coordinator.files import read_text
from coordinator.session.callers import Caller, ModelCaller
from subagents.isolation.workspaces import reach
from subagents.options import OPTIONS, TYPES, By, StartRequest
from subagents.run.request import HasOptions, as_list, decode_if_json, forbidden_to, with_options
from subagents.run.team import Team
from subagents.tool.fields import FIELDS, check_fields


@with_options(OPTIONS)
class Arguments(HasOptions):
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
        "job",
    ]
    task: str | None = None
    id: str | None = Field(None, description="Child's id or name")
    wait: bool | None = Field(None, description="Default true")
    items: Annotated[
        list[str | SkipJsonSchema[Any]] | str | None, BeforeValidator(decode_if_json)
    ] = Field(
        None,
        description="List, or file (lines, JSON, CSV): a child each, as {item} or {field} in task",
    )
    script: str | None = None
    args: Annotated[list[str] | None, BeforeValidator(as_list)] = Field(
        None, description="For script or job"
    )

    @model_validator(mode="before")
    @classmethod
    def _without_empty_values(cls, given: Json) -> Json:
        """Some models fill in every field, so an empty value means absent."""
        values = {key: value for key, value in given.items() if not _is_empty(key, value)}
        if isinstance(action := values.get("action"), str) and action in FIELDS:
            check_fields(action, values)
        # A search that found nothing must not start one child on the bare template.
        if given.get("items") in ([], "[]") and "{item}" in str(values.get("task")):
            values["items"] = []
        return values

    def vet(self, team: Team, caller: Caller) -> None:
        """Refuse the options that this caller may not give."""
        options = self.options
        forbidden = forbidden_to(By.MODEL, options)
        if forbidden and isinstance(caller, ModelCaller):
            raise UsageError(f"Only the user can give {' or '.join(forbidden)}; leave it out")
        # A check is a command: no way around the user's choice to give children no shell.
        if ("check" in options or "merge_check" in options) and not team.planner.allows_commands:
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
        request = self.options
        request["task"] = self.task or ""
        if items is not None:
            request["items"] = items
        return request


def _is_empty(key: str, value: object) -> bool:
    if key == "wait" and value is False:
        return False
    if isinstance(value, str):
        is_text = key in ("task", "script") or TYPES.get(key) is str
        return not value.strip() or (value.strip() in ("[]", "{}") and not is_text)
    return not value


def require_text(text: str | None) -> str:
    if not text or text.isspace():
        raise UsageError("message needs the text to send, in task")
    return text
