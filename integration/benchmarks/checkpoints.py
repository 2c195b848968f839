"""The CPU that checkpoints cost, in this process and in the programs that it runs.

    python -m integration.benchmarks.checkpoints [--files 5000 40000] [--data 10000] [--no-watcher]

A command costs two snapshots, one before it and one after it. The figures for a command are for
both together. They leave out the command itself.
"""

import argparse
import os
import tempfile
import time
from unittest.mock import patch

import anyio

from coordinator import watcher
from coordinator.undo.scanner import Scanner
from tests.support.place import Place
from tests.support.repositories import commit, git, must, sh

COMMANDS = 10


def cpu():
    """Programs are counted once their host has closed."""
    return time.process_time() + sum(os.times()[2:4])


def show(what, seconds):
    print(f"  {what:<48}{seconds * 1000:>8.1f} ms", flush=True)


async def host_with_one_command(place):
    before = cpu()
    async with place.session(lambda _: "") as session, session.checkpoint():
        pass
    return cpu() - before


async def each_command(session, command):
    """The CPU for each call of `command`. Small snapshots start no program."""
    total = 0
    for number in range(COMMANDS):
        before = time.process_time()
        async with session.checkpoint():
            total += time.process_time() - before
            command(number)
            before = time.process_time()
        total += time.process_time() - before
    return total / COMMANDS


async def later_commands(place, has_data):
    def edit(number):
        for name in ("0", "1", "2"):
            place.write(f"src/0/{name}.py", f"{name} {number}")

    def stage(number):
        place.write("src/0/0.py", str(number))
        git(place, "add", "src/0/0.py")

    commands = {"changes nothing": lambda _: None, "edits 3 files": edit, "stages a file": stage}
    if has_data:
        commands["adds a file of ignored data"] = lambda n: place.write(f"data/0/new{n}", "row")
    async with place.session(lambda _: "") as session:
        await each_command(session, lambda _: None)  # unmeasured, since the first looks at all
        for name, command in commands.items():
            show(f"a later command that {name}", await each_command(session, command))


async def siblings(place, count):
    def script(request):
        return "done" if request.messages[-1]["role"] == "toolResult" else sh("mktemp -p .")

    with patch.object(Scanner, "scan", autospec=True, side_effect=Scanner.scan) as scan:
        async with place.host() as host:
            session = await host.open_session(model=host.models.add_scripted(script))
            await must(session, "start", task="Make {item}", items=list(map(str, range(count))))
    return scan.call_count


async def measure(files, args):
    print(f"{files:,} files, and {args.data:,} of ignored data")
    with tempfile.TemporaryDirectory() as folder:
        place = Place(folder)
        sources = {f"src/{n // 20}/{n}.py": os.urandom(1000).hex() for n in range(files)}
        git(place, "init", "-q")
        git(place, "config", "gc.auto", "0")  # or a large commit starts packing in the background
        commit(place, sources | {".gitignore": "build/\ndata/\n*.pyc\n"})
        if not args.loose:
            git(place, "gc", "-q")
        for number in range(args.data):
            place.write(f"data/{number // 100}/{number}", "row")
        async with place.session(lambda _: ""):
            pass  # unmeasured, since it imports the host
        show("the project's first command, with the host", await host_with_one_command(place))
        show("the first after a restart, with the host", await host_with_one_command(place))
        await later_commands(place, has_data=args.data > 0)
        if args.siblings:
            count = await siblings(place, args.siblings)
            print(f"  {args.siblings:,} siblings that each run a command: {count} snapshots")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--files", type=int, nargs="+", default=[5000, 40_000])
    parser.add_argument("--data", type=int, default=0, help="files in an ignored folder")
    parser.add_argument("--loose", action="store_true", help="do not pack git's objects")
    parser.add_argument("--siblings", type=int, default=0, help="children that run at once")
    parser.add_argument("--no-watcher", action="store_true", help="as on macOS or NFS")
    args = parser.parse_args()
    if args.no_watcher:
        watcher.LOCAL_FILE_SYSTEMS = frozenset()
    for files in args.files:
        anyio.run(measure, files, args)


if __name__ == "__main__":
    main()
