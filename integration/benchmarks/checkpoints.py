"""The CPU that checkpoints cost, in this process and in the programs that it runs.

    python -m integration.benchmarks.checkpoints [--files 10000] [--siblings 1000]

A command costs two snapshots, one before it and one after it.
"""

import argparse
import os
import tempfile
import time
from unittest.mock import patch

import anyio

from coordinator.undo.scanner import Scanner
from tests.support.place import Place
from tests.support.repositories import commit, must, sh


def cpu():
    """Programs are counted once their host has closed."""
    return time.process_time() + sum(os.times()[2:4])


async def snapshots(place, pairs):
    """The CPU of a host that makes so many checkpoints, with one file changed in each."""
    before = cpu()
    async with place.session(lambda _: "") as session:
        for number in range(pairs):
            async with session.checkpoint():
                place.write("changed", f"{number} {time.time()}")
    return cpu() - before


async def siblings(place, count):
    def script(request):
        return "done" if request.messages[-1]["role"] == "toolResult" else sh("mktemp -p .")

    with patch.object(Scanner, "scan", autospec=True, side_effect=Scanner.scan) as scan:
        async with place.host() as host:
            session = await host.open_session(model=host.models.add_scripted(script))
            await must(session, "start", task="Make {item}", items=list(map(str, range(count))))
    return scan.call_count


async def main(files, count):
    with tempfile.TemporaryDirectory() as folder:
        place = Place(folder)
        sources = {f"src/{n // 20}/{n}.py": os.urandom(1000).hex() for n in range(files)}
        commit(place, sources | {".gitignore": "build/\n*.pyc\n"})
        await snapshots(place, 0)
        print(f"the first checkpoint of {files:,} files: {await snapshots(place, 1):.2f} s")
        one = await snapshots(place, 1)
        print(f"the first after a restart, with the host: {one:.2f} s")
        print(f"each later snapshot: {(await snapshots(place, 11) - one) / 20:.3f} s")
        if count:
            print(
                f"{count:,} siblings that run a command: {await siblings(place, count)} snapshots"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=10_000)
    parser.add_argument("--siblings", type=int, default=1000)
    arguments = parser.parse_args()
    anyio.run(main, arguments.files, arguments.siblings)
