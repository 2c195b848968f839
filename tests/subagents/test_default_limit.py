"""Nothing spends without bound: `defaultMaxCost`, and the guard against a repeated failing call."""

import json

import pytest

from coordinator import Reply
from coordinator.modes.print import run_print
from coordinator.modes.prompts import UserPrompt
from coordinator.modes.spending import limit_spending
from tests.support.default_model import make_default
from tests.support.model_server import ModelServer, Reply as Served
from tests.support.place import RecordingUI
from tests.support.scripts import Cast, calls, start
from tests.support.terminal_app import open_app

COSTLY = Reply(calls=[("ls", {})], output_tokens=4000)
"""About 6 cents."""
LIMIT = {"defaultMaxCost": 0.1}


async def test_print_mode_stops_at_the_limit_and_the_next_command_goes_on(place, capfd):
    cast, source = Cast([COSTLY] * 9), None
    for requests in (2, 4):
        async with place.session(cast, source, settings=LIMIT) as session:
            assert await run_print(session.host, session, [UserPrompt("go")]) == 1
            source = session.transcript.path
        assert len(cast.requests["parent"]) == requests
        assert "Stopped: the defaultMaxCost limit of $0.100 is reached" in capfd.readouterr().err


@pytest.mark.parametrize(
    "options",
    [
        {"settings": {"defaultMaxCost": 0}},
        {"settings": LIMIT, "max_cost": 5},
        {"settings": LIMIT, "model": {"price": None}},
    ],
)
async def test_it_does_not_apply_when_it_is_off_under_a_cap_or_with_no_price(place, options):
    async with place.session(Cast([COSTLY] * 4), **options) as session:
        assert await run_print(session.host, session, [UserPrompt("go")]) == 0


async def test_a_project_cannot_set_it_and_a_program_is_not_limited(place):
    place.write(place.home / "settings.json", LIMIT)
    place.write(".coordinator/settings.json", {"defaultMaxCost": 0})
    async with place.session(Cast([COSTLY] * 4), approve=True) as session:
        assert session.host.settings.default_max_cost == 0.1
        assert (await session.prompt("go")).status == "done"


async def test_a_user_is_asked_once_for_all_agents_and_again_at_each_multiple(place):
    ui = RecordingUI(answer=False)
    children = calls(start("a", max_cost=50), start("b"))
    # Two of these pass the limit, and a third that is already under way stays below twice that.
    replies = [Reply(calls=[("ls", {})], output_tokens=3600)] * 9
    cast = Cast([children], a=replies, b=replies)
    async with place.session(cast, ui=ui, settings=LIMIT) as session:
        limit_spending(session.host, session, ask=True)
        assert (await session.prompt("go")).limit == "cost_limit"
        assert len(ui.questions) == 1 and session.budget.spent() < 0.2
        ui.answer, cast.steps["parent"] = True, [COSTLY] * 3
        assert (await session.prompt("go on")).status == "done"
        assert len(ui.questions) == 4  # twice over $0.10, and then over $0.20 and $0.30
        assert not session.budget.reached


async def test_the_app_asks(place):
    async with open_app(place, Cast([COSTLY] * 2), settings=LIMIT) as user:
        user.send("go")
        await user.see("since you opened it")
        user.type("", "escape")
        await user.see("defaultMaxCost limit")


def test_json_mode_stops_at_the_limit(place):
    with ModelServer(lambda request: Served(calls=[("ls", {})], usage={"output": 4000})) as server:
        make_default(server, place.home, settings=LIMIT)
        stopped = place.run("coordinator", "--mode", "json", "go")
        assert stopped.returncode == 1 and len(server.requests) == 2
        assert "defaultMaxCost limit" in stopped.stderr


def test_a_workflow_that_never_ends_is_stopped(place):
    place.write("forever.py", "while True:\n    await run('Look', readonly=True)\n")
    with ModelServer(lambda request: Served("Seen.", usage={"output": 4000})) as server:
        make_default(server, place.home, settings=LIMIT)
        stopped = place.run("subagents", "workflow", "forever.py")
        assert stopped.returncode == 1 and len(server.requests) == 2
        assert "defaultMaxCost limit" in stopped.stderr and "Add -c to go on" in stopped.stderr


def test_a_job_whose_items_loop_is_stopped_and_can_be_continued(place):
    reply = Served(calls=[("ls", {})], usage={"output": 4000})
    with ModelServer(lambda request: reply) as server:
        make_default(server, place.home, settings=LIMIT)
        job = ("subagents", "run", "Do {item}", "--items", "-", "--out", "out", "--readonly")
        stopped = place.run(*job, input="a\nb")
        assert stopped.returncode == 1 and 2 <= len(server.requests) <= 3
        assert "defaultMaxCost limit" in stopped.stderr and "Add -c to retry" in stopped.stderr
        lines = (place.cwd / "out").read_text().splitlines()
        assert [json.loads(line)["status"] for line in lines] == ["limited"] * 2
        reply = "Finished."
        assert place.run("subagents", "run", "-c").returncode == 0


async def test_the_parent_is_warned_and_then_stopped_when_it_repeats_a_failing_call(place):
    miss = calls(("read", {"path": "missing"}))
    cast = Cast([miss, miss, calls(("ls", {})), *[miss] * 5, "It is missing.", miss])
    async with place.session(cast) as session:
        outcome = await session.prompt("go")
        assert (outcome.limit, outcome.text) == ("repeat_limit", "It is missing.")
        warnings = [text.count("failed 3 times") for text in cast.requests["parent"]]
        assert warnings == [0] * 6 + [1] * 3
        assert (await session.prompt("Try once more")).status == "done"
