"""Copies cost little, and nothing of one child is left for the next."""

import random
import shutil

import anyio
import pytest

from coordinator import Price
from subagents.copies import files
from tests.subagents.worktrees.test_environment import ONLY_THE_POOL
from tests.subagents.worktrees.test_merging import random_files
from tests.support.repositories import clones, commit, contents, isolated, must, sh
from tests.support.scripts import Cast, Hold, calls

LIST = (
    "find . -path ./.git -prune -o -type d -print -o -type l -print -exec readlink {} ';' "
    "-o -exec cksum {} ';' -perm -100 -print | sort"
)


@pytest.mark.parametrize("setup", [None, "mkdir -p made; echo once >> made/x"])
async def test_whatever_children_and_the_user_do_the_next_child_sees_the_users_files(place, setup):
    commit(place, {".gitignore": "b\nmade\n", "keep/f": "f\n"})
    chance, cast = random.Random(3), Cast()
    litter = ["git init -q keep", "mkfifo pipe", "chmod 500 keep", "mkdir -p x/y", "rm -rf made"]
    async with place.session(cast, subagents={"setup": setup}) as session:
        for number in range(8):
            if number % 2 == 0:
                script = "; ".join(["rm -rf a b c", *random_files(chance, ".")])
                await anyio.run_process(script, cwd=place.cwd)
            mess = "; ".join(["rm -rf a b c" if number % 3 else ":", *random_files(chance, ".")])
            mess = f"{chance.choice(litter)}; {mess.replace('ln -s', 'ln -sn')}"
            cast.steps[f"c{number}"] = [sh(LIST), sh(mess)]
            await isolated(session, f"c{number}")
            expected = await anyio.run_process(
                f"{setup or ':'}; {LIST}; rm -rf made", cwd=place.cwd, env=place.env
            )
            assert cast.requests[f"c{number}"][1].endswith(f"\n{expected.stdout.decode()}")


async def test_a_rewrite_with_the_same_size_and_time_is_noticed(place):
    commit(place, {"f": "old\n"})
    cast = Cast(a=[sh("cp -p f $TMPDIR; echo new > f; touch -r $TMPDIR/f f")], b=[sh("cat f")])
    async with place.session(cast) as session:
        await isolated(session, "a")
        await isolated(session, "b")
        await must(session, "merge", id="a")
    assert cast.requests["b"][-1].endswith("old\n") and (place.cwd / "f").read_text() == "new\n"


@ONLY_THE_POOL
async def test_a_batch_uses_at_most_max_active_copies_and_rewrites_only_changes(place):
    commit(place, {"same": "", "f": ""})
    log = place.write(place.root / "shared/log", "")
    items = [f"i{number}" for number in range(8)]
    work = "touch {0}; echo $PWD $(ls -il same) $(date -r same +%s.%N) >> {1}"
    cast = Cast(**{item: [sh(work.format(item, log))] for item in items})
    settings = {"maxActive": 2, "writable": [str(log.parent)]}
    async with place.session(cast, subagents=settings) as session:
        await must(session, "start", task="{item}", name="b", items=items, isolation="worktree")
        assert len(set(log.read_text().splitlines())) == len(clones(place)) <= 2
        await must(session, "merge", id="b")
    assert sorted(contents(place.cwd)) == ["f", *items, "same"] and not clones(place)


@ONLY_THE_POOL
async def test_setup_is_not_repeated_while_its_result_is_untouched(place):
    commit(place, {"f": "", ".gitignore": "made\n"})
    log = place.write(place.root / "shared/log", "")
    settings = {"setup": f"echo whole | tee made >> {log}", "writable": [str(log.parent)]}
    cast = Cast(a=[sh("echo a > f")], b=[sh("echo broken > made")], c=[sh("cat f made")])
    async with place.session(cast, subagents=settings) as session:
        for name in "abc":
            await isolated(session, name)
    assert log.read_text() == "whole\nwhole\n" and cast.requests["c"][-1].endswith("c\n\nwhole\n")


async def test_a_resumed_child_gets_its_files_back_wherever_they_are(place):
    commit(place, {"f": "old\n"})
    hold = Hold()
    cast = Cast(a=[sh("echo a >> f"), "done", sh("echo again >> f; pwd")], b=[sh("rm f"), hold])
    async with place.session(cast) as session:
        await isolated(session, "a")
        await isolated(session, "b", wait=False)
        await hold.reached.wait()
        await must(session, "resume", id="a")
        await must(session, "merge", id="a")
    root = cast.requests["a"][-1].split()[-1]
    assert root == str(place.cwd) or f"is now in {root}." in cast.requests["a"][-1]
    assert (place.cwd / "f").read_text() == "old\na\nagain\n"


async def test_a_job_whose_cap_is_used_up_makes_no_copy(place):
    commit(place, {"f": ""})
    async with place.session(Cast(), subagents={"setup": "false"}) as session:
        fields = {"items": list("abc"), "isolation": "worktree", "max_cost": 1e-6}
        text = await must(session, "start", task="{item}", **fields)
        assert "limited" in text and "setup" not in text
        assert not list(place.home.glob("worktrees/*/store/index"))


async def test_a_child_with_little_to_spend_gets_its_copy_when_it_needs_it(place):
    commit(place, {"f": "old\n"})
    cast, cheap = Cast(a=[sh("echo new > f")]), {"price": Price.flat(0.001, 0.001)}
    async with place.session(cast, model=cheap) as session:
        await isolated(session, "a", max_cost=0.005)
        assert (place.cwd / "f").read_text() == "old\n"
        await must(session, "merge", id="a")
    assert (place.cwd / "f").read_text() == "new\n"


@ONLY_THE_POOL
async def test_cloned_files_that_differ_from_the_snapshot_are_mended(place, monkeypatch):
    def clone(source, target):
        shutil.copyfile(source, target)
        if source.endswith("moved"):
            place.write(target, "edited since\n")
        cloned.append(source)
        return True

    cloned = []
    monkeypatch.setattr(files, "clone", clone)
    commit(place, {"moved": "saved\n", "sub/same": "same\n"})
    cast = Cast(a=[sh("cat moved sub/same")])
    async with place.session(cast) as session:
        assert "diffstat" not in await isolated(session, "a")
    assert cast.requests["a"][-1].endswith("\nsaved\nsame\n") and len(cloned) == 2


async def test_a_child_may_edit_a_file_that_the_one_before_it_edited(place):
    commit(place, {"f": "old\n"})
    edit = calls(("edit", {"path": "f", "edits": [{"oldText": "old", "newText": "new"}]}))
    async with place.session(Cast(a=[edit], b=[edit])) as session:
        for name in "ab":
            assert "1 file changed" in await isolated(session, name)
