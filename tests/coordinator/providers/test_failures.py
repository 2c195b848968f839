import asyncio
import socket

import pytest

from coordinator.errors import LimitReached, StorageError
from coordinator.providers.client import Providers
from coordinator.providers.failures import read_failure
from tests.support.model_server import APIS, CHAT, MESSAGES, RESPONSES, Reply, in_turn, sse
from tests.support.model_streams import chunk
from tests.support.provider_client import Client, RecordingMeter, catalog_of, serving

QUOTA = "You exceeded your current quota, please check your plan and billing details."


@pytest.mark.parametrize(
    ("status", "error", "kind"),
    [
        (400, "prompt is too long: 213462 tokens > 200000 maximum", "overflow"),
        (400, "input length and `max_tokens` exceed context limit: 199000 + 8192", "overflow"),
        (400, "Your input exceeds the context window of this model.", "overflow"),
        (400, "This model's maximum context length is 4096 tokens. However, you sent", "overflow"),
        (400, "The prompt (length 9000) is longer than the maximum model length of 8", "overflow"),
        (400, "the input length exceeds the context length", "overflow"),
        (400, "prompt too long; exceeded max context length by 12 tokens", "overflow"),
        (500, "request (9000 tokens) exceeds the available context size (4096 tokens)", "overflow"),
        (400, "The input token count (1196265) exceeds the maximum number of tokens", "overflow"),
        (413, "Payload too big", "overflow"),
        (429, "Request too large for gpt on tokens per min (TPM): Limit 30000", "overflow"),
        (429, QUOTA, "fatal"),
        (429, {"error": {"message": "No", "code": "insufficient_quota"}}, "fatal"),
        (400, "Your credit balance is too low to access the API", "fatal"),
        (401, "invalid x-api-key", "fatal"),
        (404, "model not found, try again with another", "fatal"),
        (500, "Oops", "transient"),
        (503, "No healthy upstream", "transient"),
    ],
)
async def test_http_errors_are_sorted_shown_and_free(status, error, kind):
    async with serving(Reply(status=status, error=error)) as client:
        reply = await client.ask()
    assert (reply["stopReason"], reply["errorKind"]) == ("error", kind)
    assert reply["errorMessage"].startswith(
        f"HTTP {status}: {error if isinstance(error, str) else 'No'}"
    )
    assert len(client.server.requests) == 1
    assert reply["usage"]["totalTokens"] == 0 and "estimated" not in reply["usage"]


@pytest.mark.parametrize(
    ("api", "raw", "kind"),
    [
        (CHAT, sse({"error": {"message": "Told you", "code": 502}}), "transient"),
        (CHAT, sse({"error": {"message": "Told you", "code": 400}}), "fatal"),
        (CHAT, sse({"error": "Told you"}), "fatal"),
        (
            CHAT,
            sse(
                chunk(content="So"), chunk(content="x") | {"object": "error", "message": "Told you"}
            ),
            "fatal",
        ),
        (CHAT, b'{\n "error": {"message": "Told you"}\n}', "fatal"),
        (
            CHAT,
            b'error: {"message": "Told you", "type": "exceed_context_size_error"}\n\n',
            "overflow",
        ),
        (
            MESSAGES,
            sse({"type": "error", "error": {"type": "api_error", "message": "Told you"}}),
            "transient",
        ),
        (
            RESPONSES,
            sse({"type": "error", "code": "context_length_exceeded", "message": "Told you"}),
            "overflow",
        ),
        (
            RESPONSES,
            sse(
                {
                    "type": "response.failed",
                    "response": {"error": {"code": "server_error", "message": "Told you"}},
                }
            ),
            "transient",
        ),
    ],
)
async def test_an_error_inside_http_200(api, raw, kind):
    async with serving(Reply(raw=raw), api) as client:
        reply = await client.ask()
    assert (reply["errorMessage"], reply["errorKind"]) == ("Told you", kind)


@pytest.mark.parametrize("api", APIS)
async def test_an_error_message_is_one_printable_line_without_the_key(api):
    scripted = Reply(
        status=500, error="Bad\nkey dummy-key-for-tests \x1b[2J", headers={"retry-after": 3}
    )
    async with serving(scripted, api) as client:
        reply = await client.ask()
    assert reply["errorMessage"] == "HTTP 500: Bad key [REDACTED:api-key] ␛[2J"
    assert reply["retryAfterMs"] == 3000


async def test_a_short_key_is_redacted_from_an_error_too():
    async with serving(Reply(status=400, error="Bad key sk-12345"), key="sk-12345") as client:
        reply = await client.ask()
    assert "Bad key [REDACTED:api-key]" in reply["errorMessage"]


async def test_a_server_that_is_down_costs_nothing():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        catalog = catalog_of(env={"OLLAMA_HOST": f"127.0.0.1:{unused.getsockname()[1]}"})
        client = Client(None, Providers(catalog), catalog.get("ollama", "any"))
        reply = await client.ask()
        await client.providers.aclose()
    assert reply["errorKind"] == "transient" and "Cannot reach 127.0.0.1" in reply["errorMessage"]
    assert reply["usage"]["totalTokens"] == 0


async def test_a_missing_key_is_a_reply_that_names_the_cure():
    meter = RecordingMeter()
    async with serving("Hi", key="$ABSENT") as client:
        reply = await client.ask(meter=meter)
    assert reply["errorMessage"] == "No API key found for local: set ABSENT or use /login"
    assert meter.steps == ["reserve", "settle"] and not client.server.requests


@pytest.mark.parametrize(
    ("step", "error", "steps"),
    [("reserve", LimitReached, []), ("sending", StorageError, ["reserve", "settle"])],
)
async def test_what_the_meter_raises_is_passed_on_and_nothing_is_sent(step, error, steps):
    async def fail(*_):
        raise error("No")

    meter = RecordingMeter()
    setattr(meter, step, fail)
    async with serving("Hi") as client:
        with pytest.raises(error):
            await client.ask(meter=meter)
    assert meter.steps == steps and not client.server.requests


async def test_a_server_that_does_not_speak_http_is_not_tried_again():
    async def answer(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"SSH-2.0-Server\r\n\r\n")
        await reader.read()
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
        async with serving("unused", baseUrl=url) as client:
            reply = await client.ask()
    assert reply["errorKind"] == "fatal" and "is not HTTP" in reply["errorMessage"]


GEMINI = f"{QUOTA} Quota exceeded for metric: free_tier_requests, limit: {{}}. Please retry in 20s."


@pytest.mark.parametrize(
    ("status", "error", "verdict"),
    [
        (400, "Prompt exceeds max length", "overflow"),
        (400, "Input length 9000 exceeds the maximum allowed input length of 8000", "overflow"),
        (400, "prompt token count of 9000 exceeds the limit of 8000", "overflow"),
        (400, "Range of input length should be [1, 8000]", "overflow"),
        (400, "Prompt has 9 tokens, but the configured context size is 8 tokens", "overflow"),
        (400, "litellm.ContextWindowExceededError", "overflow"),
        (400, "Too many tokens in the request", "overflow"),
        (429, "Too many tokens, please wait", "throttled"),
        (None, "Throttling error: too many tokens", "throttled"),
        (None, "The model is at capacity", "throttled"),
        (None, "Provider returned error", "transient"),
        (None, "read ECONNRESET", "transient"),
        (None, "The stream was interrupted", "transient"),
        (None, "Request 15002 is malformed", "fatal"),
        (429, GEMINI.format(15), "throttled"),
        (429, GEMINI.format(0), "blocking"),
        (429, {"code": "1308", "message": "Resets tomorrow"}, "blocking"),
        (400, "API key not valid. Please pass a valid API key.", "blocking"),
        (402, "Insufficient credits", "blocking"),
        (403, "Your key may not use this model", "blocking"),
        (403, "Your input was flagged by moderation", "declined"),
    ],
)
def test_other_servers_words(status, error, verdict):
    failure = read_failure(error, status)
    special = "blocking" if failure.blocking else "throttled" if failure.throttled else None
    assert (special or failure.kind) == verdict


async def test_a_402_for_the_requests_in_flight_is_waited_out():
    held = Reply(status=402, error="Insufficient credits for now", headers={"retry-after": 0})
    async with serving(in_turn(held, "Hi")) as client:
        assert (await client.ask())["stopReason"] == "stop"


@pytest.mark.parametrize("price", [{}, {"cost": {"input": 1, "output": 1}}])
@pytest.mark.parametrize(
    ("reported", "dollars"),
    [
        ({"cost": 0.5, "cost_details": {"upstream_inference_cost": 0.5}}, 0.5),
        ({"cost": 0.1, "is_byok": True, "cost_details": {"upstream_inference_cost": 2}}, 2.1),
        ({"cost": 0}, 0),
    ],
)
async def test_the_cost_that_a_provider_reports_is_counted(price, reported, dollars):
    usage = {"prompt_tokens": 10, "completion_tokens": 30, **reported}
    raw = sse(chunk(content="Hi"), chunk("stop"), {"choices": [], "usage": usage}, "[DONE]")
    async with serving(Reply(raw=raw), **price) as client:
        counted = (await client.ask())["usage"]
    cost = counted["cost"]
    assert [cost["total"], cost["input"] + cost["output"]] == pytest.approx([dollars] * 2)
    assert "unpriced" not in counted


async def test_a_try_that_ended_in_an_overload_leaves_nothing_for_the_next():
    overloaded = sse(chunk("error"), {"error": {"message": "Overloaded, retry in 1ms"}})
    async with serving(in_turn(Reply(raw=overloaded), "Hi")) as client:
        assert (await client.ask())["stopReason"] == "stop"
