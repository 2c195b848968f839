"""Turns a command's output into findings, by the table in `formats.py`."""

import heapq
import os
import re
from collections.abc import Iterator

from subagents.checks.findings import formats
from subagents.checks.findings.formats import Format
from subagents.checks.findings.locations import distinct, locations_in, project_path
from subagents.checks.findings.model import Finding, Findings
from subagents.checks.findings.sarif import read_sarif

_LONGEST_LINE = 1000
_LONGEST_MESSAGE = 1000
_COLOUR_OR_LINK = re.compile(r"\x1b(?:\[[0-9;:?]*[A-Za-z]|\(B|\]8;[^\x07\x1b\n]*(?:\x07|\x1b\\))")
_ECHOED_LINES = 10
_FAIL_FAST_FLAG = re.compile("|".join(formats.FAIL_FAST_FLAGS))
_VITEST_SUMMARY = re.compile(r"\n +(?:Test Files|Tests)  (\d+ failed[\w |]*)\((\d+)\)")
_SYNTAX_ERROR = re.compile("|".join(formats.SYNTAX_ERRORS))
_IMPORT_ERROR = re.compile("|".join(formats.IMPORT_ERRORS))


def read_findings(output: str, root: str, command: str = "") -> Findings:
    """The findings in the output of a command that ran in the absolute folder `root`.

    Warnings count only if the tool says that they made it fail.
    """
    text = "\n" + _COLOUR_OR_LINK.sub("", output).replace("\r\n", "\n")
    for folder in distinct(os.path.realpath(root), root):
        if f"{folder}/" in text:  # the search below is slow, and most tools print relative paths
            text = re.sub(rf"(?<![\w.)\]/-])(?:file://)?{re.escape(folder)}/", "", text)
    sarif = read_sarif(text, root)
    text = "\n".join(line[:_LONGEST_LINE] for line in text.split("\n"))

    items = [_tidied(finding) for finding in sarif.items]
    complete = sarif.complete and not _has_stopped_early(command, text)
    with_warnings = _has_line(formats.WARNINGS_FAIL, text)
    for form, start, block in _blocks(list(formats.FORMATS.values()), text):
        for finding in _read_block(form, start, block, root, with_warnings):
            items.append(_tidied(finding))
            if form.stops_at_syntax_error and _matches(_SYNTAX_ERROR, finding):
                complete = False
    if not items:
        for form, start, block in _blocks([formats.LAST_RESORT], text):
            items += map(_tidied, _read_block(form, start, block, root, with_warnings))
            complete = False
    return Findings(items, complete, _has_line(formats.CAPPED, text))


def _has_stopped_early(command: str, text: str) -> bool:
    """Whether a run that failed may have left tests or files untried."""
    first_lines = text.split("\n", _ECHOED_LINES)[:_ECHOED_LINES]
    if _FAIL_FAST_FLAG.search("\n".join([command, *first_lines])):
        return True
    # After `bail`, vitest's counts add up to less than its total: "Tests  1 failed | 2 passed (9)".
    for counts, total in _VITEST_SUMMARY.findall(text):
        if sum(map(int, re.findall(r"\d+", counts))) < int(total):
            return True
    return _has_line(formats.STOPPED_EARLY, text)


def _at_line_start(pattern: str) -> re.Pattern[str]:
    # A search for a line break is many times as fast as a search for `^`.
    return re.compile(f"\n(?:{pattern})", re.MULTILINE)


def _has_line(patterns: list[str], text: str) -> bool:
    return _at_line_start("|".join(patterns)).search(text) is not None


def _blocks(table: list[Format], text: str) -> Iterator[tuple[Format, re.Match[str], str]]:
    """Cut `text` into blocks. Yields each one's format, the match of its start, and its text."""

    def starts_of(row: int) -> Iterator[tuple[int, int, re.Match[str]]]:
        for match in _at_line_start(table[row].start).finditer(text):
            yield match.start(), row, match

    ends = [_at_line_start(form.end) for form in table]
    read_up_to = 0
    for position, row, start in heapq.merge(*map(starts_of, range(len(table)))):
        if position >= read_up_to:
            end = ends[row].search(text, start.end())
            if end is None:
                read_up_to = len(text)
            else:
                read_up_to = end.end() if end.lastgroup == "included" else end.start()
            yield table[row], start, text[position:read_up_to]


def _read_block(
    form: Format, start: re.Match[str], block: str, root: str, with_warnings: bool
) -> Iterator[Finding]:
    if form.read:
        yield from form.read(block, root)
        return
    rest = block[len(start[0]) :]
    path = project_path(start["path"] or "")
    files = distinct(path, *(file for file, _ in locations_in(rest)))
    details = re.findall(form.details, rest) if form.details else []
    for match in _at_line_start(form.rows).finditer(rest) if form.rows else [start]:
        parts = match.groupdict("")
        level = parts.get("level")
        if level != "warning" or with_warnings:
            line, rule = int(parts.get("line") or 0), parts.get("rule", "")
            message = "; ".join([parts["message"], *details])
            yield Finding(path, line, rule, message, files, fatal=level == "fatal error")


def _matches(pattern: re.Pattern[str], finding: Finding) -> bool:
    return pattern.match(f"{finding.rule}: {finding.message}") is not None


def _tidied(finding: Finding) -> Finding:
    """The finding with its message on one line, and marked if it is a syntax or import error."""
    message = " ".join(finding.message.split())[:_LONGEST_MESSAGE]
    finding = finding._replace(message=message)
    if not finding.is_test and (
        _matches(_SYNTAX_ERROR, finding) or _matches(_IMPORT_ERROR, finding)
    ):
        return finding._replace(fatal=True)
    return finding
