"""A real coordinator is killed at a chosen step of a merge."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest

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


async def killed_while_merging(place, event, ending):
    commit(place, {"a": "old\n", "b": "old\n", "moved": "one\ntwo\n"})
    async with place.session(Cast(a=[sh("echo new | tee a b; mv moved z")])) as session:
        await isolated(session, "a")
    path = session.transcript.path
    command = [sys.executable, "-c", KILLED_MERGE, place.root, path, event, ending]
    done = subprocess.run(command, cwd=Path(__file__).parents[3], timeout=60)
    assert done.returncode == -signal.SIGKILL
    return path


@pytest.mark.parametrize(
    ("event", "ending"),
    [
        ("os.rename", "merging.json"),
        ("os.remove", "project/moved"),
        ("os.rename", "project/b"),
        ("os.rename", "record.json"),
        ("shutil.rmtree", "/files"),
    ],
)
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


async def test_an_edit_made_after_the_crash_is_kept(place):
    path = await killed_while_merging(place, "os.rename", "project/b")
    place.write("b", "user\n")
    async with place.session(Cast(), path) as session:
        text, failed = await act(session, "merge", id="a")
    assert failed and "conflicts in b." in text
    assert (place.cwd / "b").read_text() == "user\n"
