"""Checks that Pi and this project read each other's sessions alike.

It makes a session with children, a compaction, a branch and a fork, then has Pi's own library open
those files and any others named on the command line, and compares context and totals. It needs
Node and an installed `@earendil-works/pi-coding-agent`.
"""

import argparse
import json
import math
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import anyio

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from coordinator import Reply, Transcript, text_of
from coordinator.transcript.context import build_context
from tests.support.place import Place
from tests.support.scripts import Cast, act, calls, start

ASK_PI = """
const [folder, path] = process.argv.slice(1);
const { SessionManager, AgentSession } = await import(folder + "/dist/index.js");
const sessionManager = SessionManager.open(path);
const stats = AgentSession.prototype.getSessionStats.call({ sessionManager, getContextUsage() {} });
console.log(JSON.stringify({ stats, messages: sessionManager.buildSessionContext().messages }));
"""


async def make_sessions(place):
    parent = [calls(start("a"), start("b", wait=False, fork=True)), "Both ran."]
    cast = Cast([*parent, calls(act("resume", id="a"))], a=[Reply("Look.", [("ls", {})], "Hmm.")])
    async with place.session(cast, max_cost=5) as session:
        session.set_name("for Pi")
        await session.prompt("go " * 500)
        await session.prompt("again")
        await session.compact()
        point = session.transcript.leaf
        await session.prompt("a dead end")
        await session.branch(point, summarize=True)
        await session.prompt("onward")
        await (await session.host.fork_session(session, point)).prompt("in the fork")


def outline(messages):
    shown = (message for message in messages if message["role"] != "system")
    return [(m["role"], m.get("summary") or text_of(m.get("content", ""))) for m in shown]


def agrees(pi, path, scratch):
    copy = shutil.copy(path, scratch / "copy.jsonl")  # Pi may rewrite what it opens
    command = ["node", "--input-type=module", "-e", ASK_PI, str(pi), str(copy)]
    theirs = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    ours, stats = Transcript.load(path), theirs["stats"]
    kinds = ("input", "output", "cacheRead", "cacheWrite")
    return (
        outline(theirs["messages"]) == outline(message for _, message in build_context(ours.branch))
        and all(stats["tokens"][kind] == ours.usage[kind] for kind in kinds)
        and math.isclose(stats["cost"], ours.usage["cost"]["total"])
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pi", type=Path, help="the folder of Pi's package")
    parser.add_argument("sessions", type=Path, nargs="*", help="more files to compare")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as root:
        place = Place(root)
        anyio.run(make_sessions, place)
        paths = [*sorted(place.home.rglob("*.jsonl")), *args.sessions]
        differing = [path for path in paths if not agrees(args.pi.resolve(), path, place.root)]
    print(*(f"differs: {path.name}" for path in differing), sep="\n", end="\n" * bool(differing))
    print(f"{len(paths) - len(differing)} of {len(paths)} files agree")
    return int(bool(differing))


if __name__ == "__main__":
    sys.exit(main())
