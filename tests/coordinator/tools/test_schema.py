import json
from typing import Literal

import jsonschema
import pytest
from pydantic import BaseModel, Field

from coordinator.errors import UsageError
from coordinator.tools.schema import parameters_of, parse_arguments
from coordinator.tools.specs import BUILTIN_TOOLS, READ_ONLY_TOOLS


class Node(BaseModel):
    children: list["Node"] = []


class Call(BaseModel):
    title: str
    mode: Literal["a", "b"] | None = Field(None, description="How")
    items: list[str] | str | None = None
    tree: Node | None = None
    wait: bool = True


def test_schema_is_compact_and_keeps_a_field_named_title():
    children = {"default": [], "items": {"type": "object"}, "type": "array"}
    assert parameters_of(Call) == {
        "type": "object",
        "required": ["title"],
        "properties": {
            "title": {"type": "string"},
            "mode": {"type": "string", "enum": ["a", "b"], "description": "How"},
            "items": {
                "anyOf": [{"type": "array", "items": {"type": "string"}}, {"type": "string"}]
            },
            "tree": {"type": "object", "properties": {"children": children}},
            "wait": {"type": "boolean", "default": True},
        },
    }


def test_null_is_absent_and_errors_name_the_fields():
    assert parse_arguments(Call, {"title": "x", "wait": None}).wait is True
    with pytest.raises(UsageError, match=r"title: Field required.*title, mode\?"):
        parse_arguments(Call, {"name": "x"})


def test_builtin_tools():
    names = [tool.name for tool in BUILTIN_TOOLS]
    assert names == ["read", "write", "edit", "bash", "grep", "find", "ls"]
    assert set(names) - READ_ONLY_TOOLS == {"write", "edit", "bash"}
    for tool in BUILTIN_TOOLS:
        jsonschema.Draft202012Validator.check_schema(tool.parameters)
        assert "$ref" not in json.dumps(tool.parameters)


@pytest.mark.parametrize(
    ("tool", "arguments", "cause"),
    [
        ("read", {}, "path: Field required"),
        ("read", {"path": "a", "limit": -1}, "limit"),
        ("read", {"path": "a\0"}, "NUL"),
        ("read", {"path": "missing"}, "missing: No such file"),
        ("read", {"path": "."}, "use ls"),
        ("edit", {"path": "a", "edits": "[{"}, "edits"),
        ("edit", {"path": "a", "edits": []}, "edits"),
        ("write", {"path": "a/", "content": ""}, "does not name a file"),
        ("bash", {"command": "echo \0"}, "NUL"),
        ("fly", {}, "Unknown tool"),
    ],
)
async def test_bad_calls_are_results(agent, tool, arguments, cause):
    assert cause in await agent.error(tool, **arguments)
