"""Jobs that the fan-out benchmark does not cover, at a usual size and at ten times that.

Each figure is of the process tree, from spawn to exit; the loopback server's time is left out.

    python -m integration.benchmarks.large_jobs [--repeat 3] [--usual] [JOB ...]
"""

import argparse
import json
import resource
import statistics
import tempfile
import time
from contextlib import ExitStack
from threading import Barrier, Event

import anyio

from coordinator import Transcript
from coordinator.modes.background.records import JobFiles, list_jobs
from coordinator.transcript.directory import SessionDirectory
from coordinator.transcript.messages import user_message
from integration.benchmarks.processes import allow_many_files, measure
from tests.support.detached import job_in
from tests.support.model_server import ModelServer, Reply, sse
from tests.support.place import Place
from tests.support.repositories import commit, isolated, must, sh
from tests.support.scripts import Cast

ASK = ("coordinator", "--model", "local/model", "-p", "go")
PICKER = """
import sys
from pathlib import Path
from coordinator.transcript.directory import SessionDirectory
print(len(SessionDirectory.under(Path(sys.argv[1]), Path.cwd()).summaries()), "sessions")
"""


class Bench:
    """Each job sets itself up, and returns a command and a text that its output must hold."""

    def __init__(self, place, stack):
        self.place, self.stack = place, stack
        self.directory = SessionDirectory.under(place.home / "sessions", place.cwd)
        self.before_start = self.client = self.before_each_run = None
        self.exit_code, self.remark = 0, ""

    def serve(self, script, **subagents):
        self.server = self.stack.enter_context(ModelServer(script))
        self.server.write_models_json(self.place.home, contextWindow=10**8)
        self.place.write(self.place.home / "settings.json", {"subagents": subagents})

    def delegate(self, count, child, **subagents):
        def script(request):
            self.server.requests.clear()  # it would keep every body
            if "subagent" not in request.tools:
                return child(request)
            if request.results:
                return f"{request.raw.count(b'REPORT')} reports"
            return Reply(calls=[("subagent", {"action": "start", "task": "work"})] * count)

        self.serve(script, **subagents)
        return ASK, f"{count} reports"

    def help(self, _):
        return ("coordinator", "--help"), "usage:"

    def transcript_mb(self, megabytes):
        """Open it, send one request and append the reply. All but its end is compacted."""
        self.serve(lambda request: "appended")
        transcript = self.directory.create()
        for _ in range(megabytes * 250):
            last = transcript.append_message(user_message("word " * 770))
        transcript.append("compaction", summary="Old.", firstKeptEntryId=last["id"], tokensBefore=1)
        transcript.close()
        return (*ASK, "-c"), "appended"

    def picker_sessions(self, count):
        for number in range(count):
            transcript = Transcript.create(
                self.directory.folder / f"{number}.jsonl", self.place.cwd
            )
            transcript.append_message(user_message("A first prompt"))
            for _ in range(10):
                transcript.append("custom", customType="filler", data="word " * 1500)
        return ("python", "-c", PICKER, self.place.home / "sessions"), f"{count} sessions"

    def queued_children(self, count):
        return self.delegate(count, lambda request: "REPORT")

    def stopped_items(self, count, task="Read {item}"):
        """Start a job, or from the second run on continue it, and stop it with 16 in flight."""
        hold = Event()
        self.serve(lambda request: Reply("REPORT", hold=hold))
        self.place.write("items.txt", "\n".join(f"src/module_{n}.py" for n in range(count)))

        def stop(process):
            self.server.wait_for_requests(16, timeout=300)
            JobFiles(self.place.home, list_jobs(self.place.home)[0]["id"]).send("stop")
            job_in(self.place, "stopping")
            hold.set()
            last_reply = time.monotonic()
            process.wait()
            self.remark = f"ended {time.monotonic() - last_reply:.2f} s after the last reply"
            hold.clear()
            self.server.requests.clear()
            return (self.place.cwd / "out.jsonl").read_text()

        self.client, self.exit_code = stop, 143
        job = ("subagents", "run", task, "--items", "items.txt", "--out", "out.jsonl", "-c")
        return (*job, "--model", "local/model"), "REPORT"

    def stopped_items_of_50_kb(self, count):
        return self.stopped_items(count, "Read {item}. " + "word " * 10_000)

    def listed_children(self, count):
        self.place.run(*self.queued_children(count)[0])
        return ("subagents", "list"), " done "

    def merged_job(self, count):
        """Run a job in which each item writes a file of its own. Returns one item's ID."""

        def script(request):
            self.server.requests.clear()
            path = request.prompts[0].split()[1]
            write = ("write", {"path": path, "content": f"{path}\n"})
            return "REPORT" if request.results else Reply(calls=[write])

        self.serve(script)
        commit(self.place, {".gitignore": "out.jsonl\n"})
        items = "\n".join(f"src/{n // 50}/module_{n}.py" for n in range(count))
        job = ("run", "Write {item}", "--items", "-", "--out", "out.jsonl", "--merge")
        model = ("--model", "local/model")
        self.place.run("subagents", *job, *model, input=items, timeout=900).check_returncode()
        lines = (self.place.cwd / "out.jsonl").read_text().splitlines()
        return json.loads(lines[count // 2])["id"]

    def report_of_items(self, count):
        self.merged_job(count)
        return ("subagents", "report"), f"{count:,} of {count:,} merged"

    def undo_of_one_item(self, count):
        item, model = self.merged_job(count), ("--model", "local/model")
        self.before_each_run = lambda: self.place.run("subagents", "merge", item, *model)
        return ("subagents", "undo", item, *model), "Undid"

    def earlier_merged_sessions(self, count):
        """Continue a session that has merged a child's work, after `count` others that did so."""

        async def merge_in_new_session(number):
            async with self.place.session(Cast(a=[sh(f"echo {number} > f")])) as session:
                await isolated(session, "a")
                await must(session, "merge", id="a")

        self.serve(lambda request: "appended")
        commit(self.place, {"f": ""})
        for number in range(count + 1):
            anyio.run(merge_in_new_session, number)
        return (*ASK, "-c"), "appended"

    def streams_under_1024_files(self, count):
        """The server answers no child until all of them are connected."""
        together, hard = Barrier(count, timeout=60), resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        self.before_start = lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (1024, hard))
        return self.delegate(count, lambda request: f"REPORT {together.wait()}", maxActive=count)

    def turns_of_one_child(self, turns):
        self.place.write("a.txt", "a line\n" * 10)
        read = Reply("Reading.", [("read", {"path": "a.txt"})])
        return self.delegate(
            1,
            lambda request: read if len(request.results) < turns else "REPORT",
            maxTurns=turns + 9,
        )

    def argument_kb(self, kilobytes):
        """A `write` whose arguments arrive four bytes at a time."""
        text = json.dumps({"path": "big.txt", "content": "x" * kilobytes * 1000})
        parts = [{"id": "call", "function": {"name": "write"}}]
        parts += [{"function": {"arguments": text[i : i + 4]}} for i in range(0, len(text), 4)]
        choices = [{"delta": {"tool_calls": [{"index": 0, **part}]}} for part in parts]
        choices.append({"delta": {}, "finish_reason": "tool_calls"})
        raw = sse(*({"choices": [choice]} for choice in choices))
        self.serve(lambda request: request.last.text if request.results else Reply(raw=raw))
        return ASK, "big.txt"

    def json_mode_deltas(self, deltas):
        self.serve(lambda request: "word " * deltas)
        return (*ASK, "--mode", "json"), '"status":"done"'


JOBS = {
    "help": [1],
    "transcript_mb": [10, 100],
    "picker_sessions": [500, 5000],
    "queued_children": [1000, 10_000],
    "stopped_items": [10_000, 100_000],
    "stopped_items_of_50_kb": [1000, 10_000],
    "listed_children": [1000, 10_000],
    "report_of_items": [2000],
    "undo_of_one_item": [10, 2000],
    "earlier_merged_sessions": [0, 200],
    "streams_under_1024_files": [100, 1000],
    "turns_of_one_child": [200, 2000],
    "argument_kb": [100, 1000],
    "json_mode_deltas": [10_000, 100_000],
}


def run(bench, command, expected):
    place = bench.place
    if bench.before_each_run:
        bench.before_each_run()
    options = {"cwd": place.cwd, "env": place.env, "preexec_fn": bench.before_start}
    done = measure(command, timeout=300, client=bench.client, **options)
    if done.code != bench.exit_code or expected not in done.output:
        raise SystemExit(f"Expected {expected!r}, got: {done.output[-300:]} {done.errors}")
    return done.cpu, done.wall, done.peak_mb


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=", ".join(JOBS))
    parser.add_argument("--repeat", type=int, default=3)
    parser.add_argument("--usual", action="store_true", help="skip the larger size")
    args = parser.parse_args()
    if unknown := set(args.jobs) - set(JOBS):
        parser.error(f"unknown job: {', '.join(unknown)}")
    allow_many_files()
    print(f"{'job':<26}{'size':>8}{'cpu_s':>8}{'wall_s':>8}{'MB':>6}")
    for job in args.jobs or JOBS:
        for size in JOBS[job][: 1 if args.usual else None]:
            with tempfile.TemporaryDirectory() as root, ExitStack() as stack:
                bench = Bench(Place(root), stack)
                command, expected = getattr(bench, job)(size)
                runs = [run(bench, command, expected) for _ in range(args.repeat)]
            cpu, wall, peak = map(statistics.median, zip(*runs, strict=True))
            row = f"{job:<26}{size:>8}{cpu:>8.2f}{wall:>8.2f}{peak:>6.0f}"
            print(f"{row}  {bench.remark}".rstrip(), flush=True)


if __name__ == "__main__":
    main()
