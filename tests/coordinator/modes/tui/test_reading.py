import subprocess

from textual import events

from coordinator import Reply, Transcript
from coordinator.transcript.messages import user_message
from subagents.state.entries import read_report
from tests.support.scripts import Cast, Hold, calls, child, start
from tests.support.terminal_app import open_app


def reversed_text(user):
    return "".join(s.text for strip in user.strips[:-4] for s in strip if s.style.reverse)


async def test_search_walks_the_matches_and_draws_no_other_block(place):
    transcript, drawn = Transcript.create(place.root / "long.jsonl", place.cwd), set()
    for number in range(3000):
        transcript.append_message(user_message(f"{number}. {'hay' if number % 1000 else 'Needle'}"))

    def setup(api):
        api.add_renderer(lambda entry, unfolded: drawn.add(entry["id"]))

    async with open_app(place, Cast(), transcript.path, setup=setup) as user:
        user.type("draft", "ctrl+s")
        user.type("needle")
        await user.see("2000. Needle")
        await user.until(lambda: reversed_text(user) == "Needle ↓ Ctrl+End ")
        user.type("", "enter", "up", "up")
        await user.see(" 0. Needle", "None above")
        user.type("", "down")
        await user.see("1000. Needle")
        user.type("s")
        await user.see("No match")
        user.type("", "ctrl+u")
        user.paste("hay hay")  # each block has the word, and none the phrase
        user.type("", "escape")
        user.type("!")
        await user.see("1000. Needle", "draft!", without=["Search"])
        assert len(drawn) < 200


async def test_search_opens_folds_and_crosses_wrapped_lines_in_a_viewer(place):
    words = "some words that go on until they **must be** wrapped around somewhere"
    steps = [calls(("bash", {"command": "seq 4001 4100"})), Reply(words, thinking="a hunch")]
    async with open_app(place, Cast([calls(start("kid"))], kid=steps), size=(50, 24)) as user:
        user.send("go")
        await user.see("parent finished")
        user.send("/subagents")
        await user.see("v view")
        user.type("v")
        await user.see("95 earlier lines (o unfolds)", "2 words (t unfolds)")
        for sought in ("4042", "hunch", "must be wrapped around"):
            user.app.post_message(events.Key("slash", "/"))
            user.type(sought)
            letters = sought.replace(" ", "")
            await user.until(lambda want=letters: want in reversed_text(user).replace(" ", ""))
            await user.press("escape")


async def test_a_drag_copies_the_source_and_a_double_click_a_word(place):
    code = "all:\n\tcc  -o " + "a_long/name.c " * 6 + "x" * 70 + "\n\n    done"
    reply = f"- Use:\n```make\n{code}\n```".replace("\n", "\n  ")
    async with open_app(place, Cast([reply]), size=(50, 30)) as user:
        user.send("go")
        await user.see("done", without=["Esc aborts"])
        first, last = (user.screen.split("\n").index(user.line(t)) for t in ("all:", "done"))
        user.drag((1, first), (45, last))
        await user.until(lambda: user.app.clipboard)
        assert user.app.clipboard == code
        word = user.line("cc  -o").index("long"), first + 1
        user.drag(word, word)
        user.drag(word, word)
        await user.until(lambda: user.app.clipboard == "a_long/name.c")


async def test_tables_wrap_and_output_keeps_its_colour_and_last_state(place):
    narrow = "| a | b |\n|-|-|\n| " + "x" * 60 + "END | y |"
    wide = "|" + "h|" * 9 + "\n|" + "-|" * 9 + "\n|" + "whole_word|" * 9
    command = r"printf '1%s\r9%s\n\033[32;8mpa%s\033[0m' 0% 9% ssed"
    cast = Cast([calls(("bash", {"command": command})), f"{narrow}\n\n{wide}"])
    async with open_app(place, cast, size=(50, 40)) as user:
        user.send("go")
        await user.see("END", "99%", "h: whole_word", without=["x…", "10%", "␛", "␍"])
        style = next(s.style for strip in user.strips for s in strip if s.text == "passed")
        assert style.color.triplet.green > style.color.triplet.red and not style.conceal


async def test_the_footer_cost_status_and_exit(place):
    subprocess.run(["git", "init", "-qb", "trunk"], cwd=place.cwd, env=place.env, check=True)
    async with open_app(place, Cast(), max_cost=5, size=(80, 24)) as user:
        await user.see("trunk", "$5.00 left of $5")
        user.send("!git checkout -qb fix/$((6*7))")
        await user.see("fix/42")
        user.send("/cost")
        await user.see("Combined", "Cap")
        user.send("/status")
        await user.see("Branch", "Model", "none at work")
        user.send("/exit")
        await user.until(lambda: user.app.leaving)


async def test_the_selected_row_is_readable_in_the_terminals_own_colours(place):
    async with open_app(place, Cast(), settings={"theme": "ansi-light"}) as user:
        user.type("/mod")
        await user.see("› /model")
        row = next(strip for strip in user.strips if "› /model" in strip.text)
        assert all(s.style.reverse and s.style.color.is_default for s in row)


async def test_a_viewer_shows_waiting_messages_and_a_bare_resume(place):
    cast = Cast([calls(start("kid", wait=False))], kid=[first := Hold(), second := Hold()])
    async with open_app(place, cast) as user:
        user.send("go")
        await user.until(first.reached.is_set)
        user.send("/subagents")
        await user.see("v view")
        user.type("vm")
        await user.answer("Message to kid", "mind the gap")
        await user.see("Waiting to be read: mind the gap")
        first.release()
        await user.until(second.reached.is_set)
        await user.see("mind the gap", without=["Waiting to be read"])
        second.release()
        await user.see("r resume")
        user.type("r")
        await user.answer("Resume kid")
        await user.see("Resumed, with no new task", "kid finished", without=["Continue your"])
        await user.until(lambda: child(user.session, "kid").run.settled)
        assert not read_report(child(user.session, "kid").run)["evidence"]["told"]


async def test_an_overwritten_file_shows_a_numbered_diff(place):
    old = "".join(f"line {n}\n" for n in range(1, 3000))
    place.write("a.txt", old)
    write = {"path": "a.txt", "content": old.replace("line 2500\n", "new\nnewer\n")}
    cast = Cast([calls(("read", {"path": "a.txt"})), calls(("write", write))])
    async with open_app(place, cast) as user:
        user.send("go")
        await user.see("2500 -line 2500", "2501 +newer", "2502  line 2501", without=["diff cut"])
