"""A job's report as HTML: a page of its own, and the first part of the job's export."""

import re
from collections.abc import Iterator

from coordinator.export.markup import Markup
from coordinator.export.page import page_start
from subagents.merging.entries import Held, Refused
from subagents.merging.standing import Standing
from subagents.review.details import Detail, account_of, problems_of
from subagents.review.grouping import last_obstacles
from subagents.review.model import HEADINGS, Item, JobReport

_LONGEST_DIFF = 2000
"""In lines, for each item."""
_FILE_START = re.compile(r"^(?=diff --git )", re.MULTILINE)
_NOT_SHOWN = ("index ", "--- ", "+++ ")


def as_page(report: JobReport, ledger: Standing, markup: Markup) -> str:
    start = page_start(markup.text(f"Report on {report.title}"))
    return f"{start}{as_html(report, ledger, markup)}</body></html>"


def as_html(report: JobReport, ledger: Standing, markup: Markup) -> str:
    return f'<section id="report">{"".join(_parts(report, ledger, markup))}</section>'


def _parts(report: JobReport, ledger: Standing, markup: Markup) -> Iterator[str]:
    yield f'<p class="lead">{markup.text(report.progress)}</p><dl>'
    if report.task:
        yield f"<dt>Task</dt><dd><pre>{markup.text(report.task)}</pre></dd>"
    yield f"<dt>Cost</dt><dd>{markup.text(report.cost)}</dd>"
    for verdict in report.verdicts:
        yield f"<dt>Check</dt><dd>{markup.text(verdict)}</dd>"
    for note in report.notes:
        yield f"<dt>Note</dt><dd>{markup.text(note)}</dd>"
    yield "</dl>"
    obstacles = last_obstacles(ledger)
    for section in report.sections:
        yield f'<h2 data-section="{section}">{HEADINGS[section]} {report.count(section):,}</h2>'
        for group in report.groups_in(section):
            yield (
                f'<details class="group"><summary><b>{len(group.items):,}</b> '
                f"{markup.text(group.title)}</summary>"
            )
            for item in group.items:
                obstacle = obstacles.get(item.child.id)
                yield from _item(item, obstacle, markup, is_open=item is group.items[0])
            yield "</details>\n"


def _item(
    item: Item, obstacle: Refused | Held | None, markup: Markup, *, is_open: bool
) -> Iterator[str]:
    size = f" · +{item.added:,} -{item.removed:,}" if item.diff else ""
    yield (
        f'<details class="item"{" open" if is_open else ""}><summary>'
        f"<b>{markup.text(item.name)}</b> {item.state}{size}</summary>"
    )
    yield from (_detail(each, markup) for each in problems_of(item.child, obstacle))
    yield from _diff(item, markup)
    yield from (_detail(each, markup) for each in account_of(item.child))
    yield "</details>\n"


def _detail(detail: Detail, markup: Markup) -> str:
    return f"<header>{detail.heading}</header><pre>{markup.text(detail.text)}</pre>"


def _diff(item: Item, markup: Markup) -> Iterator[str]:
    # It is redacted before it is cut, since half a secret would not be recognised.
    lines = markup.clean(item.diff).split("\n")
    for file in filter(None, _FILE_START.split("\n".join(lines[:_LONGEST_DIFF]))):
        heading, at_signs, hunks = file.partition("\n@@ ")
        first, *notes = (line for line in heading.split("\n") if not line.startswith(_NOT_SHOWN))
        name = first.rpartition(" b/")[2]
        yield f"<header>{markup.text(' · '.join(filter(None, [name, *notes])))}</header>"
        if hunks:
            yield markup.diff(at_signs.lstrip() + hunks)
    if len(lines) > _LONGEST_DIFF:
        yield f'<p class="note">For the rest, run: subagents diff {item.child.short_id}</p>'
