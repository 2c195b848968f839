"""What `coordinator` exports."""

from coordinator.errors import (
    ConfigError,
    CoordinatorError,
    LimitReached,
    ModelError,
    SessionError,
    SessionInUse,
    StorageError,
    UsageError,
    describe,
)
from coordinator.host import Host
from coordinator.modes.arguments import Parser, add_host_arguments, options_from
from coordinator.modes.process import run_command, write_out
from coordinator.providers.budget import Budget
from coordinator.providers.model import Model, Price
from coordinator.providers.request import Request
from coordinator.providers.scripted import Reply, Script
from coordinator.resources.files import read_text, validate
from coordinator.resources.front_matter import read_front_matter
from coordinator.resources.options import Options
from coordinator.session.activity import activity_of, describe_call
from coordinator.session.agent import AgentSession
from coordinator.session.config import SettingsSection
from coordinator.session.dialogs import UI
from coordinator.session.events import Event
from coordinator.session.extensions import Command, Demo, ExtensionAPI, Related, RelatedSession
from coordinator.session.loop import Outcome, limit_in
from coordinator.session.metering import count_lost_request
from coordinator.session.tool import Call, Tool, typed_tool
from coordinator.text import counted, format_duration, one_line, printable, table
from coordinator.tools.schema import parse_arguments
from coordinator.tools.workspace import Confinement, ToolResult, Workspace, text_result
from coordinator.transcript.codec import dumps, loads
from coordinator.transcript.context import build_context, inherited, message_of
from coordinator.transcript.entries import Entry, custom_data, read_last_entry, seconds_of
from coordinator.transcript.messages import (
    AssistantMessage,
    Json,
    Message,
    ThinkingLevel,
    ToolCall,
    Usage,
    custom_message,
    is_fragment,
    text_of,
    tool_calls,
    user_message,
)
from coordinator.transcript.store import Transcript, folder_of, has_writer, holds_entries
from coordinator.transcript.usage import (
    Spending,
    add_usage,
    empty_usage,
    format_cost,
    format_dollars,
    format_tokens,
    sum_usage,
    total_usage,
    usage_of,
)

__all__ = [
    "UI",
    "AgentSession",
    "AssistantMessage",
    "Budget",
    "Call",
    "Command",
    "ConfigError",
    "Confinement",
    "CoordinatorError",
    "Demo",
    "Entry",
    "Event",
    "ExtensionAPI",
    "Host",
    "Json",
    "LimitReached",
    "Message",
    "Model",
    "ModelError",
    "Options",
    "Outcome",
    "Parser",
    "Price",
    "Related",
    "RelatedSession",
    "Reply",
    "Request",
    "Script",
    "SessionError",
    "SessionInUse",
    "SettingsSection",
    "Spending",
    "StorageError",
    "ThinkingLevel",
    "Tool",
    "ToolCall",
    "ToolResult",
    "Transcript",
    "Usage",
    "UsageError",
    "Workspace",
    "activity_of",
    "add_host_arguments",
    "add_usage",
    "build_context",
    "count_lost_request",
    "counted",
    "custom_data",
    "custom_message",
    "describe",
    "describe_call",
    "dumps",
    "empty_usage",
    "folder_of",
    "format_cost",
    "format_dollars",
    "format_duration",
    "format_tokens",
    "has_writer",
    "holds_entries",
    "inherited",
    "is_fragment",
    "limit_in",
    "loads",
    "message_of",
    "one_line",
    "options_from",
    "parse_arguments",
    "printable",
    "read_front_matter",
    "read_last_entry",
    "read_text",
    "run_command",
    "seconds_of",
    "sum_usage",
    "table",
    "text_of",
    "text_result",
    "tool_calls",
    "total_usage",
    "typed_tool",
    "usage_of",
    "user_message",
    "validate",
    "write_out",
]
