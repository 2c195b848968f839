"""An isolated child's changes, and the keys that merge, discard and undo them."""

import re
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, TypeAlias

from rich.text import Text
from textual.app import App, ComposeResult
from textual.notifications import SeverityLevel

from coordinator import custom_message
from coordinator.text import counted, one_line
from coordinator.ui import (
    Block,
    Confirm,
    Feed,
    Gutter,
    Look,
    TranscriptView,
    diff_text,
    plain,
    spread,
)
from subagents.checks.holds import describe_holds
from subagents.run.team import Team
from subagents.state.children import Child, Subagent, Workflow, children_of
from subagents.state.entries import NOTICE
from subagents.ui.base import Action, ActionScreen
from subagents.ui.needs import is_merging

_Step: TypeAlias = Literal["merge", "discard", "undo"]


class DiffScreen(ActionScreen):
    def __init__(self, team: Team, child: Subagent, diff: str) -> None:
        super().__init__(team.host)
        self._team, self._child = team, child
        self._view = TranscriptView(from_top=True)
        hunks = _hunks_and_headings(diff)
        self._feed = Feed(*diff_blocks(diff))
        marks = Counter(line[:1] for h in hunks if h.startswith("@@ ") for line in h.split("\n"))
        self._size_of_diff = Text.assemble(
            (counted(sum(hunk.startswith("diff --git ") for hunk in hunks), "file"), "dim"),
            (f" +{marks['+']:,}", "green"),
            (f" -{marks['-']:,}", "red"),
        )

    def compose(self) -> ComposeResult:
        yield from (self.top, self._view, self.hints)

    def on_mount(self) -> None:
        self._view.show(self._feed)

    def draw(self) -> None:
        title = Text(f"Changes of {one_line(self._child.label)}", "bold")
        self.top.show([spread(title, self._size_of_diff, self.app.size.width - 2)])

    def navigate(self, key: str) -> bool:
        return self._view.navigate(key)

    def actions(self) -> dict[str, Action]:
        actions = merge_actions(self.app, self._team, self._child, self.dismiss)
        if "a" in actions:  # the user has seen it, so there is nothing to ask
            actions["a"] = Action(f"merge into {_target_of(self._child)}", self._merge)
        return actions | {"b": Action("back", self.dismiss)}

    def _merge(self) -> None:
        _begin(self.app, self._team, self._child, "merge")
        self.dismiss()


def diff_blocks(diff: str) -> list[Block]:
    parts = _hunks_and_headings(diff)
    return [_Hunk(part) if part.startswith("@@ ") else _FileHeading(part) for part in parts]


def _hunks_and_headings(diff: str) -> list[str]:
    return re.split(r"\n(?=diff --git |@@ |# )", diff.rstrip("\n"))


class _Hunk(Block):
    joined = True

    def __init__(self, text: str) -> None:
        self._text = text

    def render(self, look: Look) -> Gutter:
        return Gutter(diff_text(self._text))


class _FileHeading(Block):
    """A file's name, and what git notes about it; or the name of the child whose files follow."""

    def __init__(self, text: str) -> None:
        self._text = text

    def render(self, look: Look) -> Gutter:
        first, *rest = self._text.split("\n")
        names = [n[4:] for n in rest if n.startswith(("--- ", "+++ ")) and n[4:] != "/dev/null"]
        name = re.sub(r'^("?)[ab]/', r"\1", names[-1].rstrip("\t")) if names else first
        notes = [line for line in rest if not line.startswith(("index ", "--- ", "+++ "))]
        title = plain(name.removeprefix("diff --git "), "cyan" if first[:1] == "#" else "bold")
        return Gutter(Text.assemble(title, plain("".join(f" · {n}" for n in notes), "dim")))


async def show_diff(app: App[Any], team: Team, child: Subagent) -> None:
    if diff := await team.diff(child):
        app.push_screen(DiffScreen(team, child, diff))
    else:
        app.notify(f"{one_line(child.label)} has no changes to merge", markup=False)


def merge_actions(
    app: App[Any], team: Team, child: Subagent, then: Callable[[], object] = lambda: None
) -> dict[str, Action]:
    """`then` follows once the user has agreed."""
    if not child.run.settled or team.session.closed or is_merging(team, child):
        return {}

    def asking(step: _Step, title: str, message: str) -> Action:
        def answered(yes: bool | None) -> None:
            if yes:
                _begin(app, team, child, step)
                then()

        return Action(step, partial(_ask, app, title, message, answered))

    def whose(children: list[Child]) -> str:
        items = "" if isinstance(child, Child) else f"{counted(len(children), 'item')} of "
        return f"{items}{child.label}"

    actions, target = {}, _target_of(child)
    unmerged = [each for each in children_of(child) if each.unmerged]
    good = [c for c in unmerged if c.status == "done" or (c is child and not c.checked)]
    if good and not isinstance(child, Workflow):
        tested = child.spec.check or child.spec.merge_check or team.settings.merge_check
        message = "It is tested first, and what fails goes back to its child. " * bool(tested)
        if isinstance(child, Child) and child.holds:
            message = f"This accepts held work. It {describe_holds(child.holds)}. {message}"
        title = f"Merge {whose(good)} into {target}?"
        actions["a"] = asking("merge", title, f"{message}It can be undone.")
    if unmerged:
        title = f"Discard the changes of {whose(unmerged)}?"
        actions["x"] = asking("discard", title, "That cannot be undone.")
    if merged := [each for each in children_of(child) if each.merge == "merged"]:
        message = f"The changes leave {target}, and are unmerged again."
        actions["u"] = asking("undo", f"Undo the merge of {whose(merged)}?", message)
    return actions


def _ask(app: App[Any], title: str, message: str, then: Callable[[bool | None], None]) -> None:
    app.push_screen(Confirm(title, message), then)


def _target_of(child: Subagent) -> str:
    return f"branch {one_line(child.spec.branch, 30)}" if child.spec.branch else "your files"


def _begin(app: App[Any], team: Team, child: Subagent, step: _Step) -> None:
    team.host.spawn(_carry_out, app, team, child, step)


async def _carry_out(app: App[Any], team: Team, child: Subagent, step: _Step) -> None:
    severity: SeverityLevel = "information"
    can_undo = False
    _repaint(app)  # with checks a merge takes a while, and its row says so
    try:
        if step == "discard":
            did, text = "discarded", await team.discard(child)
        elif step == "undo":
            did, text = "took back", await team.undo(child)
        else:
            result = await team.merge(child)
            did, text, can_undo = "merged", result.summary, result.changed
            if result.refused or not result.merged:
                did, severity = "tried to merge", "error"
    finally:
        _repaint(app)
    notice = f"[System notice] The user {did} the changes of subagent {child.label}:\n{text}"
    team.session.add_message(custom_message(NOTICE, notice), at_boundary=True)
    shown = one_line(text, 400)
    if can_undo:
        shown += "\nTo undo it, press u."
    app.notify(shown, severity=severity, markup=False, timeout=10)


def _repaint(app: App[Any]) -> None:
    if app.is_running and isinstance(app.screen, ActionScreen):
        app.screen.changed()
