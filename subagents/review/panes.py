"""The two sides of the review screen: the rows on the left, and what each shows on the right."""

from collections.abc import Callable, Collection
from typing import NamedTuple

from rich.console import Group as Stack
from rich.text import Text

from coordinator.text import counted, end_of_path
from coordinator.ui import Block, Plain, plain
from subagents.merging.entries import Held, Refused
from subagents.review.details import Detail, account_of, problems_of
from subagents.review.model import HEADINGS, Group, Item, JobReport, Section
from subagents.ui import labels
from subagents.ui.merging import diff_blocks

_COLOURS: dict[Section, str] = {
    "held": "yellow",
    "not_merged": "red",
    "look": "yellow",
    "failed": "red",
    "unfinished": "blue",
    "rejected": "dim",
    "changed": "green",
    "unchanged": "dim",
}
_LONGEST_DIFF = 5000
"""In lines."""


class Row(NamedTuple):
    group: Group
    item: Item | None = None
    """None for the group's own row."""

    @property
    def key(self) -> str:
        """Identifies the row, so that it can be found again after the report is refreshed."""
        title = f"{self.group.section} {self.group.title}"
        return f"{title} {self.item.child.id}" if self.item else title

    @property
    def items(self) -> list[Item]:
        return [self.item] if self.item else self.group.items


def rows_of(report: JobReport, unfolded: Collection[str]) -> list[Row]:
    rows = []
    for group in report.groups:
        rows.append(Row(group))
        if rows[-1].key in unfolded:
            rows += (Row(group, item) for item in group.items)
    return rows


def draw_row(row: Row, width: int, *, is_unfolded: bool) -> Text:
    if row.item:
        name = end_of_path(row.item.name, width - 4)
        return Text.assemble("  ", labels.mark(row.item.child.status), " ", name)
    section = row.group.section
    return Text.assemble(
        "▾ " if is_unfolded else "▸ ",
        (f"{HEADINGS[section]} {len(row.group.items):,}", f"bold {_COLOURS[section]}"),
        f" {row.group.title}",
    )


def blocks_for(
    row: Row, obstacle: Refused | Held | None, redact: Callable[[str], str]
) -> list[Block]:
    """An item's problems, diff and report. A group's row shows those of its first item."""

    def block(detail: Detail) -> Block:
        return Plain(Stack(Text(detail.heading, "bold cyan"), plain(redact(detail.text))))

    item, group = row.items[0], row.group
    name = Text.assemble((item.name, "bold"), (f"  {item.child.label}  {item.state}", "dim"))
    heading = [plain(group.title, _COLOURS[group.section]), name]
    if len(row.items) > 1:
        heading.append(Text(f"The first of {counted(len(row.items), 'item')}.", "dim"))
    blocks = [Plain(Stack(*heading)), *map(block, problems_of(item.child, obstacle))]
    if item.diff:
        lines = redact(item.diff).split("\n")
        blocks += diff_blocks("\n".join(lines[:_LONGEST_DIFF]))
        if len(lines) > _LONGEST_DIFF:
            blocks.append(Plain(Text(f"For the rest: subagents diff {item.child.short_id}", "dim")))
    return [*blocks, *map(block, account_of(item.child))]
