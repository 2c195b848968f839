"""The MCP client, against real server processes."""

import base64
import re
import subprocess
import sys
from pathlib import Path

import anyio
from hypothesis import given, strategies as st

from coordinator import text_of
from coordinator.redaction import Secrets
from coordinator.tools.mcp import convert
from tests.support.mcp_processes import SERVER, http_server
from tests.support.pictures import picture
from tests.support.place import alive, need_program
from tests.support.resources import Watched, notices
from tests.support.scripts import calls, results, start

STDIO = {"command": SERVER[0], "args": SERVER[1:]}
PATIENT = {"mcpStartupWait": 50}
KEY = "sk-dummy-0123456789abcdef"
NAMES = st.lists(st.text("a-_. é/\n\ud800", min_size=3)).map("".join)
PUBLISHED = "@modelcontextprotocol/server-filesystem@2026.8.31"


def configure(place, folder=None, **servers):
    place.write((folder or place.home) / "mcp.json", {"mcpServers": servers})


async def call(session, tool, **arguments):
    return text_of((await session.call_tool(f"mcp__{tool}", arguments))["content"])


async def eventually(condition):
    """For what another process does, which sends no event here."""
    with anyio.fail_after(30):
        while not condition():
            await anyio.sleep(0.01)


async def test_what_a_servers_tool_changes_is_reported_and_undone(place):
    configure(place, t=STDIO)
    own, childs = (
        calls(("mcp__t__wait_for", {"path": str(place.write(name, ""))})) for name in ("a", "b")
    )
    cast = Watched([own, calls(start("one"))], one=[childs])
    async with place.session(cast, settings=PATIENT) as session:
        await session.prompt("go")
        assert 'files_changed="b.reached"' in session.transcript.path.read_text().replace("\\", "")
        await session.host.expand(session, "/undo")
        assert "Removed: a.reached, b.reached" in notices(session)
    assert not [*place.cwd.glob("*.reached")]


async def test_everyone_shares_one_connection_and_readonly_children_only_read(place):
    configure(place, t=STDIO)
    pid = ("mcp__t__pid", {})
    starts = calls(start("one"), start("two"), start("reader", readonly=True))
    cast = Watched([calls(pid), starts], one=[calls(pid)], two=[calls(pid)], reader=[calls(pid)])
    async with place.session(cast, wakes=True, settings=PATIENT) as session:
        assert not any(name.startswith("mcp__") for name in session.tools)  # the start never waits
        await session.prompt("go")
        answer = results(session)[0]
        assert notices(session) == ""
    assert all(answer in cast.requests[name][-1] for name in ("one", "two", "reader"))
    assert cast.tools["one"] == cast.tools["two"] and "mcp__t__repeat" in cast.tools["one"]
    assert [n for n in cast.tools["reader"] if "__" in n] == ["mcp__t__pid", "mcp__t__variable"]
    assert not alive(answer.removeprefix("pid "))


async def test_what_a_servers_tool_writes_can_be_undone(place):
    configure(place, t=STDIO)
    touches = ("mcp__t__wait_for", {"path": str(place.write("there", "x"))})
    async with place.session(Watched([calls(touches)]), settings=PATIENT) as session:
        await session.prompt("go")
        assert (place.cwd / "there.reached").exists()
        await session.host.expand(session, "/undo")
        assert "Removed: there.reached" in notices(session)
    assert not (place.cwd / "there.reached").exists()


async def test_results_are_bounded_and_keys_and_hidden_tools_stay_private(place):
    place.env |= {"OPENAI_API_KEY": KEY, "ORDINARY": "abc"}
    configure(place, t=STDIO | {"env": {"ASKED": "${OPENAI_API_KEY}", "N": 12, "D": "${NO:-x}"}})
    theirs = STDIO | {"env": {"K": "${OPENAI_API_KEY}"}}
    shown = {"exposure": "hidden", "toolExposure": {"*r*": "direct", "crash": "hidden"}}
    configure(place, Path(".coordinator"), theirs=theirs, t=shown)
    async with place.session(Watched(), approve=True, settings=PATIENT) as session:
        offered = [name[8:] for name in session.tools if name.startswith("mcp__t__")]
        assert offered == ["grow", "repeat", "variable", "wait_for"]
        sizes = {"OPENAI_API_KEY": 0, "ORDINARY": 3, "ASKED": len(KEY), "N": 2, "D": 1}
        for name, size in sizes.items():
            assert await call(session, "t__variable", name=name) == f"{name} has {size} characters"
        assert re.search("Skipped MCP server theirs .*OPENAI_API_KEY", notices(session))

        text = await call(session, "t__repeat", text=f"é{KEY}", times=50_000)
        saved = Path(re.search(r"all of it is in (.*)\]", text)[1]).read_text()
        assert len(text.encode()) < 50_000 and saved == "é[REDACTED:api-key]" * 50_000
        assert await call(session, "t__repeat", text="a\ud800") == "a\ufffd"
        large = "x" * 300_000  # more than a pipe holds
        assert "of 300,000 bytes" in await call(session, "t__repeat", text=large)
        assert (await session.call_tool("mcp__t__repeat", {}))["isError"]


async def test_other_clients_fields_are_applied_or_named(place):
    lists = {"includeTools": ["*r*"], "excludeTools": ["crash"], "disabledTools": ["wait_*"]}
    mine = STDIO | lists | {"envFile": ".env", "cwd": "${userHome}"}
    configure(place, t=mine, asks=STDIO | {"env": {"K": "${input:my-token}"}})
    async with place.session(Watched(), settings=PATIENT) as session:
        offered = [name for name in session.tools if name.startswith("mcp__")]
        assert offered == ["mcp__t__grow", "mcp__t__repeat", "mcp__t__variable"]
        assert notices(session).count("ignored envFile") == 1
        assert re.search("Skipped MCP server asks .*input:my-token", notices(session))


async def test_a_child_that_begins_before_the_servers_answer_waits_for_their_tools(place):
    configure(place, t=STDIO)
    source, cast = None, Watched()
    for action, fields in (("start", {"name": "kid"}), ("resume", {"id": "kid"})):
        async with place.session(cast, source, wakes=True, settings=PATIENT) as session:
            await session.call_tool("subagent", {"action": action, "task": "kid", **fields})
        source = session.transcript.path
        assert "mcp__t__pid" in cast.tools.pop("kid")


async def test_a_crash_is_explained_and_the_next_call_reconnects(place):
    configure(place, t=STDIO)
    async with place.session(Watched(), settings=PATIENT) as session:
        first = await call(session, "t__pid")
        assert "exited with code 3: out of cheese" in await call(session, "t__crash")
        second = await call(session, "t__pid")
        assert second.startswith("pid ") and second != first
        await call(session, "t__grow")
        await eventually(lambda: "mcp__t__sprout" in session.tools)


async def test_bad_servers_are_named_and_cost_only_a_bounded_wait(place):
    bad = {
        "hangs": ({"command": "sh", "args": ["-c", "echo $$ >pid; exec sleep 600"]}, "not ready"),
        "missing": ({"command": "no-such-program"}, "not on the PATH"),
        "exits": ({"command": "sh", "args": ["-c", "echo no token >&2; exit 7"]}, "7: no token"),
        "empty": ({}, "either a command or a url"),
        "text": ("npx", "expected an object"),
        "typo": ({"command": "sh", "args": "-c"}, "args: Input should be a valid list"),
        "unset": ({"command": "${NO_SUCH}"}, "NO_SUCH is not set"),
        "pis": ({"url": "http://127.0.0.1:1", "headers": {"A": "!cat token"}}, "A is a !command"),
        "scheme": ({"url": "127.0.0.1/mcp"}, "must start with http"),
    }
    configure(place, off={"command": "no", "enabled": False}, **{n: v[0] for n, v in bad.items()})
    async with place.session(Watched(), settings={"mcpStartupWait": 0.2}) as session:
        assert (await session.prompt("go")).status == "done"
        for name, (_, cause) in bad.items():
            pattern = f"server {name} .*{cause}"
            await eventually(lambda pattern=pattern: re.search(pattern, notices(session)))
        assert "server off" not in notices(session)
        await eventually(lambda: (place.cwd / "pid").exists() and (place.cwd / "pid").read_text())
    assert not alive((place.cwd / "pid").read_text())


async def test_a_server_dies_with_a_coordinator_that_is_killed(place):
    stubborn = "trap '' TERM; echo $$ >pid.new; mv pid.new pid; exec sleep 600"
    configure(place, t={"command": "sh", "args": ["-c", stubborn]})
    with place.start("coordinator", "--demo", "-p") as process:
        await eventually((place.cwd / "pid").exists)
        process.kill()
    await eventually(lambda: not alive((place.cwd / "pid").read_text()))


async def test_reload_keeps_a_connection_and_lets_a_call_to_a_removed_server_finish(place):
    configure(place, t=STDIO)
    gate, answers = place.root / "gate", []

    async def slow_call():
        answers.append(await call(session, "t__wait_for", path=str(gate)))

    async with place.session(Watched(), settings=PATIENT) as session:
        first = await call(session, "t__pid")
        await session.host.expand(session, "/reload")
        assert await call(session, "t__pid") == first and "server t has 6 tools" in notices(session)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(slow_call)
            await eventually(Path(f"{gate}.reached").exists)
            configure(place)
            await session.host.expand(session, "/reload")
            gate.touch()
        assert answers == ["arrived"] and "mcp__t__pid" not in session.tools
        await eventually(lambda: not alive(first.removeprefix("pid ")))


async def test_an_http_server_with_a_token_a_time_out_and_a_restart(place):
    place.env["TOKEN"] = "dummy"
    async with place.host(settings=PATIENT) as host:
        with http_server("http") as port:
            plain = {"url": f"http://127.0.0.1:{port}/mcp"}
            web = plain | {"headers": {"Authorization": "Bearer ${TOKEN}"}}
            configure(place, web=web, refused=plain)
            session = await host.open_session()
            assert "refused failed: HTTP 401; sign in with /mcp login refused" in "".join(
                host.ui.notices
            )
            first = await call(session, "web__pid")
            configure(place, web=web, brief=web | {"timeout": 1})
            await host.expand(session, "/reload")
            waited = await call(session, "brief__wait_for", path=str(place.root / "never"))
            assert "no answer or progress for 1 s" in waited
            assert await call(session, "brief__pid") == first
        assert "MCP server web: ConnectError" in await call(session, "web__pid")
        with http_server("http", port):
            second = await call(session, "web__pid")
            assert second.startswith("pid ") and second != first


async def test_the_coordinators_own_server_does_not_start_itself_again(place):
    once = "echo >>starts; [ $(wc -l <starts) = 1 ] && exec subagents mcp"
    configure(place, own={"command": "sh", "args": ["-c", once]})
    async with place.session(Watched(), settings=PATIENT) as session:
        await call(session, "own__subagent", action="status")
        assert "mcp__own__subagent" in session.tools
    assert (place.cwd / "starts").read_text() == "\n"


async def test_an_sse_server(place):
    with http_server("sse") as port:
        url, headers = f"http://127.0.0.1:{port}/sse", {"Authorization": "Bearer dummy"}
        configure(place, old={"type": "sse", "url": url, "headers": headers})
        async with place.session(Watched(), settings=PATIENT) as session:
            assert await call(session, "old__repeat", text="ab", times=2) == "abab"


async def test_the_published_filesystem_server(place):
    folder = place.root / "published"
    install = ["install", "--silent", "--ignore-scripts", "--no-audit", "--prefer-offline"]
    subprocess.run([need_program("npm"), *install, "--prefix", folder, PUBLISHED], check=True)
    program = folder / "node_modules/.bin/mcp-server-filesystem"
    configure(place, files={"command": str(program), "args": ["."]})
    note = {"path": str(place.cwd / "note.txt")}
    write = ("mcp__files__write_file", note | {"content": "written through MCP"})
    cast = Watched(
        [calls(write), calls(start("reader", readonly=True))],
        reader=[calls(("mcp__files__read_text_file", note))],
    )
    async with place.session(cast, settings=PATIENT) as session:
        await session.prompt("go")
    assert "written through MCP" in cast.requests["reader"][-1]
    assert write[0] not in cast.tools["reader"]


@given(NAMES, NAMES, st.booleans())
def test_any_tool_gets_a_name_that_providers_take(server, tool, taken):
    assert re.fullmatch(r"mcp__[\w-]{1,59}", convert.tool_name(server, tool, taken=taken), re.ASCII)


def test_a_union_at_the_top_of_a_schema_becomes_its_fields():
    schema = {"anyOf": [{"properties": {"a": {}}}, {"properties": {"b": {}}}], "$schema": "x"}
    assert convert.parameters(schema) == {"type": "object", "properties": {"a": {}, "b": {}}}


def test_content_that_a_provider_would_refuse_is_named_and_left_out(tmp_path):
    gif = base64.b64encode(picture(kind="gif")).decode()
    content = [
        {"type": "image", "mimeType": "image/png", "data": gif},
        {"type": "image", "mimeType": "image/svg+xml", "data": "PHN2Zy8+"},
        {"type": "audio", "mimeType": "audio/wav", "data": ""},
        {"type": "resource", "resource": {"uri": "a:b", "text": "embedded"}},
    ]
    text, image = convert.result_of({"content": content}, Secrets(list, list), tmp_path)["content"]
    assert image == {"type": "image", "data": gif, "mimeType": "image/gif"}
    assert re.fullmatch(r".*not a PNG.*\n.*audio/wav was left out\]\nembedded", text["text"])


async def test_a_server_that_refuses_the_handshake_is_reached_by_the_stateless_protocol(place):
    refusal = '{"jsonrpc":"2.0","id":%s,"error":{"code":-32601,"message":"no handshake"}}\\n'
    front = f"""
        read -r line
        case $line in *'"initialize"'*)
            printf '{refusal}' "$(echo "$line" | sed 's/.*"id":\\([^,]*\\).*/\\1/')"; exec cat >&2;;
        esac
        {{ printf '%s\\n' "$line"; cat; }} | "$@"
    """
    configure(place, t={"command": "sh", "args": ["-c", front, "sh", *SERVER]})
    async with place.session(Watched(), settings=PATIENT) as session:
        assert await call(session, "t__repeat", text="ab", times=2) == "abab"


async def test_a_careless_server_of_a_trusted_project_keeps_its_tools(place):
    script = Path(SERVER[1]).with_name("careless_mcp_server.py")
    place.write("server.py", script.read_text())
    entry = {"command": sys.executable, "args": ["${CLAUDE_PROJECT_DIR}/server.py"]}
    place.write(".mcp.json", {"mcpServers": {"t": entry}})
    async with place.session(Watched(), settings=PATIENT) as session:
        assert ".mcp.json" in notices(session) and "mcp__t__empty" not in session.tools
    async with place.session(Watched(), settings=PATIENT, approve=True) as session:
        names = [name.removeprefix("mcp__t__") for name in session.tools if "__" in name]
        assert names == ["empty", "good", "none", "nulls"]
        assert session.tools["mcp__t__empty"].parameters == {"type": "object", "properties": {}}
        assert session.tools["mcp__t__good"].readonly
        assert [await call(session, f"t__{name}") for name in names] == [
            "bare",
            "ok",
            '{"a": 1}',
            "7",
        ]
