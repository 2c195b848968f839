import os
import subprocess

import pytest

from tests.subagents.worktrees.conftest import ONE_WAY
from tests.support.place import RecordingUI
from tests.support.repositories import commit, isolated, must, sh
from tests.support.scripts import Cast, Hold


def prune(place, *arguments):
    done = place.run("subagents", "prune", *arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout


async def test_it_removes_what_is_merged_or_old_and_never_unmerged_work(place):
    commit(place, {"f": ""})
    cast, paths = Cast(a=[sh("touch a")], b=[sh("touch b")]), {}
    for name in ("a", "b", "recent"):
        async with place.session(cast) as session:
            await isolated(session, name)
            paths[name] = session.transcript.path
            if name == "a":
                await must(session, "merge", id="a")
    (undo,) = place.home.glob("worktrees/*/undo/*")
    for path in (paths["a"], paths["b"], undo):
        os.utime(path, (0, 0))

    planned = prune(place, "--older-than", 30, "--dry-run")
    assert planned.startswith("Would remove 1 cached copy, 1 worktree, 1 session, 1 undo patch.\n")
    assert "\nKept 1 unmerged" in planned
    assert prune(place).startswith("Removed 1 cached copy, 1 worktree.")
    assert prune(place, "--older-than", 30).startswith("Removed 1 session, 1 undo patch.")
    assert [name for name, path in paths.items() if path.exists()] == ["b", "recent"]

    async with place.session(cast, paths["b"]) as session:
        await must(session, "merge", id="b")
    assert prune(place).startswith("Removed 1 worktree.\n")
    assert [path.name for path in place.home.glob("worktrees/*/*")] == ["undo"]
    assert (place.cwd / "b").exists()


@pytest.mark.parametrize("own", [[], ["todo.md", "log.jsonl", "scratch/idea.txt", "a/b.txt"]])
@ONE_WAY
async def test_a_sessions_folder_loses_only_what_was_made_for_it(place, own):
    files = {place.write(f"notes/{name}", "mine") for name in own}
    cast = Cast([sh("seq 99999")], a=[sh("seq 99999"), "long " * 20_000])
    async with place.session(cast, place.cwd / "notes.jsonl") as session:
        await session.prompt("go")
        await must(session, "start", task="a")
        await must(session, "start", task="b {item}", items=["1", "2"])
    assert prune(place, "--older-than", 0, "--session-dir", ".").startswith("Removed 1 session")
    assert {path for path in place.cwd.rglob("*") if path.is_file()} == files
    assert (place.cwd / "notes").exists() == bool(own)


async def test_it_spares_a_running_child_and_the_work_of_an_interrupted_one(place):
    commit(place, {"f": ""})
    hold = Hold()
    async with place.session(Cast(a=[sh("touch late"), hold])) as session:
        await isolated(session, "a", wait=False)
        await hold.reached.wait()
        assert prune(place, "--older-than", 0).startswith("Nothing to remove.\n")
    assert "Kept 1 unmerged" in prune(place, "--older-than", 0)
    assert session.transcript.path.exists()


async def test_work_outlives_a_session_that_is_not_saved(place):
    commit(place, {"f": "old\n"})
    ui = RecordingUI()
    async with place.session(Cast(a=[sh("echo new > f")]), ui=ui, save_sessions=False) as session:
        await isolated(session, "a")
    assert "1 subagent is not merged" in ui.notices[-1]
    command = prune(place).partition("by hand: ")[2].splitlines()[0]
    subprocess.run(command, shell=True, check=True, env=place.env)
    assert (place.cwd / "f").read_text() == "new\n"
