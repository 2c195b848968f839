"""A job whose provider fails, refuses its key, or whose replies cannot be saved."""

import itertools
import json
import resource
import threading

import anyio
import pytest

from coordinator import Reply as Scripted
from subagents.commands.jobs.waiting import holdup
from subagents.ui.labels import tally
from tests.support.default_model import make_default
from tests.support.model_server import CHAT, MESSAGES, RESPONSES, ModelServer, Reply, sse
from tests.support.model_streams import text_events
from tests.support.scripts import act, child, start, until

JOB = ("run", "Do {item}", "--items", "items.txt", "--out", "out.jsonl")
DOWN = Reply(status=500, error="Internal server error")
OVERLOADED = Reply(
    raw=sse(
        {"type": "message_start", "message": {"usage": {"input_tokens": 900, "output_tokens": 1}}},
        {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}},
    )
)


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr("coordinator.providers.admission.gate._SHORTEST_PAUSE", 0.002)


def batch(count, **fields):
    return act("start", task="Do {item}", name="job", items=list(map(str, range(count))), **fields)


def statuses(session):
    return [member.status for member in child(session, "job").members]


def total_cost(place):
    listed = json.loads(place.run("subagents", "list", "--json").stdout)
    return listed["usage"]["combined"]["cost"]["total"]


@pytest.mark.parametrize(
    "failure",
    [DOWN, OVERLOADED, Reply(status=429, error="Please try again in 1ms")],
    ids=["500", "overloaded", "429"],
)
async def test_a_batch_probes_through_an_outage_pays_nothing_and_returns_at_full_width(
    place, failure
):
    count, together = itertools.count(), threading.Barrier(4, timeout=20)

    def script(request):
        number = next(count)
        if number < 40:
            return failure
        if 41 <= number < 45:
            together.wait()
        return Reply("Done", usage={"input": 100, "output": 10})

    with ModelServer(script) as server:
        make_default(server, place.home, MESSAGES, reasoning=True, maxTokens=4000)
        async with place.host(max_cost=10, subagents={"maxActive": 4}) as host:
            session = await host.open_session()
            await session.call_tool(*batch(12))
    assert statuses(session) == ["done"] * 12
    assert session.spending.combined["cost"]["total"] == pytest.approx(12 * 450 / 1e6)
    assert len({request.prompts[0] for request in server.requests[:40]}) == 4


async def test_a_batch_waits_for_a_server_that_is_gone_says_so_and_stops_its_clock(place):
    with ModelServer(lambda request: "Done") as server:
        make_default(server, place.home)
        async with place.host() as host:
            session = await host.open_session()
            with server.unplugged(), anyio.fail_after(20):
                await session.call_tool(*batch(3, wait=False, timeout=2))
                job = child(session, "job")
                await until(session, lambda: holdup(job))
                await anyio.sleep(2.1)
                await until(session, lambda: holdup(job))
                assert holdup(job).startswith("waiting for the provider: Cannot reach 127.0.0.1")
                assert "of them waiting for the provider" in tally(job.members).plain
            await session.call_tool(*act("wait"))
    assert statuses(session) == ["done"] * 3


async def test_an_outage_that_lasts_stops_the_batch_and_a_single_child_only_retries(place):
    with ModelServer(lambda request: DOWN) as server:
        make_default(server, place.home)
        retry = {"retry": {"baseDelayMs": 0, "maxOutageMs": 100}}
        async with place.host(settings=retry, subagents={"maxActive": 2}) as host:
            session = await host.open_session()
            await session.call_tool(*start("a"))
            assert (child(session, "a").status, len(server.requests)) == ("failed", 4)
            result = await session.call_tool(*batch(10))
            assert statuses(session) == ["failed"] * 2 + ["stopped"] * 8
            assert "The provider has failed for" in result["content"][0]["text"]
            server.script = lambda request: "Done"
            await session.call_tool(*act("resume", id="job"))
    assert statuses(session) == ["done"] * 10


async def test_an_item_that_always_fails_does_not_pass_for_an_outage(place):
    with ModelServer(lambda request: DOWN if request.prompts[0] == "Do 1" else "Done") as server:
        make_default(server, place.home)
        async with place.host() as host:
            session = await host.open_session()
            with anyio.fail_after(20):
                await session.call_tool(*batch(5))
    assert statuses(session) == ["done", "failed", "done", "done", "done"]


@pytest.mark.parametrize(
    "refusal",
    [
        Reply(status=401, error="Bad key"),
        Reply(status=400, error="Your credit balance is too low"),
        Reply(status=308, error="Moved"),
        Reply(status=404, error="model: claude-sonet-5"),
        Reply(status=400, error="lab/codr is not a valid model ID"),
    ],
)
def test_a_refused_key_or_an_empty_account_stops_a_job_and_c_finishes_it(place, refusal):
    place.write("items.txt", "\n".join(map(str, range(60))))
    with ModelServer(lambda request: refusal) as server:
        make_default(server, place.home)
        stopped = place.run("subagents", *JOB)
        assert stopped.returncode == 1 and stopped.stderr.count(refusal.error) == 1
        assert len(server.requests) <= 16
        server.script = lambda request: "Done"
        assert "60 items: 60 done" in place.run("subagents", "run", "-c").stderr


def test_a_key_command_that_fails_stops_a_job(place):
    place.write("items.txt", "\n".join(map(str, range(60))))
    with ModelServer(lambda request: "Done") as server:
        make_default(server, place.home, key="!exit 1")
        stopped = place.run("subagents", *JOB)
    assert stopped.returncode == 1 and " stopped" in stopped.stderr


def test_a_kill_during_a_wait_costs_nothing(place):
    place.write("items.txt", "a\nb\nc")
    together = threading.Barrier(3, timeout=30)

    def script(request):
        together.wait()
        return Reply(status=429, headers={"retry-after": 3600})

    with ModelServer(script) as server:
        make_default(server, place.home)
        with place.start("subagents", *JOB, "--max-cost", 10) as job:
            said = job.stderr.readline()
            job.kill()
    assert "The job is waiting for the rate limit" in said
    assert total_cost(place) == 0


def test_replies_that_cannot_be_saved_are_counted_and_stop_the_job(place):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    place.write("items.txt", "\n".join(map(str, range(60))))
    long = Reply("x" * 30_000, usage={"input": 1000, "output": 1000})
    with ModelServer(lambda request: long) as server:
        make_default(server, place.home, maxTokens=1024, settings={"subagents": {"maxActive": 4}})
        stopped = place.run("subagents", *JOB, "--max-cost", 0.5, preexec_fn=limit_files)
    assert stopped.returncode == 1 and "Stopped after $0.0" in stopped.stderr
    assert "File too large" in stopped.stderr
    assert len(server.requests) <= 4
    assert total_cost(place) == pytest.approx(len(server.requests) * 0.018)


async def test_after_a_storage_error_nobody_spends_until_the_user_asks_again(place):
    asked = []

    def script(request):
        asked.append(request)
        if len(asked) == 1:
            return Scripted(calls=[start("a"), start("b")])
        if len(asked) == 2:
            child(session, "a").path.unlink()
        return "Done"

    async with place.session(script, subagents={"maxActive": 1}) as session:
        assert "Cannot save" in (await session.prompt("go")).error
        assert len(asked) == 2 and child(session, "a").cost > 0
        assert (await session.prompt("again")).status == "done"


@pytest.mark.parametrize("cap", [None, 10])
async def test_items_that_always_fail_hold_nothing_up_with_nobody_else_at_work(
    place, cap, monkeypatch
):
    monkeypatch.setattr("coordinator.providers.admission.gate._CONTROL_SECONDS", 0.01)
    served = []

    def script(request):
        if request.prompts[0] in ("Do 0", "Do 3"):
            return DOWN
        served.append(request)
        return Reply("Done", usage={"input": 100, "output": 10})

    with ModelServer(script) as server:
        make_default(server, place.home, MESSAGES, reasoning=True, maxTokens=4000)
        async with place.host(max_cost=cap, subagents={"maxActive": 1}) as host:
            session = await host.open_session()
            with anyio.fail_after(10):
                await session.call_tool(*batch(4))
    assert statuses(session) == ["failed", "done", "done", "failed"]
    assert len(served) == 4 and served[0].body["max_tokens"] == 16
    assert total_cost(place) == pytest.approx(4 * 450 / 1e6)


@pytest.mark.parametrize(
    ("api", "usual", "failed"),
    [
        (CHAT, '"stop"', '"MALFORMED_FUNCTION_CALL"'),
        (CHAT, '"stop"', '"content_filter"'),
        (MESSAGES, '"end_turn"', '"refusal"'),
        (RESPONSES, '_details": null', '_details": {"reason": "content_filter"}'),
    ],
)
async def test_a_failed_reply_that_the_provider_has_counted_costs_no_more(
    place, api, usual, failed
):
    raw = sse(*text_events(api, "No")).replace(usual.encode(), failed.encode())
    with ModelServer(lambda request: Reply(raw=raw)) as server:
        make_default(server, place.home, api, reasoning=True)
        async with place.host(max_cost=10) as host:
            session = await host.open_session()
            assert (await session.prompt("go")).status == "failed"
    assert session.spending.own["cost"]["total"] == pytest.approx(len(server.requests) * 450 / 1e6)
