"""How hosted providers bill, end and refuse a request."""

from contextlib import asynccontextmanager

import pytest

from coordinator.providers.admission.budget import dearest_rates
from coordinator.transcript.messages import user_message
from tests.support.model_server import CHAT, MESSAGES, RESPONSES, ModelServer, Reply, in_turn, sse
from tests.support.model_streams import chunk, text_events
from tests.support.provider_client import catalog_of, client_of, serving

COST = {"input": 2, "output": 10}


@asynccontextmanager
async def vendor(ref, streams, api=None, **overrides):
    """A built-in vendor's model with its listed price, served from loopback."""
    provider, model = ref.split("/")
    with ModelServer(in_turn(*(Reply(raw=sse(*events)) for events in streams))) as server:
        url = server.models_json(RESPONSES)["providers"]["local"]["baseUrl"]
        config = {"baseUrl": url, "apiKey": "dummy", "modelOverrides": {model: overrides}}
        catalog = catalog_of({"providers": {provider: config | ({"api": api} if api else {})}})
        async with client_of(catalog, ref) as client:
            yield client


def on_tier(api, tier):
    events = text_events(api, "Done")
    if api == MESSAGES:
        events[0]["message"]["usage"]["inference_geo"] = tier
    elif api == RESPONSES:
        events[0]["response"]["service_tier"] = "auto"
        events[-1]["response"]["service_tier"] = tier
    else:
        events[-2]["service_tier"] = tier
    return events


def dollars(reply):
    return reply["usage"]["cost"]["total"]


@pytest.mark.parametrize(
    ("ref", "api", "usual", "dearer", "factor"),
    [
        ("openai/gpt-6.2-sol", RESPONSES, "default", "priority", 2),
        ("openai/gpt-6.2-sol", CHAT, "default", "priority", 2),
        ("anthropic/claude-sonnet-5-6", MESSAGES, "global", "us", 1.1),
    ],
)
async def test_the_bill_and_the_reservation_follow_the_tier(ref, api, usual, dearer, factor):
    async with vendor(ref, [on_tier(api, usual), on_tier(api, dearer)], api) as client:
        before_any_reply = dearest_rates(client.model, 100)
        cheap, after_cheap = await client.ask(), dearest_rates(client.model, 100)
        dear, after_dear = await client.ask(), dearest_rates(client.model, 100)
    assert dollars(cheap) and dollars(dear) == pytest.approx(dollars(cheap) * factor)
    assert before_any_reply == after_dear == pytest.approx([r * factor for r in after_cheap])


async def test_a_tier_that_is_asked_for_is_reserved_and_billed_unless_another_serves():
    streams = [on_tier(RESPONSES, "default"), on_tier(RESPONSES, None)]
    asked = {"service_tier": "priority"}
    async with vendor("openai/gpt-6.2-sol", streams, samplingParams=asked) as client:
        downgraded = await client.ask()
        assert dearest_rates(client.model, 100)[1] == 2 * client.model.price.base.output / 1e6
        assert dollars(await client.ask()) == pytest.approx(2 * dollars(downgraded))


@pytest.mark.parametrize(
    ("category", "output", "bill"),
    [("cyber", 0, 0), (None, 0, 0), ("bio", 0, 0.002), ("new", 0, 0.002), ("cyber", 100, 0.003)],
)
async def test_under_a_cap_a_refusal_costs_what_anthropic_bills(place, category, output, bill):
    ending = {"stop_reason": "refusal", "stop_details": {"type": "refusal", "category": category}}
    raw = sse(
        {"type": "message_start", "message": {"usage": {"input_tokens": 1000}}},
        {"type": "message_delta", "delta": ending, "usage": {"output_tokens": output}},
        {"type": "message_stop"},
    )
    with ModelServer(lambda request: Reply(raw=raw)) as server:
        config = server.models_json(MESSAGES, cost=COST, reasoning=True)
        place.write(place.home / "models.json", config)
        async with place.host(model="local/model", max_cost=5) as host:
            session = await host.open_session()
            assert (await session.prompt("go")).status == "failed"
            assert session.transcript.usage["cost"]["total"] == pytest.approx(bill)
    assert len(server.requests) == 1


def ending_with(api, reason):
    events = text_events(api, "Half")
    if api == MESSAGES:
        events[-2]["delta"]["stop_reason"] = reason
    elif api == RESPONSES:
        events[-1]["response"]["incomplete_details"] = {"reason": reason}
    else:
        events[-3] = chunk(reason)
    return Reply(raw=sse(*events))


@pytest.mark.parametrize("api", [CHAT, MESSAGES, RESPONSES])
async def test_only_a_normal_ending_is_an_answer(api):
    kinds = dict.fromkeys(("novel", "MALFORMED_RESPONSE", "pause_turn"), "transient")
    kinds |= {"refusal": "declined", "SAFETY": "declined", "STOP": None, "eos_token": None}
    async with serving(in_turn(*(ending_with(api, reason) for reason in kinds)), api) as client:
        assert {reason: (await client.ask()).get("errorKind") for reason in kinds} == kinds
    trusting = {"supportsFinishReason": False}
    async with serving(ending_with(api, "novel"), api, compat=trusting) as client:
        assert (await client.ask())["stopReason"] == "stop"


REFUSAL = {"type": "message", "content": [{"type": "refusal", "refusal": "No"}]}
COMPLETED = {"type": "response.completed", "response": {}}


@pytest.mark.parametrize(
    ("api", "events"),
    [
        (CHAT, [chunk(refusal="No"), chunk("stop")]),
        (RESPONSES, [{"type": "response.refusal.delta", "delta": "No"}, COMPLETED]),
        (RESPONSES, [COMPLETED | {"response": {"output": [REFUSAL]}}]),
    ],
)
async def test_a_refusal_part_fails_the_reply(api, events):
    async with serving(Reply(raw=sse(*events)), api) as client:
        reply = await client.ask()
    assert reply["errorKind"] == "declined" and reply["errorMessage"].endswith("answer: No")


@pytest.mark.parametrize("code", ["misalignment_policy_violation", "cyber_policy", "bio_policy"])
async def test_a_policy_block_fails_one_request_and_is_not_sent_again(code):
    error = {"error": {"code": code, "message": "This reasoning is not allowed. Try again."}}
    failed = sse({"type": "response.failed", "response": error})
    blocks = [Reply(status=403, error=error), Reply(status=400, error=error), Reply(raw=failed)]
    async with serving(in_turn(*blocks), RESPONSES, reasoning=True) as client:
        for _ in blocks:
            reply = await client.ask(thinking="high")
            assert reply["errorKind"] == "declined" and "blocking" not in reply
    assert len(client.server.requests) == len(blocks)


def gemini_quota(limit, quota):
    message = (
        f"You exceeded your current quota. {'See the docs. ' * 50}Quota exceeded for metric: "
        f"generate_content_free_tier_requests, limit: {limit}. Please retry in 0.01s."
    )
    return {"error": {"message": message, "details": [{"violations": [{"quotaId": quota}]}]}}


async def test_an_accounts_error_stops_the_batch_and_names_the_cure():
    errors = [
        (429, gemini_quota(0, "RequestsPerMinute-FreeTier"), "turn on billing"),
        (429, gemini_quota(20, "RequestsPerDayPerProject-FreeTier"), "continue tomorrow"),
        (400, "anthropic-workspace-id is required with this key", "ANTHROPIC_CUSTOM_HEADERS"),
        (400, "User location is not supported for the API use.", "choose another provider"),
        (400, "Your credit balance is too low", "add credit"),
        (400, "API key not valid.", "check the API key"),
    ]
    replies = [Reply(status=status, error=error) for status, error, _ in errors]
    for_a_minute = Reply(status=429, error=gemini_quota(5, "RequestsPerMinute-FreeTier"))
    async with serving(in_turn(*replies, for_a_minute, Reply("Done"))) as client:
        for _, _, cure in errors:
            reply = await client.ask()
            assert reply["blocking"] and cure in reply["errorMessage"]
        assert (await client.ask())["stopReason"] == "stop"


async def test_a_long_header_is_read_and_a_redirect_is_named():
    moved = Reply(status=308, error="", headers={"location": "/v2/chat?token=private"})
    async with serving(in_turn(Reply("Done", headers={"x-trace": "x" * 20_000}), moved)) as client:
        assert (await client.ask())["stopReason"] == "stop"
        reply = await client.ask()
    assert "redirects to /v2/chat (" in reply["errorMessage"] and reply["blocking"]


async def test_encrypted_reasoning_from_the_last_event_is_sent_back():
    item = {"type": "reasoning", "id": "rs_1", "summary": []}
    events = text_events(RESPONSES, "Done")
    events.insert(1, {"type": "response.output_item.done", "output_index": 7, "item": item})
    events[-1]["response"]["output"] = [item | {"encrypted_content": "sealed"}]
    async with serving(Reply(raw=sse(*events)), RESPONSES, reasoning=True) as client:
        await client.ask([user_message("a"), await client.ask(), user_message("b")])
    sent = client.server.requests[1].body["input"]
    assert [i["encrypted_content"] for i in sent if i.get("type") == "reasoning"] == ["sealed"]
