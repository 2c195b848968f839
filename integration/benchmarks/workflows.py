"""The same children as a batch and as a workflow, and the workflow's replay.

Each figure is of the process tree, interpreter included, from spawn to exit.

    python -m integration.benchmarks.workflows [-n 1000] [--reads 5] [--repeat 3]
"""

import argparse
import json
import statistics
import tempfile

from integration.benchmarks.processes import measure
from tests.support.default_model import make_default
from tests.support.model_server import ModelServer, Reply
from tests.support.place import Place

SCRIPT = """import asyncio
results = await asyncio.gather(*[run(f"work {n}", readonly=True) for n in range(int(args[0]))])
[result.text for result in results]
"""


def one_round(count, reads):
    def child(request):
        if len(request.results) < reads:
            return Reply("Reading.", [("read", {"path": "a.txt"})])
        return f"did {request.prompts[0]}"

    reports, figures = [f"did work {n}" for n in range(count)], {}
    with tempfile.TemporaryDirectory() as root, ModelServer(child) as server:
        place = Place(root)
        make_default(server, place.home, settings={"defaultMaxCost": 0})
        place.write("items", "\n".join(map(str, range(count))))
        place.write("a.txt", "a line of a file of 4 KB\n" * 160)
        place.write("flow.py", SCRIPT)
        batch = ("run", "work {item}", "--items", "items", "--out", "out", "--readonly")
        needed = count * (reads + 1)
        for name, command, requests in (
            ("batch", batch, needed),
            ("workflow", ("workflow", "flow.py", str(count)), needed),
            ("replay", ("workflow", "-c"), 0),
        ):
            server.requests.clear()
            done = measure(("subagents", *command), timeout=600, cwd=place.cwd, env=place.env)
            if done.code != 0 or len(server.requests) != requests:
                raise SystemExit(f"{name}: {len(server.requests)} requests. {done.errors}")
            if name != "batch" and json.loads(done.output) != reports:
                raise SystemExit(f"{name} reported {done.output[:300]}")
            figures[name] = done.cpu, done.wall, done.peak_mb
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("-n", type=int, default=1000, help="children")
    parser.add_argument("--reads", type=int, default=5, help="turns before a child's report")
    parser.add_argument("--repeat", type=int, default=3)
    args = parser.parse_args()
    rounds = [one_round(args.n, args.reads) for _ in range(args.repeat)]
    print(f"{'':<10}{'cpu_s':>8}{'cpu_x':>8}{'wall_s':>8}{'MB':>6}")
    for name in rounds[0]:
        cpu, wall, peak = map(statistics.median, zip(*(r[name] for r in rounds), strict=True))
        ratio = statistics.median(r[name][0] / r["batch"][0] for r in rounds)
        print(f"{name:<10}{cpu:>8.2f}{ratio:>8.2f}{wall:>8.2f}{peak:>6.0f}")


if __name__ == "__main__":
    main()
