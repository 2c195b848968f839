"""`/undo` of merges: the files and the children's states change together."""

import signal

import pytest

from tests.subagents.worktrees.test_crashes import KILLED_MERGE
from tests.support.repositories import commit, contents, isolated, must, sh
from tests.support.scripts import Cast, act, calls, child, start


async def type_command(session, command):
    await session.host.expand(session, command)


@pytest.mark.parametrize("finished_by", ["the same session", "another session"])
async def test_a_merge_that_was_killed_half_way_is_undone_whole(place, finished_by):
    commit(place, {"a": "old\n", "b": "old\n", "moved": "text\n"})
    before = contents(place.cwd)
    async with place.session(Cast(a=[sh("echo new | tee a b; mv moved z")])) as session:
        await isolated(session, "a")
    path = session.transcript.path
    killed = place.run_code(KILLED_MERGE, place.root, path, "os.rename", "project/b")
    assert killed.returncode == -signal.SIGKILL
    assert [(place.cwd / name).read_text() for name in "ab"] == ["new\n", "old\n"]
    if finished_by == "another session":
        async with place.session(Cast()):
            assert (place.cwd / "b").read_text() == "new\n"

    async with place.session(Cast(), path) as session:
        merged = contents(place.cwd)
        assert sorted(merged) == ["a", "b", "z"] and child(session, "a").merge == "merged"
        await type_command(session, "/undo")
        assert contents(place.cwd) == before and child(session, "a").merge == "unmerged"
        await must(session, "merge", id="a")
        assert contents(place.cwd) == merged


async def test_a_merge_by_a_child_that_delegates_is_undone_and_can_be_made_again(place):
    commit(place, {"f": "old\n"})
    merge = calls(act("merge", id="inner"))
    cast = Cast(
        [calls(start("outer"))],
        outer=[calls(start("inner", isolation="worktree")), merge, "Merged.", merge],
        inner=[sh("echo new > f")],
    )
    async with place.session(cast, subagents={"maxDepth": 2}) as session:
        await session.prompt("Go")
        assert (place.cwd / "f").read_text() == "new\n"
        await type_command(session, "/undo")
        assert (place.cwd / "f").read_text() == "old\n"
        await must(session, "resume", id="outer")
    assert (place.cwd / "f").read_text() == "new\n"


async def test_an_item_whose_file_the_user_has_edited_stays_merged(place):
    commit(place, {"f": ""})
    batch = start("{item}", name="x", items=[*"abc"], isolation="worktree")
    steps = [calls(batch), calls(act("merge", id="x"))]
    cast = Cast(steps, **{name: [sh(f"echo {name} > {name}")] for name in "abc"})
    async with place.session(cast) as session:
        await session.prompt("Go")
        items = child(session, "x").members
        place.write("b", "b\nthe user's line\n")
        await type_command(session, "/undo")
        assert sorted(contents(place.cwd)) == ["b", "f"]
        assert [item.merge for item in items] == ["unmerged", "merged", "unmerged"]
        await type_command(session, "/redo")
        assert sorted(contents(place.cwd)) == ["a", "b", "c", "f"]
        assert [item.merge for item in items] == ["merged"] * 3
    assert (place.cwd / "b").read_text() == "b\nthe user's line\n"
