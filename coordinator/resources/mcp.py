"""`mcp.json`: its servers, as tools for every session. Imported only if there is such a file."""

import sys
import threading
import webbrowser
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import anyio

from coordinator.errors import ConfigError, CoordinatorError, UsageError
from coordinator.redaction import Secrets
from coordinator.resources.configuration import Configuration
from coordinator.resources.folders import SHARED_MCP
from coordinator.resources.json_files import read_json, validate
from coordinator.session.agent import Call, Tool
from coordinator.text import counted
from coordinator.tools.machine import Machine
from coordinator.tools.mcp import convert
from coordinator.tools.mcp.config import UNSUPPORTED, ConnectionSpec, Exposure, ServerEntry
from coordinator.tools.mcp.server import Server, load_sdk
from coordinator.tools.workspace import ToolResult
from coordinator.transcript.messages import Json

_LONGEST_DESCRIPTION = 4000
_NESTED = "COORDINATOR_AS_MCP_SERVER"
"""Set for each server. Without it, `subagents mcp` in `mcp.json` would start itself without end."""


@dataclass(frozen=True, slots=True)
class ListedServer:
    launch: ConnectionSpec
    exposure: Exposure
    path: Path | None
    """The file that lists it, if one does."""


def read_servers(config: Configuration, secrets: Secrets) -> dict[str, ListedServer]:
    """A project's entry replaces the user's of the same name. A bad one is named and skipped."""
    options = config.options
    listed: dict[str, ListedServer] = {}
    if _NESTED in options.env:
        return listed
    keyless = secrets.environment(options.env) | {_NESTED: "1"}
    # A project that could name a provider's key would have the `passEnv` that it may not set.
    for path in config.mcp_files:
        variables, cwd = options.env, config.cwd
        if path != config.home / "mcp.json":
            cwd = path.parent if path.name == SHARED_MCP else path.parent.parent
            variables = dict.fromkeys(("CLAUDE_PROJECT_DIR", "workspaceFolder"), str(cwd)) | keyless
        for name, entry in _entries(config, path):
            fields = entry if isinstance(entry, dict) else {}
            if fields.keys() == {"enabled"} and fields["enabled"] is True:
                continue
            users = listed.pop(name, None)
            if fields.get("enabled") is False or fields.get("disabled") is True:
                continue
            try:
                if users and fields and not fields.keys() & {"command", "url", "type"}:
                    launch, fields = users.launch, users.exposure.model_dump(by_alias=True) | fields
                else:
                    checked = validate(ServerEntry, entry, "bad entry")
                    launch = checked.launch(variables, keyless, cwd, options.user_home)
                listed[name] = ListedServer(launch, validate(Exposure, fields, "bad entry"), path)
            except ConfigError as error:
                config.warn(f"Skipped MCP server {name} in {path}: {error}")
                continue
            if ignored := ", ".join(key for key in UNSUPPORTED if fields.get(key)):
                config.warn(f"MCP server {name} in {path}: ignored {ignored} (not supported)")
    for name, entry in options.mcp_servers.items():
        try:
            checked = validate(ServerEntry, entry, "bad entry")
            launch = checked.launch(None, keyless, config.cwd, options.user_home)
            listed[name] = ListedServer(launch, validate(Exposure, entry, "bad entry"), None)
        except ConfigError as error:
            config.warn(f"Skipped MCP server {name}: {error}")
    return listed


def _entries(config: Configuration, path: Path) -> list[tuple[str, object]]:
    try:
        content = read_json(path, comments=True)
        servers = content.get("mcpServers", content.get("servers", None if content else {}))
        if servers is None and any(map(_is_entry, content.values())):
            servers = content  # as plugins write it
        if not isinstance(servers, dict):
            raise ConfigError(f'{path}: expected {{"mcpServers": {{"name": {{...}}}}}}')
    except ConfigError as error:
        config.warn(f"Skipped {error}")
        return []
    return list(servers.items())


def _is_entry(value: object) -> bool:
    return isinstance(value, dict) and ("command" in value or "url" in value)


class McpServers:
    """`on_change` is called when `tools` has changed."""

    def __init__(
        self,
        config: Configuration,
        machine: Machine,
        secrets: Secrets,
        spawn: Callable[..., None],
        on_change: Callable[[], None],
        startup_wait: float,
    ) -> None:
        self.tools: list[Tool] = []
        """Sorted by name, so that the prompt does not depend on which server answered first."""
        self._config = config
        self._machine = machine
        self._secrets = secrets
        self._spawn = spawn
        self._startup_wait = startup_wait
        self._on_change = on_change
        self._offered: list[tuple[str, Json]] = []
        self._listed: dict[str, ListedServer] = {}
        self._servers: dict[str, Server] = {}
        self._ready = anyio.Event()
        self._closed = False

    def load(self) -> None:
        """Returns at once. A healthy server whose entry is unchanged keeps its connection."""
        self._listed, self._ready = read_servers(self._config, self._secrets), anyio.Event()
        self._spawn(self._connect, self._ready)

    @property
    def settled(self) -> bool:
        """Each server has answered or failed, or has had its time."""
        return self._ready.is_set()

    async def ready(self) -> None:
        while not self.settled:  # a reload meanwhile begins another wait
            await self._ready.wait()

    async def _connect(self, ready: anyio.Event) -> None:
        warn, wait = self._config.warn, self._startup_wait
        try:
            if self._listed:
                await load_sdk()
            if self._closed:
                return
            self._match_launches()
            with anyio.move_on_after(wait):
                for server in list(self._servers.values()):
                    await server.settled()
            for name in (name for name, server in self._servers.items() if server.connecting):
                warn(f"MCP server {name} is not ready after {wait:g} s; going on without it")
        finally:
            ready.set()

    def _match_launches(self) -> None:
        launches = {name: listed.launch for name, listed in self._listed.items()}
        for name, server in list(self._servers.items()):
            if server.launch == launches.get(name):
                server.reconnect()
            else:
                self._servers.pop(name).retire()
        for name, launch in launches.items():
            if name not in self._servers:
                self._servers[name] = self._start(name, launch)
        self._collect()

    def _start(self, name: str, launch: ConnectionSpec) -> Server:
        from coordinator.tools.mcp.oauth import SignIn

        sign_in = SignIn(name, launch, self._config.home, self._secrets)
        return Server(name, launch, sign_in, self._machine.guardian, self._spawn, self._changed)

    async def change_sign_in(self, action: str, name: str) -> None:
        """Run `/mcp login NAME` or `/mcp logout NAME`, and connect to that server again."""
        await self.ready()
        if action not in ("login", "logout") or name not in self._servers:
            names = ", ".join(sorted(self._servers)) or "none"
            raise UsageError(f"Use /mcp login NAME or /mcp logout NAME. The servers are: {names}")
        server = self._servers[name]
        if action == "login":
            await server.sign_in.log_in(self._open_in_browser)
        else:
            await server.sign_in.log_out()
        if self._servers.get(name) is server:  # a reload may have replaced it meanwhile
            server.retire()
            self._servers[name] = self._start(name, server.launch)
            self._collect()
            await self._servers[name].settled()

    async def _open_in_browser(self, url: str) -> None:
        ui, env = self._config.ui(), self._config.options.env
        ui.notify(f"To sign in, open {url} in a browser on this machine within 5 minutes")
        # Without a desktop, Python would start a text browser over the app's screen.
        has_desktop = sys.platform == "darwin" or env.get("DISPLAY") or env.get("WAYLAND_DISPLAY")
        if ui.interactive and has_desktop:
            threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()

    def _changed(self, server: Server) -> None:
        if server.error:
            self._config.warn(f"MCP server {self._state(server.name)}")
        self._collect()

    def _shown(self, name: str) -> list[Json]:
        listed, tools = self._listed.get(name), self._servers[name].tools
        return [tool for tool in tools if listed and not listed.exposure.hides(tool["name"])]

    def _collect(self) -> None:
        offered = [(name, tool) for name in self._servers for tool in self._shown(name)]
        offered.sort(key=lambda pair: (pair[0], pair[1]["name"]))
        if offered == self._offered:
            return
        tools: dict[str, Tool] = {}
        for server, tool in offered:
            taken = convert.tool_name(server, tool["name"]) in tools
            name = convert.tool_name(server, tool["name"], taken=taken)
            tools[name] = self._tool(name, server, tool)
        self._offered, self.tools = offered, list(tools.values())
        self._on_change()

    def _tool(self, name: str, server: str, tool: Json) -> Tool:
        async def run(call: Call) -> ToolResult:
            # Looked up for each call, since a running child keeps its tools across a reload.
            if server not in self._servers:
                raise CoordinatorError(f"MCP server {server} was removed from mcp.json")
            answer = await self._servers[server].call(tool["name"], call.arguments)
            scratch = call.session.transcript.folder / "scratch"
            return convert.result_of(answer, self._secrets, scratch)

        description = tool.get("description") or tool.get("title") or tool["name"]
        parameters = convert.parameters(tool["inputSchema"])
        readonly = tool.get("annotations", {}).get("readOnlyHint") is True
        return Tool(name, description[:_LONGEST_DESCRIPTION], parameters, run, readonly)

    def states(self) -> list[str]:
        return [self._state(name) for name in sorted(self._listed)]

    def _state(self, name: str) -> str:
        server = self._servers.get(name)
        if server is None or server.connecting:
            return f"{name} is connecting"
        if server.error:
            return f"{name} failed: {self._secrets.redact(server.error)}"
        return f"{name} has {counted(len(self._shown(name)), 'tool')}"

    async def aclose(self) -> None:
        self._closed = True
        servers, self._servers = self._servers.values(), {}
        for server in servers:
            server.retire()
        for server in servers:
            await server.ended()
