"""What a check sees in a private copy, and what becomes of the files that it writes."""

import socket

import anyio
import pytest

from coordinator.modes.print import run_prompts
from coordinator.modes.prompts import UserPrompt
from subagents.run.team import TEAM
from tests.support.repositories import act, commit, must, sh
from tests.support.scripts import Cast, Hold, calls, child, start

NO_RETRY = {"checkRetries": 0}
REAL_COPIES = NO_RETRY | {"namespaces": False}


async def test_git_shows_new_files_to_a_check_and_to_a_later_reviewer(place):
    commit(place, {"old": "fine\n", "sub/f": ""})
    place.write("notes", "BAD, but the user's own\n")
    cast = Cast(a=[sh("echo BAD >'new *'")], b=[sh("mv old new")], reviewer=[sh("git diff")])
    check = "! git grep BAD && git ls-files | xargs cat"
    async with place.session(cast, subagents=NO_RETRY) as session:
        for name, verdict in (("a", "failed"), ("b", "passed")):
            fields = {"task": name, "name": name, "check": check, "isolation": "worktree"}
            assert f'check="{verdict}"' in await must(session, "start", **fields)
        await must(session, "start", task="reviewer", after=["b"], readonly=True)
    assert "rename to new" in cast.requests["reviewer"][-1]


async def test_git_shows_a_file_that_was_deleted_at_one_check_and_is_back_at_the_next(place):
    commit(place, {"f": "BAD\n"})
    cast = Cast(a=[sh("rm f"), "Done", sh("echo BAD >f")])
    async with place.session(cast, subagents={"checkRetries": 1}) as session:
        check = "test -e f && ! git grep BAD"
        assert "f:BAD" in await must(session, "start", task="a", check=check, isolation="worktree")


@pytest.mark.parametrize("settings", [NO_RETRY, REAL_COPIES])
async def test_a_checks_edits_join_the_work_and_its_outputs_do_not(place, temp, settings):
    commit(place, {"f": "old\n"})
    formats = "if grep -q ugly f new; then sed -i s/ugly/neat/ f new; exit 1; fi"
    check = f"date +%N >junit.xml; mkdir -p out; touch out/report; {formats}"
    cast = Cast(a=[sh("echo ugly | tee f new; echo earlier >junit.xml")], b=[sh("echo b >f")])
    async with place.session(cast, subagents=settings) as session:
        text = await must(session, "start", task="a", name="a", check=check, isolation="worktree")
        assert 'check="passed"' in text and 'files_changed="f, new"' in text
        assert "wrote it: junit.xml" in text and "out/report" in text
        assert (await must(session, "diff", id="a")).count("+neat") == 2
        text = await must(session, "start", task="b", check="echo >>f", isolation="worktree")
        assert "failed: each run of it changes f" in text
    assert not list(temp.iterdir())


@pytest.mark.parametrize("home", ["plain", "it's odd"])
async def test_a_real_copy_is_checked_and_never_the_users_files(place, home):
    place.env["COORDINATOR_HOME"] = str(place.root / home)
    commit(place, {"f": "old\n", ".gitignore": "build/\n"})
    place.write("build/debug/meson-private/coredata.dat", f"\0{place.cwd}")
    check = f"grep new {{item}} && cd {place.cwd}; grep new f && test ! -e build/debug"
    async with place.session(Cast(a=[sh("echo new >f")]), subagents=REAL_COPIES) as session:
        text = await must(session, "start", task="a", items=[str(place.cwd / "f")], check=check)
    assert "1 item: 1 done" in text


async def test_a_check_that_finds_its_port_taken_runs_again_alone(place):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    # The first to bind keeps the port until another has failed to.
    code = f"""import os, socket
try: server = socket.create_server(("127.0.0.1", {port}))
except OSError: open("met", "w"); raise
while not os.path.exists("met"): os.sched_yield()
"""
    place.write("bind.py", code)
    async with place.session(Cast(), subagents=NO_RETRY | {"maxChecks": 3}) as session:
        text = await must(session, "start", task="a", items=[*"123"], check="python -S bind.py")
    assert "3 items: 3 done" in text


@pytest.mark.parametrize(("fix", "status"), [("true", "failed"), ("touch f", "done")])
async def test_print_mode_fails_while_a_childs_check_still_does(place, fix, status):
    cast = Cast([calls(start("a", check="test -e f")), sh(fix), "All green"])
    async with place.session(cast, subagents=NO_RETRY) as session:
        outcome = await run_prompts(session.host, session, [UserPrompt("Go")])
    assert (outcome.status, outcome.text) == (status, "All green")
    assert ("`test -e f` failed" in outcome.error) == (status == "failed")


async def test_a_batch_stops_after_eight_alike_failures_and_a_retry_goes_on(place):
    cast = Cast(a=[calls(("give_up", {"reason": "no network"}))] * 16)
    async with place.session(cast, subagents={"maxActive": 1}) as session:
        text = await must(session, "start", task="a", name="x", items=[*"0123456789"])
        assert "8 failed, 2 stopped" in text and "same way. It gave up: no network" in text
        assert "8 failed, 2 done" in await must(session, "resume", id="x")

        cast.steps["a"] = [calls(("give_up", {"reason": "no"}))] * 10
        cast.steps["a"][3] = ""
        assert "10 failed" in await must(session, "start", task="a", items=[*"0123456789"])


@pytest.mark.parametrize(
    ("last_word", "counts"),
    [("It works", "3 done"), (calls(("give_up", {"reason": "no"})), "9 failed, 2 stopped")],
)
async def test_a_batch_waits_for_the_items_at_work_before_it_stops_early(place, last_word, counts):
    slow = Hold(last_word)
    cast = Cast(slow=[slow], quits=[calls(("give_up", {"reason": "no"}))] * 8)
    items = ["slow", *(f"quits {number}" for number in range(10))]
    async with place.session(cast, subagents={"maxActive": 2}) as session:
        await must(session, "start", task="{item}", name="x", items=items, wait=False)
        (batch,) = session.state[TEAM].roster.started
        await session.state[TEAM].scheduler.until_settled(batch.members[1:9])
        await anyio.wait_all_tasks_blocked()
        assert len(cast.requests["quits"]) == 8
        slow.release()
        assert counts in await must(session, "wait", id="x")


async def test_a_merge_check_sees_new_files_and_must_edit_none(place):
    commit(place, {"f": "old\n"})
    async with place.session(Cast(a=[sh("echo ugly >new")])) as session:
        await must(session, "start", task="a", name="a", isolation="worktree")
        text, _ = await act(session, "merge", id="a", merge_check="sed -i s/ugly/neat/ new")
        assert "turn off any automatic fixes" in text
        assert "but changes new" in text and not (place.cwd / "new").exists()
        assert child(session, "a").merge == "unmerged"
        text, refused = await act(session, "merge", id="a", merge_check="cat {file}")
        assert refused and "{file} means nothing" in text
        check = r"git grep ugly {failed} | awk '\{print}' >junit.xml"
        await must(session, "merge", id="a", merge_check=check)
    assert (place.cwd / "new").exists() and not (place.cwd / "junit.xml").exists()
