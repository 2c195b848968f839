"""What the app shows of the agents' work."""

from coordinator.transcript.messages import custom_message
from tests.support.scripts import Cast, calls
from tests.support.terminal_app import open_app


async def test_a_commands_changes_show_at_once_in_diff_and_as_undone_after_a_restart(place):
    place.write("a.txt", "old line\n")
    place.write("mine.txt", "untouched\n")
    command = calls(("bash", {"command": "sed -i.bak s/old/new/ ?.txt && rm *.bak"}))
    write = calls(("write", {"path": "sub/b.txt", "content": "second\n"}))
    cast = Cast([command, "First done.", write, "Second done."])
    async with open_app(place, cast, size=(100, 70)) as user:
        user.send("/diff")
        await user.see("changed none of your files")
        user.send("go")
        await user.see("± Changed a.txt", "First done.", without=["Esc aborts"])
        place.write("mine.txt", "my edit\n")
        user.send("more")
        await user.see("Second done.", without=["Esc aborts"])
        user.send("/diff last")
        await user.see("1 file changed", without=["new line"])
        user.send("/diff")
        await user.see("-old line", "+new line", "2 files changed", without=["my edit"])
        user.send("/undo")
        await user.see("Removed: sub/b.txt")
        assert user.screen.count("Undid") == 1
        path = user.session.transcript.path
    async with open_app(place, cast, path, size=(100, 50)) as user:
        await user.see("Changed a.txt", "Removed: sub/b.txt", without=["Read these files again"])
        user.send("/diff")
        await user.see("+new line", "1 file changed")


async def test_the_status_names_a_running_call_and_advice_for_the_model_is_folded(place):
    slow = ("bash", {"command": "sleep 60"})
    cut_off = ("bash", {"command": "sleep 61", "timeout": 0.05})
    async with open_app(place, Cast([calls(slow, cut_off)])) as user:
        notice = "[System notice] The work was paused. Start nothing again."
        user.session.add_message(custom_message("any", notice))
        user.send("go")
        await user.see("[Timed out after", "Told the agent: The work was paused")
        await user.until(lambda: "sleep 60" in user.line("Esc aborts"))
        user.type("", "escape")
        await user.see("was interrupted", without=["Pass a larger", "Start nothing", "Check its"])
        user.type("", "ctrl+o")
        await user.see("Pass a larger", "Start nothing")
