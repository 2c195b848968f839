"""Applies `edit` replacements to a file's bytes, leaving every other byte as it was.

A model sees a file without its BOM, with LF line ends and with U+FFFD for each byte that is not
UTF-8. Matches are found in that view and mapped back.
"""

import bisect
import difflib
import itertools
import operator
import re
from collections.abc import Iterator, Sequence

from coordinator.errors import UsageError
from coordinator.text import one_line
from coordinator.tools.output import decode
from coordinator.tools.secrets import MARK
from coordinator.tools.specs import Replacement

_BAD_BYTE = re.compile("[\udc80-\udcff\ufffd]")
_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_MOST_COMPARED = 2000
"""Lines. difflib is quadratic, so a longer stretch counts as replaced whole."""
MAX_DIFF = 20_000


def view(data: bytes) -> str:
    return decode(data).replace("\r\n", "\n").removeprefix("\ufeff")


def apply_edits(data: bytes, edits: Sequence[Replacement]) -> bytes:
    text, shown = data.decode("utf-8", "surrogateescape"), view(data)
    bom = int(text.startswith("\ufeff"))
    returns = [match.start() - bom - n for n, match in enumerate(re.finditer("\r\n", text))]

    def original(position: int) -> int:
        return position + bom + bisect.bisect_left(returns, position)

    matches = sorted(_match(shown, edit, number) for number, edit in enumerate(edits))
    for earlier, later in itertools.pairwise(matches):
        if later[0] < earlier[0] + len(earlier[2]):
            raise UsageError(f"edits[{earlier[1]}] and edits[{later[1]}] overlap; merge them.")
    parts: list[str] = []
    done = 0
    for position, _, old, new in matches:
        for begin, finish, inserted in _changes(old, new):
            start, end = original(position + begin), original(position + finish)
            if "\n" in inserted:
                inserted = inserted.replace("\n", _line_end(text, start))
            parts += text[done:start], _restore_bytes(text[start:end], inserted)
            done = end
    return "".join([*parts, text[done:]]).encode("utf-8", "surrogateescape")


def _match(shown: str, edit: Replacement, number: int) -> tuple[int, int, str, str]:
    old, new = (text.replace("\r\n", "\n") for text in (edit.oldText, edit.newText))
    if old.startswith("\ufeff") and old not in shown:
        old, new = old[1:], new.removeprefix("\ufeff")
    name = f"edits[{number}].oldText"
    if not old and shown:
        raise UsageError(f"{name} is empty. Give the text beside the place to insert at.")
    position = shown.find(old)
    if position < 0:
        raise UsageError(f"{name} was not found. {_hint(shown, old)}")
    if (second := shown.find(old, position + 1)) >= 0:
        lines = " and ".join(str(shown.count("\n", 0, at) + 1) for at in (position, second))
        raise UsageError(f"{name} matches more than once (lines {lines}). Add text around it.")
    return position, number, old, new


def _hint(shown: str, old: str) -> str:
    if MARK in old:
        return f"{MARK} stands for a key that you cannot see. Edit around it."
    wanted = next((line.strip() for line in old.split("\n") if line.strip()), "")
    if wanted and (position := shown.find(wanted)) >= 0:
        line = shown.count("\n", 0, position) + 1
        return (
            f"Its first line, {one_line(wanted, 60)!r}, is at line {line}, but the whitespace or "
            "a later line differs. Read from there and copy it exactly."
        )
    return "Read the file again and copy the text exactly."


def _common_ends(old: Sequence[str], new: Sequence[str]) -> tuple[int, int]:
    """How many items are the same at the start, and then at the end."""
    head = sum(itertools.takewhile(bool, map(operator.eq, old, new)))
    tail = sum(itertools.takewhile(bool, map(operator.eq, reversed(old), reversed(new))))
    return head, min(tail, len(old) - head, len(new) - head)


def _blocks(old: list[str], new: list[str]) -> Iterator[tuple[int, int, int, int]]:
    """The ranges of lines that differ."""
    head, tail = _common_ends(old, new)
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    if max(len(old), len(new)) > _MOST_COMPARED:
        yield head, head + len(old), head, head + len(new)
        return
    for kind, a, b, c, d in difflib.SequenceMatcher(None, old, new).get_opcodes():
        if kind != "equal":
            yield head + a, head + b, head + c, head + d


def _changes(old: str, new: str) -> Iterator[tuple[int, int, str]]:
    """The parts of `old` that really change, so that mere context keeps its bytes."""
    old_lines, new_lines = _LINE.findall(old), _LINE.findall(new)
    starts = [0, *itertools.accumulate(map(len, old_lines))]
    for a, b, c, d in _blocks(old_lines, new_lines):
        pairs = [(a, "".join(old_lines[a:b]), "".join(new_lines[c:d]))]
        if b - a == d - c:
            pairs = list(zip(range(a, b), old_lines[a:b], new_lines[c:d], strict=True))
        for line, before, after in pairs:
            head, tail = _common_ends(before, after)
            start = starts[line]
            yield start + head, start + len(before) - tail, after[head : len(after) - tail]


def _line_end(text: str, position: int) -> str:
    """That of the line at `position`, or else of the one before."""
    newline = text.find("\n", position)
    newline = newline if newline >= 0 else text.rfind("\n")
    return "\r\n" if newline > 0 and text[newline - 1] == "\r" else "\n"


def _restore_bytes(replaced: str, inserted: str) -> str:
    hidden = _BAD_BYTE.findall(replaced)
    if "\ufffd" not in inserted or set(hidden) <= {"\ufffd"}:
        return inserted
    if inserted.count("\ufffd") != len(hidden):
        raise UsageError(
            "\ufffd stands for bytes that are not UTF-8, and this edit would lose them. "
            "Use smaller edits that leave those characters out."
        )
    originals = iter(hidden)
    return _BAD_BYTE.sub(lambda _: next(originals), inserted)


def unified_diff(name: str, before: str, after: str) -> str:
    lines, size = [], 0
    old, new = _LINE.findall(before), _LINE.findall(after)
    # difflib is slow on long files, so it is given only the stretch that differs.
    skip, tail = (max(0, same - 3) for same in _common_ends(old, new))
    old, new = old[skip : len(old) - tail], new[skip : len(new) - tail]
    most = 5 * _MOST_COMPARED
    for line in difflib.unified_diff(old[:most], new[:most], f"a/{name}", f"b/{name}"):
        if line.startswith("@@"):
            line = re.sub(r"(?<=[-+])\d+", lambda number: str(int(number[0]) + skip), line)
        lines.append(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n")
        if (size := size + len(line)) > MAX_DIFF:
            break
    diff = "".join(lines)
    cut = len(diff) > MAX_DIFF or max(len(old), len(new)) > most
    return diff[:MAX_DIFF] + "\n[diff cut]\n" if cut else diff
