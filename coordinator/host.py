"""`Host`: what all the sessions of one process share."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import anyio

from coordinator.aio import background_tasks
from coordinator.errors import (
    UsageError,
    describe,
)
from coordinator.extensions.api import Command, Demo, Extension
from coordinator.extensions.loader import load_installed, set_up
from coordinator.extensions.runner import HookRunner
from coordinator.extensions.timeout import pause_timeouts_in_dialogs
from coordinator.lifecycle import CLOSE_SECONDS, SessionLifecycle
from coordinator.providers.admission.budget import Budget
from coordinator.providers.catalog.config import ModelsFile
from coordinator.providers.catalog.lookup import Catalog
from coordinator.providers.client import Providers
from coordinator.providers.model import Model
from coordinator.redaction import FoundSecrets, Secrets
from coordinator.resources.configuration import Configuration
from coordinator.resources.folders import repository_root
from coordinator.resources.json_files import read_json, validate
from coordinator.resources.keys import read_keys, save_key
from coordinator.resources.loader import ResourceLoader
from coordinator.resources.options import Options
from coordinator.resources.selection import for_child
from coordinator.resources.settings import SettingsFiles
from coordinator.session.agent import AgentSession, Tool
from coordinator.session.branching import copy_branch
from coordinator.session.choices import ModelChoice
from coordinator.session.dialogs import UI
from coordinator.session.services import Services
from coordinator.tools.leftovers import run_folder
from coordinator.tools.machine import Machine
from coordinator.tools.workspace import AGENT_MARK, Workspace
from coordinator.transcript.directory import SessionDirectory
from coordinator.transcript.messages import ThinkingLevel
from coordinator.transcript.store import Transcript
from coordinator.transcript.sync import Syncer
from coordinator.undo.checkpoints import Checkpoints

if TYPE_CHECKING:
    from coordinator.resources.mcp import McpServers


class ExtensionAPI(Extension):
    """What an extension's `setup` gets: its registrations, and the host."""

    def __init__(self, host: "Host", name: str, path: Path | None = None) -> None:
        super().__init__(name, path)
        self.host = host


class Host(anyio.AsyncContextManagerMixin):
    """Use it with `async with`. Leaving closes every session and ends every process."""

    def __init__(
        self, options: Options | None = None, ui: UI | None = None, *, only_reads: bool = False
    ) -> None:
        """A host that `only_reads` saved sessions may also be started by an agent's command."""
        self._only_reads = only_reads
        self.options = options = options or Options()
        self.configuration = Configuration(options, lambda: self.ui)
        self.cwd, self.home = self.configuration.cwd, self.configuration.home
        self.ui = ui or UI()
        self.extensions = HookRunner(self.warn)
        self.syncer = Syncer()
        self.sessions: list[AgentSession] = []
        """The open sessions that have no owner."""
        self._new_extension = partial(ExtensionAPI, self)
        self._resources = ResourceLoader(
            self.configuration,
            self.extensions,
            self._new_extension,
            self._new_servers,
            lambda: self.secrets,
            lambda: self.machine,
        )
        self.consents: set[str] = set()
        """What the user has agreed to for as long as this work lasts, also once it is detached."""
        self._demo_model: Model | None = None
        self._clean_ups: list[Callable[[], Awaitable[object]]] = []

    @property
    def ui(self) -> UI:
        return self._ui

    @ui.setter
    def ui(self, ui: UI) -> None:
        pause_timeouts_in_dialogs(ui)
        self._ui = ui

    @property
    def trusted(self) -> bool:
        return bool(self.configuration.trusted_folders)

    @property
    def trusted_folders(self) -> list[Path]:
        """Those whose configuration is in force, from the working folder up."""
        return self.configuration.trusted_folders

    @property
    def project(self) -> Path | None:
        """The project's configuration folder, if it is trusted."""
        return self.configuration.project

    @property
    def settings_files(self) -> SettingsFiles:
        return self.configuration.settings_files

    @asynccontextmanager
    async def __asynccontextmanager__(self) -> AsyncIterator[Self]:
        async with AsyncExitStack() as stack:
            await self._load(stack)
            self._tasks = await stack.enter_async_context(background_tasks())
            stack.push_async_callback(self._clean_up)
            stack.push_async_callback(self._lifecycle.close_all)
            hooks = self.extensions
            hooks.loaded += await load_installed(self._new_extension, hooks.refuse)
            if self.options.demo:
                self.start_demo()
            yield self

    async def load_resources(self) -> None:
        """Load the user's extensions, skills, templates and MCP servers, unless that is done.

        Opening a session does it, so a host that only reads saved sessions runs none of them.
        """
        await self._resources.load()

    async def tools_ready(self, session: AgentSession) -> None:
        """Wait, for `mcpStartupWait` at most, until the session has its MCP servers' tools."""
        await self._resources.tools_ready(session)

    async def _load(self, stack: AsyncExitStack) -> None:
        options, home = self.options, self.home
        by_agent = options.env.get(AGENT_MARK) == str(home)
        if by_agent and not self._only_reads:
            raise UsageError(
                "An agent's command cannot start coordinator or subagents, which would spend "
                "outside its session's cap. Use the subagent tool instead. "
                "Only `subagents list` and `subagents show` work here"
            )
        self.settings = settings = await self.configuration.read()

        # The sandbox hides these two files from an agent's command.
        listed = {} if by_agent else read_json(home / "models.json", comments=True)
        saved_keys = {} if by_agent else read_keys(home)
        config = validate(ModelsFile, listed, home / "models.json") if listed else None
        self.models = Catalog(config, options.env, saved_keys, home / "cache")
        idle = settings.http_idle_timeout_ms
        seconds = None if idle == "disabled" else idle / 1000 or None
        self.providers = Providers(self.models, idle_timeout=seconds, notify=self.warn)
        found = FoundSecrets(options.env)
        found.add_project(self.cwd, repository_root(self.cwd))
        keys, names = self.models.secrets, self.models.secret_variables
        self.secrets = Secrets(keys, names, settings.pass_env, found)
        self.machine = Machine(
            options.env,
            self.secrets,
            bash_timeout=settings.bash_timeout,
            shell=settings.shell_path,
            home=home,
            warn=self.warn,
        )

        self.checkpoints = Checkpoints(
            self.machine,
            home,
            options.user_home,
            self.warn,
            lambda text: self.ui.notify(text),
            keep=options.save_sessions,
        )

        folder: Path | str | None = options.session_dir or settings.session_dir
        if not options.save_sessions:
            folder = stack.enter_context(run_folder())
        self.directory = (
            SessionDirectory(self.cwd / os.path.expanduser(folder), self.cwd)
            if folder
            else SessionDirectory.under(home / "sessions", self.cwd)
        )
        self._services = Services(
            settings,
            self.providers,
            self.secrets,
            self.syncer,
            self.checkpoints,
            self.spawn,
            self.warn,
            cache(self.warn),
        )
        self._lifecycle = SessionLifecycle(
            self.configuration,
            self._services,
            self.extensions,
            self._resources,
            self.machine,
            found,
            self.sessions,
        )
        stack.push_async_callback(self._release)

    def _new_servers(self, on_change: Callable[[], None]) -> "McpServers":
        from coordinator.resources.mcp import McpServers

        wait = self.settings.mcp_startup_wait
        servers = McpServers(
            self.configuration, self.machine, self.secrets, self.spawn, on_change, wait
        )
        self.on_close(servers.aclose)
        return servers

    async def _clean_up(self) -> None:
        for clean_up in self._clean_ups[::-1]:
            with anyio.move_on_after(CLOSE_SECONDS, shield=True):
                await self._guarded(clean_up, ())

    async def _release(self) -> None:
        with anyio.move_on_after(CLOSE_SECONDS, shield=True):
            self.checkpoints.close()
            await self.machine.aclose()
            await self.providers.aclose()

    def warn(self, message: str) -> None:
        self.configuration.warn(message)

    def spawn(self, work: Callable[..., Awaitable[object]], *arguments: Any) -> None:
        """Run a task that may outlive its session, but not the host. A failure is reported."""
        self._tasks.start_soon(self._guarded, work, arguments)

    async def _guarded(self, work: Callable[..., Awaitable[object]], arguments: Any) -> None:
        try:
            await work(*arguments)
        except Exception as error:
            self.ui.notify(describe(error), "error")

    def add_extension(self, setup: Callable[[ExtensionAPI], object], name: str = "inline") -> None:
        """Load an extension from code. Its tools reach the sessions that open afterwards.

        An async `setup` runs before anything else does: a session, a request or a tool call.
        """
        api = ExtensionAPI(self, name)
        self.extensions.add(api, set_up(api, setup))

    def tools(self, patterns: Sequence[str] | None = None) -> dict[str, Tool]:
        """The tools with these names or globs, or all, except those that the user excluded."""
        return self._resources.tools(patterns)

    def commands(self) -> dict[str, Command]:
        return self._resources.commands()

    def command(self, name: str) -> Command | None:
        return self._resources.command(name)

    async def expand(self, session: AgentSession, text: str) -> str | None:
        """Run `text` if it is a slash command. Returns what to send to the model, if anything."""
        return await self._resources.expand(session, text)

    def on_close(self, clean_up: Callable[[], Awaitable[object]]) -> None:
        """Have something run once all sessions are closed, shielded and with a deadline."""
        self._clean_ups.append(clean_up)

    def save_key(self, provider: str, key: str | None) -> None:
        save_key(self.home, provider, key)
        self.models.set_key(provider, key)

    @property
    def demo(self) -> Demo:
        for demo in self.extensions.each(lambda api: api.add_demo):
            return demo
        raise UsageError("No extension offers a demo")

    def start_demo(self) -> Model:
        """Make the demo's scripted model the one that sessions start with."""
        self._demo_model = self.models.add_scripted(self.demo.script, id="demo")
        return self._demo_model

    async def open_session(
        self,
        source: Path | str | None = None,
        *,
        model: Model | None = None,
        wakes: bool = False,
        parent: Path | None = None,
        program: str = "",
    ) -> AgentSession:
        """A new session, or the one at a path or with an ID. Opening spends nothing.

        A new one's header keeps `parent`, the session that it follows, and `program`, which names
        what drives it if no person does.
        """
        if source is None:
            return await self._open(self.directory.create(None, parent, program), model, wakes)
        path = self.directory.find(source) if isinstance(source, str) else self.cwd / source
        for session in self.sessions:
            if session.transcript.path.resolve() == path.resolve():
                return session
        return await self._open(Transcript.open(path, self.cwd, exclusive=True), model, wakes)

    async def adopt_session(self, transcript: Transcript) -> AgentSession:
        """Open a session whose lock this process holds already."""
        return await self._open(transcript, None, wakes=False)

    async def fork_session(self, session: AgentSession, entry_id: str | None) -> AgentSession:
        """A new session that starts with a copy of another's entries, up to `entry_id`."""
        fork = self.directory.create(session.workspace.root, session.transcript.path)
        copy_branch(session.transcript, entry_id, fork)
        return await self._open(fork, session.model, session.wakes)

    async def _open(self, transcript: Transcript, model: Model | None, wakes: bool) -> AgentSession:
        return await self._lifecycle.open(transcript, model or self._demo_model, wakes)

    async def open_child(
        self,
        owner: AgentSession,
        transcript: Transcript,
        *,
        model: Model,
        thinking: ThinkingLevel,
        tools: Sequence[Tool],
        workspace: Workspace,
        budget: Budget,
        label: str,
        instructions: Sequence[str] = (),
    ) -> AgentSession:
        """A session that works for another. The caller closes it with `close_session`."""
        session = AgentSession(
            self._services,
            self.extensions,
            transcript,
            ModelChoice(model, thinking),
            {tool.name: for_child(tool) for tool in tools},
            workspace,
            owner=owner,
            budget=budget,
            label=label,
        )
        await self._lifecycle.start(session, Path(session.top.workspace.root), instructions)
        return session

    async def close_session(self, session: AgentSession) -> None:
        """End its run and its processes. Unfinished background work is left to be continued."""
        await self._lifecycle.close(session)
