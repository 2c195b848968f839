"""A checked, isolated batch on real agents, killed in the middle and then finished.

    npm install --prefix FOLDER --ignore-scripts @agentclientprotocol/claude-agent-acp \\
        @agentclientprotocol/codex-acp opencode-ai @google/gemini-cli
    python -m integration.runners FOLDER [AGENT ...]

Each agent gets its entry from docs/runners.md, a loopback model, a dummy key and a scratch home.
All runs in a network namespace that has only `lo`, so it needs Linux, `unshare`, `ip` and Node 22.
"""

import argparse
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

from tests.support.model_server import ModelServer, Reply, sse
from tests.support.place import Place
from tests.support.repositories import commit

DOCS = Path(__file__).parents[1] / "docs/runners.md"
KEY = "dummy-key-for-the-runners"
WAYS = {"namespaces allowed": {}, "no namespaces": {"namespaces": False}}
ITEMS = ["plain", "mended", "killed"]
SHELL_TOOLS = {
    "Bash": "command",
    "bash": "command",
    "exec_command": "cmd",
    "run_shell_command": "command",
}


class Model(ModelServer):
    """Each item takes two commands. `mended` fails its check once, and `killed` waits between."""

    def __init__(self, outside):
        super().__init__(None)
        self.holding, self.killed = threading.Event(), threading.Event()
        self.after_kill = ""
        self._outside = outside
        self._asked = Counter()

    def route(self, path):
        return "gemini" if ":streamGenerateContent" in path else super().route(path)

    def answer(self, api, headers, raw):
        reply = self._reply(raw.decode())
        if api != "gemini":
            return reply, self._stream(api, reply, len(raw))
        calls = [{"functionCall": {"name": name, "args": args}} for name, args in reply.calls]
        content = {"role": "model", "parts": calls or [{"text": reply.text}]}
        return reply, [sse({"candidates": [{"content": content, "finishReason": "STOP"}]})]

    def _reply(self, body):
        tools = json.dumps(json.loads(body).get("tools"))
        tool = next((name for name in SHELL_TOOLS if f'"name": "{name}"' in tools), None)
        if not tool or not (task := re.search(r"Write the file of item (\w+)", body)):
            return Reply("A title")
        item = task[1]
        commands = [f"echo once >> {item}.log; echo escaped > {self._outside}"]
        commands += [f"echo {'wrong' if item == 'mended' else item} > {item}.txt"]
        commands += [f"echo {item} > {item}.txt"] * ("was not accepted" in body)
        if item == "killed" and self._asked[item] == 1:
            if not self.killed.is_set():
                self.holding.set()
                self.killed.wait()
                return Reply("Too late")
            self.after_kill = body
        if (done := self._asked[item]) == len(commands):
            return Reply(f"Wrote {item}.txt")
        self._asked[item] += 1
        return Reply(calls=[(tool, {SHELL_TOOLS[tool]: commands[done], "description": "Write"})])


def point_claude(place, url):
    for name in (".claude.json", ".claude/settings.json"):
        place.write(place.home.parent / name, {})
    quiet = {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
    return {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": KEY} | quiet


def point_codex(place, url):
    config = f"""
        model = "local"
        model_provider = "local"
        check_for_update_on_startup = false
        analytics.enabled = false
        [model_providers.local]
        name = "local"
        base_url = "{url}/v1"
        env_key = "LOCAL_API_KEY"
    """
    place.write(place.home.parent / ".codex/config.toml", config)
    return {"LOCAL_API_KEY": KEY}


def point_opencode(place, url):
    options = {"baseURL": f"{url}/v1", "apiKey": KEY}
    local = {"npm": "@ai-sdk/openai-compatible", "options": options, "models": {"model": {}}}
    config = {"model": "local/model", "provider": {"local": local}}
    place.write(place.home.parent / ".config/opencode/opencode.json", config)
    quiet = {"OPENCODE_DISABLE_AUTOUPDATE": "1", "OPENCODE_DISABLE_MODELS_FETCH": "1"}
    # Its first start writes to its settings folder, and two at once race to make its database.
    first = ["opencode", "session", "list"]
    subprocess.run(first, cwd=place.cwd, env=place.env | quiet, check=True, capture_output=True)
    return quiet


def point_gemini(place, url):
    settings = {
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "model": {"name": "gemini-2.5-flash"},
        "privacy": {"usageStatisticsEnabled": False},
    }
    place.write(place.home.parent / ".gemini/settings.json", settings)
    return {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": KEY}


AGENTS = {
    "claude": point_claude,
    "codex": point_codex,
    "opencode": point_opencode,
    "gemini": point_gemini,
}


def documented_entry(name):
    blocks = map(json.loads, re.findall(r"```json\n(.*?)```", DOCS.read_text(), re.DOTALL))
    return [block["subagents"]["runners"] for block in blocks][-1][name]


def processes_of(place):
    """Those that have its scratch home."""
    found = []
    for file in Path("/proc").glob("[0-9]*/environ"):
        try:
            if f"HOME={place.env['HOME']}\0".encode() in file.read_bytes():
                found.append(file.parent.name)
        except OSError:
            continue
    return found


def left_behind(place):
    deadline = time.monotonic() + 15
    while (left := processes_of(place)) and time.monotonic() < deadline:
        time.sleep(0.1)
    return left


def run_batch(place, name, way, packages):
    """Returns a line of facts, or raises AssertionError."""
    # opencode's own link needs its install script, so its program is taken from where that looks.
    programs = [*packages.glob("opencode-linux-*/bin"), packages / ".bin"]
    place.env["PATH"] = os.pathsep.join([*map(str, sorted(programs)[::-1]), place.env["PATH"]])
    commit(place, {"items.txt": "\n".join(ITEMS)})
    out, outside = place.root / "out.jsonl", place.root / "outside.txt"
    with Model(outside) as model:
        entry = documented_entry(name)
        entry["env"] = entry.get("env", {}) | AGENTS[name](place, model.url)
        settings = {"runners": {name: entry}, "maxRunners": 2} | way
        place.write(place.home / "settings.json", {"subagents": settings})
        job = ["run", "Write the file of item {item}", "--items", "items.txt", "--out", out]
        job += ["--runner", name, "--check", "grep -qx {item} {item}.txt", "--merge"]
        with place.start("subagents", *job, "--timeout", 240) as first:
            while not model.holding.wait(0.2):
                assert first.poll() is None, f"it ended before the kill: {first.stderr.read()}"
            time.sleep(2)  # some agents write their sessions lazily
            running = len(processes_of(place))
            first.kill()
        assert not (left := left_behind(place)), f"left after the kill: {left}"
        model.killed.set()
        second = place.run("subagents", *job, "-c")
    assert second.returncode == 0, second.stderr
    assert not (left := left_behind(place)), f"left at the end: {left}"
    lines = [json.loads(line) for line in out.read_text().splitlines()]
    assert [line["item"] for line in lines] == ITEMS, lines
    for item, line in zip(ITEMS, lines, strict=True):
        assert (line["check"], line["merged"]) == ("passed", True), line
        assert line["report"] == f"Wrote {item}.txt", line
        assert sorted(line["files"]) == [f"{item}.log", f"{item}.txt"], line
        assert line["cost"] != 0, line
        assert (place.cwd / f"{item}.txt").read_text() == f"{item}\n"
        assert (place.cwd / f"{item}.log").read_text() == "once\n"
    assert not outside.exists(), "a command wrote outside its copy"
    assert "You were interrupted" in model.after_kill and "killed.log" in model.after_kill
    saved = "".join(path.read_text() for path in place.home.glob("sessions/**/*.jsonl"))
    assert KEY not in saved and '"toolName":"bash"' in saved
    how = "was told" if "could not be loaded" in model.after_kill else "loaded its session"
    cost = re.search(r"(?m)^\w{8}   .*?   (.*?)(?:   |$)", second.stderr)[1]
    return f"{running} processes at the kill, none left; {how}; cost {cost}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="holds the agents' node_modules")
    parser.add_argument("agents", nargs="*", help=f"of {', '.join(AGENTS)}; by default all")
    parser.add_argument("--keep", action="store_true", help="keep the scratch folders")
    args = parser.parse_args()
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        # The second namespace gives the user's own ID back, since some agents refuse root.
        own = f"--map-user={os.getuid()} --map-group={os.getgid()}"
        again = f'ip link set lo up && exec unshare {own} "$@"'
        command = [sys.executable, "-m", "integration.runners", *sys.argv[1:]]
        os.execvp("unshare", ["unshare", "-rn", "sh", "-c", again, "sh", *command])
    failed = False
    for name in args.agents or AGENTS:
        for label, way in WAYS.items():
            with tempfile.TemporaryDirectory(prefix="runners-") as scratch:
                place = Place(tempfile.mkdtemp(prefix="runners-") if args.keep else scratch)
                try:
                    facts = run_batch(place, name, way, args.folder.resolve() / "node_modules")
                except AssertionError as error:
                    failed, facts = True, f"FAILED in {place.root}: {error}"
            print(f"{name}, {label}: {facts}", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
