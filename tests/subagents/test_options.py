"""Every way in offers the options that the table gives it, and applies them."""

import asyncio
import json
import os
import subprocess
import sys
import threading

import pytest
from mcp import Client

from coordinator import UI, ModelError, Options, UsageError
from coordinator.resources.trust import decide_trust
from subagents import StartOptions, Subagents
from subagents.cli import main
from subagents.mcp_server import build_server
from subagents.options import FOR_RETRY, OPTIONS, By, set_by
from tests.support.default_model import make_default
from tests.support.model_server import ModelServer, Reply
from tests.support.repositories import act, commit, sh
from tests.support.scripts import Cast, child

JOB = ("run", "{item}", "--items", "items.txt", "--out", "out.jsonl")
FILES = {"f": "old\n", "tests/t": "strict\n"}
WEAKEN = sh("echo weak >tests/t")
NO_RETRIES = {"checkRetries": 0}


@pytest.fixture
def server(place):
    with ModelServer(lambda request: "did it") as server:
        make_default(server, place.home, maxTokens=1024)
        yield server


@pytest.fixture
def run(place, server, monkeypatch, capfd):
    """Runs `subagents` in this process, and gives its exit code and all that it printed."""

    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["subagents", *map(str, arguments)])
        try:
            code = main()
        except SystemExit as exit:
            code = exit.code
        return code, "".join(capfd.readouterr())

    monkeypatch.setattr(os, "environ", place.env)
    monkeypatch.chdir(place.cwd)
    return run


def write_role(place, name, keys):
    place.write(place.home / f"agents/{name}.md", f"---\n{keys}\n---\nBe careful.")


def flags_for(names):
    return {OPTIONS[name].flag.split()[0] if OPTIONS[name].flag else f"--{name}" for name in names}


def test_the_commands_have_a_flag_for_each_of_their_options(run):
    assert flags_for(set_by(By.CLI)) <= set(run("run", "--help")[1].split())
    of_retry = set(run("retry", "--help")[1].split())
    assert flags_for(set_by(By.CLI)) & of_retry == flags_for(set_by(By.CLI, FOR_RETRY))


def test_the_table_loads_nothing_heavy():
    code = "import sys, subagents.cli; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "subagents.options" in loaded
    assert not loaded & {"pydantic", "anyio"}


def test_type_checkers_see_the_options_that_python_takes():
    assert {*StartOptions.__annotations__, "schema"} == set(set_by(By.PYTHON))


async def test_the_tool_and_mcp_list_what_their_callers_may_set(place):
    settings = {"runners": {"other": {"command": "true"}}}
    async with place.session(Cast(), subagents=settings) as session:
        of_tool = session.tools["subagent"].parameters["properties"].keys()
        async with Client(build_server(session)) as client:
            (tool,) = (await client.list_tools()).tools
    assert OPTIONS.keys() & tool.input_schema["properties"].keys() == set(set_by(By.MCP))
    assert OPTIONS.keys() - of_tool == {
        "review",
        "no_hold",
        "note",
        "protect",
        "escalate",
        "merge_check",
        "no_new_failures",
        "no_verify",
        "commit_message",
        "branch",
        "onto",
    }


@pytest.mark.parametrize(
    ("written", "given"),
    [
        ("[tests/]", {}),
        ("conftest.py, tests/", {}),
        ("[tests/]", {"protect": ["other"]}),
    ],
)
async def test_a_role_protects_files_whatever_its_caller_gives(place, written, given):
    commit(place, FILES)
    write_role(place, "careful", f"protect: {written}")
    async with place.session(Cast(a=[WEAKEN]), subagents=NO_RETRIES) as session:
        handle = await Subagents(session).start("a", agent="careful", **given)
        assert "protected files were changed: tests/t" in (await handle.result()).error
        await handle.retry(protect=["other"])
        assert "protected files were changed: tests/t" in (await handle.result()).error
        with pytest.raises(UsageError, match="leave out !tests/t"):
            await handle.retry(protect=["!tests/t"])
        with pytest.raises(UsageError, match="has not passed"):
            await handle.merge()
    assert (place.cwd / "tests/t").read_text() == "strict\n"


async def test_a_change_of_role_brings_its_protection_or_is_refused(place):
    commit(place, FILES)
    write_role(place, "careful", "protect: [tests/]")
    async with place.session(Cast(a=[WEAKEN]), subagents=NO_RETRIES) as session:
        agents = Subagents(session)
        isolated = await agents.start("a", isolation="worktree")
        assert (await isolated.result()).status == "done"
        await isolated.send("Look again", agent="careful")
        assert (await isolated.result()).check == "failed"

        reader = await agents.start("b", readonly=True, protect=["tests/"])
        await reader.result()
        with pytest.raises(UsageError, match="needs a private copy"):
            await reader.send("Now write", agent="worker")


async def test_a_role_sets_limits_and_names_what_it_cannot_set(place):
    write_role(place, "brief", "maxCost: 2\ntimeout: 90\nmax-turns: 3\nmergeCheck: make")
    write_role(place, "misspelt", "protected: [tests/]")
    async with place.session(Cast()) as session:
        await Subagents(session).run("a", name="a", agent="brief", timeout=60)
        assert child(session, "a").run.limits == {"maxCost": 2, "timeout": 60, "maxTurns": 3}
        assert any("merge_check (a role cannot" in notice for notice in session.host.ui.notices)
        with pytest.raises(UsageError, match="did you mean protect"):
            await Subagents(session).run("b", agent="misspelt")


async def test_a_retry_in_python_takes_protect_but_no_option_of_a_start(place):
    commit(place, FILES)
    async with place.session(Cast(a=[WEAKEN]), subagents=NO_RETRIES) as session:
        handle = await Subagents(session).start("a", isolation="worktree", check="false")
        with pytest.raises(UsageError, match="Unknown option: branch"):
            await handle.retry(branch="work")
        await handle.retry(check="true", protect=["tests/"])
        assert "protected files were changed: tests/t" in (await handle.result()).error


async def test_protect_may_come_as_json_text(place):
    commit(place, FILES)
    async with place.session(Cast(a=[WEAKEN]), subagents=NO_RETRIES) as session:
        await act(session, "start", task="a", name="a", protect='["tests/"]')
        assert child(session, "a").status == "failed"


async def test_an_unknown_model_lists_the_known_ones_in_place_of_a_flag(place):
    async with place.session(Cast()) as session:
        with pytest.raises((ModelError, UsageError)) as refusal:
            await Subagents(session).run("a", model="no: such")
    assert 'Unknown model "no: such". Leave model out. Models for' in str(refusal.value)


class Overlap:
    """A script that notes whether two requests were ever open at once."""

    def __init__(self):
        self.seen = threading.Event()
        self._alone = threading.Lock()

    def __call__(self, request):
        if self._alone.acquire(blocking=False):
            self.seen.wait(0.2)
            self._alone.release()
        else:
            self.seen.set()
        return "did it"


def test_c_keeps_the_flags_of_a_workflow(place, server, run):
    place.write("flow.py", "await run('first')")
    assert run("workflow", "flow.py", "--max-active", 1, "--exclude-tools", "bash")[0] == 0
    server.script = overlap = Overlap()
    place.write("flow.py", "import asyncio\nlen(await asyncio.gather(*[run(t) for t in 'abc']))")
    assert run("workflow", "-c")[0] == 0
    assert len(server.requests) == 4 and not overlap.seen.is_set()
    assert all("read" in r.tools and "bash" not in r.tools for r in server.requests)

    place.write("flow.py", "await run('last')")
    assert run("workflow", "-c", "--tools", "ls")[0] == 0
    assert "ls" in server.requests[-1].tools and "read" not in server.requests[-1].tools


async def trust_project(place):
    await decide_trust(place.cwd, Options(cwd=place.cwd, env=place.env), AgreeingUI())


class AgreeingUI(UI):
    interactive = True

    async def confirm(self, *_, **__):
        return True


@pytest.mark.parametrize("flag", ["--no-mcp", "--no-extensions", "--no-approve"])
def test_a_later_command_loads_nothing_that_the_job_left_out(place, server, run, flag):
    loaded = place.root / "loaded"
    if flag == "--no-mcp":
        servers = {"mcpServers": {"probe": {"command": "touch", "args": [str(loaded)]}}}
        place.write(".coordinator/mcp.json", json.dumps(servers))
    else:
        place.write(".coordinator/extensions/probe.py", f"open({str(loaded)!r}, 'w').close()")
    asyncio.run(trust_project(place))
    place.write("items.txt", "a\nb")
    assert run(*JOB, "--limit", 1, flag)[0] == 0
    assert run("run", "-c")[0] == 0
    assert run("retry", "a")[0] == 0
    run("merge", "a")
    assert len(server.requests) == 3 and not loaded.exists()
    run("run", "Do {item}", "--items", "items.txt", "--out", "other.jsonl")
    assert loaded.exists()


def test_a_retry_needs_the_extensions_of_its_workflow(place, server, run):
    place.write("guard.py", "def setup(api): pass")
    place.write("flow.py", "await run('a', name='a')")
    assert run("workflow", "flow.py", "-e", "guard.py")[0] == 0
    code, said = run("retry", "a")
    assert code == 2 and "started with -e guard.py" in said
    assert run("retry", "a", "-e", "guard.py")[0] == 0


def test_retry_takes_a_check_and_keeps_max_active(place, server, run):
    place.write("items.txt", "a\nb\nc")
    server.script = lambda request: Reply(calls=[("give_up", {"reason": "too hard"})])
    assert run(*JOB, "--max-active", 1)[0] == 1
    batch = json.loads(run("list", "--json")[1])["children"][0]["name"].removesuffix("-1")
    server.script = overlap = Overlap()
    assert run("retry", batch, "--check", "true")[0] == 0
    lines = (place.cwd / "out.jsonl").read_text().splitlines()
    assert [json.loads(line)["check"] for line in lines] == ["passed"] * 3
    assert not overlap.seen.is_set()


def test_c_changes_the_role_within_the_tools_of_the_job(place, server, run):
    place.write("items.txt", "a\nb")
    write_role(place, "careful", "description: Careful")
    assert run(*JOB, "--tools", "read", "--limit", 1)[0] == 0
    assert run("run", "-c", "--agent", "careful")[0] == 0
    first, second = server.requests
    assert "Be careful." in second.system and "Be careful." not in first.system
    assert second.tools.keys() == first.tools.keys()
