"""In a job that merges, a child that changes nothing must say that this is right."""

from subagents.tool.client import ProgramClient
from tests.support.repositories import commit, must, sh
from tests.support.runners import ScriptedRunner
from tests.support.scripts import Cast, calls

CONFIRM = calls(("nothing_to_change", {"reason": "It has types already"}))


async def run_items(session, items, **options):
    client = ProgramClient(session)
    request = {"task": "{item}", "items": items, "isolation": "worktree", "must_change": True}
    batch = await client.start(request | {"name": "job"} | options)
    await client.wait(batch)
    return {member.item: member.run.reason for member in batch.members}


async def test_a_child_is_asked_once_and_confirmed_items_are_counted_apart(place):
    commit(place, {"f": "old\n"})
    cast = Cast(
        lazy=["I could not do this"] * 2,
        sure=[CONFIRM],
        late=["Fine", CONFIRM],
        busy=[CONFIRM, sh("echo new >f")],
        wrong=[CONFIRM],
    )
    async with place.session(cast, subagents={"checkRetries": 0}) as session:
        reasons = await run_items(session, list(cast.steps)[1:], check="test {item} != wrong")
    assert reasons == dict.fromkeys(reasons) | {"lazy": "no_change", "wrong": "check_failed"}
    assert len(cast.requests["lazy"]) == 2 and "nothing_to_change" in cast.requests["lazy"][1]
    async with place.session(cast, session.transcript.path) as session:
        text = await must(session, "status", id="job")
    assert "5 items: 2 failed, 2 needed no change, 1 done" in text


async def test_a_runner_confirms_in_text(place):
    commit(place, {"f": "old\n"})
    runner = ScriptedRunner(place, ["Nothing to change, I think"], ["**NOTHING TO CHANGE:** typed"])
    async with runner.session() as session:
        assert await run_items(session, ["a"], runner="other") == {"a": None}
    assert len(runner.prompts) == 2
    assert all("NOTHING TO CHANGE:" in prompt for prompt in runner.prompts)
