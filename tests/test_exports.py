"""The public names. Changing one of these lists changes what users may rely on."""

from importlib.resources import files

import pytest

import coordinator
import subagents

COORDINATOR = """
    AgentSession AssistantMessage Budget Call Command ConfigError Confinement CoordinatorError Demo
    Entry Event ExtensionAPI Host Json LimitReached Machine Message Model ModelError OnUpdate
    Options Outcome Parser Price Related RelatedSession Reply Request Script Secrets SessionError
    SessionInUse SessionSummary SettingsSection Spending StorageError ThinkingLevel Tool ToolCall
    ToolResult Transcript UI Usage UsageError Workspace activity_of add_host_arguments add_usage
    build_context count_lost_request counted custom_data custom_message describe
    dollars dumps empty_usage fail folder_of format_cost format_dollars format_duration
    format_tokens has_writer holds_entries inherited is_fragment is_usage limit_in live_view loads
    make_private_folder message_of names one_line options_from parse_arguments printable
    private_pipes read_chunks read_front_matter read_last_entry read_text run_command seconds_of
    sum_usage table text_of text_result tool_calls total_usage typed_tool usage_of user_message
    validate write_out
"""
SUBAGENTS = """
    ChildFailed Handle Result StartOptions Subagents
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
