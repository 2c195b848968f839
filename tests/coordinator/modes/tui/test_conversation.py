import anyio
import pytest

from coordinator import Reply, Transcript
from coordinator.modes.prompts import UserPrompt
from coordinator.modes.tui import presenter
from coordinator.transcript.messages import user_message
from coordinator.ui import Question, ask
from tests.support.scripts import Cast, Hold, calls, child, conversation_text, start
from tests.support.terminal_app import open_app


async def test_a_turn_shows_markdown_diffs_and_folded_output(place):
    place.write("a.py", "x = 1\n")
    edit = {"path": "a.py", "edits": [{"oldText": "x = 1", "newText": "x = 2"}]}
    cast = Cast(
        [
            calls(("read", {"path": "a.py"})),
            calls(("edit", edit), ("bash", {"command": "seq 101 110"})),
            Reply("It is **done**.", thinking="a private thought"),
        ]
    )
    async with open_app(place, cast, size=(100, 45), prompts=[UserPrompt("go")]) as user:
        await user.see("It is done.", "-x = 1", "+x = 2", "5 earlier lines", "Thinking, 3 words")
        assert "103" not in user.screen
        colours = {s.text: s.style.color for strip in user.strips for s in strip}
        assert colours["-x = 1"].triplet.red > colours["+x = 2"].triplet.red
        await user.press("ctrl+o", "ctrl+t")
        await user.see("103", "a private thought")


async def test_queued_messages_show_and_esc_puts_them_back(place):
    async with open_app(place, Cast([hold := Hold()])) as user:
        user.send("go")
        await hold.reached.wait()
        user.send("steer")
        user.type("later", "ctrl+q")
        user.type("draft")
        await user.see("Steering: steer", "Follow-up: later", "Esc aborts")
        await user.press("escape")
        await user.see("Aborted", without=["Steering", "Esc aborts"])
        assert user.app.editor.text == "steer\n\nlater\n\ndraft"


async def test_esc_stops_a_blocking_child_and_spares_a_background_one(place):
    a, b = Hold(), Hold()
    cast = Cast([calls(start("a"), start("b", wait=False))], a=[a], b=[b])
    async with open_app(place, cast) as user:
        user.send("go")
        await a.reached.wait()
        await b.reached.wait()
        await user.press("escape")
        await user.see("Aborted", "1 running")
        assert [child(user.session, n).status for n in "ab"] == ["stopped", "running"]
        b.release()
        await user.see("2 reports for your next message")
        user.send("go on")
        await user.see("b done", "parent finished", without=["for your next"])


async def test_the_editor_keeps_order_history_lines_and_pastes(place):
    cast, long = Cast(), "\n".join(f"row {n}" for n in range(100))
    async with open_app(place, cast) as user:
        user.type("ab", "backspace")
        user.type("c\\", "enter")
        user.type("d", "ctrl+j")
        user.paste(long.replace("\n", "\r"))
        await user.see("[paste #1, 100 lines]")
        user.send("")
        await user.see("parent finished")
        assert cast.requests["parent"] == [f"ac\nd\n{long}"]
        user.type("draft", "up")
        await user.until(lambda: user.app.editor.message == f"ac\nd\n{long}")
        await user.press("down")
        assert user.app.editor.text == "draft"
        await user.press("ctrl+c")
        assert user.app.editor.text == "" and not user.app.leaving
        user.type("", "ctrl+c")
        await user.until(lambda: user.app.leaving)


async def test_files_complete_and_are_attached(place):
    for name, text in {"src/my notes.md": "inside", "notes.log": "", ".gitignore": "*.log"}.items():
        place.write(name, text)
    async with open_app(place, cast := Cast()) as user:
        user.type("read @note")
        await user.see("src/my notes.md", without=["notes.log"])
        user.type("", "tab", "enter")
        await user.see("parent finished", "Attached", without=["inside"])
        assert cast.requests["parent"][0].startswith('read @"src/my notes.md"')
        assert "inside" in cast.requests["parent"][0]


async def test_shell_output_streams_can_be_cancelled_and_joins_the_context(place):
    async with open_app(place, Cast()) as user:
        user.send("!echo be$((1+1))gun; sleep 600")
        await user.see("be2gun", "Esc aborts")
        await user.press("escape")
        await user.see("Cancelled")
        user.send("!!echo pri$((1+1))vate; exit 3")
        await user.see("pri2vate", "Not sent", "Exit code 3")
        user.send("!seq 100000")
        await user.see("99999", "full output is in")
        context = conversation_text(user.session)
        assert "be2gun" in context and "99999" in context and "pri2vate" not in context


async def test_a_failure_is_shown_once_and_a_long_turn_rings(place, monkeypatch):
    rings = []
    async with open_app(place, Cast([Reply(error="No such luck")])) as user:
        monkeypatch.setattr(user.app, "bell", lambda: rings.append(1))
        monkeypatch.setattr(presenter, "LONG_TURN_SECONDS", 600)
        user.send("go")
        await user.see("No such luck", without=["Esc aborts"])
        assert user.screen.count("No such luck") == 1 and not rings
        monkeypatch.setattr(presenter, "LONG_TURN_SECONDS", 0)
        user.send("again")
        await user.until(lambda: rings)


async def test_a_long_session_scrolls_and_only_its_visible_part_is_drawn(place):
    transcript, drawn = Transcript.create(place.root / "long.jsonl", place.cwd), set()
    for number in range(10_000):
        transcript.append_message(user_message(f"message {number}."))

    def setup(api):
        api.add_renderer(lambda entry, unfolded: drawn.add(entry["id"]))

    async with open_app(place, Cast(), transcript.path, setup=setup) as user:
        await user.see("message 9999.")
        await user.press("pageup")
        await user.see("message 9980.", "Ctrl+End", without=["message 9999."])
        await user.press("ctrl+home")
        await user.see("message 0.")
        assert len(drawn) < 100


async def test_dragging_over_text_copies_it(place):
    async with open_app(place, Cast(["first line\n\nsecond line"])) as user:
        user.send("go")
        await user.see("second line", without=["Esc aborts"])
        y = user.screen.split("\n").index(user.line("first line"))
        await user.pilot.mouse_down(offset=(9, y))
        await user.pilot.hover(offset=(8, y + 2))
        await user.pilot.mouse_up(offset=(8, y + 2))
        await user.until(lambda: user.app.clipboard)
        assert user.app.clipboard == "line\n\nsecond"
        assert user.app.focused is user.app.editor


@pytest.mark.parametrize("key", ["y", "n"])
async def test_trust_is_asked_in_a_dialog(place, key):
    place.write(".coordinator/settings.json", {"theme": "light"})
    async with open_app(place, Cast(), ready=False) as user:
        await user.see("Trust this project?", "settings.json")
        await user.press(key)
        await user.see("own $")
        assert user.app.theme == {"y": "light", "n": "dark"}[key]


async def test_extension_dialogs_take_turns_wait_for_a_pause_and_can_be_withdrawn(place):
    answers = []

    async def keep(ask, *arguments):
        answers.append(await ask(*arguments))

    async with open_app(place, Cast()) as user:
        ui = user.host.ui
        user.spawn(keep, ui.select, "Which [/x]?", ["red", "green [b]"])
        user.spawn(keep, ui.input, "Your name?")
        await user.answer("Which [/x]?", "gre")
        await user.answer("Your name?", "Sam")
        await user.until(lambda: answers == ["green [b]", "Sam"])

        scope = anyio.CancelScope()

        async def withdrawn():
            with scope:
                await keep(ui.confirm, "Dearer model?")

        user.type("ver")
        await user.see(" ver")
        user.spawn(withdrawn)
        user.type("y")
        await user.see("Dearer model?")
        scope.cancel()
        await user.see(" very", without=["Dearer model?"])
        assert len(answers) == 2


async def test_the_editor_dialog_and_a_long_question(place):
    answers, given = [], "one\r\ntwo \x1b[0m"

    async def edit_twice():
        answers.extend([await user.host.ui.editor(title, given) for title in ("First", "Second")])
        await ask(user.app, Question("Third", message="\n".join(f"row {n}" for n in range(10))))

    async with open_app(place, Cast(), size=(50, 12)) as user:
        user.spawn(edit_twice)
        await user.see("First", "two ␛[0m")
        user.type("", "ctrl+s", "enter")  # after Enter, the next dialog waits for no pause
        await user.see("Second")
        user.type("", "enter", "tab")
        user.paste("a\x07\rb")
        user.type("x", "backspace")
        user.type("y", "ctrl+s")
        await user.see("Third", "row 0", without=["row 9"])
        assert answers == [given, "one\ntwo ␛[0m\n\ta␇\nby"]
        user.type("", "pagedown")
        await user.see("row 9")


async def test_undoing_a_paste_that_made_the_editor_scroll(place):
    async with open_app(place, Cast(), size=(50, 12)) as user:
        user.paste("\n".join(f"row {n}" for n in range(15)))
        await user.see("row 14")
        await user.press("ctrl+underscore")
        await user.see("type / for commands")


async def test_esc_during_a_command_leaves_its_output_on_the_screen(place):
    cast = Cast([calls(("bash", {"command": "echo be$((1+1))gun; sleep 600"}))])
    async with open_app(place, cast) as user:
        user.send("go")
        await user.see("be2gun")
        await user.press("escape")
        await user.see("Aborted", "be2gun", "Interrupted after this output")


async def test_esc_also_keeps_what_came_since_the_last_update(place, monkeypatch):
    monkeypatch.setattr("coordinator.tools.bash._UPDATE_INTERVAL", 600)
    # More than a pipe holds, so that some of it has been read when the file appears.
    later = "yes la$((1+1))ter | head -n 300000; touch printed; sleep 600"
    command = f"echo be$((1+1))gun; until [ -e seen ]; do sleep 0.02; done; {later}"
    async with open_app(place, Cast([calls(("bash", {"command": command}))])) as user:
        user.send("go")
        await user.see("be2gun")
        place.write("seen", "")
        await user.until((place.cwd / "printed").exists)
        await user.press("escape")
        await user.see("Aborted", "la2ter")
