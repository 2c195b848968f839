"""A workflow in the widget, the list and the viewer."""

from tests.support.scripts import Cast, Hold, act, calls
from tests.support.terminal_app import open_app

SCRIPT = """progress("looking [b]around")
await shell("while [ ! -e go ]; do sleep 0.02; done")
first = await run("a")
progress("halfway")
(await run("b")).text + " at last"
"""


async def test_a_workflow_is_a_batch_that_grows_with_its_progress_lines(place):
    hold = Hold("finished")
    cast = Cast([calls(act("workflow", script=SCRIPT, name="flow", wait=False))], b=[hold])
    async with open_app(place, cast, size=(110, 40)) as user:
        user.send("go")
        await user.see("● flow", "0/0", "looking [b]around", without=["Esc aborts"])
        place.write("go", "")
        await user.see("1/2", "halfway")
        await user.press("ctrl+n")
        await user.see("› ● ▾ flow", "✓ flow-1", "● flow-2", "halfway")
        await user.press("v")
        await user.see('first = await run("a")', "s stop")
        await user.press("s")
        await user.see("Stopped by the user", "r replay")
        hold.release()
        await user.press("r")
        await user.see("finished at last")
        assert user.screen.count("halfway") == 2  # in the script, and as a line
    assert len(cast.requests["a"]) == 1
