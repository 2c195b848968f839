"""A batch's failures, grouped by cause."""

from functools import partial
from typing import NamedTuple

from rich.text import Text
from textual.app import ComposeResult

from coordinator import Host
from coordinator.text import counted, last_state, one_line
from coordinator.ui import ROOMY, Lines, Rows, spread
from subagents.reports.causes import Cause
from subagents.state.children import Batch, Child
from subagents.ui import labels
from subagents.ui.actions import child_actions, retry_items
from subagents.ui.base import Action, ActionScreen
from subagents.ui.endings import Endings, causes_among
from subagents.ui.needs import FAILURES
from subagents.ui.rows import Row
from subagents.ui.viewer import Viewer

_OPEN_CAUSE = 5


class _Line(NamedTuple):
    key: str
    cause: Cause
    child: Child | None = None
    """None for the cause's own line."""


def failures_of(batch: Batch) -> list[Child]:
    return [member for member in batch.members if member.status in FAILURES]


class FailuresScreen(ActionScreen):
    DEFAULT_CSS = "FailuresScreen > Rows { height: 1fr; }"

    def __init__(self, host: Host, row: Row, batch: Batch) -> None:
        super().__init__(host)
        self._row, self._batch = row, batch
        self._endings = Endings()
        self._lines: list[_Line] = []
        self._toggled: set[str] = set()
        self._list = Rows(self._draw_row, "No item has failed.")
        self._list.on_moved, self._list.on_chosen = self.changed, self._view
        self._details = Lines()

    def compose(self) -> ComposeResult:
        yield from (self.top, self._list, self._details, self.hints)

    @property
    def _selected(self) -> _Line | None:
        return self._lines[self._list.cursor] if self._lines else None

    def _is_open(self, key: str, cause: Cause) -> bool:
        return (len(cause.children) <= _OPEN_CAUSE) != (key in self._toggled)

    def draw(self) -> None:
        batch, width, chosen = self._batch, self.app.size.width - 2, self._selected
        self._endings.begin_frame()
        lines = self._lines = []
        for key, cause in causes_among(failures_of(batch), self._endings).items():
            lines.append(_Line(key, cause))
            if self._is_open(key, cause):
                lines += (_Line(child.id, cause, child) for child in cause.children)
        if self._endings.behind:
            self.changed()
        kept = (n for n, line in enumerate(lines) if chosen and line.key == chosen.key)
        self._list.show(len(lines), next(kept, self._list.cursor))
        figures = labels.figures(batch)
        title = Text.assemble(labels.mark(batch.status), " ", (one_line(batch.label, 24), "bold"))
        title += Text("  ")
        title += labels.tally(batch.members, width - title.cell_len - figures.cell_len - 1)
        lines_above = [spread(title, figures, width)]
        if not batch.run.settled:
            lines_above.append(Text("Until the batch ends, retry items one by one.", "dim"))
        self.top.show(lines_above)
        self._details.show(self._whole_error(width))

    def _whole_error(self, width: int) -> list[Text]:
        if not (line := self._selected):
            return []
        most = 8 if self.app.size.height >= ROOMY else 2
        error = self._error_of(line.child) if line.child else [line.cause.text]
        if len(error) > most:
            error = [error[0], *error[1 - most :]]
        texts = (Text(one_line(each, 600), "dim") for each in error)
        return [part for text in texts for part in text.wrap(self.app.console, width)][:most]

    def _error_of(self, child: Child) -> list[str]:
        ending = self._endings.of(child.run)
        lines = last_state(ending.error).splitlines() if ending else []
        return [line for line in lines if line.strip()]

    def _draw_row(self, index: int, width: int) -> list[Text]:
        key, cause, child = self._lines[index]
        if child is None:
            fold, count = "▾" if self._is_open(key, cause) else "▸", len(cause.children)
            return [Text.assemble(f"{fold} ", (f"{count:,}  ", "bold"), (cause.text, "red"))]
        last_line = labels.last_line("\n".join(self._error_of(child)[1:]))
        item = Text.assemble("  ", labels.mark(child.status), " ", one_line(child.item or ""))
        item.append(f"  {last_line}", "dim")
        return [spread(item, Text(one_line(child.label, 16), "dim"), width)]

    def navigate(self, key: str) -> bool:
        return self._list.navigate(key)

    def actions(self) -> dict[str, Action]:
        team, batch, line = self._row.team, self._batch, self._selected
        actions = {"v": Action("view" if line and line.child else "report", self._view)}
        if line and line.child:
            actions |= child_actions(self.app, team, line.child)
        elif line:
            word = "fold" if self._is_open(line.key, line.cause) else "unfold"
            toggle = partial(self._toggled.symmetric_difference_update, [line.key])
            actions["Space"] = Action(word, toggle)
        if line and team and not team.session.closed and batch.run.settled:
            retry, failed = partial(retry_items, self.app, team, batch), failures_of(batch)
            if not line.child:
                alike = line.cause.children
                actions["r"] = Action(f"retry {counted(len(alike), 'item')}", partial(retry, alike))
            actions["R"] = Action(f"retry all {len(failed):,}", partial(retry, failed))
        return actions | {"b": Action("back", self.dismiss)}

    def _view(self) -> None:
        child = (line := self._selected) and line.child
        self.app.push_screen(Viewer(self.host, self._row._replace(child=child or self._batch)))
