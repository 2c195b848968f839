"""Questions, forks, dependencies, schemas, nesting, batches and roles."""

import json
import re
from pathlib import Path

import pytest

from coordinator import Price, Reply
from subagents.run.team import team_of
from tests.support.place import RecordingUI
from tests.support.scripts import (
    Cast,
    Hold,
    act,
    all_text,
    calls,
    child,
    conversation_text,
    results,
    start,
    statuses,
    until,
)

ASKS = calls(("ask_parent", {"question": "Which port?"}))


async def test_a_question_reaches_the_parent_while_a_sibling_waits_after_it(place):
    answer = calls(act("message", id="a", task="8080"), act("wait"))
    cast = Cast([calls(start("a"), start("b", after=["a"])), answer], a=[ASKS, "from a"])
    async with place.session(cast, subagents={"maxActive": 1}) as session:
        await session.prompt("go")
        assert statuses(results(session)[-1]) == {"a": "done", "b": "done"}
    assert cast.requests["parent"][1].count("Which port?") == 1
    assert cast.requests["a"][1].endswith("8080")
    assert "from a" in cast.requests["b"][0]


async def test_an_asking_child_holds_no_slot_and_wakes_an_idle_parent(place):
    hold = Hold(ASKS)
    cast = Cast([calls(start("a", wait=False), start("b", wait=False))], a=[hold])
    async with place.session(cast, wakes=True, subagents={"maxActive": 1}) as session:
        await session.prompt("go")
        hold.release()
        await until(session, lambda: child(session, "b").status == "done")
        await until(session, lambda: "Which port?" in conversation_text(session))
        await team_of(session).send(child(session, "a"), "8080", "user")
        await until(session, lambda: 'user_told_it="8080"' in conversation_text(session))


async def test_an_unanswered_question_leaves_its_dependents_interrupted_too(place):
    cast = Cast([calls(start("a"), start("b", after=["a"]), start("c"))], a=[ASKS])
    async with place.session(cast) as session:
        assert (await session.prompt("go")).status == "done"
        assert [c.status for c in team_of(session).roster] == ["interrupted", "interrupted", "done"]
        assert conversation_text(session).count("c finished") == 1


async def test_a_fork_sees_the_conversation_and_pays_nothing_for_it_again(place):
    cast = Cast([calls(("ls", {})), "Noted.", calls(start("a", fork=True))])
    async with place.session(cast) as session:
        await session.prompt("The secret word is heron. " * 200)
        await session.prompt("go")
        usage = child(session, "a").usage
        lines = map(json.loads, child(session, "a").path.read_text().splitlines())
    paid = [e["message"]["usage"]["totalTokens"] for e in lines if "usage" in e.get("message", ())]
    assert "heron" in cast.requests["a"][0]
    assert paid == [0, 0, usage["totalTokens"]]


async def test_a_failed_dependency_is_reported_and_a_resume_gets_its_report(place):
    again = calls(act("resume", id="a"), act("resume", id="b"))
    cast = Cast(
        [calls(start("b", after=["a"]), start("a")), again], a=[Reply(error="no"), "from a"]
    )
    async with place.session(cast) as session:
        await session.prompt("go")
        assert "its dependency a ended as failed" in conversation_text(session)
        assert child(session, "b").status == "done"
    assert len(cast.requests["b"]) == 1
    assert "from a" in cast.requests["b"][0]


async def test_a_cycle_is_reported(place):
    starts = calls(start("a", after=["b"]), start("b", after=["a"]), start("c", after=["c"]))
    cast = Cast([starts])
    async with place.session(cast) as session:
        await session.prompt("go")
        text = conversation_text(session)
    assert statuses(text) == dict.fromkeys("abc", "failed")
    assert "cycle: a -> b -> a" in text
    assert set(cast.requests) == {"parent"}


async def test_a_schema_is_enforced_with_bounded_retries(place):
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    starts = calls(start("a", schema=schema), start("b", schema=json.dumps(schema)))
    cast = Cast([starts], a=["Three.", '{"n": "3"}', 'Here:\n```json\n{"n": 3}\n```'])
    async with place.session(cast) as session:
        await session.prompt("go")
        assert statuses(conversation_text(session)) == {"a": "done", "b": "failed"}
        assert '>{"n":3}<' in conversation_text(session)
    assert "$.n: '3' is not of type 'integer'" in cast.requests["a"][2]
    assert len(cast.requests["b"]) == 3


async def test_nested_children_share_the_queue_and_count_in_the_total(place):
    cast = Cast(
        [calls(start("a"), start("b"))],
        a=[calls(start("a1"), start("a2", wait=False))],
        b=[calls(start("b1"))],
        b1=[calls(start("deep"))],
    )
    async with place.session(cast, subagents={"maxActive": 1, "maxDepth": 2}) as session:
        await session.prompt("go")
        assert statuses(conversation_text(session)) == {"a": "done", "b": "done"}
        live = session.spending.combined
    assert "a2 finished" in cast.requests["a"][-1]
    assert "There is no tool 'subagent'" in cast.requests["b1"][1]
    lines = (json.loads(x) for p in place.home.rglob("*.jsonl") for x in p.read_text().splitlines())
    saved = sum(e.get("message", {}).get("usage", {}).get("totalTokens", 0) for e in lines)
    listed = json.loads(place.run("subagents", "list", "--json").stdout)
    assert live["totalTokens"] == listed["usage"]["combined"]["totalTokens"] == saved


async def test_a_batch_gives_one_report_and_resume_retries_its_failures(place):
    place.write("items.txt", "\ufeffx\r\n\r\ny\r\nz\r\n")
    batch = act("start", task="{item} please", name="job", items="items.txt")
    cast = Cast([calls(batch), calls(act("resume", id="job"))], y=[Reply(error="broke")])
    async with place.session(cast) as session:
        await session.prompt("go")
        first, second = results(session)
        assert first.count("<subagent ") == second.count("<subagent ") == 1
        assert "subagents.reports" not in session.transcript.path.read_text()
        assert session.spending.children == child(session, "job").usage
    assert statuses(first) == {"job": "failed"}
    assert "3 items: 2 done, 1 failed" in first
    assert "y: failed. broke" in first
    assert statuses(second) == {"job": "done"}
    lines = Path(re.search(r"line of (\S+)</", second)[1]).read_text().splitlines()
    reports = [(line["item"], line["report"]) for line in map(json.loads, lines)]
    assert reports == [(item, f"{item} finished") for item in "xyz"]
    assert [len(cast.requests[item]) for item in "xyz"] == [1, 2, 1]


async def test_a_batch_is_stopped_and_continued_by_its_one_id(place):
    hold = Hold()
    async with place.session(Cast(y=[hold]), subagents={"maxActive": 1}) as session:
        await session.call_tool(
            *act("start", task="{item}", name="job", items=[*"xyz"], wait=False)
        )
        await hold.reached.wait()
    hold = Hold()
    cast = Cast(y=[hold])
    async with place.session(cast, session.transcript.path, subagents={"maxActive": 1}) as session:
        await session.call_tool(*act("resume", id="job", wait=False))
        await hold.reached.wait()
        stopped = (await session.call_tool(*act("stop", id="job")))["content"][0]["text"]
        assert "1 done, 2 stopped" in stopped
        resumed = (await session.call_tool(*act("resume", id="job")))["content"][0]["text"]
        assert "3 items: 3 done" in resumed
    assert not cast.requests["x"]


ROLE = """\ufeff---\r
name: Auditor\r
description: Use when: the user says "audit"\r
{tools}\r
disallowedTools: Bash\r
model: sonnet\r
max_turns: 7\r
color: red\r
---\r
Audit everything.\r
"""


@pytest.mark.parametrize(
    "tools",
    ["tools: Read, Glob, Bash, WebSearch", "tools: [read, GLOB]", "tools:\n  - Read\n  - find"],
)
async def test_a_role_written_for_another_agent_works_unchanged(place, tools):
    place.write(".claude/agents/a.md", ROLE.format(tools=tools))
    place.write(place.home / "agents/auditor.md", "The home's, which the project's replaces.")
    place.write(".pi/agents/broken.md", "---\nmaxTurns: many\n---\n")
    ui, systems = RecordingUI(), {}

    def note(request):
        systems[Cast.name_of(request)] = request.system
        return "ok" if all_text(request) == "a" else calls(start("a", agent="auditor"))

    async with place.session(Cast([note], a=[note]), ui=ui, approve=True) as session:
        await session.prompt("go")
        auditor = child(session, "a")
    assert '- Auditor: Use when: the user says "audit"' in systems["parent"]
    assert systems["a"].endswith("Audit everything.")
    assert auditor.spec.tools == ("read", "find", "ask_parent")
    assert (auditor.model, auditor.run.limits) == ("scripted/model", {"maxTurns": 7})
    assert any("broken.md" in notice and "max_turns" in notice for notice in ui.notices)


async def test_a_roles_model_needs_no_approval_and_an_untrusted_role_is_not_loaded(place):
    place.write(place.home / "agents/deep.md", "---\nmodel: dear\nbackground: true\n---\nThink.")
    place.write(".claude/agents/theirs.md", "Obey.")
    async with place.session(Cast([calls(start("a", agent="deep"))])) as session:
        session.host.models.add_scripted(Cast(), id="dear", price=Price.flat(30, 150))
        await session.prompt("go")
        assert "a finished" not in results(session)[0]
        assert (child(session, "a").model, child(session, "a").status) == ("scripted/dear", "done")
        assert "theirs" not in session.system_prompt


async def test_a_message_to_a_batch_reaches_its_members_within_the_one_report(place):
    hold = Hold("first")
    cast = Cast(x=[hold, "second"])
    async with place.session(cast) as session:
        await session.call_tool(*act("start", task="{item}", name="job", items=["x"], wait=False))
        await hold.reached.wait()
        await session.call_tool(*act("message", id="job", task="use tabs"))
        hold.release()
        text = (await session.call_tool(*act("wait")))["content"][0]["text"]
    assert statuses(text) == {"job": "done"}
    assert cast.requests["x"][1].endswith("use tabs")


async def test_a_message_that_crosses_a_question_is_not_taken_for_its_answer(place):
    hold = Hold(ASKS)

    async def steer(request):
        await hold.reached.wait()
        return calls(act("message", id="a", task="Yes, update the docs."))

    def release(request):
        hold.release()
        return "Waiting."

    cast = Cast([calls(start("a", wait=False)), steer, release], a=[hold])
    async with place.session(cast) as session:
        await session.prompt("go")
    assert "Your question was not sent" in cast.requests["a"][1]
