"""Inputs that could take all the time, the memory or a reader's context."""

import re
import tracemalloc

import anyio
import pytest

from coordinator import text_of
from coordinator.schemas import answers
from subagents.options import StartRequest
from subagents.run.team import team_of
from subagents.state.entries import read_report
from subagents.state.roster import saved_roster
from tests.support.scripts import (
    Cast,
    act,
    all_text,
    calls,
    child,
    last_text,
    results,
    start,
    until,
)

WINDOW = 20_000
SMALL = {"context_window": WINDOW, "max_tokens": 1000}


def nested(depth):
    return {"items": nested(depth - 1)} if depth else {}


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"$ref": "#"}, "leads back to itself"),
        ({"anyOf": [{"type": "null"}, {"not": {"$ref": "#"}}]}, "leads back to itself"),
        (
            {"$defs": {"a": {"$ref": "#/$defs/b"}, "b": {"allOf": [{"$ref": "#/$defs/a"}]}}},
            "leads back to itself",
        ),
        ({"$dynamicAnchor": "x", "$dynamicRef": "#x"}, "leads back to itself"),
        ({"properties": {"a": {"$ref": "#/$defs/missing"}}}, "does not define: #/$defs/missing"),
        ({"items": {"$ref": "other.json"}}, "does not define: other.json"),
        ({"title": "text", "$ref": "#/title"}, "to no schema"),
        ({"pattern": "("}, "not a valid JSON Schema"),
        ({"$schema": []}, "not a valid JSON Schema"),
        (nested(200), "nested too deeply"),
    ],
)
async def test_a_schema_that_no_report_could_meet_is_refused_first(place, schema, cause):
    cast = Cast([calls(start("a", schema=schema))])
    async with place.session(cast) as session:
        await session.prompt("go")
        assert cause in results(session)[0]
    assert "a" not in cast.requests


async def test_a_slow_schema_fails_its_own_run_and_the_others_go_on(place, monkeypatch):
    monkeypatch.setattr(answers, "MAX_SECONDS", 0.1)
    doubling = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(40)}
    slow, tree = "^(a+)+$", {"type": "array", "items": {"$ref": "#"}}
    cases = {
        "pattern": ({"pattern": slow}, [f'"{"a" * 50}!"']),
        "key": ({"patternProperties": {slow: {}}}, [f'{{"{"a" * 50}!": 1}}']),
        "branches": ({"$defs": doubling | {"d40": {}}, "$ref": "#/$defs/d0"}, ["1"]),
        "quick": ({"pattern": slow}, ['"b"', '"aaa"']),
        "tree": (tree, ["[[1]]", "[[[]]]"]),
    }
    starts = [start(name, schema=schema) for name, (schema, _) in cases.items()]
    cast = Cast([calls(*starts)], **{name: steps for name, (_, steps) in cases.items()})
    async with place.session(cast) as session:
        await session.prompt("go")
        reports = {name: read_report(child(session, name).run) for name in cases}
    for name in ("pattern", "key", "branches"):
        assert reports[name]["status"] == "failed" and "took over 0.1 s" in reports[name]["error"]
        assert len(cast.requests[name]) == 1
    assert (reports["quick"]["value"], reports["tree"]["value"]) == ("aaa", [[[]]])
    assert "$[0][0]: 1 is not of type 'array'" in cast.requests["tree"][1]


async def test_many_questions_fit_the_parent_and_all_can_be_read(place):
    count, sizes, seen = 150, [], []

    async def script(request):
        if not request.foreground:
            asked = request.messages[-1]["role"] == "toolResult"
            return "done" if asked else calls(("ask_parent", {"question": "Which? " * 100}))
        if len(request.messages) == 1:
            return calls(start("work", items=list(map(str, range(count))), wait=False))
        if len(request.messages) == 3:
            await until(session, lambda: len(team_of(session).roster.asking) == count)
            return calls(act("wait"))
        replies = [n for n, m in enumerate(request.messages) if m["role"] == "assistant"]
        news = "".join(text_of(m["content"]) for m in request.messages[replies[-1] + 1 :])
        sizes.append(len(news))
        seen.extend(re.findall(r'name="(work-\d+)" status="asking"', news))
        if "more question" in news:
            return calls(act("wait"))
        return calls(act("stop", id="work")) if "asking" in news else "Stopped."

    async with place.session(script) as session:
        await session.prompt("go")
    assert len(set(seen)) == count
    assert 20_000 < max(sizes) < 45_000


@pytest.mark.parametrize(("count", "word"), [(12, "word "), (80, "言葉")])
async def test_long_reports_fit_the_child_that_comes_after_them(place, count, word):
    def script(request):
        if request.messages[-1]["role"] == "toolResult":
            return last_text(request)[:200]
        if "Combine" not in (text := all_text(request)):
            return f"{text} {word * 2000}"
        inputs.append(text)
        return calls(("read", {"path": re.findall(r"/\S+\.md", text)[-1], "limit": 1}))

    inputs, names = [], [f"part{n}" for n in range(count)]
    async with place.session(script, model=SMALL) as session:
        team = team_of(session)
        for name in names:
            await team.start(StartRequest(task=name, name=name))
        await team.wait([last := await team.start(StartRequest(task="Combine", after=names))])
        assert last.status == "done" and "part" in read_report(last.run)["text"]
    (text,) = inputs
    assert len(text.encode()) < WINDOW * 1.6
    rest = "".join(path.read_text() for path in place.home.rglob("*.report-inputs.md"))
    assert re.findall(r'<subagent id="\w+" name="(\w+)"', text + rest) == names
    assert bool(rest) == (count == 80)


async def test_a_batch_holds_its_task_once_and_little_for_each_waiting_item(place):
    count, task = 2000, "{item} " + "x" * 50_000
    asked, begun = [], anyio.Event()

    async def script(request):
        asked.append(all_text(request))
        begun.set()
        await anyio.sleep_forever()

    async with place.session(script, subagents={"maxActive": 1}) as session:
        team = team_of(session)
        tracemalloc.start()
        try:
            batch = await team.start(StartRequest(task=task, items=list(map(str, range(count)))))
            await begun.wait()
            held = tracemalloc.get_traced_memory()[0]
        finally:
            tracemalloc.stop()
        assert [member.status for member in batch.members] == ["running", *["queued"] * 1999]
        await team.stop([batch])
        assert {member.status for member in batch.members} == {"stopped"}
        assert {each.status for each in saved_roster(session.transcript)} == {"stopped"}
        assert len(list(session.transcript.folder.glob("*.jsonl"))) < 5
    assert asked == [task.replace("{item}", "0")]
    assert held < count * 2500


async def test_an_item_that_was_stopped_before_it_began_gets_its_task_and_the_new_one(place):
    asked, begun = [], anyio.Event()

    async def script(request):
        asked.append(all_text(request))
        if not begun.is_set():
            begun.set()
            await anyio.sleep_forever()
        return "done"

    async with place.session(script, subagents={"maxActive": 1}) as session:
        team = team_of(session)
        batch = await team.start(StartRequest(task="Read {item}", name="all", items=list("abcd")))
        await begun.wait()
        await team.stop([batch])
    async with place.session(script, session.transcript.path) as session:
        team, batch = team_of(session), child(session, "all")
        assert not team.roster.damage and not team.roster.interrupted
        await team.send(batch, "Be brief on {item}")
        await team.wait([batch])
        assert batch.status == "done"
    assert "Read d\n\nBe brief on d" in asked and len(asked) == 5


class Held:
    """A model that holds each request until it is let go."""

    def __init__(self):
        self.asked, self.begun, self.free = [], anyio.Event(), anyio.Event()

    async def answer(self, request):
        self.asked.append(all_text(request))
        self.begun.set()
        await self.free.wait()
        return "done"


async def test_a_message_to_a_batch_is_saved_once_and_reaches_each_unfinished_item(place):
    model, text = Held(), "Mind the gap. " * 100
    async with place.session(model.answer, subagents={"maxActive": 1}) as session:
        team = team_of(session)
        batch = await team.start(StartRequest(task="Read {item}.", name="all", items=list("abcde")))
        await model.begun.wait()
        await team.stop([batch.members[2]])
        await team.send(batch, text)
    assert session.transcript.path.read_text().count(text) == 1
    model.asked.clear()
    model.free.set()
    async with place.session(model.answer, session.transcript.path) as session:
        team, batch = team_of(session), child(session, "all")
        assert [len(member.inbox) for member in batch.members] == [1, 1, 0, 1, 1]
        await team.continue_and_wait(batch)
    told = sorted((asked[:7], asked.count(text)) for asked in model.asked)
    assert told == [(f"Read {item}.", 1) for item in "abde"]
    assert not any(member.inbox for member in saved_roster(session.transcript).children)


async def test_retries_of_a_batch_keep_nothing_for_items_that_never_began(place):
    model, sizes = Held(), []
    async with place.session(model.answer, subagents={"maxActive": 1}) as session:
        team, items = team_of(session), list(map(str, range(300)))
        batch = await team.start(StartRequest(task="Read {item}.", name="all", items=items))
        for text in (None, "Be brief.", None, None):
            await model.begun.wait()
            model.begun = anyio.Event()
            await team.stop([batch])
            sizes.append(session.transcript.path.stat().st_size)
            await team.send(batch, text)
        runs = [[run.number for run in member.runs] for member in batch.members]
    assert sizes[-1] - sizes[0] < 3000
    assert (runs[0], runs[-1]) == ([1, 2, 3, 4, 5], [1, 3, 5])
    model.free.set()
    async with place.session(model.answer, session.transcript.path) as session:
        team, batch = team_of(session), child(session, "all")
        assert [[run.number for run in member.runs] for member in batch.members] == runs
        await team.continue_and_wait(batch)
        assert batch.status == "done" and not team.roster.damage
    assert model.asked.count("Read 299.\n\nBe brief.") == 1


async def test_the_report_of_an_item_that_never_began_needs_no_file(place):
    model = Held()
    async with place.session(model.answer, subagents={"maxActive": 1}) as session:
        batch = await team_of(session).start(StartRequest(task="Read {item}.", items=list("abcde")))
        await model.begun.wait()
        await team_of(session).stop([batch])
        last = batch.members[-1]
        await session.call_tool("subagent", {"action": "wait", "id": last.id})
        assert last.run.delivered and not last.path.exists()
    roster = saved_roster(session.transcript)
    report = read_report(roster.find(last.id).run)
    assert (roster.damage, report["status"]) == ([], "stopped")
