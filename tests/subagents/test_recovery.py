"""Reopening a session whose process ended with work under way."""

import json
import shutil

import pytest

from coordinator import Reply, Transcript
from coordinator.transcript.usage import format_cost
from subagents.run.team import team_of
from tests.support.scripts import (
    Cast,
    Hold,
    act,
    calls,
    child,
    conversation_text,
    results,
    start,
    statuses,
    until,
)


def cut_after(path, marker):
    """Leave a file as a crash would have, just after the first line that holds `marker`."""
    data = path.read_bytes()
    path.write_bytes(data[: data.index(b"\n", data.index(marker.encode())) + 1])


async def test_wait_delivers_what_was_unread_and_continues_the_rest(place):
    hold = Hold()
    first = Cast(a=["from a"], b=[calls(("bash", {"command": "echo once >> log"})), hold])
    async with place.session(first, subagents={"maxActive": 1}) as session:
        for name in "abc":
            await session.call_tool(*start(name, wait=False))
        await hold.reached.wait()
    cast = Cast([calls(act("wait")), calls(act("wait"))], b=["from b"], c=["from c"])
    async with place.session(cast, session.transcript.path) as session:
        assert not cast.requests
        assert [c.status for c in team_of(session).roster] == ["done", "interrupted", "interrupted"]
        await session.prompt("continue")
        delivered, second = results(session)
    assert "1 unread report and 2 interrupted" in cast.requests["parent"][0]
    assert all(f"from {name}" in delivered for name in "abc")
    assert "Nothing to wait for" in second
    assert (place.cwd / "log").read_text() == "once\n"
    assert cast.requests["b"][0].startswith("b\n")


async def test_a_print_parent_does_not_wait_for_interrupted_children(place):
    async with place.session(Cast(a=[Hold()])) as session:
        await session.call_tool(*start("a", wait=False))
    async with place.session(Cast(), session.transcript.path) as session:
        assert (await session.prompt("hello")).status == "done"
        assert child(session, "a").status == "interrupted"


async def test_only_the_undelivered_second_report_is_recovered(place):
    async with place.session(Cast(a=["FIRST", "SECOND"])) as session:
        await session.call_tool(*start("a"))
        await session.call_tool(*act("resume", id="a", wait=False))
        await until(session, lambda: child(session, "a").status == "done")
    async with place.session(Cast([calls(act("wait"))]), session.transcript.path) as session:
        await session.prompt("continue")
        text = conversation_text(session)
    assert (text.count("FIRST"), text.count("SECOND")) == (1, 1)


@pytest.mark.parametrize("marker", ['"toolCall"', "subagents.run"])
async def test_each_start_of_a_cut_off_message_is_answered_with_its_child(place, marker):
    starts = calls(start("b", after=["a"]), start("a"), act("start"), ("bash", {"command": "true"}))
    async with place.session(Cast([starts])) as session:
        await session.prompt("go")
    cut_after(session.transcript.path, marker)
    shutil.rmtree(session.transcript.folder)
    cast = Cast([calls(act("wait"))])
    async with place.session(cast, session.transcript.path) as session:
        assert not cast.requests
        answers = "\n".join(results(session))
        assert statuses(answers) == {"a": "interrupted", "b": "interrupted"}
        assert "start needs a task" in answers
        assert "outcome is unknown" in answers
        await session.prompt("continue")
        assert statuses(results(session)[-1]) == {"a": "done", "b": "done"}


async def test_a_call_with_no_saved_result_is_never_run_again(place):
    cast = Cast(a=[calls(("bash", {"command": "echo once >> log"}))])
    async with place.session(cast) as session:
        await session.call_tool(*start("a", wait=False))
        await until(session, lambda: child(session, "a").status == "done")
    cut_after(child(session, "a").path, '"toolCall"')
    async with place.session(cast, session.transcript.path) as session:
        await session.call_tool(*act("wait"))
    assert "outcome is unknown" in cast.requests["a"][-1]
    assert (place.cwd / "log").read_text() == "once\n"


async def test_an_answer_that_was_saved_is_not_paid_for_again(place):
    async with place.session(Cast(a=["THE ANSWER"])) as session:
        await session.call_tool(*start("a", wait=False))
        await until(session, lambda: child(session, "a").status == "done")
    cut_after(child(session, "a").path, "THE ANSWER")
    cast = Cast()
    async with place.session(cast, session.transcript.path) as session:
        assert "THE ANSWER" in (await session.call_tool(*act("wait")))["content"][0]["text"]
    assert not cast.requests


async def test_a_message_survives_a_restart(place):
    hold = Hold()
    async with place.session(Cast(a=[hold])) as session:
        await session.call_tool(*start("a", wait=False))
        await hold.reached.wait()
        await session.call_tool(*act("message", id="a", task="use tabs"))
    cast = Cast()
    async with place.session(cast, session.transcript.path) as session:
        await session.call_tool(*act("wait"))
    assert [sent.count("use tabs") for sent in cast.requests["a"]] == [1]


async def test_resume_keeps_the_saved_model_and_says_when_it_is_gone(place):
    async with place.session(Cast()) as session:
        session.host.models.add_scripted(Cast(), id="small")
        await session.call_tool(*start("a", model="small"))
    async with place.session(Cast(), session.transcript.path) as session:
        resume = act("resume", id=child(session, "a").short_id)
        refused = await session.call_tool(*resume)
        assert refused["isError"]
        assert "small" in refused["content"][0]["text"]
        session.host.models.add_scripted(lambda request: "from small", id="small")
        assert "from small" in (await session.call_tool(*resume))["content"][0]["text"]


async def test_a_question_can_be_answered_after_a_restart(place):
    asks = calls(("ask_parent", {"question": "Which port?"}))
    async with place.session(Cast([calls(start("a")), "I do not know."], a=[asks])) as session:
        await session.prompt("go")
        assert child(session, "a").status == "interrupted"
    cast = Cast([calls(act("wait")), calls(act("message", id="a", task="8080"))])
    async with place.session(cast, session.transcript.path) as session:
        await session.prompt("continue")
        assert statuses(results(session)[1]) == {"a": "asking"}
        assert child(session, "a").status == "done"
    assert "Which port?" in cast.requests["parent"][0]
    assert len(cast.requests["a"]) == 1
    assert "8080" in cast.requests["a"][0]


async def test_a_childs_file_that_cannot_be_written_gives_a_failure_report(place):
    async with place.session(Cast([calls(start("a"))])) as session:
        place.write(session.transcript.folder, "a file in the folder's place")
        assert "Cannot save" in (await session.prompt("go")).error
        assert statuses(results(session)[0]) == {"a": "failed"}


async def test_a_delivered_child_whose_file_is_lost_is_not_run_again(place):
    async with place.session(Cast()) as session:
        await session.call_tool(*start("a"))
    child(session, "a").path.unlink()
    async with place.session(Cast(), session.transcript.path) as session:
        assert child(session, "a").status == "done"
        assert "is missing" in session.host.ui.notices[0]


async def test_list_and_show_read_a_running_session_and_a_closed_one(place):
    hold = Hold()
    cast = Cast(a=[Reply("Looking.", [("ls", {})]), "from a"], b=[hold])

    def listed():
        return json.loads(place.run("subagents", "list", "--json").stdout)

    async with place.session(cast, subagents={"maxActive": 1}) as session:
        for name in "abc":
            await session.call_tool(*start(name, wait=False))
        await hold.reached.wait()
        await until(session, lambda: child(session, "a").status == "done")
        assert [c["status"] for c in listed()["children"]] == ["done", "running", "queued"]
    before = {path: path.read_bytes() for path in place.home.rglob("*.jsonl")}
    first, *others = listed()["children"]
    assert [c["status"] for c in others] == ["interrupted", "interrupted"]
    assert " ".join(first) == "id name task status merge model thinking usage file"
    assert Transcript.load(place.cwd / first["file"]).id == first["id"]
    total = format_cost(session.spending.combined)
    assert f"own $0.00, children {total}, combined {total}" in place.run("subagents", "list").stdout
    shown = place.run("subagents", "show", first["id"][:8], "--session", session.id[:6]).stdout
    assert all(part in shown for part in ("Looking.", "→ ls", "from a", "run 1: done"))
    assert before == {path: path.read_bytes() for path in place.home.rglob("*.jsonl")}


async def test_a_start_that_a_crash_kept_from_the_veto_meets_it_before_it_runs(place):
    async def veto(call):
        return "not b" if call.arguments.get("task") == "b" else None

    async with place.session(Cast([calls(start("a"), start("b"))])) as session:
        await session.prompt("go")
    cut_after(session.transcript.path, '"toolCall"')
    cast, path = Cast([calls(act("wait"))]), session.transcript.path
    shutil.rmtree(session.transcript.folder)
    async with place.session(cast, path, setup=lambda api: api.on_tool_call(veto)) as session:
        await session.prompt("continue")
        assert statuses(results(session)[-1]) == {"a": "done", "b": "failed"}
    assert not cast.requests["b"]


@pytest.mark.parametrize(
    "change", [{"usage": None}, {"run": "1"}, {"evidence": 7}, {"status": "?"}]
)
async def test_a_damaged_end_is_made_again_from_the_answer_at_no_cost(place, change):
    async with place.session(Cast(a=["THE ANSWER"])) as session:
        await session.call_tool(*start("a", wait=False))
        await until(session, lambda: child(session, "a").status == "done")
    *lines, end = child(session, "a").path.read_text().splitlines()
    entry = json.loads(end)
    entry["data"] |= change
    child(session, "a").path.write_text("\n".join([*lines, json.dumps(entry)]))
    (link := place.cwd / "link.jsonl").symlink_to(session.transcript.path)
    async with place.session(Cast(), link) as reopened:
        assert "THE ANSWER" in (await reopened.call_tool(*act("wait")))["content"][0]["text"]
        assert reopened.spending == session.spending


async def test_damage_to_the_owners_file_is_told_and_hides_no_childs_cost(place):
    async with place.session(Cast([calls(start("a"))])) as session:
        await session.prompt("go")
    path = session.transcript.path
    damaged = path.read_text().replace('"subagents.run"', "?").replace('"usage"', '"lost"', 1)
    path.write_text(damaged)
    async with place.session(Cast(), path) as reopened:
        assert reopened.spending.children == session.spending.children
        told = " ".join(reopened.host.ui.notices)
    assert all(
        part in told for part in ("1 damaged line", "usage of 1 reply", "start of the child")
    )
