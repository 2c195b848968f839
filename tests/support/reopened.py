"""Uses today's commands on what a release saved."""

import io
import json
import os
import signal
import sys
from contextlib import chdir, redirect_stderr, redirect_stdout
from functools import cached_property, partial
from typing import NamedTuple
from unittest.mock import patch

import coordinator.cli
import subagents.cli
from tests.support import kill_at_step
from tests.support.fork_server import run_forked
from tests.support.place import Place
from tests.support.repositories import contents, git
from tests.support.saved import PRICES, unpack

# Each way in which saved data can first be opened, and none that would spend or merge anything.
OPENING = """
import asyncio, sys
from subagents import Subagents
from subagents.cli import main

session, children = sys.argv[1], sys.argv[2:]
sys.argv[1:] = ["list"]
assert main() == 0

async def open_session():
    async with Subagents.open(session=session) as agents:
        for child in children:
            await agents.find(child).diff()

asyncio.run(open_session())
"""


class Ran(NamedTuple):
    code: int
    output: str
    errors: str


class Reopened:
    """One saved case, unpacked in `place`. Its commands run in this process, which is quicker.

    A child is known by its name, and a job's child by its item.
    """

    def __init__(self, place, case, server):
        self.place, self.server = place, server
        self.session = unpack(place, case)
        server.write_models_json(place.home, cost=PRICES)

    def _run(self, main, arguments):
        output, errors = (io.TextIOWrapper(io.BytesIO(), write_through=True) for _ in range(2))
        with (
            patch.object(os, "environ", self.place.env),
            patch.multiple(sys, argv=["command", *map(str, arguments)], stdin=None),
            chdir(self.place.cwd),
            redirect_stdout(output),
            redirect_stderr(errors),
        ):
            code = main()
        return Ran(code, output.buffer.getvalue().decode(), errors.buffer.getvalue().decode())

    def attempt(self, *arguments):
        """Run `subagents`, whatever its exit code."""
        return self._run(subagents.cli.main, arguments)

    def subagents(self, *arguments):
        ran = self.attempt(*arguments)
        assert ran.code == 0, ran
        return ran.output

    def prompt(self, text):
        return self._run(coordinator.cli.main, ["--session", self.session, "-p", text])

    def children(self):
        """What `subagents list --json` says of each child."""
        listed = json.loads(self.subagents("list", "--json"))["children"]
        return {_name_of(child): child for child in listed}

    @cached_property
    def ids(self):
        return {name: child["id"] for name, child in self.children().items()}

    def states(self):
        return {name: child["merge"] for name, child in self.children().items()}

    def statuses(self):
        return {name: child["status"] for name, child in self.children().items()}

    def added(self, name):
        """The lines that `subagents diff` shows as added."""
        lines = self.subagents("diff", self.ids[name]).splitlines()
        return [line[1:] for line in lines if line.startswith("+") and not line.startswith("+++")]

    def text(self, name):
        return (self.place.cwd / name).read_text()

    def edited(self, branch=None):
        """The words of each committed file that has changed since, by its stem; None if it went."""
        found = {}
        for name in git(self.place, "diff", "--name-only", "main", *filter(None, [branch])).split():
            stem = name.removesuffix(".txt")
            if branch:
                found[stem] = git(self.place, "show", f"{branch}:{name}").split()
            else:
                found[stem] = self.text(name).split() if (self.place.cwd / name).exists() else None
        return found

    def results(self):
        """The lines of a job's output file, by item."""
        lines = map(json.loads, (self.place.root / "out.jsonl").read_text().splitlines())
        return {line["item"]: line for line in lines}

    def merged_items(self):
        return [item for item, line in self.results().items() if line.get("merged")]

    def open_in_a_process(self, children, fatal_step=0):
        """Open the data, with SIGKILL at that step in the home. Unless killed, counts the steps."""
        launcher = [kill_at_step.__file__, self.place.home, fatal_step]
        arguments = [*launcher, OPENING, self.session, *children]
        done = run_forked(arguments, cwd=self.place.cwd, env=self.place.env)
        if done.returncode == -signal.SIGKILL:
            return None
        assert done.returncode == 0, done.stderr
        return int(done.stderr.split()[-1])

    def future(self):
        """Open the data, look at all the work, take it back and merge it. Returns what is seen."""
        ids = self.ids.values()
        self._run(partial(exec, OPENING, {}), [self.session, *ids])
        seen = [child | {"file": ""} for child in self.children().values()]
        seen += [self.subagents("diff", each) for each in ids]
        seen.append(self._outcome())
        for command in ("/redo", "/undo", "/redo"):
            seen.append((command, self.prompt(command).code, self.states()))
        for command in ("undo", "merge"):
            codes = [self.attempt(command, each).code for each in ids]
            seen.append((command, codes, self._outcome()))
        return seen

    def _outcome(self):
        branches = git(self.place, "log", "--branches", "--topo-order", "--format=%T %s")
        merged = self.merged_items() if (self.place.root / "out.jsonl").exists() else []
        return self.states(), contents(self.place.cwd), sorted(branches.splitlines()), merged


class KilledOpenings:
    """Compares a case whose first opening was killed with one whose opening was not."""

    def __init__(self, root, case, server):
        self._root, self._case, self._server = root, case, server
        # From a copy of its own, since listing the children opens the data.
        self._children = list(self._unpack("names").ids.values())
        whole = self._unpack("whole")
        self.steps = whole.open_in_a_process(self._children)
        self.expected = whole.future()

    def _unpack(self, name):
        return Reopened(Place(self._root / name), self._case, self._server)

    def future_after_kill(self, step):
        saved = self._unpack(f"killed-{step}")
        assert saved.open_in_a_process(self._children, step) is None, f"it has no step {step}"
        return saved.future()


def _name_of(child):
    """A job's task is `Run: echo new >> ITEM.txt`."""
    if child["name"] and child["name"].isalpha():
        return child["name"]
    return child["task"].split()[-1].removesuffix(".txt")
