"""Draws docs/overlay.svg from the real app, with a scripted model and real child agents.

Run from the repository's root: python -m integration.screenshot
"""

import re
import tempfile
from pathlib import Path

import anyio

from coordinator import Reply
from tests.support.place import Place
from tests.support.scripts import Cast, Hold, act
from tests.support.terminal_app import open_app

TASKS = {
    "callers": "Find every caller of parse_date",
    "timezones": "Fix the off-by-one at midnight UTC",
    "migration": "Write the migration for due dates",
    "review": "Review the change for missed cases",
}


def cast():
    def start(name, **fields):
        return act("start", name=name, task=TASKS[name], wait=False, **fields)

    def step(*calls, text=""):
        return Reply(text, calls, "Check the edge cases first.", None, "fatal", 9200, 640)

    edit = {"oldText": "value.date()", "newText": "value.astimezone(UTC).date()"}
    items = [f"locales/{number}.po" for number in range(40)]
    starts = [
        start("callers", agent="explorer"),
        start("timezones", max_cost=0.5),
        start("migration"),
        start("review", agent="reviewer", after=["timezones"]),
        act("start", name="locales", task="Update {item}", items=items, wait=False),
    ]
    return Cast(
        [
            step(*starts, text="I will split this into **five** parts."),
            "They are at work. The fix will look like this:\n\n"
            "```python\ndef due(value: datetime) -> date:\n"
            "    return value.astimezone(UTC).date()\n```",
            Hold(),
        ],
        Find=[step(("grep", {"pattern": "parse_date"})), step(text="14 callers in 6 files.")],
        Fix=[
            step(("read", {"path": "dates.py"})),
            step(("edit", {"path": "dates.py", "edits": [edit]}), text="It ignores the zone."),
            step(("bash", {"command": "python -m py_compile dates.py && echo compiled"})),
            step(("report_progress", {"text": "Fixed; now adding a test for 23:59 UTC"})),
            Hold(),
        ],
        Write=[step(("ask_parent", {"question": "May due_date be null for old invoices?"}))],
        Update=[*[Reply("Updated.", input_tokens=1500)] * 27, *[Hold()] * 13],
    )


async def stage(place, user):
    place.write("dates.py", "def parse_date(value):\n    return value.date()\n")
    user.send("Due dates are a day off around midnight. Fix it everywhere.")
    await user.see("They are at work", "adding a test", "27/40")
    await anyio.sleep(3)  # so that the clocks show something


async def main():
    with tempfile.TemporaryDirectory() as folder:
        place = Place(folder)
        async with open_app(place, cast(), size=(104, 40)) as user:
            await stage(place, user)
            await user.pilot.resize_terminal(104, 14)
            user.send("/subagents")
            await user.see("v view")
            await user.press("down")
            await user.see("› ● timezones")
            svg = user.app.export_screenshot(title="coordinator: /subagents", simplify=True)
    # The page should fetch nothing, so the viewer's own monospace font stands in.
    svg = re.sub(r"@font-face \{.*?\}", "", svg, flags=re.DOTALL)
    Path("docs/overlay.svg").write_text(svg)


if __name__ == "__main__":
    anyio.run(main)
