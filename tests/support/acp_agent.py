"""A scripted agent that speaks ACP, well or badly: `python acp_agent.py FOLDER`.

FOLDER/script.json has `turns`, a list of steps for each prompt. What it is sent is added to
FOLDER/heard.jsonl. It needs only the standard library, so it starts at once.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

FOLDER = Path(sys.argv[1])
SCRIPT = json.loads((FOLDER / "script.json").read_text())
HEARD = FOLDER / "heard.jsonl"
session = "only" if SCRIPT.get("stateless") else f"session-{os.getpid()}"


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def update(kind, /, **fields):
    params = {"sessionId": session, "update": {"sessionUpdate": kind, **fields}}
    send(method="session/update", params=params)


def say(text, **fields):
    update("agent_message_chunk", content={"type": "text", "text": text}, **fields)


def receive():
    if not (line := sys.stdin.readline()):
        sys.exit()
    with HEARD.open("a") as log:
        log.write(line)
    return json.loads(line)


def allowed(call, kinds):
    options = [{"optionId": kind, "name": kind, "kind": kind} for kind in kinds]
    params = {"sessionId": session, "toolCall": call, "options": options}
    send(id="ask", method="session/request_permission", params=params)
    while (answer := receive()).get("id") != "ask":
        pass
    return answer["result"]["outcome"].get("optionId", "").startswith("allow")


def run(step):
    named = {"toolCallId": os.urandom(4).hex()}
    update("tool_call", **named, title="Terminal", kind="execute", status="pending", rawInput={})
    call = named | {"rawInput": {"command": step["run"]}}
    if "ask" in step and not allowed(call, step["ask"]):
        return update("tool_call_update", **named, status="failed")
    update("tool_call_update", **call, status="in_progress")
    done = subprocess.run(step["run"], shell=True, stdin=subprocess.DEVNULL, capture_output=True)
    text = {"type": "text", "text": (done.stdout + done.stderr).decode()}
    return update(
        "tool_call_update",
        **named,
        status="completed",
        content=[{"type": "content", "content": text}],
        rawOutput={"exit_code": done.returncode},
    )


def turn():
    number = HEARD.read_text().count('"session/prompt"') - 1
    for step in SCRIPT["turns"][number]:
        match step:
            case str():
                say(step)
            case {"run": _}:
                run(step)
            case {"update": kind, **fields}:
                update(kind, **fields)
            case {"print": line}:
                print(line, flush=True)
            case {"exit": words}:
                sys.exit(words)
            case {"until": "cancelled"}:
                while receive().get("method") != "session/cancel":
                    pass
                return {"result": {"stopReason": "cancelled"}}
            case {"until": "killed"}:
                time.sleep(600)
            case _:
                return step
    return {"result": {"stopReason": "end_turn", "usage": {"inputTokens": 70, "outputTokens": 7}}}


while True:
    request = receive()
    match request.get("method"):
        case "initialize":
            hello = {
                "protocolVersion": 1,
                "agentCapabilities": {"loadSession": not SCRIPT.get("stateless")},
            }
            send(id=request["id"], result=hello)
        case "session/new":
            send(id=request["id"], result={"sessionId": session})
        case "session/load" if SCRIPT.get("forgets"):
            send(id=request["id"], error={"code": -32002, "message": "Resource not found"})
        case "session/load":
            session = request["params"]["sessionId"]
            say("A replay of what it said before.")
            send(id=request["id"], result={})
        case "session/prompt":
            send(id=request["id"], **turn())
