from coordinator import text_of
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


async def test_init_asks_for_a_draft_and_the_users_own_commands_come_first(place):
    place.write(place.home / "prompts/plan.md", "My own plan")
    async with place.session(Watched()) as session:
        prompt = await session.host.expand(session, "/init in Spanish")
        assert prompt.startswith("Draft an AGENTS.md") and prompt.endswith("in Spanish")
        assert await session.host.expand(session, "/plan") == "My own plan"
