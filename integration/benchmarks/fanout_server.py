"""The fan-out benchmark's model, on loopback. Every reply is a function of the request alone.

The tests' server validates each request, on a thread of its own. With a thousand streams that would
be the bottleneck, so this one runs in its own process and sends ready-made frames.

Each child reads one file five times, unless `--plan` gives it other tool calls.
"""

import argparse
import asyncio
import json
import re
import ssl
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

Json = dict[str, Any]

READ_TURNS = 5
DELTAS = 100
MARKER = "END-OF-NOTES"
NOTES = "".join(f"{i:02} {'some plain notes ' * 4}\n" for i in range(57)) + MARKER + "\n"
WORDS = tuple(f"w{i:02} " for i in range(DELTAS))
PLANNED_DELTAS = 40
PROFILES = {"instant": (0.0, 0.0), "paced": (0.3, 0.01), "slow": (0.2, 0.02)}
"""Seconds until the first token, and between deltas."""

PROMPT = re.compile(r"(FANOUT n|CHILD id)=(\d+)")
REPORT = re.compile(rb"REPORT-(\d+);")
ID_SLOT = b"@" * 12  # Cached frames get a fresh id of this width: some clients merge equal ids.


def parent_prompt(children: int) -> str:
    return f"FANOUT n={children}"


def child_task(number: int) -> str:
    return f"CHILD id={number}"


def verdict(children: int, text: bytes) -> str:
    """Whether the text holds the report of every child."""
    missing = set(range(children)) - set(map(int, REPORT.findall(text)))
    return f"MISSING {len(missing)};" if missing else f"DONE {children};"


def each(arguments: Callable[[int, str], Json]) -> Callable[[int], list[Json]]:
    return lambda n: [arguments(i, child_task(i)) for i in range(n)]


# (tool name, a parameter that identifies its schema) -> the calls that start n children.
DELEGATE: dict[tuple[str, str], Callable[[int], list[Json]]] = {
    # pi-subagents accepts one blocking call per turn, so a script does its fan-out.
    ("subagent", "workflow"): lambda n: [
        {"workflow": "./fanout.js", "args": {"n": n}, "async": False}
    ],
    ("subagent", ""): each(lambda i, task: {"action": "start", "name": f"c{i}", "task": task}),
    ("Agent", ""): each(
        lambda i, task: {
            "subagent_type": "reader",
            "description": f"c{i}",
            "prompt": task,
            "run_in_background": False,
        }
    ),
    ("task", ""): each(lambda _, task: {"subagent_type": "reader", "description": task}),
    ("delegate", ""): each(lambda _, task: {"input": task}),
}
READ: dict[str, Json] = {"read": {"path": "notes.txt"}, "read_file": {"file_path": "/notes.txt"}}


@dataclass
class Reply:
    deltas: tuple[str, ...] = ()
    calls: list[tuple[str, str, str]] = field(default_factory=list)  # id, tool, JSON arguments
    child: int | None = None


@dataclass
class Plan:
    """What the children do in place of reading one file."""

    start: Json
    """More arguments for each call that starts a child."""
    calls: list[list[tuple[str, Json]]]
    """For each child, the tools that it calls in turn, with their arguments."""
    expected: dict[str, str]
    """By the number of a call, a text that its result must hold."""

    def child_reply(self, child: int, results: list[str]) -> Reply:
        words, calls = WORDS[:PLANNED_DELTAS], self.calls[child]
        if len(results) < len(calls):
            name, arguments = calls[len(results)]
            call = (f"call_c{child}_{len(results)}", name, json.dumps(arguments))
            return Reply(words, [call], child)
        good = all(text in results[int(number)] for number, text in self.expected.items())
        return Reply((*words, report(child, good)), child=child)


def report(child: int, good: bool) -> str:
    return f"REPORT-{child};" if good else f"BAD-{child};"


def text_of(content: str | list[Json] | None) -> str:
    if isinstance(content, list):
        return "".join(block.get("text", "") for block in content)
    return content or ""


def tool_results(messages: list[Json]) -> list[str]:
    results = []
    for message in messages:
        content = message.get("content")
        if message["role"] == "tool":
            results.append(text_of(content))
        elif isinstance(content, list):
            results += [text_of(b.get("content")) for b in content if b["type"] == "tool_result"]
    return results


def decide(request: Json, raw: bytes, plan: Plan | None) -> Reply:
    messages = request["messages"]
    specs = (tool.get("function", tool) for tool in request.get("tools") or ())
    tools = {s["name"]: s.get("parameters") or s.get("input_schema") or {} for s in specs}
    prompts = (PROMPT.search(text_of(m["content"])) for m in messages if m["role"] == "user")
    prompt = next(filter(None, prompts), None)
    if prompt is None:
        return Reply(("UNKNOWN PROMPT",))
    number, results = int(prompt[2]), tool_results(messages)
    if prompt[1] == "CHILD id":
        return plan.child_reply(number, results) if plan else child_reply(number, tools, results)
    if results:
        return Reply((verdict(number, raw),))
    for (name, parameter), make in DELEGATE.items():
        if name in tools and (not parameter or parameter in tools[name].get("properties", ())):
            more = plan.start if plan else {}
            calls = [(f"call_p{i}", name, json.dumps(a | more)) for i, a in enumerate(make(number))]
            return Reply(calls=calls)
    return Reply(("NO DELEGATION TOOL",))


def child_reply(child: int, tools: Json, results: list[str]) -> Reply:
    name = next((name for name in READ if name in tools), None)
    if name and len(results) < READ_TURNS:
        call = (f"call_c{child}_{len(results)}", name, json.dumps(READ[name]))
        return Reply(WORDS, [call], child)
    good = len(results) == READ_TURNS and all(MARKER in result for result in results)
    return Reply((*WORDS[:-1], report(child, good)), child=child)


def frame(data: Json | str, event: str = "") -> bytes:
    """Encode one SSE event as one HTTP chunk."""
    text = data if isinstance(data, str) else json.dumps(data, separators=(",", ":"))
    body = ((f"event: {event}\n" if event else "") + f"data: {text}\n\n").encode()
    return b"%x\r\n%b\r\n" % (len(body), body)


def openai_object(kind: str, choices: list[Json], **extra: Any) -> Json:
    head = {"id": f"chatcmpl-{ID_SLOT.decode()}", "object": kind, "created": 1, "model": "model"}
    return {**head, "choices": choices, **extra}


def openai_usage(tokens: int) -> Json:
    return {"prompt_tokens": tokens, "completion_tokens": DELTAS, "total_tokens": tokens + DELTAS}


def openai_frame(delta: Json, finish: str | None = None) -> bytes:
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    return frame(openai_object("chat.completion.chunk", [choice]))


@cache
def openai_text(text: str) -> bytes:
    return openai_frame({"content": text})


def openai_call(call_id: str, name: str, arguments: str) -> Json:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def openai_stream(reply: Reply, tokens: int) -> list[bytes]:
    """Return the opening, one item per text delta, and the closing."""
    closing = []
    for index, (call_id, name, arguments) in enumerate(reply.calls):
        for part in (openai_call(call_id, name, ""), {"function": {"arguments": arguments}}):
            closing.append(openai_frame({"tool_calls": [{"index": index, **part}]}))
    closing += [
        openai_frame({}, "tool_calls" if reply.calls else "stop"),
        frame(openai_object("chat.completion.chunk", [], usage=openai_usage(tokens))),
        frame("[DONE]"),
    ]
    opening = openai_frame({"role": "assistant", "content": ""})
    return [opening, *map(openai_text, reply.deltas), b"".join(closing)]


def openai_whole(reply: Reply, tokens: int) -> Json:
    message: Json = {"role": "assistant", "content": "".join(reply.deltas) or None}
    if reply.calls:
        message["tool_calls"] = [openai_call(*call) for call in reply.calls]
    finish = "tool_calls" if reply.calls else "stop"
    choice = {"index": 0, "message": message, "finish_reason": finish}
    return openai_object("chat.completion", [choice], usage=openai_usage(tokens))


def anthropic_frame(kind: str, **fields: Any) -> bytes:
    return frame({"type": kind, **fields}, kind)


@cache
def anthropic_text(text: str) -> bytes:
    delta = {"type": "text_delta", "text": text}
    return anthropic_frame("content_block_delta", index=0, delta=delta)


def anthropic_stream(reply: Reply, tokens: int) -> list[bytes]:
    """Return the opening, one item per text delta, and the closing."""
    message = {
        "id": f"msg_{ID_SLOT.decode()}",
        "type": "message",
        "role": "assistant",
        "model": "model",
        "content": [],
        "usage": {"input_tokens": tokens, "output_tokens": 0},
    }
    opening, closing = anthropic_frame("message_start", message=message), []
    if reply.deltas:
        block: Json = {"type": "text", "text": ""}
        opening += anthropic_frame("content_block_start", index=0, content_block=block)
        closing.append(anthropic_frame("content_block_stop", index=0))
    for index, (call_id, name, arguments) in enumerate(reply.calls, 1 if reply.deltas else 0):
        block = {"type": "tool_use", "id": call_id, "name": name, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": arguments}
        closing += [
            anthropic_frame("content_block_start", index=index, content_block=block),
            anthropic_frame("content_block_delta", index=index, delta=delta),
            anthropic_frame("content_block_stop", index=index),
        ]
    stop = {"stop_reason": "tool_use" if reply.calls else "end_turn", "stop_sequence": None}
    closing += [
        anthropic_frame("message_delta", delta=stop, usage={"output_tokens": DELTAS}),
        anthropic_frame("message_stop"),
    ]
    return [opening, *map(anthropic_text, reply.deltas), b"".join(closing)]


STREAMS = {"/v1/chat/completions": openai_stream, "/v1/messages": anthropic_stream}
STREAM_HEAD = (
    b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
)


def json_response(value: Json, status: bytes = b"200 OK") -> bytes:
    body = json.dumps(value).encode()
    head = b"HTTP/1.1 %b\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
    return head % (status, len(body)) + body


async def read_request(reader: asyncio.StreamReader) -> tuple[str, bytes]:
    head = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").lower()
    path = head.split(" ", 2)[1].partition("?")[0]
    if length := re.search(r"\ncontent-length: *(\d+)", head):
        return path, await reader.readexactly(int(length[1]))
    parts = []
    if re.search(r"\ntransfer-encoding: *chunked", head):
        while part := (await reader.readexactly(int(await reader.readline(), 16) + 2))[:-2]:
            parts.append(part)
    return path, b"".join(parts)


class Server:
    def __init__(self, profile: str, plan: Plan | None) -> None:
        self.plan = plan
        self.first_token, self.gap = PROFILES[profile]
        self.requests = self.unstreamed = 0
        self.streams = self.peak_streams = self.peak_children = 0
        self.children: set[int] = set()
        self.first_request: float | None = None
        self.cpu_at_start = time.process_time()

    def stats(self) -> Json:
        return {
            "requests": self.requests,
            "unstreamed": self.unstreamed,
            "peak_streams": self.peak_streams,
            "peak_children": self.peak_children,
            "first_request": self.first_request,  # on the system's monotonic clock
            "cpu": time.process_time() - self.cpu_at_start,
        }

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while True:
                path, body = await read_request(reader)
                if path in STREAMS:
                    await self.complete(path, body, writer)
                elif path == "/stats":
                    writer.write(json_response(self.stats()))
                else:
                    writer.write(json_response({"error": "unknown path"}, b"404 Not Found"))
                await writer.drain()
        except (asyncio.IncompleteReadError, ConnectionError):
            pass
        finally:
            writer.close()

    async def complete(self, path: str, body: bytes, writer: asyncio.StreamWriter) -> None:
        self.first_request = self.first_request or time.monotonic()
        self.requests += 1
        serial, tokens = b"%012d" % self.requests, len(body) // 4
        try:
            request = json.loads(body)
            reply = decide(request, body, self.plan)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            writer.write(json_response({"error": {"message": repr(error)}}, b"400 Bad Request"))
            return
        if request.get("stream") or path == "/v1/messages":
            parts = STREAMS[path](reply, tokens)
            parts[0] = STREAM_HEAD + parts[0]
            parts[-1] += b"0\r\n\r\n"
        else:
            self.unstreamed += 1
            parts = [b""] * (len(reply.deltas) + 1) + [json_response(openai_whole(reply, tokens))]
        if reply.child is not None:
            self.children.add(reply.child)
            self.peak_children = max(self.peak_children, len(self.children))
        self.streams += 1
        self.peak_streams = max(self.peak_streams, self.streams)
        try:
            await self.send(parts, serial, writer)
        finally:
            self.streams -= 1
            if reply.child is not None and not reply.calls:
                self.children.discard(reply.child)

    async def send(self, parts: list[bytes], serial: bytes, writer: asyncio.StreamWriter) -> None:
        if not self.gap:
            writer.write(b"".join(parts).replace(ID_SLOT, serial))
            return
        start = time.monotonic() + self.first_token
        for index, part in enumerate(parts):
            await asyncio.sleep(start + max(index - 1, 0) * self.gap - time.monotonic())
            if writer.is_closing():
                return
            writer.write(part.replace(ID_SLOT, serial))


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=0, help="default: any free port")
    parser.add_argument("--profile", choices=PROFILES, default="instant")
    parser.add_argument("--plan", type=Path, help="a JSON file with the fields of a Plan")
    parser.add_argument("--tls", nargs=2, metavar=("CERTIFICATE", "KEY"))
    args = parser.parse_args()
    plan = Plan(**json.loads(args.plan.read_text())) if args.plan else None
    tls = None
    if args.tls:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(*args.tls)
    serve = Server(args.profile, plan).serve
    listener = await asyncio.start_server(serve, "127.0.0.1", args.port, backlog=4096, ssl=tls)
    print(listener.sockets[0].getsockname()[1], flush=True)
    await listener.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
