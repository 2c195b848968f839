"""The public names. Changing one of these lists changes what users may rely on."""

import ast
from importlib import import_module
from importlib.resources import files
from pathlib import Path

import pytest

import coordinator
import subagents

COORDINATOR = """
    AgentSession Budget Call Command ConfigError CoordinatorError Demo Entry Event ExtensionAPI Host
    Json Message Model ModelError OnUpdate Options Outcome Price Related RelatedSession Reply
    RelatedReport
    Request Script SessionError SessionInUse SettingsSection Spending StorageError ThinkingLevel
    Tool ToolResult Transcript UI Usage UsageError Workspace custom_data custom_message text_of
    text_result typed_tool
"""
SUBAGENTS = """
    ChildFailed FixResult Handle Result StartOptions Subagents
"""


@pytest.mark.parametrize(
    ("package", "names"), [(coordinator, COORDINATOR), (subagents, SUBAGENTS)], ids=["host", "tool"]
)
def test_the_exports_are_these_and_each_one_loads(package, names):
    assert sorted(package.__all__) == sorted(names.split())
    for name in package.__all__:
        getattr(package, name)
    assert not hasattr(package, "no_such_name")
    assert (files(package) / "py.typed").is_file()


def test_a_type_checker_sees_the_exports_that_load():
    tree = ast.parse(Path(coordinator.__file__).read_text())
    (checked,) = (node.body for node in tree.body if isinstance(node, ast.If))
    declared = {alias.asname: node.module for node in checked for alias in node.names}
    assert sorted(declared) == coordinator.__all__
    for name, home in declared.items():
        assert getattr(coordinator, name) is getattr(import_module(home), name)
