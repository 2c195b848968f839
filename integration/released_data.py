"""Runs the code of earlier releases, to check that what they save still opens.

check   each release saves a job, trust, a key and a supervisor's folder, which are then opened
save    makes the archives that tests/subagents/saved/ lacks
kill    kills the opening of each archive at every step, and compares what follows
"""

import argparse
import json
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from integration import released_cases
from tests.support.model_server import ModelServer, Reply
from tests.support.place import Place
from tests.support.reopened import KilledOpenings
from tests.support.repositories import commit
from tests.support.saved import SAVED, obey, pack

ROOT = Path(__file__).resolve().parents[1]
RELEASES = {"0.1": "54322d3", "0.2": "1058a86"}
KEY = "dummy-saved-key"
JOB = ["--out", "../out.jsonl", "--model", "local/model"]

SUBAGENTS = "import sys; from subagents.cli import main; sys.exit(main())"
AGREE = f"""
import anyio
from coordinator import UI, Host, Options

class Yes(UI):
    interactive = True
    async def confirm(self, title, message=""):
        return True

async def main():
    async with Host(Options(), Yes()) as host:
        host.save_key("local", "{KEY}")

anyio.run(main)
"""
IS_TRUSTED = """
import anyio
from coordinator import Host

async def main():
    async with Host() as host:
        print(host.trusted)

anyio.run(main)
"""
SUPERVISE = """
import anyio, pathlib
from coordinator.rpc import Supervisor, commands

async def main():
    async with Supervisor(pathlib.Path("../supervised")) as supervisor:
        if not supervisor.sessions:
            for name in ("kept", "put away"):
                session = await supervisor.spawn(pathlib.Path.cwd(), ["--demo", "--name", name])
                await session.client.run("Survey this project")
            await supervisor.archive(session.id)
        for session in supervisor.sessions.values():
            if session.status != "archived":
                await supervisor.reopen(session.id)
                stats = await session.client.request(commands.GetSessionStats())
                print(stats["totalMessages"], stats["tokens"]["total"])
            print(session.id, session.status, session.arguments)

anyio.run(main)
"""


class Model:
    """Each child writes its item's file. Until it is `mended`, it refuses to serve `c`."""

    mended = False

    def __call__(self, request):
        item = request.prompts[0].partition("Write ")[2][0]
        if item == "c" and not self.mended:
            return Reply(status=400, error="not today")
        if request.results:
            return f"Wrote {item}"
        return Reply(calls=[("write", {"path": f"{item}.txt", "content": item})])


def run(place, source, program, *arguments, input="", code=0):
    done = subprocess.run(
        [sys.executable, "-c", program, *arguments],
        cwd=place.cwd,
        env=place.env | {"PYTHONPATH": str(source)},
        input=input,
        capture_output=True,
        text=True,
    )
    if done.returncode != code:
        sys.exit(f"{source} exited with {done.returncode}:\n{done.stderr}")
    return done.stdout


def results(place):
    return [json.loads(line) for line in (place.root / "out.jsonl").read_text().splitlines()]


def compare(place, released, model, server):
    """What must hold, by name."""
    role = "---\ndescription: Writes\n---\nYou are the project's scribe.\n"
    commit(place, {".coordinator/agents/scribe.md": role})
    models = server.models_json(cost={"input": 1, "output": 2})
    del models["providers"]["local"]["apiKey"]
    place.write(place.home / "models.json", models)

    run(place, released, AGREE)
    start = ["run", "Write {item}", "--items", "-", "--agent", "scribe", "--isolation", "worktree"]
    run(place, released, SUBAGENTS, *start, *JOB, input="a\nb\nc\n", code=1)
    before, supervised = results(place), run(place, released, SUPERVISE)

    model.mended = True
    server.requests.clear()
    run(place, ROOT, SUBAGENTS, "run", "-c", "--merge", *JOB)
    after, asked = results(place), server.requests
    for line in before:
        line.pop("merged", None)  # the one field that a merge changes
    kept = [old.items() <= new.items() for old, new in zip(before, after, strict=True)]
    return {
        "finished results stay as they were": kept == [True, True, False],
        "only the failed item is paid for": len(asked) == 2,
        "old and new work merges": [p.name for p in sorted(place.cwd.glob("*.txt"))]
        == ["a.txt", "b.txt", "c.txt"],
        "the key is used": {r.headers["authorization"] for r in asked} == {f"Bearer {KEY}"},
        "the project is still trusted": run(place, ROOT, IS_TRUSTED) == "True\n",
        "the supervisor finds its sessions": run(place, ROOT, SUPERVISE) == supervised != "",
    }


@contextmanager
def source_of(release):
    archive = subprocess.check_output(["git", "-C", ROOT, "archive", RELEASES[release]])
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["tar", "-xC", folder], input=archive, check=True)
        yield folder


@contextmanager
def new_place():
    with tempfile.TemporaryDirectory() as root:
        yield Place(root)


def check(release):
    model = Model()
    with source_of(release) as source, new_place() as place, ModelServer(model) as server:
        found = compare(place, source, model, server)
    for claim, holds in found.items():
        print(f"{'ok' if holds else 'FAILED'}: {release}: {claim}")
    return all(found.values())


def save(release):
    (SAVED / release).mkdir(exist_ok=True)
    with source_of(release) as source:
        for case in released_cases.CASES[release]:
            archive = SAVED / release / f"{case.__name__.replace('_', '-')}.tar.gz"
            if archive.exists():
                continue
            with new_place() as place, ModelServer(released_cases.Model()) as server:
                case(released_cases.Release(source, place, server))
                pack(place, archive)
            print(f"Saved {archive.relative_to(ROOT)}")
    return True


def kill(release, names):
    passed = True
    for archive in sorted((SAVED / release).glob("*.tar.gz")):
        case = f"{release}/{archive.name.removesuffix('.tar.gz')}"
        if names and case not in names:
            continue
        with tempfile.TemporaryDirectory() as root, ModelServer(obey) as server:
            kills = KilledOpenings(Path(root), case, server)
            steps = range(1, kills.steps + 1)
            bad = [step for step in steps if kills.future_after_kill(step) != kills.expected]
        if bad:
            print(f"FAILED: {case} differs after a kill at the steps {bad} of {kills.steps}")
            passed = False
        else:
            print(f"ok: {case} is the same after a kill at each of {kills.steps} steps", flush=True)
    return passed


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("action", nargs="?", choices=["check", "save", "kill"], default="check")
    parser.add_argument("cases", nargs="*", help="for kill, such as 0.2/branch; by default all")
    args = parser.parse_args()
    actions = {"check": check, "save": save, "kill": partial(kill, names=args.cases)}
    passed = [actions[args.action](release) for release in RELEASES]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
