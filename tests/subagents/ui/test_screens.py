import re
import subprocess
import sys
import threading

from coordinator import Price, Reply
from coordinator.transcript.usage import format_cost
from tests.support import model_server
from tests.support.place import need_program
from tests.support.scripts import Cast, Hold, act, calls, child, conversation_text, start
from tests.support.terminal_app import open_app


def background(*names, **fields):
    return [calls(*(start(name, wait=False, **fields) for name in names))]


async def open_list(user):
    user.send("go")
    await user.see("parent finished", without=["Esc aborts"])
    user.send("/subagents")
    await user.see("b back")


def test_other_modes_load_no_textual(place):
    code = "import sys, subagents.extension; assert 'textual' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
    assert "needs the terminal app" in place.run("coordinator", "--demo", "-p", "/subagents").stderr


async def test_the_widget_agrees_with_the_footer_and_gives_way_to_the_report(place):
    hold = Hold("Found **three** <subagent>s")
    cast = Cast(background("a"), a=[calls(("bash", {"command": "exit 3"})), hold])
    async with open_app(place, cast) as user:
        user.send("go")
        await hold.reached.wait()
        await user.see("parent finished", "bash exit 3", without=["Esc aborts"])
        spending = user.session.spending
        await user.see(f"children {format_cost(spending.children)} = ")
        for text in ("1 running", "children $0.00"):
            assert user.line(text).endswith(format_cost(spending.combined))
        hold.release()
        await user.see("a done", "Found three <subagent>s", "commands failed: exit 3")
        await user.see(without=["1 running", "status=", "From your subagents"])


async def test_the_keys_shown_are_the_keys_that_work(place):
    first, second = Hold(calls(("ls", {}))), Hold()
    cast = Cast(background("a", "b"), b=[first, second])
    async with open_app(place, cast) as user:
        await open_list(user)
        await user.see("r resume", "a finished", without=["s stop  ", "m message"])
        assert re.search(r"› ✓ a +a +done +\d+s +[\d.k]+ +\$0\.0", user.screen)
        user.type("ms", "down")
        user.type("r")
        await user.see("› ● b", "m message", "s stop", without=["r resume", "Enter accept"])
        user.send("muse tabs")
        await user.until(lambda: child(user.session, "b").inbox)
        first.release()
        await second.reached.wait()
        assert "[Message from the user]\nuse tabs" in cast.requests["b"][-1]
        await user.press("s")
        await user.see("› ■ b", "Stopped by the user", "r resume", without=["stop all"])
        user.send("ronce more")
        await user.see("› ✓ b", "b finished", "run 2")
        await user.press("v")
        await user.see("Run 1: stopped", "once more", "Run 2: done")
        await user.press("b")
        await user.see("› ✓ b")
        await user.press("escape")
        await user.see("own $")


async def test_filtering_and_stopping_all(place):
    cast = Cast(background("lint", "docs", "tests"), lint=[Hold()], docs=[Hold()], tests=[Hold()])
    async with open_app(place, cast) as user:
        await open_list(user)
        user.type("/tests")
        await user.see("› ● tests", "Esc clear", without=["lint"])
        await user.press("enter")
        await user.see("s stop", without=["lint"])
        await user.press("/", "escape")
        await user.see("› ● tests", "lint", "3 running")
        user.send("/running")
        user.type("s")
        await user.see("› ■ tests", "2 running")
        await user.press("S")
        await user.see("Stop all subagents?")
        await user.press("y")
        await user.see("3 stopped", "› ■ tests")


async def test_children_are_listed_after_a_restart_and_can_continue(place):
    cast = Cast(background("b", "a"), a=[hold := Hold()])
    async with open_app(place, cast) as user:
        await open_list(user)
        await hold.reached.wait()
        await user.see("1 done")
    async with open_app(place, cast, user.session.transcript.path) as user:
        await user.see("/subagents  1 interrupted")
        user.send("/subagents")
        await user.see("b finished", "1 interrupted", "b back")
        assert user.screen.index("✓ b") < user.screen.index("‖ a")
        user.type("", "down")
        user.send("r")
        await user.see("2 done", "a finished")


async def test_the_viewer_follows_holds_its_place_and_unfolds(place):
    command = ("bash", {"command": "seq 1001 1040"})
    text = "\n".join(f"line {n}." for n in range(40)) + "\n\n" + "wide " * 40 + "END"
    holds = [Hold(Reply(f"news {n}", [command], "hidden idea")) for n in range(2)]
    cast = Cast(background("a"), a=[Reply(text, [("ls", {})]), *holds, Hold()])
    async with open_app(place, cast, size=(80, 24)) as user:
        await open_list(user)
        await user.press("v")
        await user.see("wide END")
        holds[0].release()
        await user.see("news 0", "$ seq 1001 1040", "35 earlier lines", without=["hidden idea"])
        await user.press("t")
        await user.see("hidden idea")
        await user.press("pageup", "up")
        await user.see("↓ End", without=["news 0"])
        before = user.screen.split("\n")[2:]
        holds[1].release()
        await user.until(lambda: len(cast.requests["a"]) == 4)
        await user.press("down", "up")
        assert user.screen.split("\n")[2:] == before
        await user.press("home")
        await user.see("line 0.")
        await user.press("pagedown")
        await user.see("line 20.", without=["line 0."])
        await user.press("end")
        await user.see("news 1", without=["↓ End", "1030"])
        await user.press("o")
        await user.see("1030")


async def test_a_question_is_answered_with_m(place):
    steps = [calls(("ask_parent", {"question": "Tabs or [/spaces]?"}))]
    cast = Cast(background("a", agent="explorer", max_turns=9), a=steps)
    async with open_app(place, cast) as user:
        await open_list(user)
        await user.see("asks: Tabs or [/spaces]?", "m answer", "role explorer", "max 9 turns")
        # In one burst, as over SSH: each key reaches the screen that the one before it opened.
        user.type("vbvmtabz", "backspace")
        user.send("s, please")
        user.type("b")
        await user.see("1 done")
        assert "tabs, please" in cast.requests["a"][-1]


async def test_the_viewer_opens_in_the_middle_of_a_reply_and_rate_limits_show(place):
    def script(request):
        if "subagent" in request.tools:
            starts = background("talk", "run")[0].calls
            return "parent finished" if request.results else model_server.Reply(calls=starts)
        if request.results:
            return model_server.Reply(status=429, headers={"retry-after": 50})
        if request.last.text.endswith("talk"):
            return model_server.Reply("So far so good", hold=threading.Event())
        command = "echo be$((1+1))gun; until [ -e over ]; do sleep 0.02; done"
        return model_server.Reply(calls=[("bash", {"command": command})])

    with model_server.ModelServer(script) as server:
        server.write_models_json(place.home)
        async with open_app(place) as user:
            await open_list(user)
            await user.see("bash echo")
            user.type("v")
            await user.see("So far so good")
            user.type("b", "down", "enter")
            await user.see("be2gun", without=["So far"])
            place.write("over", "")
            await user.see("waiting for the rate limit")
            user.type("bb")
            await user.see("2 running · 1 of them rate-limited", "parent finished")


async def test_ten_children_at_50_by_12(place):
    names = [f"c{n}" for n in range(10)]
    long = Reply("\n".join(f"row {n}" for n in range(30)), [("bash", {"command": "sleep 600"})])
    cast = Cast(background(*names), **{name: [Hold()] for name in names} | {"c9": [long]})
    async with open_app(place, cast, size=(50, 12)) as user:
        user.send("go")
        await user.see("parent finished", "10 running", "own $", "scripted/model · medium")
        assert user.app.extensions.size.height == 1
        user.send("/subagents")
        await user.see("v view", "m message", "s stop", "S stop all", "/ filter", "b back")
        await user.press("end", "v")
        await user.see("row 29", "sleep 600", "o tools", "b back")
        assert user.screen.count("row ") == 8
        await user.pilot.resize_terminal(100, 40)
        await user.see("row 0", "row 29", "b back")


async def test_a_large_batch_is_folded_and_searchable(place):
    items = [f"file{n}.py" for n in range(30)]
    batch = act("start", name="all", task="fix {item}", items=items, wait=False)
    async with open_app(place, Cast([calls(batch)], fix=["ok"] * 29 + [Hold()])) as user:
        await open_list(user)
        await user.see("29/30", "Space unfold", without=["file0.py"])
        user.type("", "space", "end")
        await user.see("all-30", "file29.py", "31/31")
        user.type("", "home", "space")
        user.type("/file17")
        await user.see("all-18", without=["all-17"])


async def test_nested_children_are_listed_live_and_saved(place):
    cast = Cast(background("a"), a=[calls(start("deep"))], deep=[hold := Hold()])
    async with open_app(place, cast, subagents={"maxDepth": 2}) as user:
        await open_list(user)
        await hold.reached.wait()
        await user.see("    ● deep")
        await user.press("down", "s")
        await user.see("✓ a", "›   ■ deep", without=["r resume"])
        await user.press("v")
        await user.see("Run 1: stopped")


async def test_an_isolated_childs_diff_can_be_merged(place):
    place.write("a.txt", "old\n")
    git = [need_program("git"), "-c", "user.name=Test", "-c", "user.email=test@example.test"]
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Start"]):
        subprocess.run([*git, *arguments], cwd=place.cwd, env=place.env, check=True)
    steps = [calls(("write", {"path": "b.txt", "content": "new\n"}))]
    async with open_app(place, Cast(background("a", isolation="worktree"), a=steps)) as user:
        await open_list(user)
        await user.see("d diff", "worktree")
        await user.press("d")
        await user.see("b.txt · new file", "1 +new", "1 file +1 -0", "a merge", without=["+++"])
        assert not (place.cwd / "b.txt").exists()
        await user.press("a")
        await user.until(lambda: "The user merged" in conversation_text(user.session))
        assert (place.cwd / "b.txt").read_text() == "new\n"
        await user.see("To undo it, press u.")
        user.type("", "down")
        await user.see("u undo", without=["To undo it"])


async def test_a_more_expensive_model_is_approved_in_a_dialog(place):
    async with open_app(place, Cast(background("a", model="scripted/dear"))) as user:
        user.host.models.add_scripted(lambda request: "costly", id="dear", price=Price.flat(90, 90))
        user.send("go")
        await user.see("scripted/dear", "y yes")
        await user.press("y")
        await user.see("a done", "costly")
