"""How each system that the fan-out benchmark compares is set up and started."""

import json
import os
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from integration.benchmarks.fanout_server import child_task, parent_prompt

PEERS = Path(__file__).resolve().parent / "peers"
PYTHON_PEERS = {
    "floor": "floor.py",
    "openai-agents": "with_openai_agents.py",
    "pydantic-ai": "with_pydantic_ai.py",
    "deepagents": "with_deepagents.py",
}
PI_PEERS = {"pi-tintinweb": "@tintinweb/pi-subagents", "pi-subagents": "pi-subagents"}
INTERFACES = ["coordinator", "json", "rpc", "acp", "python", "mcp", "run"]
SYSTEMS = [*INTERFACES, *PYTHON_PEERS, *PI_PEERS]
APIS = {"openai": ("openai-completions", "/v1"), "anthropic": ("anthropic-messages", "")}

PROGRAM = """
import asyncio, sys
from coordinator import Options
from subagents import Subagents

async def main():
    async with Subagents.open(Options(model="bench/model")) as agents:
        for result in await agents.map("{item}", sys.argv[1:]):
            print(result.value)

asyncio.run(main())
"""


@dataclass
class Launch:
    command: list
    env: dict
    client: Callable | None = None
    has_parent: bool = True
    """A parent model starts the children. Otherwise their reports are the output."""
    results: Path | None = None
    """The file that holds the output, if that is not stdout."""


def prepare(system, n, port, home, work, args):
    """Write the system's configuration, and say how to start it."""
    api, suffix = APIS[args.api]
    url = f"http://127.0.0.1:{port}{suffix}"
    if system in PYTHON_PEERS:
        command = [args.peers / "venv/bin/python", PEERS / PYTHON_PEERS[system], parent_prompt(n)]
        return Launch(command, {"OPENAI_BASE_URL": url, "OPENAI_API_KEY": "x"})
    config = home / "config"
    model = {"id": "model", "contextWindow": 10_000_000, "maxTokens": 16_384}  # never compacts
    provider = {"baseUrl": url, "api": api, "apiKey": "x", "models": [model]}
    write_json(config / "models.json", {"providers": {"bench": provider}})
    if system in PI_PEERS:
        return prepare_pi(system, n, config, work, args.peers)
    return _ours(system, n, config, work, args.coordinator or Path(sys.executable))


def _ours(interface, n, config, work, program):
    write_json(config / "settings.json", {"subagents": {"maxActive": n}})
    env, model = {"COORDINATOR_HOME": str(config)}, ["--model", "bench/model"]
    coordinator = [program.with_name("coordinator"), *model]
    subagents = program.with_name("subagents")
    prompt, tasks = parent_prompt(n), [child_task(number) for number in range(n)]
    match interface:
        case "coordinator":
            return Launch([*coordinator, "-p", prompt], env)
        case "json":
            return Launch([*coordinator, "--mode", "json", prompt], env)
        case "rpc":
            return Launch([*coordinator, "--mode", "rpc"], env, partial(rpc_client, prompt))
        case "acp":
            return Launch([*coordinator, "--mode", "acp"], env, partial(_acp_client, prompt, work))
        case "python":
            command = [program.with_name("python"), "-c", PROGRAM, *tasks]
            return Launch(command, env, has_parent=False)
        case "mcp":
            client = partial(mcp_client, [{"action": "start", "task": task} for task in tasks])
            return Launch([subagents, "mcp", *model], env, client, has_parent=False)
        case "run":
            items, out = work / "items.txt", work / "out.jsonl"
            items.write_text("\n".join(tasks))
            command = [subagents, "run", "{item}", "--items", items, "--out", out, *model]
            return Launch(command, env, has_parent=False, results=out)


def prepare_pi(system, n, config, work, peers, model="bench/model", tools="read"):
    write_json(config / "settings.json", {"enableInstallTelemetry": False})
    (config / "agents").mkdir(exist_ok=True)
    role = (PEERS / f"{system}.md").read_text()
    (config / "agents/reader.md").write_text(role.replace("tools: read", f"tools: {tools}"))
    if system == "pi-subagents":
        shutil.copy(PEERS / "fanout.js", work)
        limits = {"globalConcurrencyLimit": n, "maxSubagentSpawnsPerRun": n}
        settings = {"toolActivation": "eager", **limits}
        write_json(config / "extensions/subagent/config.json", settings)
    else:
        write_json(config / "subagents.json", {"maxConcurrentForeground": 0})  # no limit
    modules = peers / "pi/node_modules"
    lean = ["--no-extensions", "--no-skills", "--no-prompt-templates", "--no-context-files"]
    options = ["-e", modules / PI_PEERS[system], "-p", parent_prompt(n), "--model", model]
    path = f"{peers / 'node/bin'}{os.pathsep}{os.environ['PATH']}"
    env = {"PI_CODING_AGENT_DIR": str(config), "PATH": path}
    return Launch([modules / ".bin/pi", *lean, *options], env)


def rpc_client(prompt, process):
    """Send the prompt, and say yes to each question until the agent ends."""
    _send(process, {"type": "prompt", "message": prompt})
    for line in process.stdout:
        if line.startswith('{"type":"agent_end"'):
            return line
        if line.startswith('{"type":"extension_ui_request"'):
            answer = {"id": json.loads(line)["id"], "confirmed": True}
            _send(process, {"type": "extension_ui_response", **answer})
    return ""


def _acp_client(prompt, work, process):
    said = []

    def request(method, **params):
        _send(process, {"jsonrpc": "2.0", "id": method, "method": method, "params": params})
        for message in map(json.loads, process.stdout):
            if message.get("id") == method:
                return message["result"]
            if (update := message["params"]["update"])["sessionUpdate"] == "agent_message_chunk":
                said.append(update["content"]["text"])
        raise EOFError(f"No answer to {method}")

    request("initialize", protocolVersion=1)
    id = request("session/new", cwd=str(work), mcpServers=[])["sessionId"]
    request("session/prompt", sessionId=id, prompt=[{"type": "text", "text": prompt}])
    return "".join(said)


def mcp_client(calls, process):
    """Call the `subagent` tool with each of these arguments at once, and return the replies."""

    def request(id, method, **params):
        _send(process, {"jsonrpc": "2.0", "id": id, "method": method, "params": params})

    client = {"name": "bench", "version": "1"}
    request(0, "initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo=client)
    process.stdout.readline()
    _send(process, {"jsonrpc": "2.0", "method": "notifications/initialized"})
    for number, arguments in enumerate(calls, 1):
        request(number, "tools/call", name="subagent", arguments=arguments)
    return "".join(process.stdout.readline() for _ in calls)


def _send(process, message):
    print(json.dumps(message), file=process.stdin, flush=True)


def write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))
