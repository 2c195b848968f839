"""What needs the user is found at once, however many children there are."""

import time
from types import SimpleNamespace

import anyio

from coordinator import Command, Reply
from subagents.run.team import team_of
from subagents.ui import needs
from tests.support.scripts import Cast, Hold, act, calls, child, start
from tests.support.terminal_app import open_app


def background(*names, **fields):
    return [calls(*(start(name, wait=False, **fields) for name in names))]


def batch(items, **fields):
    return [calls(act("start", name="all", task="{item}", items=items, wait=False, **fields))]


def minutes_pass(monkeypatch):
    monkeypatch.setattr(needs, "time", SimpleNamespace(time=lambda: time.time() + 300))


async def go(user):
    user.send("go")
    await user.see("parent finished", without=["Esc aborts"])


async def test_among_1000_children_each_one_that_stands_out_is_three_keys_away(place, monkeypatch):
    items = [f"item{n}" for n in range(1000)]
    steps = {
        "item300": [Reply(error="No luck")],
        "item500": [Hold()],
        "item700": [Reply("At last", output_tokens=90_000)],
        "item900": [calls(("ask_parent", {"question": "May I?"}))],
    }
    async with open_app(place, Cast(batch(items, tools=["ls"]), **steps)) as user:
        user.send("go")
        await user.until(lambda: team_of(user.session).roster.asking)
        await user.until(lambda: len(team_of(user.session).roster.active) == 3)
        minutes_pass(monkeypatch)
        await user.see("1 silent", "1 failed", "Ctrl+N", without=["Esc aborts"])
        for keys, row, doing in [
            (["ctrl+n"], "? all-901", "asks: May I?"),
            (["ctrl+n", "tab"], "✗ all-301", "No luck"),
            (["ctrl+n", "tab", "tab"], "● all-501", "silent 5m"),
            (["ctrl+n", "5", "home"], "● all-501", "silent 5m"),
            (["ctrl+n", "3", "home"], "✓ all-701", "At last"),
        ]:
            await user.press(*keys)
            await user.see(f"› {row} ", doing)
            await user.press("escape")
            await user.see("own $")


async def test_sorting_keeps_the_selection_and_the_key_keeps_the_draft(place):
    cast = Cast(background("a", "b", "c"), c=[Reply("dear", output_tokens=9000)])
    async with open_app(place, cast) as user:
        await go(user)
        user.type("half a thought", "ctrl+n", "down")
        await user.see("3 done", "› ✓ b")
        assert user.screen.index("✓ a") < user.screen.index("✓ c")
        await user.press("3")
        await user.see("› ✓ b")
        assert user.screen.index("✓ c") < user.screen.index("✓ a")
        await user.press("escape")
        await user.see("half a thought", "own $")


async def test_the_filter_covers_whole_errors_and_reports_also_after_a_restart(place):
    long = "word " * 100
    cast = Cast(background("a", "b", "c"), a=[f"{long}Zebra"], b=[Reply(error=f"{long}\nQuota")])
    async with open_app(place, cast) as user:
        await go(user)
        await user.until(lambda: not team_of(user.session).roster.active)
    async with open_app(place, cast, user.session.transcript.path) as user:
        user.type("", "ctrl+n")
        await user.see("› ✗ b", "✓ a", "✓ c")
        user.type("/zebra")
        await user.see("› ✓ a", without=["✗ b", "✓ c"])
        user.type("", "escape")
        user.type("/failed quota")
        await user.see("› ✗ b", without=["✓ a", "✓ c"])


async def test_a_batchs_failures_are_grouped_by_cause_and_retried(place):
    steps = {f"gone{n}": [Reply(error=f"No file gone{n} (request 9f{n}a77)")] for n in range(7)}
    steps |= {f"busy{n}": [Reply(error="The disk is full")] for n in range(2)}
    cast = Cast(batch([*steps, "fine"]), **steps)
    async with open_app(place, cast) as user:
        await go(user)
        await user.until(lambda: child(user.session, "all").run.settled)
        user.type("", "ctrl+n")
        await user.see("› ✗ all ")
        user.type("3")
        await user.see("› ✓ all-10 ", without=["✗ all "])
        user.type("2", "home", "enter")
        await user.see("› ▸ 7  No file {item}", "▾ 2  The disk is full", "✗ busy1", "R retry all 9")
        user.type("", "down")
        user.send("rThere is room now")
        await user.see("3 done · 7 failed", "R retry all 7", without=["The disk is full"])
        assert "There is room now" in cast.requests["busy0"][-1]
        assert len(cast.requests["gone0"]) == 1
        user.send("R")
        await user.see("10 done", "No item has failed")
        assert len(cast.requests["fine"]) == 1


async def test_at_80_columns_an_items_path_keeps_its_file_name(place):
    async with open_app(place, Cast(batch(["src/reports/mod_012.py"])), size=(80, 24)) as user:
        await go(user)
        user.type("", "ctrl+n")
        await user.see("…/mod_012.py")


async def test_many_reports_fold_into_one_summary_with_the_failures_first(place):
    names, last = [f"c{n}" for n in range(8)], Hold("parent finished")
    cast = Cast([*background(*names), last], c6=[Reply(error="No luck")])
    async with open_app(place, cast, size=(100, 50)) as user:
        user.send("go")
        await last.reached.wait()
        await user.until(lambda: not team_of(user.session).roster.active)
        last.release()
        await user.see("8 subagents  1 failed · 7 done", "c6 No luck", without=["c7 finished"])
        await user.press("ctrl+o")
        await user.see("c7 finished")
        assert user.screen.index("c6 failed") < user.screen.index("c0 finished")


async def test_many_blocking_children_fold_into_one_line_above_those_in_trouble(place):
    failing = calls(("bash", {"command": "sh -c false"}))
    steps = {"c2": [failing], "c6": [Reply(error="No luck")], "c7": [hold := Hold()]}
    cast = Cast([calls(*(start(f"c{n}") for n in range(8)))], **steps)
    async with open_app(place, cast, size=(100, 60)) as user:
        user.send("go")
        await user.see("subagent 8 calls", "5 done · 1 running (Ctrl+O unfolds)")
        hold.release()
        await user.see("1 failed", "1 done, with a warning", "6 done", "No luck", "c2 finished")
        assert "c0 finished" not in user.screen
        await user.press("ctrl+o")
        await user.see("released")


async def test_a_question_is_seen_on_a_small_screen_and_its_answer_ends_an_interrupted_batch(place):
    ask = calls(("ask_parent", {"question": "May I?"}))
    cast = Cast(batch(["bad", "unsure"]), bad=[Reply(error="No luck")], unsure=[ask])
    async with open_app(place, cast, size=(50, 12)) as user:
        user.send("go")
        await user.see("/subagents  1 asking · 1 failed", without=["Esc aborts"])
    async with open_app(place, cast, user.session.transcript.path) as user:
        await user.see("/subagents  1 asking")
        user.type("", "ctrl+n")
        await user.see("› ‖ all-2", "m answer")
        user.type("1", "home", "enter")
        await user.see("No luck", "retry items one by one")
        user.type("b2", "home")
        user.send("mYes")
        await user.until(lambda: child(user.session, "all").run.unread)


async def test_the_key_opens_the_list_during_a_command_and_keeps_the_readers_place(place):
    def setup(api):
        api.add_command(Command("slow", "", lambda session, text: anyio.sleep_forever()))

    answer = "\n\n".join(f"line {n}." for n in range(60))
    async with open_app(place, Cast([answer]), setup=setup) as user:
        user.send("go")
        await user.see("line 59.", without=["Esc aborts"])
        for command in ("", "/slow"):
            user.send(command)
            await user.see(command)
            user.type("", "ctrl+home")
            await user.see("line 0.")
            user.type("", "ctrl+n")
            await user.see("No subagents yet")
            user.type("b")
            await user.see("line 0.", "own $")


async def test_moving_lists_no_rows_again_and_sorting_does_so_once(place, monkeypatch):
    async with open_app(place, Cast(background("a", "b"))) as user:
        await go(user)
        await user.until(lambda: not team_of(user.session).roster.active and not user.session.busy)
        user.type("", "ctrl+n")
        await user.see("› ✓ a")
        asked = []
        monkeypatch.setattr(user.app.screen, "changed", lambda: asked.append("a repaint"))
        await user.press("down", "3")
        await user.see("› ✓ b", child(user.session, "b").short_id)
        assert not asked
