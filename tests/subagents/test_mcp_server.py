import json
import re
import signal
import subprocess
import threading
from contextlib import asynccontextmanager

import anyio
import pytest
from mcp import Client, StdioServerParameters

from coordinator import SessionInUse
from subagents.mcp_server import adopt_session, build_server
from subagents.merging.results import MergeResult
from subagents.run.team import Team
from tests.support.model_server import ModelServer, Reply
from tests.support.place import BIN
from tests.support.scripts import Cast, Hold, child, statuses


@asynccontextmanager
async def served(place, cast, patience=30):
    async with place.session(cast) as session, Client(build_server(session, patience)) as client:
        yield session, client


async def call(client, action, progress=None, **fields):
    result = await client.call_tool(
        "subagent", {"action": action, **fields}, progress_callback=progress
    )
    return ("error: " if result.is_error else "") + result.content[0].text


async def test_it_offers_one_tool_with_the_roles_and_refuses_the_rest(place):
    async with served(place, Cast()) as (_, client):
        (tool,) = (await client.list_tools()).tools
        assert tool.name == "subagent" and "- reviewer:" in tool.description
        assert "items" in tool.input_schema["properties"]
        assert "fork" not in tool.input_schema["properties"]
        assert (await client.call_tool("write", {"path": "x", "content": "x"})).is_error
        assert not (place.cwd / "x").exists()
        assert (await call(client, "start", task="a", fork=True)).startswith("error: fork")
        assert await call(client, "wait", id="zz") == "error: Unknown subagent session: zz"
        assert (await call(client, "dance")).startswith("error: ")


async def test_a_blocking_call_returns_the_state_so_far_and_wait_repeats_the_report(place):
    hold = Hold("the report")
    async with served(place, Cast(a=[hold]), patience=0.2) as (session, client):
        answer = await call(client, "start", task="a", name="a")
        await hold.reached.wait()
        assert statuses(answer)["a"] in ("queued", "running") and "Call wait" in answer
        assert "1 subagent still unfinished" in await call(client, "wait")
        hold.release()
        await session.state["subagents"].wait([child(session, "a")])
        assert "the report" in await call(client, "wait")
        assert "the report" not in await call(client, "wait")
        assert "the report" in await call(client, "wait", id="a")


async def test_a_workflow_outlives_its_call_and_wait_gets_its_one_report(place):
    hold = Hold("the report")
    async with served(place, Cast(a=[hold])) as (_, client):
        assert "asyncio.gather" in await call(client, "workflow")
        script = "(await run(args[0], name='a')).text.upper()"
        await call(client, "workflow", script=script, args=["a"], name="w", wait=False)
        await hold.reached.wait()
        hold.release()
        answer = await call(client, "wait")
        assert statuses(answer) == {"w": "done"} and "THE REPORT" in answer


async def test_a_cancelled_call_stops_no_child(place):
    hold = Hold("the report")
    async with served(place, Cast(a=[hold])) as (_, client):
        async with anyio.create_task_group() as group:
            group.start_soon(lambda: call(client, "start", task="a", name="a"))
            await hold.reached.wait()
            group.cancel_scope.cancel()
        assert statuses(await call(client, "status")) == {"a": "running"}
        hold.release()
        assert "the report" in await call(client, "wait")


async def test_a_slow_stop_and_a_slow_merge_keep_to_the_deadline(place, monkeypatch):
    finish, merges = anyio.Event(), []

    async def slow(*arguments):
        merges.append(arguments)
        await finish.wait()
        return MergeResult("merged at last", [], {}, None)

    async with served(place, Cast(), patience=0.2) as (_, client):
        await call(client, "start", task="a", name="a", wait=False)
        monkeypatch.setattr(Team, "merge", slow)
        assert "still under way" in await call(client, "merge", id="a")
        assert len(merges) == 1
        finish.set()
        assert await call(client, "merge", id="a") == "merged at last"
        assert len(merges) == 1
        monkeypatch.setattr(Team, "stop", lambda *_: anyio.sleep_forever())
        assert "still stopping" in await call(client, "stop", id="a")


async def test_servers_adopt_the_newest_free_mcp_session_and_never_a_conversation(place):
    async def adopt(host, reference=None):
        session = await adopt_session(host, reference)
        await session.call_tool("subagent", {"action": "status"})
        return session.id

    async with place.session(Cast()) as conversation:
        await conversation.prompt("Hello")
    async with place.host() as first:
        held = await adopt(first)
        async with place.host() as second:
            freed = await adopt(second)
            with pytest.raises(SessionInUse):
                await adopt(second, held)
        async with place.host() as third:
            assert await adopt(third) == freed
            assert third.directory.latest() == conversation.transcript.path
    assert len({conversation.id, held, freed}) == 3


async def test_a_server_killed_over_stdio_recovers_its_children(place):
    restarted, notes = threading.Event(), []

    def script(request):
        return Reply(f"{request.prompts[0]} report", hold=restarted)

    async def progress(done, total, message):
        notes.append(message)

    pid = place.root / "pid"
    command = f"echo $$ > {pid}; exec {BIN}/subagents mcp --model local/model"
    server = StdioServerParameters(command="sh", args=["-c", command], env=place.env, cwd=place.cwd)
    with ModelServer(script) as model, anyio.fail_after(60):
        model.write_models_json(place.home)
        async with Client(server, mode="legacy") as client:
            started = await call(client, "start", task="alpha", wait=False)
            await anyio.to_thread.run_sync(model.wait_for_requests, 1)
            await anyio.run_process(["kill", "-9", pid.read_text().strip()])
        restarted.set()
        async with Client(server) as client:
            assert "1 interrupted" in await call(client, "status")
            short_id = re.search(r'id="(\w+)"', started)[1]
            assert "alpha report" in await call(client, "wait", progress, id=short_id)
    assert re.match(r"1 (queued|running) · ", notes[0])
    (listed,) = json.loads(place.run("subagents", "list", "--json").stdout)["children"]
    assert (listed["task"], listed["status"]) == ("alpha", "done")


def test_it_outlives_a_malformed_line_and_chatter_and_a_signal_ends_it_with_stdin_open(place):
    chatter = "import os\ndef setup(api):\n    print('a', flush=True)\n    os.system('echo b')"
    place.write(place.home / "extensions/chatty.py", chatter)
    place.write(place.home / "settings.json", {"mcpStartupWait": 60})
    hangs = {"command": "sleep", "args": ["600"]}
    place.write(place.home / "mcp.json", {"mcpServers": {"hangs": hangs}})
    ping = json.dumps({"jsonrpc": "2.0", "id": "x" * 100_000, "method": "ping"})
    with place.start("subagents", "mcp", stdin=subprocess.PIPE) as server:
        print(f"not json\r\n{ping}\r", file=server.stdin, flush=True)
        assert any(json.loads(line).get("id") == "x" * 100_000 for line in server.stdout)
        server.terminate()
        assert server.wait(30) == 128 + signal.SIGTERM
        assert "hangs" not in server.stderr.read()  # it answered before it gave up on that one


def test_it_does_not_start_itself_from_its_own_mcp_json(place):
    itself = {"command": "subagents", "args": ["mcp", "--no-mcp"]}
    place.write(place.home / "mcp.json", {"mcpServers": {"subagents": itself}})
    with place.start("subagents", "mcp", stdin=subprocess.PIPE) as server:
        watchdog = threading.Timer(30, server.terminate)
        watchdog.start()
        assert any("cannot run inside itself" in line for line in server.stderr)
        watchdog.cancel()
