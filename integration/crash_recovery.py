"""Ends the real command at random moments of a job, mostly by `kill -9`, and continues it.

Lost: a report, a line of the output or a change that never arrived. Doubled: one that arrived
twice, a command that ran twice, or a reply that a stop had bought twice. Unchecked: work that was
taken although it fails its check. Orphaned: a process that outlived a kill.

A kind of job is a subclass of `Round` that is named in `KINDS`.
"""

import argparse
import itertools
import json
import os
import random
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from coordinator.modes.background.records import JobFiles, list_jobs
from tests.support.detached import ending_jobs, until
from tests.support.model_server import APIS, ModelServer, Reply
from tests.support.place import Place
from tests.support.repositories import commit, git

FAULTS = ("lost", "doubled", "unchecked", "orphaned", "failed")


class Round:
    """One job in a scratch project. By default each child runs one command, and reports."""

    children = 20
    requests = 2 * children
    """About how many the job makes, so that a kill can come after any."""
    command = ()
    """Starts the job, or continues it."""
    detaches = False
    exit_code = 0

    def __init__(self, seed, place):
        self.chance, self.place, self.found = random.Random(seed), place, Counter(rounds=1)
        self.sleep = f"sleep 60.{random.SystemRandom().randrange(10**9):09}"
        """A command to leave running, by which this round's processes are known."""
        self.due = threading.Event()
        self.said = ""
        """On stderr, by the commands that ran to their end."""
        self._commands = itertools.count(1)
        self._arm(None)

    def prepare(self):
        """Write the project's files."""

    def reply(self, request):
        if request.results:
            return f"REPORT-{request.prompts[0]};"
        return shell(f"echo {next(self._commands)} >> ran; {self.sleep} & sleep 0.02")

    def judge(self, server):
        """Count the faults in what the finished job has left."""
        raise NotImplementedError

    def wait_for_moment(self, alive):
        while alive() and not self.due.wait(0.05):
            pass
        time.sleep(self.chance.expovariate(1 / 0.015))

    def survivors(self):
        listed = subprocess.run(["ps", "-axww", "-o", "args="], capture_output=True, text=True)
        return listed.stdout.count(self.sleep)

    def count_reports(self, text):
        reports = Counter(re.findall(r"REPORT-(\d+);", text))
        ran = Counter((self.place.cwd / "ran").read_text().split())
        self.found["lost"] += self.children - len(reports)
        self.found["doubled"] += sum(count - 1 for count in (*reports.values(), *ran.values()))

    def play(self):
        place = self.place
        with ModelServer(self._answer) as server, ending_jobs(place):
            models = server.models_json(self.chance.choice(APIS))
            models["providers"]["local"]["models"].append({"id": "strong"})
            place.write(place.home / "models.json", models)
            place.write(place.home / "settings.json", {"subagents": {"maxActive": 8}})
            self.prepare()
            left = self.requests
            for _ in range(self.chance.choice([1, 1, 2])):  # the recovery may be cut off too
                self._arm(at := self.chance.randint(1, max(1, left)))
                left -= at
                self._end_detached() if self.detaches else self._kill()
                self._count_survivors()
            self._arm(None)
            self._run(self.exit_code)
            self._count_survivors()
            self.judge(server)
            # A kill can cut a request short, which the server then cannot read.
            server.problems[:] = [p for p in server.problems if not isinstance(p, ValueError)]

    def _run(self, exit_code, *flags):
        finished = self.place.run(*self.command, *flags)
        self.said += finished.stderr
        self.found["failed"] += finished.returncode != exit_code

    def _arm(self, request_number):
        self._requests, self._due_at = itertools.count(1), request_number
        self.due.clear()

    def _answer(self, request):
        if next(self._requests) == self._due_at:
            self.due.set()
        return self.reply(request)

    def _kill(self):
        with self.place.start(*self.command) as process:
            self.wait_for_moment(lambda: process.poll() is None)
            process.kill()
        self.found["kills"] += process.returncode == -signal.SIGKILL

    def _end_detached(self):
        self._run(0, "--detach")
        (record,) = list_jobs(self.place.home)
        files = JobFiles(self.place.home, record["id"])
        self.wait_for_moment(lambda: files.alive)
        if self.chance.random() < 0.5:
            self.found["stops"] += files.send("stop")
        elif files.alive:
            with suppress(ProcessLookupError):
                os.kill(record["pid"], signal.SIGKILL)
                self.found["kills"] += 1
        until(lambda: not files.alive, 120)

    def _count_survivors(self):
        """The job's processes that are still there after a few seconds."""
        for _ in range(100):
            if not (left := self.survivors()):
                break
            time.sleep(0.05)
        self.found["orphaned"] += left


def shell(command):
    return Reply(calls=[("bash", {"command": command})])


class Parent(Round):
    """A parent in print mode starts the children, and half of its starts block."""

    requests = Round.requests + 2
    command = ("coordinator", "--model", "local/model", "-c", "-p", "continue")

    def reply(self, request):
        if "subagent" not in request.tools:
            return super().reply(request)
        self.last_request = request
        if not request.results:
            starts = ({"task": str(n), "wait": n % 2 == 0} for n in range(self.children))
            return Reply(calls=[("subagent", {"action": "start", **each}) for each in starts])
        told = itertools.takewhile(lambda m: m.role == "user", reversed(request.messages))
        if any(message.text == "continue" for message in told):
            return Reply(calls=[("subagent", {"action": "wait"})])
        return "All done."

    def judge(self, server):
        self.count_reports("\n".join(message.text for message in self.last_request.messages))
        files = list(self.place.home.glob("sessions/*/*/*.jsonl"))
        self.found["doubled"] += max(0, len(files) - self.children)


class Job(Round):
    """`subagents run --detach`, which is killed or stopped."""

    command = ("subagents", "run", "{item}", "--items", "../items", "--out", "../out", "-c")
    command += ("--model", "local/model")
    detaches = True

    def prepare(self):
        self.place.write("../items", "\n".join(map(str, range(self.children))))

    def output(self):
        return (self.place.root / "out").read_text()

    def judge(self, server):
        self.count_reports(self.output())
        if not self.found["kills"]:
            self.found["lost"] += self.children - len((self.place.cwd / "ran").read_text().split())
            self.found["doubled"] += len(server.requests) - self.requests


class Changing(Job):
    """Each child adds a line to its own file, in a private copy, beside the user's own edit."""

    children = 8

    def prepare(self):
        super().prepare()
        self.detaches = self.chance.random() < 0.5
        commit(self.place, dict.fromkeys([*map(str, range(self.children)), "shared"], "old\n"))
        self.place.write("mine", "not committed\n")

    def work(self, item, request):
        """The command for a child's turn. It is given again if a kill has cut it off."""
        raise NotImplementedError

    def reply(self, request):
        item = int(request.prompts[0].split()[0])
        if request.last.role != "user" and "FINISHED" in request.last.text:
            return f"REPORT-{item};"
        return shell(f"{self.sleep} & {self.work(item, request)}; echo FINISHED")

    def read(self, name):
        return (self.place.cwd / name).read_text()

    def count_changes(self, expected):
        """`expected` has the lines that each file should have gained."""
        lines = [json.loads(line) for line in self.output().splitlines()]
        done = Counter(line["item"] for line in lines if line["status"] == "done")
        wanted = Counter(name for name, added in expected.items() if added and name.isdecimal())
        self.found["lost"] += (wanted - done).total()
        self.found["unchecked"] += (done - wanted).total()
        for name, added in expected.items():
            has, wanted = Counter(self.read(name).split()), Counter(["old", *added])
            self.found["lost"] += (wanted - has).total()
            for line, count in (has - wanted).items():
                self.found["doubled" if line in wanted else "unchecked"] += count
        self.found["lost"] += (self.place.cwd / "mine").read_text() != "not committed\n"


class Checks(Changing):
    """Items pass at once, once they are told, only on the stronger model, or never."""

    requests = 50
    command = (*Job.command, "--check", "sleep 0.05; grep -qx right {item}", "--merge")
    command += ("--escalate", "local/strong")
    exit_code = 1

    def work(self, item, request):
        told = any("grep -qx" in prompt for prompt in request.prompts[1:])
        right = [True, told, request.body["model"] == "strong", False][item % 4]
        return f"printf 'old\\n{'right' if right else 'wrong'}\\n' > {item}"

    def judge(self, server):
        self.count_changes({str(n): ["right"] * (n % 4 != 3) for n in range(self.children)})


class Landing(Changing):
    """Items 0 and 1 conflict, and 2 and 3 fail only together. Most kills fall into the queue."""

    branch_chance = 0.5
    requests = 2 * Changing.children + 4

    def prepare(self):
        super().prepare()
        self.on_branch = self.chance.random() < self.branch_chance
        self.command = (*Job.command, "--merge-check", "sleep 0.05; [ ! -e 2.on -o ! -e 3.on ]")
        self.command += ("--branch", "work") if self.on_branch else ("--merge",)
        self.place.write("../home/.gitconfig", "[user]\nname = Test\nemail = test@localhost\n")

    def work(self, item, request):
        steps = [f"printf 'old\\nnew\\n' > {item}"]
        if item < 2:
            steps += ["sed -i '/^[<=>]\\{7\\}/d' shared"]
            steps += [f"grep -qx {item} shared || echo {item} >> shared"]
        elif item < 4:
            steps += [f"{'rm -f' if request.prompts[1:] else 'touch'} {item}.on"]
        return "; ".join(steps)

    def wait_for_moment(self, alive):
        """The queue makes few requests, so most moments come from its entries in the ledger."""
        if self.chance.random() < 0.25:
            super().wait_for_moment(alive)
            return
        steps = len(self.ledger("tested", "landed", "sent_back")) + self.chance.randint(2, 8)
        while alive() and len(self.ledger("tested", "landed", "sent_back")) < steps:
            time.sleep(0.005)
        time.sleep(self.chance.expovariate(1 / 0.015))

    def ledger(self, *kinds):
        """The ledger's entries of these kinds, so far."""
        entries = []
        for path in self.place.home.glob("ledgers/*"):
            for line in path.read_text().splitlines():
                with suppress(ValueError):  # it is being written, or a kill has cut it off
                    entries.append(json.loads(line))
        return [entry for entry in entries if entry["type"] in kinds]

    def read(self, name):
        return git(self.place, "show", f"work:{name}") if self.on_branch else super().read(name)

    def judge(self, server):
        self.count_changes({str(n): ["new"] for n in range(self.children)} | {"shared": ["0", "1"]})
        if self.on_branch:
            names = git(self.place, "ls-tree", "--name-only", "work").split()
            self.found["doubled"] += int(git(self.place, "rev-list", "--count", "HEAD..work")) > 8
            self.found["failed"] += git(self.place, "status", "--short") != "?? mine\n"
        else:
            names = os.listdir(self.place.cwd)
        self.found["unchecked"] += {"2.on", "3.on"} <= set(names)


class Delivery(Landing):
    """The user edits during the job, and the kill comes once all work has landed on the tip.

    The edits conflict with item 0 and break item 2. So delivery tests, searches and sends back.
    """

    branch_chance = 0

    def prepare(self):
        super().prepare()
        self._first_request = threading.Lock()

    def reply(self, request):
        if self._first_request.acquire(blocking=False):
            self.place.write("shared", "old\n1\n")
            self.place.write("3.on", "")
        return super().reply(request)

    def work(self, item, request):
        """The user takes the parts of items 1 and 3."""
        if item in (1, 3):
            return f"printf 'old\\nnew\\n' > {item}"
        return super().work(item, request)

    def wait_for_moment(self, alive):
        while alive() and len(self._landed_children()) < self.children:
            time.sleep(0.01)
        if self.chance.random() < 0.5:
            super().wait_for_moment(alive)
            return
        while alive() and "new" not in self.read("1"):  # the first file that is written
            time.sleep(0.0005)

    def _landed_children(self):
        return {work["child"] for entry in self.ledger("landed") for work in entry["works"]}


class Workflow(Round):
    """Each item's report is the task of an isolated child, whose change is merged.

    Before each start the script is edited, so that its calls come in another order.
    """

    children = 6
    requests = 4 * children
    script = """import asyncio
async def both(item):
    first = await run(str(item))
    second = await run(f"{item} after {first.text} of {first.id}", isolation="worktree")
    assert (await merge(second)).ok
    return first.text
await asyncio.gather(*[both(item) for item in ITEMS])
"""

    def prepare(self):
        self.detaches, self._starts = self.chance.random() < 0.5, itertools.count()
        self.place.write("ran", "")  # one kill can cut off every command
        commit(
            self.place, {".gitignore": "ran\n"} | {str(n): "old\n" for n in range(self.children)}
        )

    @property
    def command(self):
        items = self.chance.sample(range(self.children), self.children)
        self.place.write("../flow.py", self.script.replace("ITEMS", str(items)))
        again = ["-c"] if next(self._starts) else []
        return "subagents", "workflow", "../flow.py", "--model", "local/model", *again

    def reply(self, request):
        item, *after = request.prompts[0].split()
        if not after:
            return super().reply(request)
        if any("FINISHED" in result.text for result in request.results):
            return "Changed."
        return shell(f"{self.sleep} & printf 'old\\nnew\\n' > {item}; echo FINISHED")

    def survivors(self):
        """Its interpreter has no mark but the folder."""
        here = 0
        for link in Path("/proc").glob("[0-9]*/cwd"):
            with suppress(OSError):
                here += link.readlink() == self.place.cwd
        return super().survivors() or here

    def judge(self, server):
        asked, replay = len(server.requests), self.place.run(*self.command)
        self.count_reports(replay.stdout)
        files = list(self.place.home.glob("sessions/*/*/*.jsonl"))
        self.found["doubled"] += max(0, len(files) - 1 - 2 * self.children)
        self.found["doubled"] += len(server.requests) - (
            asked if self.found["kills"] else self.requests
        )
        for item in range(self.children):
            added = (self.place.cwd / str(item)).read_text().count("new")
            self.found["doubled" if added else "lost"] += added != 1


KINDS = {
    "parent": Parent,
    "detached": Job,
    "checks": Checks,
    "landing": Landing,
    "delivery": Delivery,
    "workflow": Workflow,
}


def play(kind, seed):
    with tempfile.TemporaryDirectory() as root:
        played = KINDS[kind](seed, Place(root))
        try:
            played.play()
        except Exception as error:
            played.found["failed"] += 1
            played.said += repr(error)
    if any(played.found[fault] for fault in FAULTS):
        print(f"{kind} --seed {seed}: {dict(+played.found)}\n{played.said}", file=sys.stderr)
    return played.found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", metavar="KIND", help=", ".join(KINDS))
    parser.add_argument("--rounds", type=int, default=10, help="in all; the kinds take turns")
    parser.add_argument("--seed", type=int, default=0, help="of the first round")
    parser.add_argument("--jobs", type=int, default=2, help="rounds at once")
    args = parser.parse_args()
    if unknown := set(args.kinds) - set(KINDS):
        parser.error(f"unknown kind: {', '.join(unknown)}")
    seeds = range(args.seed, args.seed + args.rounds)
    kinds = list(itertools.islice(itertools.cycle(args.kinds or KINDS), args.rounds))
    totals = {kind: Counter() for kind in kinds}
    with ThreadPoolExecutor(args.jobs) as pool:
        for kind, found in zip(kinds, pool.map(play, kinds, seeds), strict=True):
            totals[kind] += found
    for kind, total in totals.items():
        counts = (f"{name} {total[name]}" for name in ("rounds", "kills", "stops", *FAULTS))
        print(f"{kind}: {', '.join(counts)}")
    return int(any(total[fault] for total in totals.values() for fault in FAULTS))


if __name__ == "__main__":
    sys.exit(main())
