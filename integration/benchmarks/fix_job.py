"""What `subagents fix` costs on a real project, and then its report, review, diff and undo.

    python -m integration.benchmarks.fix_job [--way WAY ...] [--real-copies] [--cold] [RULE ...]

The project is Django and SymPy, and the command is ruff with one RULE. Each child has ruff fix its
own file. The user has run the command before, so ruff has a cache. One job runs first and is not
measured, so that the private copies are cached too. It needs uv.
"""

import argparse
import tempfile
from functools import partial

from integration.benchmarks.processes import measure
from integration.benchmarks.real_project import make_project
from integration.benchmarks.systems import mcp_client, rpc_client
from integration.benchmarks.tui import on_terminal
from tests.support.default_model import make_default
from tests.support.model_server import ModelServer, Reply
from tests.support.place import BIN, Place
from tests.support.repositories import git
from tests.support.scripted_fix import file_in

RULES = ("UP030", "UP032")
"""These have findings in 5 and in 151 files."""
WAYS = ("command", "print", "json", "rpc", "python", "mcp")
BRANCH = "fixed"
PROGRAM = """
import asyncio, sys
from subagents import Subagents

async def main():
    async with Subagents.open() as agents:
        print((await agents.fix(sys.argv[1], branch=sys.argv[2])).text)

asyncio.run(main())
"""


class Job:
    def __init__(self, place, rule):
        self.place, self.rule = place, rule
        self.command = f"ruff check --isolated --select {rule}"
        self.arguments = ["fix", self.command, "--branch", BRANCH]
        self.tool_call = {"action": "job", "args": self.arguments}

    def reply(self, request):
        """The model's side, for the parent and for the children."""
        if request.last.role == "tool":
            return "Done."
        if "subagent" in request.tools:
            return Reply(calls=[("subagent", self.tool_call)])
        fix = f"{self.command} --fix --unsafe-fixes {file_in(request)}"
        return Reply(calls=[("bash", {"command": fix})])

    def measure(self, *command, client=None):
        place = self.place
        return measure(command, timeout=1800, client=client, cwd=place.cwd, env=place.env)

    def run_as_user(self):
        for what in ("the command, cold", "the command, warm"):
            done = self.measure("sh", "-c", self.command)
            print_row(self.rule, "", what, done.cpu, done.wall)

    def run(self, way):
        """Run the whole job through that interface, on a new branch."""
        git(self.place, "update-ref", "-d", f"refs/heads/{BRANCH}")
        command, client = {
            "command": ([BIN / "subagents", *self.arguments], None),
            "print": ([BIN / "coordinator", "-p", "Fix it"], None),
            "json": ([BIN / "coordinator", "--mode", "json", "Fix it"], None),
            "rpc": ([BIN / "coordinator", "--mode", "rpc"], partial(rpc_client, "Fix it")),
            "python": ([BIN / "python", "-c", PROGRAM, self.command, BRANCH], None),
            "mcp": ([BIN / "subagents", "mcp"], partial(mcp_client, [self.tool_call])),
        }[way]
        done = self.measure(*command, client=client)
        if done.code or not self.changed_files():
            raise SystemExit(f"The job failed: {done.output[-1000:]} {done.errors[-1000:]}")
        return done

    def changed_files(self):
        return git(self.place, "diff", "--name-only", "HEAD", BRANCH).splitlines()

    def print_result(self, what, cpu, wall):
        print_row(self.rule, len(self.changed_files()), what, cpu, wall)


def print_row(rule, files, what, cpu, wall):
    print(f"{rule:<8}{files:>6}  {what:<28}{cpu:>8.2f}{wall:>8.2f}", flush=True)


def time_review(job):
    with on_terminal(job.place, "subagents", "review") as screen:
        shown = screen.until("landed on branch")
        job.print_result("review, to its first screen", screen.cpu_seconds, shown - screen.started)


def time_commands_after(job):
    item = job.changed_files()[0]
    reports = [("report", "--format", name) for name in ("text", "markdown", "html", "json")]
    time_review(job)
    for arguments in [*reports, ("diff", item), ("undo", item)]:
        done = job.measure(BIN / "subagents", *arguments)
        if done.code:
            raise SystemExit(f"subagents {arguments[0]} failed: {done.errors[-1000:]}")
        job.print_result(" ".join(arguments).replace(item, "ITEM"), done.cpu, done.wall)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("rules", nargs="*", metavar="RULE", default=RULES)
    parser.add_argument("--way", nargs="+", choices=WAYS, default=["command"])
    parser.add_argument("--real-copies", action="store_true")
    parser.add_argument("--cold", action="store_true", help="the user has never run the command")
    args = parser.parse_args()
    settings = {"defaultMaxCost": 0, "subagents": {"namespaces": not args.real_copies}}
    with tempfile.TemporaryDirectory() as root:
        place = Place(root)
        make_project(place.cwd)
        print(f"{'rule':<8}{'files':>6}  {'what':<28}{'cpu_s':>8}{'wall_s':>8}")
        for rule in args.rules:
            job = Job(place, rule)
            if not args.cold:
                job.run_as_user()
            with ModelServer(job.reply) as server:
                make_default(server, place.home, settings=settings)
                if rule == args.rules[0]:
                    job.run("command")
                for way in args.way:
                    done = job.run(way)
                    job.print_result(f"fix, through {way}", done.cpu, done.wall)
                time_commands_after(job)


if __name__ == "__main__":
    main()
