"""`/subagents`: every child, running or saved."""

from bisect import bisect_right
from functools import partial

from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.widgets import Input

from coordinator import AgentSession, Host
from coordinator.text import end_of_path, one_line
from coordinator.transcript.usage import format_cost
from coordinator.ui import ROOMY, Field, Lines, Rows, spread
from subagents.state.children import Batch, Workflow
from subagents.ui import labels
from subagents.ui.actions import child_actions, stop_all
from subagents.ui.base import Action, ActionScreen
from subagents.ui.failures import FailuresScreen, failures_of
from subagents.ui.needs import ORDERS, Need, need_of
from subagents.ui.rows import Outline, Row, has_rows_below
from subagents.ui.viewer import Viewer

_WIDE, _VERY_WIDE = 72, 100
_ORDER_KEYS = {str(number): order for number, order in enumerate(ORDERS, 1)}


def _need(row: Row) -> Need:
    return need_of(row.team, row.child)


class ListScreen(ActionScreen):
    DEFAULT_CSS = """
    ListScreen > Rows { height: 1fr; }
    ListScreen > Field { display: none; padding: 0 1 !important; }
    """

    def __init__(self, host: Host, session: AgentSession) -> None:
        super().__init__(host)
        self._session = session
        self._outline = Outline(host, session)
        self._rows: list[Row] = []
        self._chosen: str | None = None
        """A child's ID, which a filter that hides the child does not forget."""
        self._several_needs = False
        self._list = Rows(self._draw_row)
        self._list.on_moved, self._list.on_chosen = self._moved, self._view
        self._details = Lines()
        self._filter = Field("Filter by name, task, status, error or report")
        self._filter.can_focus = False
        self._outline.order = "need"
        first = self._outline.rows()[:1]
        if not first or _need(first[0]) is Need.NONE:
            self._outline.order = "start"

    def compose(self) -> ComposeResult:
        yield from (self.top, self._list, self._details, self._filter, self.hints)

    @property
    def selected(self) -> Row | None:
        return self._rows[self._list.cursor] if self._rows else None

    def draw(self) -> None:
        width = self.app.size.width - 2
        self._outline.pinned = None if self.focused else self._chosen
        rows = self._rows = self._outline.rows()
        if self._outline.endings.behind:
            self.changed()
        cursor = next((n for n, row in enumerate(rows) if row.child.id == self._chosen), 0)
        if rows and self._chosen is None:
            self._chosen = rows[0].child.id
        by_need = rows if self._outline.order == "need" else []
        second = bisect_right(rows, _need(rows[0]), key=_need) if by_need else 0
        self._several_needs = second < len(by_need) and _need(rows[second]) is not Need.NONE
        self._list.row_height = 2 if width >= _WIDE else 3
        none = "Searching…" if self._outline.endings.behind else "Nothing matches."
        self._list.empty = none if self._outline.words else "No subagents yet."
        self._list.show(len(rows), cursor)
        self._draw_heading_and_details()

    def _draw_heading_and_details(self) -> None:
        width, rows, cursor = self.app.size.width - 2, self._rows, self._list.cursor
        children = (c for team in self._outline.teams for c in team.roster.children)
        place = f"{cursor + 1:,}/{len(rows):,}  " if len(rows) > self._list.page else ""
        cost = format_cost(self._session.spending.combined)
        right = Text.assemble((place + "combined " * (width >= _WIDE), "dim"), (cost, "bold"))
        row, roomy, order = self.selected, self.app.size.height >= ROOMY, self._outline.order
        heading = "Subagents" if roomy or order == "start" else f"By {order}"
        title = Text.assemble((f"{heading}  ", "bold"))
        title += labels.tally(children, width - title.cell_len - right.cell_len - 1)
        self.top.show([spread(title, right, width), *[self._order_line()] * roomy])
        details = Text(labels.details(row.child) if row and roomy else "", "dim")
        self._details.show(list(details.wrap(self.app.console, width))[:2] if details else [])

    def _order_line(self) -> Text:
        line = Text.assemble(("Sort ", "dim"))
        for key, order in _ORDER_KEYS.items():
            style = "bold underline" if order == self._outline.order else "dim"
            line += Text.assemble((f" {key} ", "bold blue"), (order, style), " ")
        return line

    def _draw_row(self, index: int, width: int) -> list[Text]:
        child, team, depth, earlier = self._rows[index]
        indent = "  " * min(depth, 4) if self._outline.order == "start" else ""
        if isinstance(child, Batch):
            fold = ("▾ " if self._outline.is_open(child) else "▸ ") * self._outline.folds
            about = child.task
        else:
            fold, about = "", child.item or child.task
        name = Text.assemble(indent, labels.mark(child.status), f" {fold}")
        name.append(one_line(child.label), "bold")
        task = Text.assemble(("earlier session: " * earlier, "cyan"))
        status, model = labels.status_word(child.status), one_line(child.model, 36)
        state = labels.badges(team, child)
        if self._list.row_height == 2 and (not state or width >= _VERY_WIDE):
            state = Text.assemble(state, (f"  {model}", "dim"))
        room = width - len(indent) - 3 - state.cell_len * (self._list.row_height == 2)
        doing = Text.assemble(indent, "  ", labels.activity(child, room))
        if self._list.row_height == 2:
            figures = Text.assemble(
                " ", labels.cell(status, 11), labels.figures(child, aligned=True)
            )
            first = Text.assemble(labels.cell(name, 22), " ", task)
            first.append(end_of_path(about, width - first.cell_len - figures.cell_len - 1))
            return [spread(first, figures, width), spread(doing, state, width)]
        state = state or Text(one_line(child.spec.model, 18), "dim")
        task.append(end_of_path(about, width - len(indent) - task.cell_len - state.cell_len - 3))
        return [
            spread(name, Text.assemble(status, " ", labels.figures(child)), width),
            spread(Text(f"{indent}  ") + task, state, width),
            doing,
        ]

    def actions(self) -> dict[str, Action]:
        if self.focused:
            keep, clear = (
                partial(self._end_filter, keep=True),
                partial(self._end_filter, keep=False),
            )
            return {"Enter": Action("keep filter", keep), "Esc": Action("clear", clear)}
        actions, teams = {}, self._outline.teams
        if row := self.selected:
            actions = {"v": Action("view", self._view)}
            actions |= child_actions(self.app, row.team, row.child)
            if has_rows_below(row.child) and self._outline.folds:
                word = "fold" if self._outline.is_open(row.child) else "unfold"
                actions["Space"] = Action(word, partial(self._outline.toggle, row.child))
        if any(team.roster.active for team in teams):
            actions["S"] = Action("stop all", partial(stop_all, self.app, teams))
        if self._several_needs:
            actions["Tab"] = Action("next need", self._next_need)
        if self.app.size.height < ROOMY:
            actions["1-5"] = Action("sort", lambda: None)
        actions["/"] = Action("filter", self._begin_filter)
        return actions | {"b": Action("back", self.dismiss)}

    def navigate(self, key: str) -> bool:
        if key not in _ORDER_KEYS:
            return self._list.navigate(key)
        self._outline.order = _ORDER_KEYS[key]
        if row := self.selected:
            self._outline.reveal(row.child)
        self.paint()
        if row := self.selected:  # a batch has no row in some orders
            self._chosen = row.child.id
        return True

    def _next_need(self) -> None:
        """The first child of the next kind, so that a hundred questions hide no failure."""
        now = _need(self._rows[self._list.cursor])
        later = (row for row in self._rows if now < _need(row) < Need.NONE)
        self._chosen = next(later, self._rows[0]).child.id

    def _moved(self) -> None:
        """The rows are as they were, so they are not listed and sorted again."""
        if row := self.selected:
            self._chosen = row.child.id
            self._draw_heading_and_details()
            self.draw_hints()
            if self._outline.words:  # the row that was left may have stopped matching
                self.changed()

    def _view(self) -> None:
        if not (row := self.selected):
            return
        child = row.child
        if isinstance(child, Batch) and not isinstance(child, Workflow) and failures_of(child):
            self.app.push_screen(FailuresScreen(self.host, row, child))
        else:
            self.app.push_screen(Viewer(self.host, row))

    def _begin_filter(self) -> None:
        self._filter.display = self._filter.can_focus = True
        self.set_focus(self._filter)

    def _end_filter(self, *, keep: bool) -> None:
        self._chosen = row.child.id if (row := self.selected) else None if keep else self._chosen
        if not keep:
            self._filter.value, self._outline.words = "", []
        self._filter.display, self._filter.can_focus = bool(self._filter.value), False
        self.set_focus(None)
        self.paint()

    def on_input_changed(self, event: Input.Changed) -> None:
        self._outline.words = event.value.lower().split()
        self.changed()

    def on_input_submitted(self) -> None:
        self.paint()
        self._end_filter(keep=True)

    def on_key(self, event: events.Key) -> None:
        if self.focused and event.key in ("escape", "up", "down"):
            event.stop().prevent_default()
            self.paint()
            if not self.navigate(event.key):
                self._end_filter(keep=False)
