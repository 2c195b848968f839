"""Which model and which tools a session starts with."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from coordinator.errors import ModelError, UsageError
from coordinator.providers.catalog.lookup import Catalog
from coordinator.providers.model import Model
from coordinator.resources.options import Options
from coordinator.resources.settings import Settings, SettingsFiles
from coordinator.session.agent import Call, Tool
from coordinator.session.choices import ModelChoice
from coordinator.tools.specs import BUILTIN_TOOLS, FOREGROUND_BASH, READ_ONLY_TOOLS
from coordinator.tools.workspace import ToolResult
from coordinator.transcript.context import choices_of
from coordinator.transcript.messages import ThinkingLevel
from coordinator.transcript.store import Transcript

NO_MODEL = (
    "No API key found: set ANTHROPIC_API_KEY or OPENAI_API_KEY, use a local model with "
    "--model ollama/NAME, or try --demo"
)


class NoKeyFound(ModelError):
    """No provider has a key, so there is no default model."""


def choose_for_session(
    catalog: Catalog,
    options: Options,
    settings: Settings,
    files: SettingsFiles,
    transcript: Transcript,
    model: Model | None,
) -> ModelChoice:
    saved_model, saved_level = choices_of(transcript.branch)
    level, problem = None, ""
    try:
        if model is None:
            model, level = choose_model(catalog, options, settings, files, saved_model)
    except ModelError as error:
        if options.model:
            raise
        problem = str(error)
    thinking = options.thinking or level or saved_level or settings.default_thinking_level
    return ModelChoice(model, thinking, problem)


def choose_model(
    catalog: Catalog,
    options: Options,
    settings: Settings,
    files: SettingsFiles,
    saved: tuple[str, str] | None,
) -> tuple[Model, ThinkingLevel | None]:
    """The flags' model, else the session's, else the settings', else one that has a key.

    A choice that fails is never replaced by another, which could send the work somewhere else.
    """
    if options.model:
        return catalog.resolve(options.model, provider=options.provider)
    if saved and not options.provider:
        try:
            return catalog.get(*saved), None
        except ModelError as error:
            gone = f"This session's model, {'/'.join(saved)}, is not available"
            raise ModelError(f"{gone}; choose another with --model or /model") from error
    if not options.provider and (scoped := catalog.match(options.models)):
        return scoped[0]
    provider = options.provider or settings.default_provider
    named = provider == settings.default_provider and settings.default_model
    try:
        if named:
            return catalog.resolve(named, provider=provider)
        if model := catalog.default(provider):
            return model, None
        if provider:
            raise ModelError(f"No model with a key for {provider}; see --list-models")
        raise NoKeyFound(NO_MODEL)
    except ModelError as error:
        if not named and (options.provider or not provider):
            raise
        keys = {"defaultProvider": settings.default_provider, "defaultModel": named}
        places = {key: files.source_of(key) for key, value in keys.items() if value}
        raise ModelError(_bad_default(catalog, places, error)) from error


def _bad_default(catalog: Catalog, places: dict[str, Path | str], error: ModelError) -> str:
    where = " and ".join(f"{key} in {place}" for key, place in places.items())
    if len(set(places.values())) == 1:
        where = f"{' and '.join(places)} in {next(iter(places.values()))}"
    first = {model.provider: model.ref for model in reversed(catalog.available())}
    usable = ", ".join(reversed(first.values()))
    cure = f"These would work, there or with --model: {usable}" if usable else NO_MODEL
    return f"Cannot use {where}: {error}. {cure}"


async def _through_workspace(call: Call) -> ToolResult:
    return await call.session.workspace.call(call.name, call.arguments, call.on_update)


_BUILTIN = [
    Tool(
        s.name,
        s.description,
        s.parameters,
        _through_workspace,
        s.name in READ_ONLY_TOOLS,
        changes="path" if s.name in ("write", "edit") else "workspace",
    )
    for s in BUILTIN_TOOLS
]
_BASH = next(tool for tool in _BUILTIN if tool.name == "bash")
SANDBOXED_BASH = replace(
    _BASH, description=FOREGROUND_BASH.description, parameters=FOREGROUND_BASH.parameters
)
"""The `bash` of a foreground agent that is confined."""


def for_child(tool: Tool) -> Tool:
    """A child cannot ask to leave its sandbox."""
    return _BASH if tool is SANDBOXED_BASH else tool


def is_builtin(tool: Tool) -> bool:
    """Not by its name, which an extension may take."""
    return tool.run is _through_workspace


def choose_tools(
    options: Options, added: Iterable[Tool], patterns: Sequence[str] | None, *, strict: bool = True
) -> dict[str, Tool]:
    tools = {tool.name: tool for tool in [*(_BUILTIN if options.builtin_tools else ()), *added]}
    for pattern in (patterns or ()) if strict else ():
        if _is_one_name(pattern) and pattern not in tools:
            raise UsageError(f"Unknown tool {pattern!r}; the tools are {', '.join(tools)}")
    kept = {
        name: tool
        for name, tool in tools.items()
        if (patterns is None or any(fnmatchcase(name, p) for p in patterns))
        and not any(fnmatchcase(name.lower(), p.lower()) for p in options.exclude_tools)
    }
    for pattern in options.exclude_tools if strict else ():
        name = pattern.partition("(")[0]  # `Bash(rm:*)` leaves out nothing
        if _is_one_name(name) and pattern.lower() not in map(str.lower, tools):
            _refuse_misspelling(pattern, kept)
    return kept


def _is_one_name(pattern: str) -> bool:
    """An MCP server's tools may not be known yet."""
    return not any(c in pattern for c in "*?[") and "__" not in pattern


def _refuse_misspelling(excluded: str, kept: Iterable[str]) -> None:
    """Any other name may be that of a tool which is not installed here."""
    from difflib import get_close_matches

    if close := get_close_matches(excluded.lower().partition("(")[0], kept, n=1, cutoff=0.75):
        raise UsageError(f"There is no tool {excluded!r} to leave out; did you mean {close[0]}?")
