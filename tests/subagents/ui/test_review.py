"""Isolated work in the app: seen, merged, taken back and discarded."""

from coordinator.export.page import export_html
from tests.support.repositories import commit, sh
from tests.support.scripts import Cast, act, calls, child, conversation_text, start
from tests.support.terminal_app import open_app


async def test_a_childs_work_is_merged_undone_and_discarded_each_after_a_question(place):
    commit(place, {"a.txt": "old\n"})
    first = calls(start("a", isolation="worktree", check="grep new a.txt"))
    async with open_app(place, Cast([first], a=[sh("echo new > a.txt")])) as user:
        user.send("go")
        await user.see("parent finished", "1 unmerged")
        user.type("", "ctrl+n")
        await user.see("check ✓ · unmerged", "a merge", "x discard", without=["u undo"])
        user.type("xnay")
        await user.see("check ✓ · merged", "u undo", without=["a merge", "x discard", "d diff"])
        assert (place.cwd / "a.txt").read_text() == "new\n"
        page = export_html(user.host, user.session.transcript).read_text()
        assert '<td data-fact="passed">passed</td><td data-fact="merged">merged</td>' in page
        user.type("uy")
        await user.see("check ✓ · unmerged", "x discard")
        assert (place.cwd / "a.txt").read_text() == "old\n"
        user.type("xy")
        await user.see("discarded", without=["a merge", "u undo", "d diff"])
        await user.until(lambda: "The user discarded" in conversation_text(user.session))
        assert "The user took back" in conversation_text(user.session)
        assert "subagents undo" not in conversation_text(user.session)
        user.type("b")
        await user.see("own $", without=["1 unmerged"])


async def test_only_the_items_that_passed_are_offered_for_a_merge(place):
    commit(place, {"a.txt": ""})
    first = act(
        "start", name="all", task="{item}", items=["x", "y"], check="cat {item} && grep good {item}"
    )
    cast = Cast([calls(first)], x=[sh("echo good > x")], y=[sh("echo bad > y")])
    async with open_app(place, cast, subagents={"checkRetries": 0}) as user:
        user.send("go")
        await user.see("parent finished")
        user.type("", "ctrl+n")
        await user.see("› ✗ all-2", "check ✗ · unmerged", "r retry", "d diff", without=["a merge"])
        assert user.line("check ✗").split()[0] == "bad"
        user.type("1", "home")
        user.type("a")
        await user.see("Merge 1 item of all into your files?")
        user.type("y")
        await user.see("1 unmerged · 1 merged")
        assert [(place.cwd / name).exists() for name in "xy"] == [True, False]
        assert child(user.session, "all-2").unmerged


async def test_a_check_that_fails_in_silence_shows_its_exit_code(place):
    cast = Cast([calls(start("a", check=f"test -e {'long' * 25}"))])
    async with open_app(place, cast, subagents={"checkRetries": 0}) as user:
        user.send("go")
        await user.see("parent finished")
        user.type("", "ctrl+n")
        await user.see("check ✗", "The check failed: exit code 1")


async def test_a_toast_that_wraps_keeps_its_last_line(place):
    async with open_app(place, Cast([]), size=(80, 24)) as user:
        user.app.notify(f"{'word ' * 13}end\nThe last line")
        await user.see("The last line")


async def test_a_row_says_merging_also_when_the_parent_merges(place):
    commit(place, {"a.txt": "old\n"})
    gate = place.root / "gate"
    settings = {"mergeCheck": f"until test -e {gate}; do sleep 0.05; done", "sandbox": "off"}
    steps = [calls(start("a", isolation="worktree")), calls(act("merge", id="a"))]
    async with open_app(place, Cast(steps, a=[sh("echo new > a.txt")]), subagents=settings) as user:
        user.send("go")
        user.type("", "ctrl+n")
        await user.see("merging", without=["a merge", "x discard"])
        gate.touch()
        await user.see("u undo", without=["merging"])
