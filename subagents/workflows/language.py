"""What a script sees: its functions as the type checker knows them, their code, and the guide."""

from subagents.options import TYPES, By, set_by

MAX_SCRIPT = 100_000
MAX_CALLS = 10_000
MAX_OUTPUT = 1_000_000
"""Characters of a command's output, of a diff, and of the report."""
MAX_MEMORY = 256 << 20
BUSY_SECONDS = 10
"""Of computing between two calls."""
TOTAL_BUSY_SECONDS = 120
MAX_DEPTH = 100
"""Of the lists and dicts that leave a script."""
_OPTIONS = {
    name: str(TYPES[name] | None).replace("typing.", "")
    for name in set_by(By.WORKFLOW)
    if name != "schema"  # it may also be given by position
}

_NAMES = """\
args: list[str]

class Result:
    id: str
    status: Literal["done", "failed", "stopped", "limited"]
    text: str  # its final message
    value: Any  # the JSON for its schema, or else text; None unless done
    error: str  # empty if done
    cost: Any  # USD, or None if a runner has reported none
    files: list[str]  # those that it changed
    held: list[str]  # how it weakened its check; merge then needs held=True

class Merge:
    ok: bool
    text: str
    conflicts: list[str]

class Output:
    code: int
    text: str  # stdout and stderr

async def run(task: str, schema: dict[str, Any] | None = None, *, OPTIONS) -> Result: ...
async def merge(child: Result, held: bool = False) -> Merge: ...
async def diff(child: Result) -> str: ...
async def discard(child: Result) -> None: ...
async def shell(command: str, timeout: float = 120) -> Output: ...
def quote(text: str) -> str: ...  # one word for a shell
def progress(text: str) -> None: ...  # a line for the user
"""
STUBS = "from typing import Any, Literal, Optional\n" + _NAMES.replace(
    "OPTIONS", ", ".join(f"{name}: {kind} = None" for name, kind in _OPTIONS.items())
)

PRELUDE = """\
from dataclasses import dataclass as _dataclass

@_dataclass
class Result:
    id: str
    status: str
    text: str
    value: object
    error: str
    cost: object
    files: list
    held: list

@_dataclass
class Merge:
    ok: bool
    text: str
    conflicts: list

@_dataclass
class Output:
    code: int
    text: str

async def run(task, schema=None, **options):
    return Result(**{"held": [], **await _ask("run", {"task": task, "schema": schema, **options})})

async def merge(child, held=False):
    arguments = {"id": child.id, "held": True} if held else {"id": child.id}
    return Merge(**await _ask("merge", arguments))

async def diff(child):
    return await _ask("diff", {"id": child.id})

async def discard(child):
    await _ask("discard", {"id": child.id})

async def shell(command, timeout=120):
    return Output(**await _ask("shell", {"command": command, "timeout": timeout}))

def quote(text):
    return "'" + text.replace("'", "'\\\\''") + "'"

def progress(text):
    print(text)
"""

GUIDE = f"""\
A workflow is a Python script that starts children, for work with loops or branches between them. \
Call workflow again with the script's text in script, and optionally args, name, max_cost and \
timeout (both for all of it). You get one report: the value of its last expression, as text or JSON.

import asyncio
paths = {{"type": "array", "items": {{"type": "string"}}}}
found = await run("List the modules in src/ that swallow errors", paths, readonly=True)
async def fix(path):
    result = await run(f"Make {{path}} report its errors", isolation="worktree", check="pytest -q")
    return (await merge(result)).text if result.status == "done" else result.error
await asyncio.gather(*[fix(path) for path in found.value or []])

These are defined; import none of them:
{_NAMES.replace("*, OPTIONS", "**options")}
- options are the fields of start, but not items or wait. A child sees only its task, and \
cannot ask you. One that fails is a Result: test status. \
after=[result.id] gives it that child's report and isolated changes.
- merge, diff and discard are for children with isolation. Children without it write to your files.
- shell runs in your folder and can only read. Put text from children into it through quote.
- Use await at the top level, and end with an expression, not return or print.
- asyncio has only gather, with no keywords; children queue by themselves. You can import json, \
re, math, csv, itertools, collections and dataclasses. There are no files, network or clock, \
and no yield or del.
- The script is type-checked first. Limits: {MAX_CALLS:,} calls, {MAX_MEMORY >> 20} MB, \
{BUSY_SECONDS} s of computing between calls.
- Nothing is paid twice. If it fails or needs a change, call workflow with its id and the whole \
new script: calls with the same arguments return their saved results, failures included, and only \
the others run. With the id alone, it goes on after a stop or a limit."""
