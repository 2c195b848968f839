"""How quick the terminal app is, measured on a pseudo-terminal from outside. Linux only.

python -m integration.benchmarks.tui
"""

import argparse
import itertools
import multiprocessing
import os
import pty
import re
import select
import statistics
import subprocess
import tempfile
import termios
import time
from contextlib import contextmanager

from coordinator import Transcript
from coordinator.transcript.messages import user_message
from coordinator.transcript.usage import empty_usage
from integration.benchmarks.processes import cpu_seconds
from tests.support.model_server import ModelServer, Reply, sse
from tests.support.place import BIN, Place

CTRL_C, CTRL_N, HOME, DOWN = "\x03", "\x0e", "\x1b[H", "\x1b[B"
_CODES = re.compile(rb"\x1b\[[0-9;?<>$]*[A-Za-z]")


class Pty:
    def __init__(self, descriptor, process):
        self.descriptor, self.process, self.started = descriptor, process, time.monotonic()

    def write(self, text):
        os.write(self.descriptor, text.encode())

    def read(self, seconds):
        ready, _, _ = select.select([self.descriptor], [], [], max(0, seconds))
        return os.read(self.descriptor, 1 << 16) if ready else b""

    def until(self, text):
        """When the app wrote `text`."""
        seen, deadline = b"", time.monotonic() + 120
        while text.encode() not in _CODES.sub(b"", seen):
            if time.monotonic() > deadline:
                raise TimeoutError(f"The app never showed {text!r}")
            seen = seen[-2000:] + self.read(1)
        return time.monotonic()

    def rest(self, seconds):
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            self.read(left)

    @property
    def cpu_seconds(self):
        return cpu_seconds(self.process.pid)


@contextmanager
def on_terminal(place, command, *arguments, env=None, stderr=None):
    """Run one of our commands on a new pseudo-terminal, which is its stdin and its stdout."""
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(ours, (40, 120))
    process = subprocess.Popen(
        [BIN / command, *map(str, arguments)],
        stdin=theirs,
        stdout=theirs,
        stderr=stderr,
        cwd=place.cwd,
        env=place.env | {"TERM": "xterm-256color"} | (env or {}),
    )
    terminal = Pty(ours, process)
    try:
        yield terminal
    finally:
        process.terminate()
        while process.poll() is None:
            terminal.read(0.1)
        os.close(ours)
        os.close(theirs)


def app(place, *arguments, **options):
    return on_terminal(place, "coordinator", "--model", "local/model", *arguments, **options)


def serve(home, args, ready, streaming):
    def words():
        with streaming.get_lock():
            streaming.value += 1
        while True:
            yield sse({"choices": [{"index": 0, "delta": {"content": "word "}}]})
            time.sleep(1 / args.rate)

    def script(request):
        """The last children stream without end. Of those before them, every tenth fails."""
        if "subagent" in request.tools:
            items = [str(number) for number in range(args.children)]
            start = {"action": "start", "name": "all", "task": "{item}", "items": items}
            calls = [("subagent", start | {"wait": False})]
            return "Started." if request.results else Reply(calls=calls)
        number = int(request.prompts[0].split()[0])
        if number >= args.children - args.streaming:
            return Reply(raw=words())
        return "A report. " * 100 if number % 10 else Reply(status=400, error="Refused")

    with ModelServer(script) as server:
        server.write_models_json(home, cost={"input": 3, "output": 15})
        ready.set()
        server.closing.wait()


def save_session(place, entries):
    transcript = Transcript.create(place.root / f"{entries}.jsonl", place.cwd)
    text = "Here is **the change**:\n\n```python\ndef add(a, b):\n    return a + b\n```\n\n"
    for left in range(entries // 2, 0, -1):
        transcript.append_message(user_message("Change it again"))
        reply = {"role": "assistant", "content": [{"type": "text", "text": f"{text}left={left}."}]}
        transcript.append_message(reply | {"usage": empty_usage(), "stopReason": "stop"})
    return transcript.path


def measure_start(place, runs):
    def first_key():
        with app(place) as terminal:
            terminal.until("for commands")
            terminal.write("λ")
            return terminal.until("λ") - terminal.started

    def opening(path):
        with app(place, "--session", path) as terminal:
            return terminal.until("left=1.") - terminal.started

    log = place.root / "imports.log"
    with log.open("w") as file, app(place, env={"PYTHONPROFILEIMPORTTIME": "1"}, stderr=file) as t:
        t.until("own $")
        t.write("λ")
        t.until("λ")
        modules = {line.rpartition("|")[2].strip() for line in log.read_text().splitlines()}
    assert "textual" in modules
    sdks = ", ".join(modules & {"anthropic", "openai", "mcp"}) or "none"
    seconds = statistics.median(first_key() for _ in range(runs))
    print(f"start to the first key shown: {seconds * 1000:.0f} ms; SDKs loaded by then: {sdks}")
    for entries in (10, 10_000):
        path = save_session(place, entries)
        seconds = statistics.median(opening(path) for _ in range(runs))
        print(f"start to the last answer of {entries:,} entries: {seconds * 1000:.0f} ms")


def typing():
    """Each key, and what the screen shows once it is handled."""
    return ((key, key) for key in map(chr, itertools.count(0x4E00)))


def measure_keys(terminal, keys, count, label):
    delays, began, before = [], time.monotonic(), terminal.cpu_seconds
    for key, shown in itertools.islice(keys, count):
        start = time.monotonic()
        terminal.write(key)
        delays.append((terminal.until(shown) - start) * 1000)
        terminal.rest(0.03)
    p95 = statistics.quantiles(delays, n=20)[-1]
    share = (terminal.cpu_seconds - before) / (time.monotonic() - began)
    print(
        f"key to screen, {label}: median {statistics.median(delays):.1f} ms, p95 {p95:.1f} ms "
        f"(the app used {share:.0%} of a core; load average {os.getloadavg()[0]:.1f})"
    )


def measure_use(place, args, streaming):
    with app(place) as terminal:
        terminal.until("own $")
        terminal.rest(1)
        before = terminal.cpu_seconds
        terminal.rest(args.idle)
        print(f"CPU while idle: {(terminal.cpu_seconds - before) / args.idle:.1%} of a core")
        measure_keys(terminal, typing(), args.keys, "idle")
        terminal.write(f"{CTRL_C}Go\r")
        terminal.until(f"{args.streaming:,} running")
        while streaming.value < args.streaming:
            terminal.rest(0.1)
        terminal.rest(1)
        print(f"{args.children:,} children, {args.streaming:,} of them at {args.rate} deltas/s")
        measure_keys(terminal, typing(), args.keys, "the editor")
        measure_list(terminal, args)


def measure_list(terminal, args):
    terminal.write(f"{CTRL_N}3{HOME}")
    terminal.until(f" 1/{args.children:,}  combined")
    # Only the order by need has a row for the batch itself.
    orders = [("2", f"/{args.children + 1:,}  combined"), ("3", f"/{args.children:,}  combined")]
    measure_keys(terminal, itertools.cycle(orders), args.keys, "sorting the list")
    terminal.write(f"1{HOME}")
    terminal.until(f" 1/{args.children + 1:,}  combined")
    marks = ("✗" if n % 10 == 0 else "✓" for n in range(args.children - args.streaming))
    rows = enumerate(itertools.chain(marks, "●" * args.streaming), 1)
    moves = ((DOWN, f"›   {mark} all-{number} ") for number, mark in rows)
    measure_keys(terminal, moves, min(args.keys, args.children), "moving in the list")
    terminal.write("/")
    terminal.until("keep filter")
    measure_keys(terminal, typing(), min(args.keys, 50), "filtering the list")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--children", type=int, default=1000)
    parser.add_argument("--streaming", type=int, default=200, help="how many of them are at work")
    parser.add_argument("--rate", type=int, default=30, help="deltas a second from each child")
    parser.add_argument("--keys", type=int, default=150)
    parser.add_argument("--runs", type=int, default=5, help="starts, of which the median counts")
    parser.add_argument("--idle", type=float, default=5, help="seconds to watch the idle app")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        place = Place(folder)
        place.write(place.home / "settings.json", {"subagents": {"maxActive": args.streaming}})
        ready, streaming = multiprocessing.Event(), multiprocessing.Value("i")
        server = multiprocessing.Process(target=serve, args=(place.home, args, ready, streaming))
        server.start()
        try:
            ready.wait(30)
            if args.runs:
                measure_start(place, args.runs)
            measure_use(place, args, streaming)
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
