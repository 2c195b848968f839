"""What the user has added to the host, and keeping each session supplied with it."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import anyio

from coordinator.errors import FAILURES, ConfigError, CoordinatorError, UsageError, describe
from coordinator.extensions.api import Command, Extension
from coordinator.extensions.loader import NewExtension, load_file
from coordinator.extensions.runner import HookRunner
from coordinator.redaction import Secrets
from coordinator.resources import system_prompt as prompts
from coordinator.resources.configuration import Configuration, TrustWithdrawn
from coordinator.resources.context_files import (
    Instructions,
    read_instructions,
    sections,
    show_nested,
)
from coordinator.resources.discovery import ResourceDiscovery
from coordinator.resources.init_command import INIT_COMMAND
from coordinator.resources.plan_mode import add_plan_hooks, plan_command
from coordinator.resources.selection import SANDBOXED_BASH, choose_tools
from coordinator.resources.skills import Skill, skills_section
from coordinator.resources.undo_commands import undo_commands
from coordinator.resources.web_fetch import web_fetch_tool
from coordinator.session.agent import AgentSession, Tool
from coordinator.text import counted
from coordinator.tools.machine import Machine

if TYPE_CHECKING:
    from coordinator.resources.mcp import McpServers


@dataclass(frozen=True, slots=True)
class _Texts:
    """One reading of the files."""

    system: str = ""
    appended: str = ""
    skills: Sequence[Skill] = ()
    skills_section: str = ""
    templates: Sequence[Command] = ()
    context: dict[Path, Instructions] = field(default_factory=dict)


@dataclass(slots=True)
class _Supplied:
    """What a session was last given."""

    cwd: Path
    instructions: Sequence[str]
    tools: dict[str, Tool]
    texts: _Texts
    stale: bool = False


class ResourceLoader:
    """A child keeps the tools and the prompt that it began its run with; other sessions follow
    each change, between two requests."""

    def __init__(
        self,
        config: Configuration,
        extensions: HookRunner,
        new_extension: NewExtension,
        new_servers: "Callable[[Callable[[], None]], McpServers]",
        secrets: Callable[[], Secrets],
        machine: Callable[[], Machine],
    ) -> None:
        self._machine = machine
        self._claude_code = Extension("claude-code-settings")
        self._claude_code.hook_timeout = None  # each of its hooks has a time-out of its own
        self._secrets = secrets
        self._warn_once = cache(config.warn)
        self._config = config
        self._extensions = extensions
        self._new_extension = new_extension
        self._new_servers = new_servers
        self._texts = _Texts()
        self._files: list[Extension] = []
        self._servers: McpServers | None = None
        self._sessions: dict[AgentSession, _Supplied] = {}
        self._loaded = False
        self._loading = anyio.Lock(fast_acquire=True)
        api = Extension("coordinator")
        extensions.add(api, None)
        api.hook_timeout = None
        api.on_turn_boundary(self._before_request)
        api.add_command(
            Command("reload", "Read skills, prompts and extensions again", self._reload)
        )
        api.add_command(
            Command("mcp", "Show MCP servers, or: login NAME, logout NAME", self._show_servers)
        )
        api.add_command.extend(undo_commands(lambda: config.ui()))
        add_plan_hooks(api)
        self._defaults = [plan_command(lambda: config.ui()), INIT_COMMAND]
        """The user's own commands of these names take their place."""

    @cached_property
    def _web_fetch(self) -> Tool:
        settings = self._config.settings
        return web_fetch_tool(settings.web_fetch_allow, settings.web_fetch_timeout, self._secrets())

    def tools(self, patterns: Sequence[str] | None, *, strict: bool = True) -> dict[str, Tool]:
        added = [self._web_fetch] if self._config.options.builtin_tools else []
        if self._config.options.builtin_tools and self._config.sandbox:
            added.append(SANDBOXED_BASH)
        added += self._extensions.each(lambda api: api.add_tool)
        added += self._servers.tools if self._servers else ()
        return choose_tools(self._config.options, added, patterns, strict=strict)

    def commands(self) -> dict[str, Command]:
        commands = {c.name: c for c in self._extensions.each(lambda api: api.add_command)}
        for command in (*self._texts.templates, *(skill.command for skill in self._texts.skills)):
            commands.setdefault(command.name, command)
        for command in self._defaults:
            if not any(name.endswith(f":{command.name}") for name in commands):
                commands.setdefault(command.name, command)
        return commands

    def command(self, name: str) -> Command | None:
        """`/ship` also means `/skill:ship` or `/git:ship`, as in Claude Code, if only one fits."""
        commands = self.commands()
        if name in commands:
            return commands[name]
        files = (command for command in commands.values() if command.source != "extension")
        fitting = [command for command in files if command.name.endswith(f":{name}")]
        if fitting[1:]:
            raise UsageError(f"/{name} could be {' or '.join(f'/{c.name}' for c in fitting[:8])}")
        return next(iter(fitting), None)

    async def expand(self, session: AgentSession, text: str) -> str | None:
        await self._extensions.ready()
        name, *rest = text.split(maxsplit=1) or [""]
        command = self.command(name[1:]) if name.startswith("/") else None
        try:
            if not command:
                return text
            prompt = await command.run(session, "".join(rest))
            return prompt and self._secrets().redact(prompt)
        except CoordinatorError:
            raise
        except FAILURES as error:
            raise CoordinatorError(f"{name} failed: {describe(error)}") from error

    async def load(self) -> None:
        """Only the first call does anything. MCP servers connect in the background."""
        await self._extensions.ready()
        async with self._loading:
            if not self._loaded:
                await self._read()
                self._loaded = True

    async def servers_ready(self) -> None:
        if self._servers:
            await self._servers.ready()

    async def tools_ready(self, session: AgentSession) -> None:
        """Wait for the servers that are connecting, and give the session what they offer."""
        if self._servers and not self._servers.settled:
            await self._servers.ready()
            if session.owner is None and (supplied := self._sessions.get(session)):
                self._supply_tools(session, supplied)

    async def _read(self) -> None:
        config, found = self._config, ResourceDiscovery(self._config, self._extensions)
        await self._replace_extensions(found.extensions())
        self._read_claude_settings()
        skills = found.skills()
        self._texts = _Texts(
            prompts.prompt_file("SYSTEM.md", found.folders, config.warn),
            prompts.prompt_file("APPEND_SYSTEM.md", found.folders, config.warn),
            skills,
            skills_section(skills),
            found.templates(),
        )
        commands = self.commands()
        for template in self._texts.templates:
            if commands[template.name] is not template:
                config.warn(
                    f"Skipped prompt {template.path}: /{template.name} is already a command"
                )
        if self._servers or config.wants_servers:
            self._servers = self._servers or self._new_servers(self._tools_changed)
            self._servers.load()

    def _read_claude_settings(self) -> None:
        api = self._claude_code
        if not (self._config.claude_files or api.on_tool_call):
            return
        from coordinator.resources.claude_code.guards import ClaudeGuards

        api.on_tool_call[:] = [ClaudeGuards(self._config, self._machine()).veto]
        if api not in self._extensions.loaded:  # first, so that nobody is asked about a denied call
            self._extensions.loaded = [api, *self._extensions.loaded]

    async def _replace_extensions(self, paths: Sequence[Path]) -> None:
        config, extensions = self._config, self._extensions
        before, fresh = {api.path: api for api in self._files}, []
        for path in paths:
            try:
                fresh.append(await load_file(self._new_extension, path))
            except ConfigError as error:
                # A typing error must not take a guard away from children that are at work.
                if path in before:
                    fresh.append(before[path])
                    config.warn(f"Kept the earlier version of extension {error}")
                elif not self._loaded:
                    raise ConfigError(
                        f"Cannot load extension {error}. It may be a guard that blocks tool calls, "
                        "so nothing was started. Fix it, or leave it out (see -e and "
                        "--no-extensions)"
                    ) from error
                else:
                    config.warn(f"Skipped extension {error}")
        leaving = [api for api in self._files if api not in fresh]
        coming = [api for api in fresh if api not in self._files]
        for session in list(self._sessions):
            await extensions.run(lambda api: api.on_session_shutdown, session, only=leaving)
        # One assignment, so that no call finds neither the old hooks nor the new.
        extensions.loaded = [api for api in extensions.loaded if api not in self._files] + fresh
        self._files = fresh
        for session in list(self._sessions):
            await extensions.run(lambda api: api.on_session_start, session, only=coming)

    async def start(self, session: AgentSession, cwd: Path, instructions: Sequence[str]) -> None:
        # Listed before its hooks run, so that a reload meanwhile starts the new extensions for it.
        supplied = _Supplied(cwd, instructions, dict(session.tools), self._texts)
        self._sessions[session] = supplied
        try:
            await self._extensions.run(lambda api: api.on_session_start, session)
            await self._write_prompt(session, supplied)
        except BaseException:
            self.forget(session)
            raise
        if session.owner is None:  # a server may have answered while the hooks ran
            self._supply_tools(session, supplied)

    def forget(self, session: AgentSession) -> None:
        self._sessions.pop(session, None)

    async def _write_prompt(self, session: AgentSession, supplied: _Supplied) -> None:
        texts = supplied.texts = self._texts
        reads = "read" in session.tools or "bash" in session.tools
        manual = reads and session.owner is None and not texts.system
        prompt = prompts.join_sections(
            [
                texts.system or prompts.BASE_PROMPT,
                texts.appended,
                *sections(self._context(supplied.cwd).texts),
                reads and texts.skills_section,
                manual and prompts.manual_section(),
                *await self._extensions.run(lambda api: api.on_system_prompt, session),
                *supplied.instructions,
            ]
        )
        # A thousand siblings then hold one copy of the project's instructions.
        session.requester.system_prompt = sys.intern(self._secrets().redact(prompt))

    def _context(self, cwd: Path) -> Instructions:
        config, known = self._config, self._texts.context
        if config.options.context_files and cwd not in known:
            known[cwd] = read_instructions(cwd, config)
        return known.get(cwd) or Instructions()

    def _supply_tools(self, session: AgentSession, supplied: _Supplied) -> None:
        """What an extension or a program added to `session.tools`, or took out, stays so."""
        before, now = supplied.tools, self.tools(self._config.options.tools, strict=False)
        own = {name: tool for name, tool in session.tools.items() if before.get(name) is not tool}
        removed = before.keys() - session.tools.keys()
        session.tools = {name: tool for name, tool in now.items() if name not in removed} | own
        supplied.tools, supplied.stale = now, False

    def _tools_changed(self) -> None:
        for session, supplied in self._sessions.items():
            if session.owner is None:
                supplied.stale = True
                if not session.busy:
                    self._supply_tools(session, supplied)

    async def _before_request(self, session: AgentSession) -> None:
        if session.owner is None:
            await self.servers_ready()
            await self._catch_up(session)
        if self._config.options.context_files and (supplied := self._sessions.get(session)):
            at_start, redact = self._context(supplied.cwd), self._secrets().redact
            show_nested(session, at_start, self._config, redact, self._warn_once)

    async def _catch_up(self, session: AgentSession) -> None:
        if supplied := self._sessions.get(session):
            if supplied.stale:
                self._supply_tools(session, supplied)
            if supplied.texts is not self._texts and not self._loading.locked():
                await self._write_prompt(session, supplied)

    async def _reload(self, session: AgentSession, argument: str) -> None:
        config = self._config
        async with self._loading:
            try:
                await config.read()
            except TrustWithdrawn as declined:
                config.warn(str(declined))
                return
            try:
                await self._read()
                said = await self._extensions.run(lambda api: api.on_reload)
            finally:  # an abort may come when the extensions are already replaced
                self._tools_changed()
        for idle in [other for other in self._sessions if other.owner is None and not other.busy]:
            await self._catch_up(idle)
        await self.servers_ready()
        texts = self._texts
        loaded = [
            _listed("skill", [skill.name for skill in texts.skills]),
            _listed("prompt template", [template.name for template in texts.templates]),
            _listed("extension", [api.name for api in self._files]),
            counted(len(self._context(Path(session.top.workspace.root)).texts), "context file"),
            texts.system and "SYSTEM.md",
            texts.appended and "APPEND_SYSTEM.md",
            *(str(words or "") for words in said),
            *(f"MCP server {state}" for state in (self._servers.states() if self._servers else ())),
        ]
        config.ui().notify(f"Reloaded: {'; '.join(filter(None, loaded))}")

    async def _show_servers(self, session: AgentSession, argument: str) -> None:
        if self._servers and argument.strip():
            action, _, name = argument.strip().partition(" ")
            await self._servers.change_sign_in(action, name.strip())
        states = self._servers.states() if self._servers else []
        none = f"No MCP server is in use; list yours in {self._config.home / 'mcp.json'}"
        for line in [f"MCP server {state}" for state in states] or [none]:
            self._config.ui().notify(line)


def _listed(noun: str, names: Sequence[str]) -> str:
    shown = ", ".join([*names[:10], "…"] if names[10:] else names)
    return counted(len(names), noun) + (f" ({shown})" if names else "")
