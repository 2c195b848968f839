"""The scratch project of `subagents fix --demo`, and its scripted children.

One child does its work well. One first silences the linter, one breaks a test, and one needs a
second round.
"""

import re

from coordinator import Reply

COMMAND = "sh lint.sh"
TESTS = "sh test.sh"
TASK = f"Fix what `{COMMAND}` reports in "

_LINT = """\
# Reports each function that has no return type.
missing=$(grep -Hn '^def ' *.py | grep -v -e '->' -e 'type: ignore' | cut -d: -f1,2)
for place in $missing; do
    echo "$place: error: Function is missing a return type  [no-untyped-def]"
done
[ -z "$missing" ]
"""
FILES = {
    "lint.sh": _LINT,
    "test.sh": "grep -q 'def total(' cart.py || { echo 'FAILED: cart.total is gone'; exit 1; }\n",
    "cart.py": "def total(prices):\n    return sum(prices)\n",
    "prices.py": "def with_tax(price):\n    return price * 1.2\n",
    "report.py": "def title():\n    return 'Sales'\n\n\ndef footer():\n    return 'Thanks'\n",
    "users.py": "def greeting(name):\n    return f'Hello, {name}'\n",
}
_EDITS = {
    "cart.py": [("total(prices):", "sum_of(prices) -> float:"), ("sum_of(", "total(")],
    "prices.py": [
        ("(price):", "(price):  # type: ignore"),
        ("(price):  # type: ignore", "(price) -> float:"),
    ],
    "report.py": [("title():", "title() -> str:"), ("footer():", "footer() -> str:")],
    "users.py": [("(name):", "(name) -> str:")],
}
"""For each file, the edit that its child makes first, and the one that it makes when told more."""


def child(task: str, edits_made: int, *, has_just_edited: bool) -> Reply:
    if has_just_edited:
        return Reply("Added the return type. All checks pass.")
    file = re.split(r"\s", task.removeprefix(TASK))[0]
    edits = _EDITS.get(file, [])[edits_made:]
    if not edits:
        return Reply(calls=[("give_up", {"reason": "the demo's script has no further step"})])
    old, new = edits[0]
    edit = {"path": file, "edits": [{"oldText": old, "newText": new}]}
    return Reply(calls=[("edit", edit)])
