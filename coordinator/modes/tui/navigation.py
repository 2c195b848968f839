"""The commands that move between sessions, and between the branches of one."""

import time
from collections import defaultdict
from pathlib import Path

import anyio.to_thread
from rich.text import Text

from coordinator.errors import SessionError
from coordinator.modes.tui.context import AppContext
from coordinator.resources.undo_commands import require_rest, restore_files
from coordinator.session.activity import describe_call
from coordinator.session.branching import BRANCH
from coordinator.text import one_line
from coordinator.transcript.directory import SessionSummary
from coordinator.transcript.entries import Entry
from coordinator.transcript.messages import text_of, tool_calls
from coordinator.transcript.store import Transcript
from coordinator.ui.blocks import without_files

_DEEPEST = 8


async def new(context: AppContext, typed: str) -> None:
    await context.presenter.new()


async def pick_session(context: AppContext) -> Path | None:
    summaries = await anyio.to_thread.run_sync(context.host.directory.summaries)
    if not summaries:
        context.ui.notify("This folder has no saved sessions")
        return None
    summary = await context.choose("Resume a session", summaries, _session_label)
    return summary.path if summary else None


def _session_label(summary: SessionSummary) -> Text:
    when = time.strftime("%b %d %H:%M", time.localtime(summary.modified))
    damaged = "damaged: " if summary.damaged else ""
    short_id = one_line(summary.id[:8])
    return Text.assemble(
        (f"{when}  ", "dim"), (damaged, "red"), summary.title, (f"  {short_id}", "dim")
    )


async def resume(context: AppContext, typed: str) -> None:
    path = context.host.directory.find(typed) if typed else await pick_session(context)
    if path and not path.is_file():
        raise SessionError(f"There is no session at {path}")
    if path:
        await context.presenter.resume(path)


def _prompt_in(entry: Entry) -> str | None:
    message = entry.get("message")
    if message and message["role"] == "user":
        return without_files(text_of(message["content"]))
    return None


def _label(entry: Entry) -> Text | None:
    """None for an entry that is no place to continue from."""
    message = entry.get("message")
    if (prompt := _prompt_in(entry)) is not None:
        return Text.assemble(("you: ", "blue"), one_line(prompt))
    if message and message["role"] == "assistant":
        calls = (describe_call(call["name"], call["arguments"]) for call in tool_calls(message))
        said = text_of(message["content"]) or next(calls, message["stopReason"])
        return Text.assemble(("model: ", "green"), (one_line(said), "dim"))
    if summary := entry.get("summary"):
        return Text.assemble(("summary: ", "magenta"), (one_line(summary), "dim"))
    return None


async def _pick_prompt(context: AppContext, title: str) -> Entry | None:
    prompts = [e for e in context.session.transcript.branch if _prompt_in(e) is not None]
    if not prompts:
        raise SessionError("There is no message to go back to yet")
    return await context.choose(title, prompts, lambda e: _prompt_in(e) or "", prompts[-1])


async def branch(context: AppContext, typed: str) -> None:
    _require_idle(context)
    if not (entry := await _pick_prompt(context, "Go back to before")):
        return
    session, ways = context.session, ["Keep the files as they are", "Restore the files too"]
    root, way = session.workspace.root, ways[0]
    if steps := await session.checkpoints.steps_since(root, session.transcript, entry["id"]):
        way = await context.choose("Agents have changed files since then", ways) or ""
    if way == ways[1]:
        require_rest(session, "restoring files")
    if way:
        await _go_to(context, entry, summarize=False)
    if way == ways[1] and entry not in session.transcript.branch:
        for _ in range(steps):
            await restore_files(session, context.ui)


async def fork(context: AppContext, typed: str) -> None:
    if entry := await _pick_prompt(context, "Fork from before"):
        await context.presenter.fork(entry["parentId"])
        context.app.editor.put_back(_prompt_in(entry) or "")
        context.ui.notify("This is a new session; the original is unchanged")


async def tree(context: AppContext, typed: str) -> None:
    _require_idle(context)
    transcript = context.session.transcript
    if not (rows := _outline(transcript)):
        raise SessionError("There is no message to go back to yet")
    here = next((e["id"] for e in reversed(transcript.branch) if e["id"] in rows), None)
    if not (chosen := await context.choose("Continue from", list(rows), rows.__getitem__, here)):
        return
    entry = transcript.by_id[chosen]
    if chosen == here and _prompt_in(entry) is None:
        return
    ways = ["Just go there", "Take a summary along (one model request)"]
    if way := await context.choose("The branch that you leave", ways):
        await _go_to(context, entry, summarize=way == ways[1])


def _outline(transcript: Transcript) -> dict[str, Text]:
    """Every branch, depth first, indented where the conversation divides."""
    labels, below = {}, defaultdict(list)
    nearest: dict[str | None, str | None] = {None: None}
    for entry in transcript.entries:
        nearest[entry["id"]] = above = nearest.get(entry["parentId"])
        if label := _label(entry):
            labels[entry["id"]], nearest[entry["id"]] = label, entry["id"]
            below[above].append(entry["id"])
    current, rows = {entry["id"] for entry in transcript.branch}, {}
    waiting: list[tuple[str | None, int, bool]] = [(None, 0, False)]
    while waiting:
        id, depth, begins = waiting.pop()
        if id:
            indent = "  " * (min(depth, _DEEPEST) - begins) + "├ " * begins
            rows[id] = Text.assemble("• " if id in current else "  ", (indent, "dim"), labels[id])
        divides = len(below[id]) > 1
        waiting += [(child, depth + divides, divides) for child in reversed(below[id])]
    return rows


def _require_idle(context: AppContext) -> None:
    if context.session.busy:
        raise SessionError("The model is at work; wait for it, or press Esc first")


async def _go_to(context: AppContext, entry: Entry, *, summarize: bool) -> None:
    """A message of the user's is taken back for editing; anything else is continued from."""
    prompt, session = _prompt_in(entry), context.session
    await context.presenter.jobs.cancel()
    target = _with_results(session.transcript, entry) if prompt is None else entry["parentId"]
    with context.sender.job("changing branch"):
        await session.branch(target, summarize=summarize)
        context.presenter.redraw()
        context.app.editor.put_back(prompt or "")


def _with_results(transcript: Transcript, reply: Entry) -> str:
    """The last result of a reply's calls, without which their outcome would count as unknown."""
    last, turn = reply["id"], {reply["id"]}
    for entry in transcript.entries:
        message = entry.get("message")
        if entry["parentId"] in turn and (not message or message["role"] == "toolResult"):
            if entry.get("customType") == BRANCH:
                continue
            turn.add(entry["id"])
            last = entry["id"] if message else last
    return last
