"""The agent host: the names that the manual shows, and the types in their signatures.

All other modules are private, except `ui` and `rpc`.
"""

from typing import TYPE_CHECKING

from coordinator.lazy import lazy_exports

if TYPE_CHECKING:
    from coordinator.errors import (
        ConfigError as ConfigError,
        CoordinatorError as CoordinatorError,
        ModelError as ModelError,
        SessionError as SessionError,
        SessionInUse as SessionInUse,
        StorageError as StorageError,
        UsageError as UsageError,
    )
    from coordinator.extensions.api import (
        Command as Command,
        Demo as Demo,
        Related as Related,
        RelatedReport as RelatedReport,
        RelatedSession as RelatedSession,
    )
    from coordinator.extensions.typed_tool import typed_tool as typed_tool
    from coordinator.host import ExtensionAPI as ExtensionAPI, Host as Host
    from coordinator.providers.admission.budget import Budget as Budget
    from coordinator.providers.model import Model as Model, Price as Price
    from coordinator.providers.request import Request as Request
    from coordinator.providers.scripted import Reply as Reply, Script as Script
    from coordinator.resources.options import Options as Options
    from coordinator.session.agent import AgentSession as AgentSession, Call as Call, Tool as Tool
    from coordinator.session.config import SettingsSection as SettingsSection
    from coordinator.session.dialogs import UI as UI
    from coordinator.session.events import Event as Event
    from coordinator.session.loop import Outcome as Outcome
    from coordinator.tools.workspace import (
        OnUpdate as OnUpdate,
        ToolResult as ToolResult,
        Workspace as Workspace,
        text_result as text_result,
    )
    from coordinator.transcript.entries import Entry as Entry, custom_data as custom_data
    from coordinator.transcript.messages import (
        Json as Json,
        Message as Message,
        ThinkingLevel as ThinkingLevel,
        Usage as Usage,
        custom_message as custom_message,
        text_of as text_of,
    )
    from coordinator.transcript.store import Transcript as Transcript
    from coordinator.transcript.usage import Spending as Spending
else:
    __all__, __getattr__ = lazy_exports(
        __name__,
        {
            "coordinator.errors": [
                "ConfigError",
                "CoordinatorError",
                "ModelError",
                "SessionError",
                "SessionInUse",
                "StorageError",
                "UsageError",
            ],
            "coordinator.extensions.api": [
                "Command",
                "Demo",
                "Related",
                "RelatedReport",
                "RelatedSession",
            ],
            "coordinator.extensions.typed_tool": ["typed_tool"],
            "coordinator.host": ["ExtensionAPI", "Host"],
            "coordinator.providers.admission.budget": ["Budget"],
            "coordinator.providers.model": ["Model", "Price"],
            "coordinator.providers.request": ["Request"],
            "coordinator.providers.scripted": ["Reply", "Script"],
            "coordinator.resources.options": ["Options"],
            "coordinator.session.agent": ["AgentSession", "Call", "Tool"],
            "coordinator.session.config": ["SettingsSection"],
            "coordinator.session.dialogs": ["UI"],
            "coordinator.session.events": ["Event"],
            "coordinator.session.loop": ["Outcome"],
            "coordinator.tools.workspace": ["OnUpdate", "ToolResult", "Workspace", "text_result"],
            "coordinator.transcript.entries": ["Entry", "custom_data"],
            "coordinator.transcript.messages": [
                "Json",
                "Message",
                "ThinkingLevel",
                "Usage",
                "custom_message",
                "text_of",
            ],
            "coordinator.transcript.store": ["Transcript"],
            "coordinator.transcript.usage": ["Spending"],
        },
    )
