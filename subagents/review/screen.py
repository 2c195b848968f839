"""The screen of `subagents review`: a report's groups on the left, and an item on the right.

The screen only draws the report and passes on what the user asks for. Reading the job, and
accepting, rejecting or retrying, is done by `commands/children/reviewing.py`.
"""

from collections.abc import Callable
from functools import partial

from rich.text import Text
from textual.app import App, ComposeResult
from textual.containers import Horizontal

from coordinator import Host
from coordinator.text import counted, one_line
from coordinator.ui import Confirm, Feed, Lines, Plain, Question, Rows, TranscriptView, plain
from subagents.merging.entries import Held, Refused
from subagents.merging.standing import Standing
from subagents.review.grouping import last_obstacles
from subagents.review.model import JobReport
from subagents.review.panes import Row, blocks_for, draw_row, rows_of
from subagents.review.steps import Step, StepKind, items_for
from subagents.ui.base import Action, ActionScreen

_HELP = """\
j k ↑ ↓    move; g and G go to the first and the last row
Enter      unfold or fold a group
J K        scroll the right side; so do Space and b, by a page
w          give the right side the whole width

On a group's row, these act on all of its items:
a  accept  test the work and merge it, also if held or rejected
x  reject  take the work out, and keep it out until you accept it
r  retry   give the child another run, with your note

c          run the checks on what is left after rejections
o          show all that the last step said
q          quit. After rejections, the checks run first

While a job runs, you can only watch it."""
_MOVES = {"j": "down", "k": "up", "g": "home", "G": "end", "down": "down", "up": "up"}
_SCROLLS = {"J": "down", "K": "up", "b": "pageup", "pageup": "pageup", "pagedown": "pagedown"}
_QUESTIONS = {
    "accept": "The work is tested and merged. What fails goes back to its child.",
    "reject": "The work is taken out, and stays out until you accept it.",
}


class ReviewScreen(ActionScreen):
    DEFAULT_CSS = """
    ReviewScreen > Horizontal { height: 1fr; }
    ReviewScreen Rows { width: 36%; max-width: 60; height: 100%; border-right: solid $panel; }
    ReviewScreen TranscriptView { width: 1fr; height: 100%; }
    """
    ALIASES = {"enter": "Enter", "escape": "q", "ctrl+c": "q"}  # noqa: RUF012

    def __init__(self, host: Host, begin: Callable[[Step], None], start_on: str = "") -> None:
        """`begin` starts a step. The cursor starts on the child with the ID `start_on`."""
        super().__init__(host)
        self.doing = ""
        """The step that is under way, in words."""
        self.said: list[str] = []
        """The lines of the last step."""
        self._begin = begin
        self._start_on = start_on
        self._report: JobReport | None = None
        self._obstacles: dict[str, Refused | Held] = {}
        self._is_in_use = False
        self._rows: list[Row] = []
        self._unfolded: set[str] = set()
        self._shown: object = None
        """What the right side was last made of. It keeps its place while that stays the same."""
        self._list = Rows(self._draw_row, "No items.")
        self._list.on_moved, self._list.on_chosen = self.changed, self._toggle
        self._view = TranscriptView(end_key="Space", from_top=True)
        self._status = Lines()

    def compose(self) -> ComposeResult:
        yield from (self.top, Horizontal(self._list, self._view), self._status, self.hints)

    def show_report(self, report: JobReport, ledger: Standing, *, is_in_use: bool) -> None:
        """Show a new report. `is_in_use` means that another process has the job open.

        The user can then only watch.
        """
        self._report, self._obstacles, self._is_in_use = report, last_obstacles(ledger), is_in_use
        key = self._selected.key if self._selected else ""
        for group in report.groups if self._start_on else ():
            for item in group.items:
                if item.child.id == self._start_on:
                    self._unfolded.add(Row(group).key)
                    key = Row(group, item).key
        self._start_on = ""
        self._list_rows(key)

    @property
    def _selected(self) -> Row | None:
        return self._rows[self._list.cursor] if self._rows else None

    def _list_rows(self, chosen_key: str) -> None:
        """If the chosen row is gone, as after a rejection, the next one takes its place."""
        self._rows = rows_of(self._report, self._unfolded) if self._report else []
        places = (n for n, row in enumerate(self._rows) if row.key == chosen_key)
        self._list.show(len(self._rows), next(places, self._list.cursor))
        if self.is_mounted:
            self.changed()

    def _draw_row(self, index: int, width: int) -> list[Text]:
        row = self._rows[index]
        return [draw_row(row, width, is_unfolded=row.key in self._unfolded)]

    def draw(self) -> None:
        report, row = self._report, self._selected
        if not report:
            return
        top = [
            Text.assemble((report.title, "bold"), f"   {report.progress}   {report.cost_phrase}")
        ]
        if report.verdicts:
            passed = not report.needs_check and all(check.passed for check in report.checks)
            top.append(Text("   ".join(report.verdicts), "green" if passed else "bold red"))
        self.top.show([*top, *(Text(note, "yellow") for note in report.notes[:2])])
        self._status.show(self._status_lines())
        if row:
            item = row.items[0]
            source = (row.key, len(row.items), item.child.id, item.state, item.diff)
            if source != self._shown:
                self._shown = source
                obstacle = self._obstacles.get(item.child.id)
                self._view.show(Feed(*blocks_for(row, obstacle, self.host.secrets.redact)))

    def _status_lines(self) -> list[Text]:
        if self.doing:
            return [Text(one_line(f"{self.doing} {' '.join(self.said[-1:])}"), "blue")]
        if self._is_in_use:
            return [Text("It is running, or open elsewhere. Until then you can only watch.", "dim")]
        return [Text(one_line(line)) for line in self.said[-2:]]

    def actions(self) -> dict[str, Action]:
        actions, row = {"j/k": Action("move", lambda: None)}, self._selected
        if row:
            word = "fold" if Row(row.group).key in self._unfolded else "unfold"
            actions["Enter"] = Action(word, self._toggle)
        if row and self._report and not self.doing and not self._is_in_use:
            kinds: dict[str, StepKind] = {"a": "accept", "x": "reject", "r": "retry"}
            for key, kind in kinds.items():
                children = items_for(kind, row.group.section, row.items)
                if children:
                    step = Step(kind, [child.id for child in children])
                    actions[key] = Action(kind, partial(self._ask, step, row))
            if self._report.needs_check:
                actions["c"] = Action("check", partial(self._begin, Step("check", [])))
        if len(self.said) > 1:
            actions["o"] = Action("output", lambda: self._show_text("\n".join(self.said)))
        actions["?"] = Action("help", partial(self._show_text, _HELP))
        return actions | {"q": Action("quit", self._quit)}

    def navigate(self, key: str) -> bool:
        if key == "w":
            self._list.display = not self._list.display
            return True
        if key in _MOVES:
            return self._list.navigate(_MOVES[key])
        return self._view.navigate("pagedown" if key == "space" else _SCROLLS.get(key, key))

    def _toggle(self) -> None:
        if self._selected:
            key = Row(self._selected.group).key
            self._unfolded ^= {key}
            self._list_rows(key)

    def _show_text(self, text: str) -> None:
        self.app.push_screen(_TextScreen(self.host, text))

    def _ask(self, step: Step, row: Row) -> None:
        def answered(answer: str | bool | None) -> None:
            if isinstance(answer, str):
                self._begin(step._replace(note=answer.strip()))
            elif answer:
                self._begin(step)

        what = row.items[0].name if len(row.items) == 1 else counted(len(step.children), "item")
        title = f"{step.kind.title()} {what}"
        if step.kind == "retry":
            self.app.push_screen(Question(title, "A note for the child, or nothing"), answered)
        else:
            self.app.push_screen(Confirm(f"{title}?", _QUESTIONS[step.kind]), answered)

    def _quit(self) -> None:
        def answered(yes: bool | None) -> None:
            if yes:
                self.app.exit()

        if self.doing:
            self.app.push_screen(Confirm("Interrupt it and quit?", self.doing), answered)
        else:
            self.app.exit()


class _TextScreen(ActionScreen):
    ALIASES = {"escape": "q", "ctrl+c": "q", "question_mark": "q"}  # noqa: RUF012

    def __init__(self, host: Host, text: str) -> None:
        super().__init__(host)
        self._view = TranscriptView(from_top=True)
        self._feed = Feed(Plain(plain(text)))

    def compose(self) -> ComposeResult:
        yield from (self._view, self.hints)

    def on_mount(self) -> None:
        self._view.show(self._feed)

    def draw(self) -> None:
        """Its text never changes."""

    def actions(self) -> dict[str, Action]:
        return {"q": Action("back", self.dismiss)}

    def navigate(self, key: str) -> bool:
        return self._view.navigate(_MOVES.get(key, key))


class ReviewApp(App[None], inherit_bindings=False):
    TITLE = "subagents review"
    ENABLE_COMMAND_PALETTE = False

    def __init__(self, screen: ReviewScreen) -> None:
        super().__init__()
        self._review = screen

    def on_mount(self) -> None:
        self.push_screen(self._review)
