"""A restriction that a call or a role asks for is applied, or the work does not start."""

import time

import anyio
import pytest
from mcp import Client

from coordinator import Price, Reply, Tool, Transcript, UsageError, text_of
from coordinator.tools.mcp.convert import tool_name
from subagents import Subagents
from subagents.mcp_server import build_server
from subagents.run.team import team_of
from tests.support.repositories import commit
from tests.support.resources import Watched, notices
from tests.support.scripts import Hold, calls, child, start, statuses

WRITE = calls(("write", {"path": "x", "content": "x"}))
READING = {"read", "grep", "find", "ls", "web_fetch"}
ALL = {*READING, "write", "edit", "bash"}
FAIL = Reply(error="bad request")


async def do(session, action, **fields):
    result = await session.call_tool("subagent", {"action": action, **fields})
    return ("error: " if result.get("isError") else "") + text_of(result["content"])


def offered(cast, name="a"):
    return set(cast.tools[name]) - {"report_progress", "ask_parent", "give_up"}


def role(place, header, name="mine"):
    return place.write(place.home / f"agents/{name}.md", f"---\n{header}\n---\nBe {name}.")


def adding(*names):
    async def run(call):
        return "ran"

    def setup(api):
        for name in names:
            api.add_tool(Tool(name, "A tool.", {"type": "object"}, run, name.endswith("get")))

    return setup


@pytest.mark.parametrize(
    ("action", "fields", "cure"),
    [
        ("start", {"task": "b", "read_only": True}, "no field read_only: use readonly"),
        ("start", {"task": "b", "role": "explorer"}, "no field role: use agent"),
        ("start", {"task": "b", "maxTurns": 2}, "use max_turns"),
        ("start", {"task": "b", "colour": "red"}, "no field colour: leave it out"),
        ("start", {"task": "b", "id": "made-up"}, "leave id out"),
        ("start", {"task": "b", "id": "a", "isolation": "worktree"}, "leave id out"),
        ("start", {"task": "b", "model": "cheap"}, "approval): scripted/model"),
        ("start", {"task": "b", "readonly": True, "tools": ["write"]}, "would have no tool"),
        ("start", {"task": "b", "tools": ["Bash(git:*)"]}, "cannot have bash(git:*)"),
        ("resume", {"id": "a", "read_only": True}, "use readonly"),
        ("resume", {"id": "a", "isolation": "worktree"}, "isolation is only for start"),
        ("resume", {"id": "a", "agent": "apart"}, "start a new one"),
        ("message", {"id": "a", "task": "x", "readonly": True}, "only for start, resume"),
        ("wait", {"max_cost": 1}, "wait takes: id, timeout"),
        ("stop", {"id": "a", "task": "x"}, "stop takes: id"),
    ],
)
async def test_a_field_that_cannot_be_honoured_is_refused(place, action, fields, cure):
    role(place, "isolation: worktree", "apart")
    async with place.session(Watched()) as session:
        await do(session, "start", task="a", name="a")
        answer = await do(session, action, **fields)
        assert answer.startswith("error: ") and cure in answer
        assert [len(each.runs) for each in team_of(session).roster] == [1]


@pytest.mark.parametrize("blank", [None, "", 0, [], {}, False])
async def test_a_model_may_fill_in_every_field(place, blank):
    cast = Watched()
    async with place.session(cast) as session:
        every = dict.fromkeys(session.tools["subagent"].parameters["properties"], blank)
        every.pop("action")
        await do(session, "start", **every | {"task": "a", "name": "a", "readonly": True})
        for action in ("wait", "status", "resume", "wait", "stop"):
            assert statuses(await do(session, action, **every | {"id": "a"}))
    assert len(cast.requests["a"]) == 2 and "write" not in offered(cast)


async def test_wait_returns_the_state_so_far_after_its_timeout(place):
    hold = Hold()
    async with place.session(Watched(a=[hold])) as session:
        await do(session, "start", task="a", name="a", wait=False)
        await hold.reached.wait()
        assert statuses(await do(session, "wait", id="a", timeout=0.01)) == {"a": "running"}
        assert "1 subagent still unfinished" in await do(session, "wait", timeout=0.01)
        assert "stop it and then resume" in await do(session, "resume", id="a", readonly=True)


async def test_what_resume_changes_holds_until_a_new_agent_lifts_it(place):
    cast, other = Watched(a=["one", WRITE]), Watched()
    async with place.session(cast) as session:
        session.host.models.add_scripted(other, id="other")
        await do(session, "start", task="a", name="a", agent="worker")
        await do(session, "resume", id="a", readonly=True)
        await do(session, "resume", id="a", readonly=False, agent="Worker")
        assert offered(cast) == {*READING, "bash"} and not (place.cwd / "x").exists()
        await do(session, "resume", id="a", agent="explorer", tools=["read", "write"])
        assert offered(cast) == {"read"} and "Search widely" in cast.systems["a"]
        await do(session, "resume", id="a", agent="worker", model="other", thinking="low")
        assert offered(other) == {"read", "write"} and "Search widely" not in other.systems["a"]
        saved = Transcript.load(child(session, "a").path).entries
    assert [e["modelId"] for e in saved if "modelId" in e] == ["model", "other"]
    assert [e["thinkingLevel"] for e in saved if "thinkingLevel" in e] == ["medium", "low"]


async def test_resume_needs_approval_for_a_more_expensive_model(place):
    async with place.session(Watched()) as session:
        session.host.models.add_scripted(Watched(), id="dear", price=Price.flat(30, 150))
        await do(session, "start", task="a", name="a")
        assert "more expensive" in await do(session, "resume", id="a", model="dear")


async def test_a_batchs_changes_survive_a_restart_and_keep_a_members_own(place):
    hold = Hold()
    async with place.session(Watched(a=[FAIL, hold], b=[FAIL, FAIL, Hold()])) as session:
        await do(session, "start", task="{item}", name="job", items=["a", "b", "c"])
        await do(session, "resume", id="job-2", tools=["read", "edit"])
        await do(session, "resume", id="job", readonly=True, wait=False)
        await hold.reached.wait()
    cast = Watched()
    async with place.session(cast, session.transcript.path) as session:
        assert statuses(await do(session, "wait", id="job"))["job"] == "done"
    assert offered(cast) == {*READING, "bash"} and offered(cast, "b") == {"read"}


async def test_an_interrupted_child_goes_on_read_only_through_mcp(place):
    hold = Hold()
    async with place.session(Watched(a=[hold])) as session:
        await do(session, "start", task="a", name="a", wait=False)
        await hold.reached.wait()
    cast, path = Watched(a=[WRITE]), session.transcript.path
    async with place.session(cast, path) as session, Client(build_server(session)) as client:
        await client.call_tool("subagent", {"action": "resume", "id": "a", "readonly": True})
        assert child(session, "a").status == "done" and not (place.cwd / "x").exists()


async def test_python_can_change_a_later_run_and_cannot_ask_for_nothing(place):
    cast = Watched(a=[FAIL])
    async with place.session(cast) as session:
        handle = await Subagents(session).start("a")
        await handle.retry(readonly=True)
        assert (await handle.result()).status == "done" and "write" not in offered(cast)
        await handle.send("more", tools=["ls"])
        assert (await handle.result()).status == "done" and offered(cast) == {"ls"}
        for bad in ({"read_only": True}, {"max_cost": 0}, {"tools": []}):
            with pytest.raises(UsageError, match=next(iter(bad))):
                await handle.send("more", **bad)


async def test_a_child_made_read_only_cannot_have_its_own_child_write(place):
    again = calls(("subagent", {"action": "resume", "id": "b"}))
    cast = Watched(a=[calls(start("b")), "one", again], b=["one", WRITE])
    async with place.session(cast, subagents={"maxDepth": 2}) as session:
        await do(session, "start", task="a", name="a")
        await do(session, "resume", id="a", readonly=True)
    assert "resume it with readonly" in cast.requests["a"][-1] and not (place.cwd / "x").exists()


async def test_a_child_with_no_key_fails_before_it_waits(place):
    async with place.session(Watched(a=[Hold()])) as session:
        await do(session, "start", task="a", name="a", wait=False)
        with anyio.fail_after(20):
            answer = await do(session, "start", task="b", after=["a"], model="anthropic/opus")
        assert 'status="failed"' in answer and "No API key" in answer


@pytest.mark.parametrize("fields", [{}, {"items": ["x", "y"]}])
async def test_a_background_start_with_no_key_is_not_called_queued(place, fields):
    async with place.session(Watched()) as session:
        fields = {"task": "a", "name": "a", "model": "anthropic/opus", **fields}
        for answer in (
            await do(session, "start", wait=False, **fields),
            await do(session, "resume", id="a", wait=False),
        ):
            assert "queued" not in answer and "No API key" in answer


MCP = ("mcp__my_db__get", "mcp__my_db__put", "mcp__web__get")


@pytest.mark.parametrize(
    ("header", "tools", "notice"),
    [
        ("tools: Read Grep", {"read", "grep"}, ""),
        ("allowed-tools: [Read, Bash(*)]", {"read", "bash"}, ""),
        ("tools: mcp__my.db", {*MCP[:2]}, ""),
        ("tools: none", set(), ""),
        ("disallowedTools: '*'", set(), ""),
        ("disallowedTools: Write Edit TodoWrite", {*READING, "bash", *MCP}, ""),
        ("disallowedTools: mcp__my_db", {*ALL, MCP[2]}, ""),
        ("permissionMode: plan", {*READING, "bash", MCP[0], MCP[2]}, ""),
        ("permissionMode: acceptEdits\ncolor: red", {*ALL, *MCP}, ""),
        ("tools: Read, WebSearch", {"read"}, "cannot use websearch"),
        ("tools: Read Bash(git add:*)", {"read"}, "bash (a tool cannot be allowed in part)"),
        ("tools: Read, Edit\nreadonly: true", {"read"}, "edit (it is read-only)"),
        ("tools: Read\nskills: pdf", {"read"}, "skills (not supported)"),
    ],
)
async def test_a_role_has_what_its_author_meant_or_the_user_hears_once(
    place, header, tools, notice
):
    role(place, header)
    cast = Watched()
    async with place.session(cast, setup=adding(*MCP)) as session:
        for _ in range(2):
            await do(session, "start", task="a", agent="mine")
        assert offered(cast) == tools
        assert [notice in told for told in session.host.ui.notices] == [True] * bool(notice)


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        ("isolation: worktrees", "'worktree', 'cluster' or 'none'"),
        ("permissionMode: planning", "planning is unknown"),
        ("disalowedTools: Write", "did you mean disallowedtools"),
        ("disallowedTools: Wirte", "If that means write"),
        ("hooks:\n  PreToolUse: [x]", "PreToolUse"),
        ("permission:\n  edit: deny", "permission cannot be applied"),
        ("tools:\n  write: false", "list of names"),
        ("tools: TodoWrite, WebSearch", "no tool, as it cannot use todowrite, websearch"),
        ("tools: [Read", "not valid YAML"),
    ],
)
async def test_a_role_that_cannot_be_applied_never_runs_nor_does_its_namesake(place, header, cause):
    role(place, f"name: worker\n{header}")
    cast = Watched()
    async with place.session(cast) as session:
        assert cause in await do(session, "start", task="a", agent="worker")
    assert not cast.requests


async def test_a_role_can_disallow_a_tool_whose_name_was_shortened(place):
    role(place, f"disallowedTools: mcp__db__{'drop_' * 15}")
    cast = Watched()
    async with place.session(cast, setup=adding(tool_name("db", "drop_" * 15))) as session:
        await do(session, "start", task="a", agent="mine")
    assert offered(cast) == ALL


async def test_roles_load_from_a_linked_folder_even_one_that_loops(place):
    shared = place.write(place.root / "shared/far.md", "---\ntools: Read\n---\n").parent
    role(place, "name: near").with_name("team").symlink_to(shared)
    (shared / "loop").symlink_to(shared)
    async with place.session(Watched()) as session:
        assert "- far:" in session.system_prompt and notices(session) == ""


@pytest.mark.parametrize(
    ("fields", "tools"),
    [
        ({}, {"bash", *MCP[:2]}),
        ({"readonly": True}, {MCP[0]}),
        ({"readonly": True, "tools": ["bash", *MCP[:2]]}, {MCP[0]}),
        ({"isolation": "worktree"}, {MCP[0]}),
        ({"isolation": "worktree", "tools": ["bash", MCP[1]]}, {"bash", MCP[1]}),
        ({"isolation": "worktree", "agent": "mine"}, {*MCP[:2]}),
    ],
)
async def test_a_confined_child_has_no_tool_that_acts_outside(place, fields, tools):
    commit(place, {"f": ""})
    role(place, "tools: mcp__my_db")
    cast = Watched()
    async with place.session(cast, setup=adding("bash", *MCP[:2])) as session:
        await do(session, "start", task="a", **fields)
    assert offered(cast) - (ALL - {"bash"}) == tools


async def test_a_bash_that_an_extension_replaces_later_is_not_offered_either(place):
    cast = Watched()
    async with place.session(cast) as session:
        await do(session, "start", task="a", name="a", readonly=True)
        assert "bash" in offered(cast)
    async with place.session(cast, session.transcript.path, setup=adding("bash")) as session:
        await do(session, "resume", id="a")
    assert offered(cast) == READING


async def test_the_parent_is_told_where_it_is_in_a_prompt_that_stays(place, monkeypatch):
    place.env["OPENAI_API_KEY"] = "sk-dummy-0123456789"
    async with place.session(Watched()) as session:
        prompt = session.system_prompt
        assert f"Date: {time.strftime('%Y-%m-%d')}\nSystem: " in prompt
        assert "scripted/model, openai/" in prompt and "anthropic/" not in prompt
        monkeypatch.setattr(time, "strftime", lambda *_: "tomorrow")
        await session.host.expand(session, "/reload")
        assert session.system_prompt == prompt
