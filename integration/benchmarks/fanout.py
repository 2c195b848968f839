"""Runs one fan-out on each chosen system, and compares what it costs. Linux only.

    python -m integration.benchmarks.fanout coordinator floor pi-tintinweb --peers DIR

docs/performance.md has the method, and the meaning of each column.
"""

import argparse
import contextlib
import http.client
import json
import os
import subprocess
import sys
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path

from integration.benchmarks import fanout_server
from integration.benchmarks.fanout_server import NOTES, PROFILES, READ_TURNS, verdict
from integration.benchmarks.processes import MB, allow_many_files, measure
from integration.benchmarks.systems import APIS, INTERFACES, PI_PEERS, SYSTEMS, prepare

OFFLINE = {
    "DO_NOT_TRACK": "1",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "PI_OFFLINE": "1",
    "PI_SKIP_VERSION_CHECK": "1",
    "PI_TELEMETRY": "0",
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
}


@dataclass
class Result:
    system: str
    n: int
    profile: str
    cpu_s: float
    wall_s: float
    rss_mb: float
    first_s: float | None
    streams: int
    children: int
    disk_mb: float
    server_s: float
    status: str


@contextlib.contextmanager
def model_server(profile, *options):
    """Yield the port of a fresh server."""
    command = [sys.executable, fanout_server.__file__, "--profile", profile, *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            yield int(server.stdout.readline())
        finally:
            server.kill()


def server_stats(port):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET", "/stats")
        return json.load(connection.getresponse())


def disk_bytes(root):
    return sum(path.stat().st_size for path in root.rglob("*") if path.is_file())


def status_of(launch, n, done, stats):
    expected = n * (READ_TURNS + 1) + 2 * launch.has_parent
    if done.code is None:
        return f"timeout after {stats['requests']}/{expected} requests"
    if done.code:
        return f"exit {done.code}: {done.errors[-120:]!r}"
    output = launch.results.read_text() if launch.results else done.output
    answer = output if launch.has_parent else verdict(n, output.encode())
    if f"DONE {n};" not in answer:
        return f"wrong answer: {answer.strip()[-60:]!r}"
    if stats["requests"] != expected:
        return f"{stats['requests']} requests, expected {expected}"
    if stats["unstreamed"]:
        return f"{stats['unstreamed']} requests were not streamed"
    return "ok"


def run(system, n, profile, root, args):
    tmp = root / system / "tmp"  # shared by the runs of one system, so its compile caches stay warm
    tmp.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=f"n{n}-", dir=tmp.parent))
    home, work = scratch / "home", scratch / "work"
    home.mkdir()
    work.mkdir()
    (work / "notes.txt").write_text(NOTES)
    with model_server(profile) as port:
        launch = prepare(system, n, port, home, work, args)
        base = {"PATH": os.environ["PATH"], "HOME": str(home), "TMPDIR": str(tmp)}
        env = {**base, "LANG": "C.UTF-8", **OFFLINE, **launch.env}
        before = disk_bytes(tmp.parent)
        done = measure(
            launch.command, timeout=args.timeout, client=launch.client, cwd=work, env=env
        )
        stats = server_stats(port)
    written = disk_bytes(tmp.parent) - before
    (scratch / "output.log").write_text(done.output + done.errors)
    return Result(
        system=system,
        n=n,
        profile=profile,
        cpu_s=round(done.cpu, 2),
        wall_s=round(done.wall, 2),
        rss_mb=round(done.peak_mb),
        first_s=stats["first_request"] and round(stats["first_request"] - done.started, 2),
        streams=stats["peak_streams"],
        children=stats["peak_children"],
        disk_mb=round(written / MB, 2),
        server_s=round(stats["cpu"], 2),
        status=status_of(launch, n, done, stats),
    )


def typical(runs):
    """The first failure if there is one, else the run with the median CPU time."""
    median = sorted(runs, key=lambda run: run.cpu_s)[len(runs) // 2]
    return next((run for run in runs if run.status != "ok"), median)


def print_row(system, *cells):
    *figures, status, ratio = cells
    print(f"{system:<14}", *(f"{cell!s:>8}" for cell in (*figures, ratio)), "", status, flush=True)


def compare(n, root, args):
    """Print the results for one number of children, and return whether all were right."""
    # In rounds, so that a slow moment of the machine is shared.
    rounds = [
        [run(system, n, args.profile, root, args) for system in args.systems]
        for _ in range(args.repeat)
    ]
    by_system = list(zip(*rounds, strict=True))
    first = typical(by_system[0])
    for runs in by_system:
        if args.json:
            print(*(json.dumps(asdict(result)) for result in runs), sep="\n", flush=True)
            continue
        shown = typical(runs)
        ratio = f"{shown.cpu_s / first.cpu_s:.1f}" if shown.status == first.status == "ok" else "-"
        print_row(*asdict(shown).values(), ratio)
    return all(typical(runs).status == "ok" for runs in by_system)


def parse_args():
    def absolute(path):
        return Path(path).absolute()

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("systems", nargs="+", choices=SYSTEMS)
    parser.add_argument("-n", type=int, nargs="+", default=[1, 10, 100], help="numbers of children")
    parser.add_argument("--profile", choices=PROFILES, default="instant")
    parser.add_argument("--api", choices=APIS, default="openai")
    parser.add_argument("--peers", type=absolute, help="a folder filled by install_peers.sh")
    parser.add_argument("--coordinator", type=absolute, help="that command, in another environment")
    parser.add_argument("--repeat", type=int, default=1, help="the table shows the median run")
    parser.add_argument("--timeout", type=float, default=150, help="seconds per run")
    parser.add_argument("--json", action="store_true", help="print every run as a JSON line")
    parser.add_argument("--keep", action="store_true", help="keep scratch files and logs")
    args = parser.parse_args()
    if min(*args.n, args.repeat) < 1:
        parser.error("-n and --repeat must be at least 1")
    if args.coordinator and not args.coordinator.is_file():
        parser.error(f"command not found: {args.coordinator}")
    for peer in (system for system in args.systems if system not in INTERFACES):
        if not (args.peers and (args.peers / ("pi" if peer in PI_PEERS else "venv")).is_dir()):
            parser.error(f"{peer} needs --peers DIR, a folder filled by install_peers.sh")
        if peer not in PI_PEERS and args.api != "openai":
            parser.error(f"{peer} runs only with --api openai")
    return args


def main():
    args = parse_args()
    allow_many_files()
    with contextlib.ExitStack() as stack:
        if args.keep:
            root = Path(tempfile.mkdtemp(prefix="fanout-"))
            print(f"Keeping {root}", file=sys.stderr)
        else:
            root = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="fanout-")))
        for system in args.systems:
            run(system, 1, "instant", root, args)  # warm-up
        if not args.json:
            print_row(*Result.__annotations__, "cpu_x")
        failures = sum(not compare(n, root, args) for n in args.n)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
