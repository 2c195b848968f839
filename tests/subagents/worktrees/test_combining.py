"""Children that start from each other's work, and the steps of a merge taken one by one."""

import pytest

from tests.subagents.worktrees.conftest import ONE_WAY
from tests.support.repositories import act, commit, contents, git, isolated, must, sh
from tests.support.scripts import Cast


@pytest.mark.parametrize(
    ("way", "order"),
    [("pool", "c"), ("namespace", "abc"), ("pool", "cba"), ("namespace", "bca")],
    indirect=["way"],
)
async def test_a_child_starts_from_the_work_that_it_comes_after(place, order):
    commit(place, {"f": "0\n"})
    cast = Cast(**{name: [sh(f"echo {name} >> f; touch {name}")] for name in "abc"})
    async with place.session(cast) as session:
        await isolated(session, "a")
        await isolated(session, "b", after=["a"])
        await isolated(session, "c", after=["a", "b"])
        said = [await must(session, "merge", id=name) for name in order]
        assert "Already merged" in await must(session, "merge", id="a")
    assert "already has the changes of a" in cast.requests["b"][0]
    assert order != "c" or "Merged c, with the work of a, b." in said[0]
    assert (place.cwd / "f").read_text() == "0\na\nb\nc\n"
    assert sorted(contents(place.cwd)) == ["a", "b", "c", "f"]


@ONE_WAY
async def test_work_that_conflicts_is_left_out_and_named(place):
    commit(place, {"f": "0\n"})
    cast = Cast(a=[sh("echo a > f")], b=[sh("echo b > f")], c=[sh("cat f")])
    async with place.session(cast) as session:
        await isolated(session, "a")
        await isolated(session, "b")
        assert "without the changes of b" in await isolated(session, "c", after=["a", "b"])
        await must(session, "merge", id="c")
    assert cast.requests["c"][-1].endswith("\na\n") and (place.cwd / "f").read_text() == "a\n"


async def test_the_later_child_can_resolve_a_conflict_of_the_earlier(place):
    commit(place, {"f": "0\n"})
    resolve = sh("grep -q ======= f && echo both > f")
    cast = Cast(a=[sh("echo a > f")], b=[sh("touch b"), "done", resolve])
    async with place.session(cast) as session:
        await isolated(session, "a")
        await isolated(session, "b", after=["a"])
        commit(place, {"f": "user\n"})
        assert (await act(session, "merge", id="b"))[1]
        await must(session, "resume", id="b")
        await must(session, "merge", id="b")
        assert "Already merged" in await must(session, "merge", id="a")
    assert (place.cwd / "f").read_text() == "both\n" and (place.cwd / "b").exists()


async def test_a_reviewer_sees_the_work_without_asking_for_isolation(place):
    commit(place, {"f": "old\n"})
    cast = Cast(a=[sh("echo new > f")], r=[sh("git diff")])
    async with place.session(cast) as session:
        await isolated(session, "a")
        await must(session, "start", task="r", readonly=True, after=["a"])
    assert "-old\n+new" in cast.requests["r"][-1] and (place.cwd / "f").read_text() == "old\n"


async def test_a_child_can_start_from_head(place):
    commit(place, {"f": "committed\n", ".gitignore": "ignored\n", "ignored": "ignored\n"})
    place.write("f", "edited\n")
    place.write("untracked", "untracked\n")
    cast = Cast(a=[sh("cat *; git status -s; touch new")])
    async with place.session(cast) as session:
        git(place, "config", "user.name", "Test")
        git(place, "config", "user.email", "test@localhost")
        await isolated(session, "a", branch="work")
        await must(session, "merge", id="a")
    assert cast.requests["a"][-1].endswith("\ncommitted\nignored\n")
    assert (place.cwd / "f").read_text() == "edited\n"
    assert git(place, "diff", "--name-only", "HEAD", "work") == "new\n"


@ONE_WAY
async def test_a_batch_merges_as_its_members_would_one_by_one(place):
    lines = "".join(f"{number}\n" for number in range(20))
    commit(place, {"f": lines, "dir/x": "x\n", "file": "file\n", "gone": "gone\n"})
    work = {
        "a": "touch a",
        "b": "mv f moved; rm gone",
        "c": "rm file; mkdir file; touch file/in; echo c > new",
        "d": "mkdir new; touch new/d",
        "e": "echo e >> f",
        "g": "rm -r dir; ln -s a dir",
        "h": "touch dir/h",
    }
    async with place.session(Cast(**{name: [sh(each)] for name, each in work.items()})) as session:
        await must(session, "start", task="{item}", name="x", items=[*work], isolation="worktree")
        text, _ = await act(session, "merge", id="x")
    assert "Merged 5 of 7" in text and "(d) was merged: conflicts" in text and "(h) was" in text
    assert sorted(contents(place.cwd)) == ["a", "dir", "file/in", "moved", "new"]
    assert (place.cwd / "moved").read_text() == f"{lines}e\n"
