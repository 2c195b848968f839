from coordinator import text_of
from tests.support.repositories import commit
from tests.support.resources import Watched
from tests.support.scripts import Cast, calls, conversation_text, start


async def test_plan_mode_lets_no_agent_change_a_file_until_the_user_ends_it(place):
    place.write("a.txt", "the content")
    write = ("write", {"path": "new.txt", "content": "x"})
    command = ("bash", {"command": "cat a.txt; touch by-command"})
    outside = ("bash", {"command": "touch outside", "unsandboxed": "I must"})
    cast = Cast([calls(write, command, outside, start("kid"))], kid=[calls(write, command)])
    async with place.session(cast) as session:
        await session.prompt(await session.host.expand(session, "/plan the move"))
        said = conversation_text(session)
    for words in ("the move", "the content", "Plan mode is on, so", "without the sandbox"):
        assert words in said
    assert "the content" in cast.requests["kid"][-1]
    async with place.session(Watched(), session.transcript.path, sandbox=False) as again:
        await again.call_tool(*command)
        assert "Plan mode is on" in text_of((await again.call_tool(*write))["content"])
        assert [path.name for path in place.cwd.iterdir()] == ["a.txt"]
        assert await again.host.expand(again, "/plan") is None
        await again.call_tool(*write)
        await again.host.expand(again, "/plan")
        listed = await again.call_tool("bash", {"command": "ls"})
        assert text_of(listed["content"]).split() == ["a.txt", "new.txt"]


async def test_plan_modes_refusals_speak_of_no_subagent(place):
    commit(place, {"a.txt": ""})
    key = place.write(place.home.parent / ".ssh/id_ed25519", "dummy")
    async with place.session(Watched()) as session:
        await session.host.expand(session, "/plan")
        for command in ("git commit -m x", "rm -r .git/refs", f"cat {key}"):
            result = await session.call_tool("bash", {"command": command})
            text = text_of(result["content"]).replace(str(place.root), "")
            assert result["isError"] and "subagent" not in text and "child" not in text, text


async def test_init_asks_for_a_draft_and_the_users_own_commands_come_first(place):
    place.write(place.home / "prompts/plan.md", "My own plan")
    async with place.session(Watched()) as session:
        prompt = await session.host.expand(session, "/init in Spanish")
        assert prompt.startswith("Draft an AGENTS.md") and prompt.endswith("in Spanish")
        assert await session.host.expand(session, "/plan") == "My own plan"
