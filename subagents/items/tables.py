"""CSV and TSV as spreadsheets save them: a header, and then a record in each row."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from coordinator import Json, UsageError
from coordinator.text import counted, one_line

_EXCEL_HINT = re.compile(r'"?sep=(.)"?[,;\t]*\n', re.IGNORECASE)
_VALUE = re.compile(r"[-+$€£]?\d[\d.,:/ -]*%?|\S+://\S+|\S+@\S+\.\w+|\S*\w\.[a-z]{1,4}")
"""A number, a date, an address or a file's name."""
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)
_UNIT = re.compile(r"\(.{1,12}\)|\[.{1,12}\]|-")
_USUAL_NAME = re.compile(
    r"(.*[ _-]|file|user|host)?(name|path|file|url|link|id|title|item|task|text|value|key)s?",
    re.IGNORECASE,
)
_SAMPLE = 50


class _Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


def parse_table(text: str, name: str, named: Sequence[str], *, tabs: bool) -> list[Json]:
    """`named` are the fields that the task uses."""
    if hint := _EXCEL_HINT.match(text):
        text, delimiter = text[hint.end() - 1 :], hint[1]
    elif tabs and "\t" in text:
        delimiter = "\t"
    else:
        delimiter = max("\t,;" if tabs else ",;\t|", key=lambda mark: _fit(text, mark))
    rows = _rows(text, delimiter, name)
    if not rows:
        return []
    first, *rows = rows[_header_at(rows, named) :]
    spelling = {field.lower(): field for field in named if field not in first.cells}
    names = [cell if cell in named else spelling.get(cell.lower(), cell) for cell in first.cells]
    header, rows = _Row(first.line, names), [row for row in rows if row.cells != first.cells]
    _check_header(header, rows, name, named)
    _check_ends(rows, name)
    records = [_record(header, row, name) for row in rows]
    used = [field for field in names if field in named]
    for row, record in zip(rows, records, strict=True):
        if used and not any(record[field] for field in used):
            raise UsageError(
                f"{name}, line {row.line}: it has no {' or '.join(used)}, so its child's task "
                "would say nothing about this row; fill it in, or remove the line"
            )
    return records


def _fit(text: str, delimiter: str) -> tuple[float, int]:
    """How many of the first rows agree on a width above one, and that width."""
    sample = io.StringIO(text[:100_000])
    reader = csv.reader(sample, delimiter=delimiter, skipinitialspace=True)
    widths = [len(row) for row in reader if row][:_SAMPLE]
    width, count = max(
        Counter(width for width in widths if width > 1).items(),
        key=lambda pair: pair[::-1],
        default=(0, 0),
    )
    # One column, some of whose cells hold this mark, is no table.
    table = count > len(widths) / 2 or (count and widths[0] == width)
    return (count / len(widths), width) if table else (0, 0)


def _rows(text: str, delimiter: str, name: str) -> list[_Row]:
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    rows, line = [], 1
    try:
        for cells in reader:
            rows.append(_Row(line, [cell.strip() for cell in cells]))
            line = reader.line_num + 1
    except csv.Error as error:
        if delimiter != "\t":
            raise UsageError(
                f"{name}, line {line}: a quoted cell is not closed, or goes on after its closing "
                'quote; write a quote inside a cell as ""'
            ) from error
        # Programs other than spreadsheets write TSV with no quoting.
        lines = enumerate(text.split("\n"), 1)
        rows = [_Row(n, [cell.strip() for cell in line.split("\t")]) for n, line in lines]
    return [row for row in rows if row.filled]


def _header_at(rows: list[_Row], named: Sequence[str]) -> int:
    """Rows of one cell may come first, as a title, if a wider row is plainly the header."""
    for index, row in enumerate(rows[:_SAMPLE]):
        if not set(row.cells).isdisjoint(named):
            return index if all(above.filled < row.filled for above in rows[:index]) else 0
    wide = next((index for index, row in enumerate(rows) if any(row.cells[1:])), 0)
    set_apart = wide and rows[wide].line > rows[wide - 1].line + 1
    return wide if set_apart or len(rows[0].cells) > 1 else 0


def _check_header(header: _Row, rows: list[_Row], name: str, named: Sequence[str]) -> None:
    where = f"{name}, line {header.line}"
    if twice := [cell for cell, count in Counter(header.cells).items() if cell and count > 1]:
        raise UsageError(f"{where}: two columns are named {one_line(twice[0], 60)!r}; rename one")
    if set(header.cells).isdisjoint(named):
        if rows and "" in header.cells[1:] and rows[0].filled == len(header.cells):
            raise UsageError(f"{where}: a column has no name; name it, or keep one header row")
        values = [*filter(_VALUE.fullmatch, header.cells)]
        # In a single column of words, only its name can set a header apart from the first item.
        if header.filled == 1 and not any(_VALUE.fullmatch(row.cells[0]) for row in rows[:_SAMPLE]):
            values += [cell for cell in header.cells if cell and not _USUAL_NAME.fullmatch(cell)]
        for cell in values:
            raise UsageError(
                f"{where}: {one_line(cell, 60)!r} looks like a value, not a column's name. Add a "
                "header row. If it really is a column's name, use it in the task: "
                f"{{{one_line(cell, 60)}}}"
            )


def _check_ends(rows: list[_Row], name: str) -> None:
    if len(rows) < 2 or len(rows[0].cells) < 2:
        return
    label, *figures = filter(None, rows[-1].cells)
    if _TOTAL.fullmatch(label) and figures and all(map(_VALUE.fullmatch, figures)):
        raise UsageError(f"{name}, line {rows[-1].line}: this looks like a total; remove the line")
    first, second = (all(map(_UNIT.fullmatch, filter(None, row.cells))) for row in rows[:2])
    if first and not second:
        raise UsageError(f"{name}, line {rows[0].line}: this looks like units; remove the line")


def _record(header: _Row, row: _Row, name: str) -> Json:
    names, cells = header.cells, row.cells
    if any(cells[len(names) :]) or any(names[len(cells) :]):
        cure = "quote a cell that holds the separator" if cells[len(names) :] else "add the rest"
        raise UsageError(
            f"{name}, line {row.line}: {counted(len(cells), 'cell')}, but the header in line "
            f"{header.line} has {len(names)}; {cure}, or remove the line"
        )
    pairs = enumerate(zip(names, cells, strict=False), 1)
    return {field or f"column{n}": cell for n, (field, cell) in pairs if field or cell}
