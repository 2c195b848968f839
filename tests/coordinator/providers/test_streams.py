"""What servers really send, and the replies that must come of it."""

import json
import random
import threading
from itertools import pairwise

import anyio
import pytest

from coordinator.providers.wire.sse import EventParser
from coordinator.transcript.messages import text_of, tool_calls, user_message
from tests.support.model_server import APIS, CHAT, MESSAGES, RESPONSES, Reply, in_turn, sse
from tests.support.model_streams import chunk, text_events
from tests.support.provider_client import RecordingMeter, results_for, serving

every_api = pytest.mark.parametrize("api", APIS)
COST = {"input": 2, "output": 10, "cacheRead": 0.2, "cacheWrite": 2.5}


def calls_of(reply):
    return [(call["name"], call["arguments"]) for call in tool_calls(reply)]


def piece(arguments, name=None, **fields):
    return chunk(tool_calls=[{**fields, "function": {"name": name, "arguments": arguments}}])


async def reply_to(raw, api=CHAT, **fields):
    async with serving(Reply(raw=raw), api) as client:
        return await client.ask(**fields)


@every_api
async def test_a_reply_has_its_content_events_usage_and_cost(api):
    usage = {"input": 1000, "output": 200, "cache_read": 5000, "cache_write": 400}
    scripted = Reply("Two words", [("read", {"path": "a"})], "Hmm", usage)
    events, meter = [], RecordingMeter()
    async with serving(scripted, api, cost=COST) as client:
        reply = await client.ask(meter=meter, on_stream=lambda event, _: events.append(event))
    assert meter.steps == ["reserve", "sending", "settle"] and meter.reply is reply
    assert reply["stopReason"] == "toolUse" and reply["responseId"] == "reply"
    assert reply["content"][0]["thinking"] == "Hmm" and text_of(reply["content"]) == "Two words"
    assert calls_of(reply) == [("read", {"path": "a"})]
    assert reply["usage"].pop("cost")["total"] == pytest.approx(0.002 + 0.002 + 0.001 + 0.001)
    counts = {"input": 1000, "output": 200, "cacheRead": 5000, "cacheWrite": 400}
    assert reply["usage"] == {**counts, "totalTokens": 6600}
    text_events = [(e["type"], e.get("delta")) for e in events if e["contentIndex"] == 1]
    assert text_events == [
        ("text_start", None),
        ("text_delta", "Two "),
        ("text_delta", "words"),
        ("text_end", None),
    ]
    assert events[-1]["toolCall"] == tool_calls(reply)[0]


A, B = '{"path":"a"}', '{"path":"b"}'
PARALLEL = {
    "same index": [piece(A, "read", index=0, id="1"), piece(B, "read", index=0, id="2")],
    "no index": [piece(A[:4], "read", id="1"), piece(A[4:]), piece(B, "read", id="2")],
    "interleaved": [
        piece(A[:4], "read", index=0, id="1"),
        piece(B[:9], "read", index=1, id="2"),
        piece(A[4:], index=0),
        piece(B[9:], index=1),
    ],
    "interleaved by id": [
        piece(A[:4], "read", index=0, id="1"),
        piece(B[:9], "read", index=0, id="2"),
        piece(A[4:], index=0, id="1"),
        piece(B[9:], index=0, id="2"),
    ],
    "empty id": [
        piece("", "read", index=0, id="1"),
        piece(A, "", index=0, id=""),
        piece("", "read", index=1, id="2"),
        piece(B, "", index=1, id=""),
    ],
    "no id or index": [piece(A, "read"), piece("", "read"), piece(B[:3]), piece(B[3:])],
    "repeated id": [piece(A, "read", index=0, id="1"), piece(B, "read", index=1, id="1")],
    "repeated id and index": [piece(x, "read", index=0, id="1") for x in (A, B)],
    "header on every piece": [
        piece(text, "read", index=index, id=str(index))
        for index, whole in enumerate((A, B))
        for text in (whole[:5], whole[5:], "")
    ],
    "new id on every piece": [
        piece(A[:4], "read", index=0, id="1"),
        piece(A[4:], index=0, id="x"),
        piece(B, "read", index=1, id="2"),
    ],
    "objects": [piece(json.loads(x), "read", index=i) for i, x in enumerate((A, B))],
}


@pytest.mark.parametrize("shape", PARALLEL)
async def test_parallel_calls_keep_their_own_arguments(shape):
    reply = await reply_to(sse(*PARALLEL[shape], chunk("stop")))
    assert calls_of(reply) == [("read", {"path": "a"}), ("read", {"path": "b"})]
    assert len({call["id"] for call in tool_calls(reply)}) == 2
    assert reply["stopReason"] == "toolUse"


async def test_braces_inside_a_string_do_not_start_a_call():
    pieces = [piece('{"text":"{}', "read", index=0), piece('{}"}', "read", index=0)]
    assert calls_of(await reply_to(sse(*pieces, chunk("stop")))) == [("read", {"text": "{}{}"})]


@every_api
async def test_call_ids_are_unique_across_the_conversation(api):
    calls = [("read", {}, "same"), ("read", {}, "same"), ("read", {}, "")]
    messages, memo = [user_message("Go")], {}
    async with serving(Reply(calls=calls), api) as client:
        for _ in range(3):
            reply = await client.ask(messages, memo=memo)
            messages += [reply, *results_for(reply)]
    saved = [message["toolCallId"] for message in messages if message["role"] == "toolResult"]
    assert len(set(saved)) == 9
    assert [result.call_id for result in client.server.requests[-1].results] == saved[:6]


@every_api
@pytest.mark.parametrize(
    ("arguments", "truncated", "problem"),
    [
        ("", False, None),
        ('{"path":"a', False, "not complete"),
        ('{"path":"a', True, "output limit"),
        ("", True, "output limit"),
        ("[1]", False, "JSON object"),
        ('{"a":' * 5000 + "1" + "}" * 5000, False, "nested too deeply"),
    ],
    ids=["empty", "cut", "cut by limit", "none by limit", "list", "deep"],
)
async def test_unreadable_arguments_are_marked_and_later_requests_stay_valid(
    api, arguments, truncated, problem
):
    script = in_turn(Reply(calls=[("read", arguments)], truncated=truncated), "Fine")
    async with serving(script, api) as client:
        reply = await client.ask()
        following = await client.ask([user_message("Go"), reply, *results_for(reply)])
    [call] = tool_calls(reply)
    assert call["arguments"] == {}
    assert problem in call["argumentsError"] if problem else "argumentsError" not in call
    assert following["stopReason"] == "stop"


async def test_nulls_comments_crlf_and_usage_on_the_finish_chunk():
    nulls = chunk(content=None, tool_calls=None, reasoning_content=None, refusal=None)
    last = chunk("stop", content="!") | {
        "usage": {"prompt_tokens": 7, "completion_tokens": 2, "prompt_tokens_details": None}
    }
    events = [
        {"choices": None, "usage": None, "error": None},
        nulls,
        chunk(content="Hi"),
        {"choices": [{"delta": None}]},
        last,
    ]
    reply = await reply_to(
        b"\xef\xbb\xbf: hello\r\n\r\n" + sse(*events).replace(b"\n", b"\r\n").rstrip()
    )
    assert (text_of(reply["content"]), reply["stopReason"]) == ("Hi!", "stop")
    assert reply["usage"]["totalTokens"] == 9 and "estimated" not in reply["usage"]


@every_api
async def test_missing_usage_is_estimated_and_an_unknown_price_is_marked(api):
    async with serving(Reply("word " * 80, usage=None), api) as client:
        usage = (await client.ask("x" * 4000))["usage"]
    assert usage["estimated"] and usage["unpriced"]
    assert 1000 <= usage["input"] < 1200 and 100 <= usage["output"] < 110


async def test_thinking_counted_only_in_the_total_is_billed_as_output():
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 115}
    reply = await reply_to(sse(chunk("stop", content="Hi") | {"usage": usage}))
    assert reply["usage"]["output"] == 105


async def test_odd_line_separators_and_surrogates():
    pieces = ["a\u2028b\u0085c", "\ud83d", "\ude00", " \ud800 z"]
    first = f"data: {json.dumps(chunk(content=pieces[0]), ensure_ascii=False)}\n\n".encode()
    rest = sse(
        *(chunk(content=p) for p in pieces[1:]), piece('{"x":"\\udc00"}', "read"), chunk("stop")
    )
    events = []
    reply = await reply_to(first + rest, on_stream=lambda event, _: events.append(event))
    streamed = "".join(event["delta"] for event in events if event["type"] == "text_delta")
    assert text_of(reply["content"]) == streamed == "a\u2028b\u0085c\U0001f600 \ufffd z"
    assert calls_of(reply) == [("read", {"x": "\ufffd"})]


def test_events_do_not_depend_on_where_the_bytes_are_cut():
    rng = random.Random(1)
    for _ in range(1000):
        events = [{"n": "".join(rng.choices("aé😀\n\r\u2028:", k=9))} for _ in range(5)]
        texts = [json.dumps(e, ensure_ascii=False, indent=rng.choice([None, 1])) for e in events]
        starts = ["", "event: x\n", "event: x\n", ": hi\nevent: x\n", "data: ping\n\n"]
        frames = [rng.choice(starts) + "data: " + text.replace("\n", "\ndata:") for text in texts]
        data = "\n\n".join(frames).replace("\n", rng.choice(["\n", "\r\n", "\r"])).encode()
        data = rng.choice([b"", b"\xef\xbb\xbf"]) + data
        cuts = [0, *sorted(rng.sample(range(len(data)), rng.choice([0, 3, 30]))), len(data)]
        parser = EventParser()
        found = [e for start, end in pairwise(cuts) for e in parser.feed(data[start:end])]
        assert found + parser.close() == events


async def test_responses_events_without_indexes_or_item_ids():
    item = {"type": "function_call", "call_id": "fc_1", "name": "read", "arguments": ""}
    usage = {
        "input_tokens": 238,
        "output_tokens": 31,
        "input_tokens_details": {"cached_tokens": 237},
    }
    raw = sse(
        {"type": "response.output_item.added", "item": item},
        {"type": "response.function_call_arguments.delta", "item_id": "fc_1", "delta": A},
        {"type": "response.output_item.done", "item": item | {"arguments": A}},
        {"type": "response.output_item.done", "item": item | {"call_id": "fc_2", "arguments": B}},
        {"type": "response.completed", "response": {"usage": usage}},
    )
    reply = await reply_to(raw, RESPONSES)
    assert calls_of(reply) == [("read", {"path": "a"}), ("read", {"path": "b"})]
    assert (reply["usage"]["input"], reply["usage"]["cacheRead"]) == (1, 237)


async def test_messages_with_a_corrected_input_count_and_whole_arguments():
    block = {"type": "tool_use", "id": "1", "name": "read", "input": {"path": "a"}}
    raw = sse(
        {"type": "message_start", "message": {"usage": {"input_tokens": 80, "output_tokens": 0}}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {
            "type": "message_delta",
            "delta": {"stop_reason": "end_turn"},
            "usage": {"input_tokens": 333, "output_tokens": 35},
        },
    )
    reply = await reply_to(raw, MESSAGES)
    assert calls_of(reply) == [("read", {"path": "a"})] and reply["usage"]["totalTokens"] == 368


@pytest.mark.parametrize("ending", [b"", sse("[DONE]"), b'data: {"choices":[{"del'])
async def test_a_stream_without_a_finish_reason_is_a_paid_fragment(ending):
    reply = await reply_to(sse(chunk(content="Half an ans")) + ending)
    assert (reply["stopReason"], reply["errorKind"]) == ("error", "transient")
    assert text_of(reply["content"]) == "Half an ans"
    assert reply["usage"]["estimated"] and reply["usage"]["input"] and reply["usage"]["output"]


@pytest.mark.parametrize(
    ("api", "beat"), [(CHAT, b": keep-alive\n\n"), (MESSAGES, sse({"type": "ping"}))]
)
async def test_a_reply_that_sends_keep_alives_is_waited_for(api, beat):
    def thinking():
        for _ in range(60):
            client.server.closing.wait(0.01)
            yield beat
        yield sse(*text_events(api, "Done"))

    async with serving(Reply(raw=thinking()), api, idle_timeout=0.5) as client:
        assert (await client.ask())["stopReason"] == "stop"


async def test_endless_keep_alives_do_not_hang_a_run():
    def beats():
        while not client.server.closing.wait(0.005):
            yield sse({"type": "keepalive"})

    async with serving(Reply(raw=beats()), RESPONSES, idle_timeout=0.03) as client:
        reply = await client.ask()
    assert reply["errorKind"] == "transient" and "sent no content for" in reply["errorMessage"]


async def test_a_finished_reply_does_not_wait_for_the_server_to_hang_up():
    def lingering():
        yield sse(chunk("stop", content="Done"), "[DONE]")
        client.server.closing.wait()

    async with serving(Reply(raw=lingering())) as client:
        with anyio.fail_after(30):
            assert (await client.ask())["stopReason"] == "stop"


@every_api
async def test_cancelling_settles_the_partial_reply(api):
    meter = RecordingMeter()
    async with serving(Reply("So far", hold=threading.Event()), api, cost=COST) as client:
        with anyio.CancelScope() as scope:
            await client.ask(
                meter=meter,
                on_stream=lambda event, _: event.get("delta") == "far" and scope.cancel(),
            )
    assert scope.cancelled_caught and meter.steps == ["reserve", "sending", "settle"]
    assert (meter.reply["stopReason"], text_of(meter.reply["content"])) == ("aborted", "So far")
    assert meter.reply["usage"]["estimated"] and meter.reply["usage"]["cost"]["total"] > 0


async def test_a_megabyte_argument_in_tiny_deltas_and_ten_thousand_calls():
    text = json.dumps({"text": "{x}" * 350_000})
    pieces = [piece(text[i : i + 15], index=0) for i in range(0, len(text), 15)]
    many = [piece(f'{{"n":{n}}}', "read", index=n, id="same") for n in range(1, 10_001)]
    reply = await reply_to(sse(piece("", "write", index=0), *pieces, *many, chunk("tool_calls")))
    assert calls_of(reply) == [("write", json.loads(text))] + [
        ("read", {"n": n}) for n in range(1, 10_001)
    ]
