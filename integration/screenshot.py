"""Draws docs/screenshot.svg from the real app: a migration with a scripted model and real checks.

Run from the repository's root: python -m integration.screenshot
"""

import re
import tempfile
from pathlib import Path

import anyio

from coordinator import Reply
from tests.support.place import Place
from tests.support.repositories import commit
from tests.support.scripts import Hold, act, all_text
from tests.support.terminal_app import open_app

MODULES = ["billing", "customers", "dates", "export", "invoices", "ledger", "mail", "reports"]
MODULES += ["search", "tax", "users", "webhooks"]
SOURCE = "def total(prices):\n    return sum(prices)\n"
MYPY = "[mypy]\nstrict = True\nerror_summary = False\ncache_dir = /dev/null\n"
CARELESS = {"dates": "(prices: list[int]) -> str", "tax": "(prices: list[int])"}
QUESTION = "May an invoice's total be None for drafts?"


def step(*calls, text=""):
    return Reply(text, calls, input_tokens=9200, output_tokens=640)


async def script(request):
    """Two children claim a success that their check denies, one asks, and three are at work."""
    turn = sum(message["role"] == "assistant" for message in request.messages)
    if request.foreground:
        items = [f"src/{module}.py" for module in MODULES]
        task = "Add type annotations to {item}"
        start = act("start", name="typing", task=task, items=items, check="mypy {item}", wait=False)
        return "They are at work." if turn else step(start)
    path, module = re.search(r"src/(\w+)\.py", all_text(request)).group(0, 1)
    if turn == 0:
        return step(("read", {"path": path}))
    if module == "invoices":
        return step(("ask_parent", {"question": QUESTION}))
    if module in ("search", "users", "webhooks"):
        return await Hold()(request)
    if turn == 1:
        typed = CARELESS.get(module, "(prices: list[int]) -> int")
        edit = {"oldText": "total(prices)", "newText": f"total{typed}"}
        return step(("edit", {"path": path, "edits": [edit]}))
    return step(text="Annotated every function; mypy passes.")


async def main():
    with tempfile.TemporaryDirectory() as folder:
        place = Place(folder)
        commit(place, {"mypy.ini": MYPY} | {f"src/{module}.py": SOURCE for module in MODULES})
        async with open_app(place, script, size=(104, 20), subagents={"maxActive": 12}) as user:
            user.send("Add type annotations to the package, and check each file with mypy.")
            await user.see("They are at work")
            for ended in range(1, 9):  # together, the checks may take longer than one wait lasts
                await user.until(lambda ended=ended: re.search(f" [{ended}-8]/12", user.screen))
            await user.press("ctrl+n")
            await user.see("6 done · 2 failed", "› ? typing-5")
            await user.press("down", "down")
            await user.see("› ✗ typing-3", "r retry")
            svg = user.app.export_screenshot(title="coordinator: /subagents", simplify=True)
    # The page should fetch nothing, so the viewer's own monospace font stands in.
    svg = re.sub(r"@font-face \{.*?\}", "", svg, flags=re.DOTALL)
    Path("docs/screenshot.svg").write_text(svg)


if __name__ == "__main__":
    anyio.run(main)
