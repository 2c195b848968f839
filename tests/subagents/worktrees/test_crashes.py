"""A real coordinator is killed at a chosen step of a merge."""

import json
import signal
import subprocess

import pytest

from tests.subagents.worktrees.conftest import ONE_WAY, WAYS
from tests.support.place import RecordingUI
from tests.support.repositories import act, clones, commit, contents, isolated, must, sh
from tests.support.scripts import Cast

KILLED_MERGE = """
import os, signal, sys
import anyio
from tests.support.place import Place

root, session, event, ending = sys.argv[1:]

def kill_before(name, arguments):
    if name == event and any(str(argument).endswith(ending) for argument in arguments):
        os.kill(os.getpid(), signal.SIGKILL)

async def main():
    async with Place(root).session(None, session) as opened:
        sys.addaudithook(kill_before)
        await opened.call_tool("subagent", {"action": "merge", "id": "a"})

anyio.run(main)
"""
KILLED_CHILD = """
import json, os, signal, sys
import anyio
from tests.support.place import Place
from tests.support.repositories import isolated, sh
from tests.support.scripts import Cast

async def main():
    steps = [sh("echo new | tee f out; rm gone"), lambda _: os.kill(os.getpid(), signal.SIGKILL)]
    async with Place(sys.argv[1]).session(Cast(a=steps), subagents=json.loads(sys.argv[2])) as s:
        await isolated(s, "a")

anyio.run(main)
"""


async def killed_while_merging(place, event, ending):
    commit(place, {"a": "old\n", "b": "old\n", "moved": "one\ntwo\n"})
    async with place.session(Cast(a=[sh("echo new | tee a b; mv moved z")])) as session:
        await isolated(session, "a")
    path = session.transcript.path
    done = place.run_code(KILLED_MERGE, place.root, path, event, ending)
    assert done.returncode == -signal.SIGKILL
    return path


@pytest.mark.parametrize(
    ("event", "ending"),
    [
        ("os.rename", "journal.json"),
        ("os.rename", "project/moved"),
        ("os.rename", "project/b"),
        ("shutil.rmtree", ".coordinator-stage"),
        ("os.remove", "journal.json"),
    ],
)
@ONE_WAY
async def test_the_next_merge_completes_it(place, event, ending):
    path = await killed_while_merging(place, event, ending)
    async with place.session(Cast(), path) as session:
        await must(session, "merge", id="a")
    texts = {name: text for name, (text, _) in contents(place.cwd).items()}
    assert texts == {"a": b"new\n", "b": b"new\n", "z": b"one\ntwo\n"}
    assert not clones(place)
    newest = max(place.home.glob("worktrees/*/undo/*.patch"))
    subprocess.run(["git", "apply", newest], cwd=place.cwd, check=True)
    assert sorted(contents(place.cwd)) == ["a", "b", "moved"]


@ONE_WAY
async def test_an_edit_made_after_the_crash_is_kept(place):
    path = await killed_while_merging(place, "os.rename", "project/b")
    place.write("b", "user\n")
    async with place.session(Cast(), path) as session:
        text, failed = await act(session, "merge", id="a")
    assert failed and "conflicts in b." in text
    assert (place.cwd / "b").read_text() == "user\n"


@ONE_WAY
async def test_the_next_opening_finishes_it_and_says_so(place):
    await killed_while_merging(place, "os.rename", "project/b")
    assert (place.cwd / "b").read_text() == "old\n"
    ui = RecordingUI()
    async with place.session(Cast(), ui=ui):
        texts = {name: text for name, (text, _) in contents(place.cwd).items()}
    assert texts == {"a": b"new\n", "b": b"new\n", "z": b"one\ntwo\n"}
    assert ui.notices == ["Finished a merge of 4 files that was cut off"]


async def test_the_work_of_a_child_that_was_running_is_not_lost(place, way):
    commit(place, {"f": "old\n", "gone": "", ".gitignore": "out\n.env\n", ".env": ""})
    done = place.run_code(KILLED_CHILD, place.root, json.dumps(WAYS[way]))
    assert done.returncode == -signal.SIGKILL
    assert "Kept 1 unmerged" in place.run("subagents", "prune").stdout
    assert not clones(place)
    (path,) = place.home.glob("sessions/*/*.jsonl")
    cast = Cast(a=[sh("cat f out; ls")])
    async with place.session(cast, path) as session:
        report = await must(session, "wait", id="a")
        await must(session, "merge", id="a")
    assert cast.requests["a"][-1].endswith("new\nnew\nf\nout\n") and ".env" not in report
    assert sorted(contents(place.cwd)) == [".env", ".gitignore", "f"]
    assert (place.cwd / "f").read_text() == "new\n"
