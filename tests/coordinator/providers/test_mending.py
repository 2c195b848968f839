import copy
import json

import pytest
from hypothesis import given, strategies as st

from coordinator.providers.request import ToolSpec
from coordinator.providers.wire.schemas import aliases, plain, portable
from coordinator.transcript.messages import tool_calls, user_message
from tests.support.model_refusals import refusal_of
from tests.support.model_server import APIS, CHAT, MESSAGES, RESPONSES, Reply, in_turn, sse
from tests.support.model_streams import SIGNATURE, chunk
from tests.support.pictures import block_of, picture
from tests.support.provider_client import TOOLS, results_for, serving

pytestmark = pytest.mark.anyio
every_api = pytest.mark.parametrize("api", APIS)


def refusing(text, error, status=400, otherwise="Fine"):
    """A server that refuses each request that holds `text`."""
    return lambda r: Reply(status=status, error=error) if text.encode() in r.raw else otherwise


async def mended_once(client, messages="Hello", **fields):
    """Asks twice. Only the first is refused, and one notice says so. Returns the last request."""
    original = copy.deepcopy(messages)
    assert (await client.ask(messages, **fields))["stopReason"] != "error"
    sent, refused = len(client.server.requests), len(client.server.problems)
    assert (await client.ask(messages, **fields))["stopReason"] != "error"
    assert (len(client.server.requests), len(client.server.problems)) == (sent + 1, refused)
    assert len(client.notices) == 1 and messages == original
    client.server.problems.clear()
    return client.server.requests[-1]


@every_api
async def test_only_the_damaged_image_of_a_history_is_dropped(api):
    images = [block_of(picture()), block_of(picture((50, 50), seed=1)[:-2000])]
    async with serving("Fine", api) as client:
        request = await mended_once(client, [user_message("Look", images)])
    assert request.last.images == 1 and "left out" in request.last.text
    assert "Could not process image" in client.notices[0]


async def test_the_21st_large_image_gets_them_all_shrunk():
    images = [block_of(picture((2001 + n, 2))) for n in range(21)]
    async with serving("Fine", MESSAGES) as client:
        request = await mended_once(client, [user_message("Look", images)])
    assert request.last.images == 21


@pytest.mark.parametrize(
    ("status", "error", "left"),
    [
        (400, "You uploaded an unsupported image", 2),
        (413, "Request exceeds the maximum size", None),
        (404, "No endpoints found that support image input", 0),
        (500, "image input is not supported - hint: provide the mmproj", 0),
    ],
)
async def test_a_sound_image_that_is_refused(status, error, left):
    images = [block_of(picture(seed=n)) for n in range(3)]
    refused = images[0 if left is None else 2]
    async with serving(refusing(refused["data"], error, status)) as client:
        first = user_message("Look", images[:2])
        earlier = {"role": "assistant", "content": "Seen"}
        request = await mended_once(client, [first, earlier, user_message("And?", images[2:])])
    assert sum(message.images for message in request.messages) == (2 if left is None else left)


@pytest.mark.parametrize(
    ("api", "error"),
    [
        (MESSAGES, "messages.1.content.0: Invalid `signature` in `thinking` block"),
        (RESPONSES, "The encrypted content for item rs_1 could not be verified."),
        (RESPONSES, "Item with id 'rs_1' not found. Items are not persisted when `store` is false"),
        (CHAT, "'messages.2': property 'reasoning_content' is unsupported"),
    ],
)
async def test_refused_thinking_is_left_out(api, error):
    thought = Reply(thinking="Hmm", calls=[("read", {})])
    script = refusing("Hmm" if api == CHAT else SIGNATURE, error, otherwise=thought)
    async with serving(script, api, reasoning=True) as client:
        first = await client.ask(thinking="high")
        history = [user_message("Hello"), first, *results_for(first)]
        request = await mended_once(client, history, thinking="high")
    assert request.messages[1].calls and not request.messages[1].thinking
    assert api != RESPONSES or request.body["store"] is False


@pytest.mark.parametrize(
    ("api", "text", "error", "field", "value"),
    [
        (
            RESPONSES,
            "summary",
            "Your organization must be verified to generate reasoning summaries.",
            "reasoning",
            {"effort": "high"},
        ),
        (
            CHAT,
            "stream_options",
            "Unrecognized request argument: stream_options",
            "stream_options",
            None,
        ),
        (CHAT, "temperature", "Unsupported value: 'temperature'", "temperature", None),
        (
            CHAT,
            "reasoning_effort",
            "Model does not support parameter reasoningEffort",
            "reasoning_effort",
            None,
        ),
        (
            CHAT,
            '"max_tokens"',
            "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.",
            "max_completion_tokens",
            8000,
        ),
        (
            MESSAGES,
            "budget_tokens",
            '"thinking.type.enabled" is not supported for this model. Use "thinking.type.adaptive"',
            "output_config",
            {"effort": "high"},
        ),
        (
            MESSAGES,
            "cache_control",
            "system.0.cache_control: Extra inputs are not permitted",
            "system",
            [{"type": "text", "text": "Be brief."}],
        ),
        (
            MESSAGES,
            ":8000",
            "max_tokens: 8000 > 4096, which is the maximum for claude-3-20240307",
            "max_tokens",
            4096,
        ),
        (CHAT, ":8000", "the valid range of max_tokens is [1, 2,048]", "max_tokens", 2048),
    ],
)
async def test_a_refused_parameter(api, text, error, field, value):
    model = {"reasoning": True, "samplingParams": {"temperature": 0}}
    async with serving(refusing(text, error), api, **model) as client:
        request = await mended_once(client, thinking="high")
    assert request.body.get(field) == value


async def test_the_output_limit_follows_what_an_account_can_afford():
    error = "This requires more credits. You requested up to 8000 tokens, but can only afford {}."
    async with serving(refusing(":8000", error.format(1454), 402)) as client:
        assert (await mended_once(client)).body["max_tokens"] == 1454
    async with serving(Reply(status=402, error=error.format(12))) as client:
        assert (await client.ask())["stopReason"] == "error" and len(client.server.requests) == 1


async def test_room_in_the_window_is_not_remembered_for_other_prompts():
    error = "input length and `max_tokens` exceed context limit: 195000 + 8000 > 200000"
    async with serving(in_turn(Reply(status=400, error=error), "Fine"), MESSAGES) as client:
        await client.ask(), await client.ask()
    assert [r.body["max_tokens"] for r in client.server.requests] == [8000, 5000, 8000]


@pytest.mark.parametrize("word", ["provider", "max_tokens"])
async def test_routing_and_the_output_limit_are_never_dropped(word):
    compat = {"openRouterRouting": {"data_collection": "deny"}}
    error = f"Unsupported parameter: {word}, data_collection"
    async with serving(refusing(f'"{word}"', error), compat=compat) as client:
        assert (await client.ask())["stopReason"] == "error"


async def test_a_change_that_does_not_help_is_forgotten_and_costs_nothing():
    messages = [user_message("Look", [block_of(picture())])]
    no = Reply(status=400, error="Bad image")
    async with serving(in_turn(no, no, "Fine")) as client:
        failed = await client.ask(messages)
        await client.ask(messages)
    assert (failed["errorMessage"], failed["usage"]["totalTokens"]) == ("HTTP 400: Bad image", 0)
    assert [r.last.images for r in client.server.requests] == [1, 0, 1] and not client.notices


async def test_a_refusal_that_names_no_part_is_not_sent_again():
    error = "Request contains an invalid argument"
    async with serving(Reply(status=400, error=error)) as client:
        failed = await client.ask([user_message("Look", [block_of(picture())])])
    assert failed["errorMessage"] == f"HTTP 400: {error}" and len(client.server.requests) == 1


async def test_an_error_result_keeps_its_image_outside():
    async with serving(Reply(calls=[("read", {})]), MESSAGES) as client:
        first = await client.ask()
        result = results_for(first, [block_of(picture())])[0] | {"isError": True}
        await client.ask([user_message("Hello"), first, result])
    assert client.server.requests[-1].last.images == 1


async def test_a_history_from_elsewhere_is_fitted_to_mistrals_rules():
    async with serving(Reply(calls=[("read", {})]), id="mistral-large") as client:
        first = await client.ask()
        results = results_for(first, [block_of(picture())])
        reply = await client.ask([user_message("Hello"), first, *results, user_message("Also")])
        assert len(client.server.problems) == len(client.notices) == 2
        client.server.problems.clear()
    roles = [message.role for message in client.server.requests[-1].messages]
    assert roles == ["user", "assistant", "tool", *["assistant", "user"] * 2]
    assert reply["stopReason"] == "toolUse"


ODD = {
    "properties": {
        "filter[name]": {"type": "string"},
        "filter_name": {"type": "integer", "exclusiveMinimum": 0},
        "point": {"type": "array", "items": [{"type": "number"}, {"$ref": "#/$defs/unit"}]},
        "tags": {"type": "array"},
    },
    "required": ["filter[name]"],
    "additionalProperties": False,
    "$defs": {"unit": {"const": "m"}},
}


@every_api
async def test_odd_schemas_are_mended_before_sending_and_calls_get_their_names_back(api):
    tools = [ToolSpec("mcp__a__find", "Finds", ODD)]
    script = Reply(calls=[("mcp__a__find", {"filter_name_2": "x", "filter_name": 1})])
    async with serving(script, api) as client:
        first = await client.ask(tools=tools)
        await client.ask([user_message("Hello"), first, *results_for(first)], tools=tools)
    assert tool_calls(first)[0]["arguments"] == {"filter[name]": "x", "filter_name": 1}
    request = client.server.requests[1]
    assert request.messages[1].calls[0].arguments == {"filter_name_2": "x", "filter_name": 1}
    assert request.tools["mcp__a__find"]["required"] == ["filter_name_2"]
    assert len(client.notices) == 1 and "mcp__a__find" in client.notices[0]


async def test_a_refused_tool_is_simplified_and_then_left_out():
    schema = {"type": "object", "properties": {"a": {"type": "string", "format": "odd"}}}
    tools = [*TOOLS, ToolSpec("mcp__a__b", "", schema)]
    async with serving(refusing("odd", "tools.1.custom.input_schema: invalid")) as client:
        request = await mended_once(client, tools=tools)
    assert request.tools["mcp__a__b"]["properties"] == {"a": {"type": "string"}}
    async with serving(refusing("mcp__", "Invalid schema for function 'mcp__a__b'")) as client:
        await client.ask(tools=tools)
    assert list(client.server.requests[-1].tools) == ["read"] and "left out" in client.notices[-1]


async def test_a_server_that_refuses_every_tool_fails_the_request():
    tools = [ToolSpec(name, "", TOOLS[0].parameters) for name in ("read", "bash", "edit")]
    async with serving(refusing('"tools"', "tools[0]: unknown type")) as client:
        assert (await client.ask(tools=tools))["stopReason"] == "error"


async def test_too_many_tools_lose_those_of_mcp_servers_first():
    tools = [*(ToolSpec(f"mcp__a__t{n}", "", TOOLS[0].parameters) for n in range(130)), *TOOLS]
    error = (
        "Invalid 'tools': array too long. Expected an array with maximum length 128, but got 131"
    )
    async with serving(refusing("t129", error)) as client:
        await client.ask(tools=tools)
    offered = client.server.requests[-1].tools
    assert len(offered) == 128 and "read" in offered and "mcp__a__t129" in client.notices[0]


def _nodes(inner):
    fields = {
        "type": st.sampled_from(["array", "object", "string", ["string", "array", "null"]]),
        "items": inner | st.lists(inner, max_size=2),
        "properties": st.dictionaries(st.sampled_from(["a", "type", "items"]), inner, max_size=2),
        "anyOf": st.lists(inner, max_size=2),
        "required": st.booleans() | st.just(["a", "z"]),
        "enum": st.sampled_from([[1, 2], ["a", None], []]),
        "$ref": st.sampled_from(["#", "#/properties/a", "#/nowhere"]),
        "exclusiveMinimum": st.sampled_from([True, 0]),
    }
    return st.fixed_dictionaries({}, optional=fields)


@given(st.recursive(st.just({}), _nodes, max_leaves=8))
def test_any_schema_becomes_one_that_is_accepted(schema):
    before = json.dumps(schema)
    for model, sent in (("claude", portable(schema)), ("gemini", plain(portable(schema)))):
        assert not refusal_of({"model": model, "tools": [{"name": "t", "parameters": sent}]})
    assert json.dumps(schema) == before


@given(st.sets(st.text("a_[]2é", max_size=4) | st.just("a" * 70)))
def test_aliases_never_collide(names):
    found = aliases(names)
    assert len({found.get(name, name) for name in names}) == len(names)
    assert not aliases(found.values())


@pytest.mark.parametrize(
    ("text", "fails"),
    [
        ('<tool_call>\n{"name": "read", "arguments": {}}\n</tool_call>', True),
        ("I will look.\n<tool_call>\n<function=read>\n</function>\n</tool_call>", True),
        ('Qwen writes:\n```\n<tool_call>{"name": "read"}</tool_call>\n```', False),
        ('<tool_call>{"name": "weather"}</tool_call>', False),
    ],
)
async def test_a_call_that_comes_as_text_is_no_answer(text, fails):
    async with serving(text) as client:
        reply = await client.ask()
    assert ("does not parse tool calls" in reply.get("errorMessage", "")) == fails
    assert reply["usage"]["output"] == 10


@pytest.mark.parametrize(
    ("reason", "kind"),
    [
        ("MALFORMED_FUNCTION_CALL", "transient"),
        ("function_call_filter: MALFORMED_FUNCTION_CALL", "transient"),
        ("SAFETY", "declined"),
    ],
)
async def test_geminis_failures_are_no_clean_stop(reason, kind):
    async with serving(Reply(raw=sse(chunk(reason), "[DONE]"))) as client:
        assert (await client.ask())["errorKind"] == kind


@pytest.mark.parametrize(
    ("error", "times"),
    [('<html><img src="/images/cloud.png">Bad gateway', 1), ("The image worker is down", 6)],
)
async def test_an_outage_whose_words_name_a_part_takes_nothing_away(error, times, monkeypatch):
    monkeypatch.setattr("coordinator.providers.admission.gate._SHORTEST_PAUSE", 0.002)
    down = [Reply(status=502, error=error)] * times
    async with serving(in_turn(*down, "Fine")) as client:
        await client.ask([user_message("Look", [block_of(picture())])], patience=60)
    assert client.server.requests[-1].last.images == 1 and not client.notices


async def test_a_status_in_a_gateways_message_is_no_output_limit():
    error = "Error code: 400 - 'max_tokens' is not supported. Use 'max_completion_tokens' instead"
    async with serving(refusing('"max_tokens"', error)) as client:
        request = await mended_once(client)
    assert request.body["max_completion_tokens"] == 8000
