"""One fan-out through each way in, against one loopback server.

Each child reads a 4 KB file on each of its turns and then reports. CPU and wall time are those of
the program from spawn to exit, imports included; the server's and the client's are left out.

    python integration/bench_interfaces.py [--children 100] [--repeat 3] [WAY ...]
"""

import argparse
import json
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tests.support.default_model import make_default
from tests.support.model_server import APIS, CHAT, ModelServer, Reply
from tests.support.place import Place

PROGRAM = """
import asyncio, sys
from subagents import Subagents

async def main():
    async with Subagents.open() as agents:
        for result in await agents.map("{item}", sys.argv[1:]):
            print(result.value)

asyncio.run(main())
"""


def script_for(tasks, turns):
    def script(request):
        if "subagent" in request.tools:
            if request.results:
                return " ".join(re.findall(r"REPORT-task-\d+", request.raw.decode()))
            return Reply(calls=[("subagent", {"action": "start", "task": t}) for t in tasks])
        if len(request.results) < turns:
            return Reply("word " * 100, [("read", {"path": "notes.txt"})])
        return f"REPORT-{request.prompts[0]}"

    return script


def send(process, *messages):
    print(*map(json.dumps, messages), sep="\n", file=process.stdin, flush=True)


def by_print(place, tasks):
    return place.run("coordinator", "-p", "Go").stdout


def by_json(place, tasks):
    return place.run("coordinator", "--mode", "json", "Go").stdout


def by_python(place, tasks):
    return place.run("python", "-c", PROGRAM, *tasks).stdout


def by_rpc(place, tasks):
    with place.start("coordinator", "--mode", "rpc", stdin=subprocess.PIPE, stderr=None) as process:
        send(process, {"type": "prompt", "message": "Go"})
        end = next(line for line in process.stdout if line.startswith('{"type":"agent_end"'))
        process.communicate()
    return end


def by_mcp(place, tasks):
    def request(number, method, **params):
        return {"jsonrpc": "2.0", "id": number, "method": method, "params": params}

    client = {"name": "bench", "version": "1"}
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client}
    with place.start("subagents", "mcp", stdin=subprocess.PIPE, stderr=None) as process:
        send(process, request(0, "initialize", **hello))
        process.stdout.readline()
        send(process, {"jsonrpc": "2.0", "method": "notifications/initialized"})
        for task in tasks:
            arguments = {"action": "start", "task": task}
            send(process, request(task, "tools/call", name="subagent", arguments=arguments))
        replies = [process.stdout.readline() for _ in tasks]
        process.communicate()
    return "".join(replies)


def by_run(place, tasks):
    out = place.cwd / "out.jsonl"
    place.run("subagents", "run", "{item}", "--items", "-", "--out", out, input="\n".join(tasks))
    return out.read_text()


WAYS = {
    "print": by_print,
    "json": by_json,
    "python": by_python,
    "rpc": by_rpc,
    "mcp": by_mcp,
    "run": by_run,
}


def cpu_so_far():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(way, server, args, tasks):
    with tempfile.TemporaryDirectory() as root:
        place = Place(root)
        settings = {"subagents": {"maxActive": len(tasks)}}
        make_default(server, place.home, args.api, settings=settings, contextWindow=1_000_000)
        place.write("notes.txt", f"{'x' * 63}\n" * 64)
        server.requests.clear()
        cpu, start = cpu_so_far(), time.monotonic()
        output = WAYS[way](place, tasks)
        figures = cpu_so_far() - cpu, time.monotonic() - start
    reports = set(re.findall(r"REPORT-(task-\d+)", output))
    requests = sum("subagent" not in request.tools for request in server.requests)
    if reports != set(tasks) or requests != len(tasks) * (args.turns + 1):
        raise SystemExit(f"{way}: {len(reports)} reports after {requests} requests by children")
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("ways", nargs="*", metavar="WAY", help=", ".join(WAYS))
    parser.add_argument("--api", choices=APIS, default=CHAT)
    parser.add_argument("--children", type=int, default=100)
    parser.add_argument("--turns", type=int, default=5, help="tool turns for each child")
    parser.add_argument("--repeat", type=int, default=3)
    args = parser.parse_args()
    if unknown := set(args.ways) - set(WAYS):
        parser.error(f"unknown way: {', '.join(unknown)}")
    tasks = [f"task-{number}" for number in range(args.children)]
    runs = {way: [] for way in ["print", *(args.ways or WAYS)]}
    with ModelServer(script_for(tasks, args.turns)) as server:
        for _ in range(args.repeat):  # in rounds, so that a busy moment is shared
            for way, figures in runs.items():
                figures.append(measure(way, server, args, tasks))
    medians = {way: list(map(statistics.median, zip(*f, strict=True))) for way, f in runs.items()}
    print(f"{args.children} children, median of {args.repeat}\nway      cpu_s  wall_s  cpu/print")
    for way, (cpu, wall) in medians.items():
        print(f"{way:<7}{cpu:7.2f}{wall:8.2f}{cpu / medians['print'][0]:11.2f}")


if __name__ == "__main__":
    main()
