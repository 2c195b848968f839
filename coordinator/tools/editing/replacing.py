"""Applies `edit` replacements to a file's bytes, leaving every other byte as it was.

A model sees a file without its BOM, with LF line ends and with U+FFFD for each byte that is not
UTF-8. Matches are found in that view and mapped back.
"""

import bisect
import difflib
import itertools
import operator
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from coordinator.errors import UsageError
from coordinator.redaction import MARK
from coordinator.tools.editing.nearest import in_the_style_of, loose_matches, nearest_lines
from coordinator.tools.output import decode
from coordinator.tools.specs import Replacement
from coordinator.transcript.messages import Json

_BAD_BYTE = re.compile("[\udc80-\udcff\ufffd]")
_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_MOST_COMPARED = 2000
"""Lines. difflib is quadratic, so a longer stretch counts as replaced whole."""
_HUNK = re.compile(r"@@ -(\d+)(\S*) \+(\d+)(\S*) @@")
_NO_NEWLINE = "\\ No newline at end of file"
_CONTEXT = 3
_MOST_REPLACED = 1000
MAX_DIFF = 20_000

_Match: TypeAlias = tuple[int, int, str, str]
"""The position in the view, the edit's index, and its old and new text."""


class Diff(NamedTuple):
    text: str
    cut: bool = False
    """The change is larger than the text shows."""

    def details(self) -> Json:
        """As the details of a tool's result hold it."""
        return {"diff": self.text, "diffCut": True} if self.cut else {"diff": self.text}


def view(data: bytes) -> str:
    return decode(data).replace("\r\n", "\n").removeprefix("\ufeff")


def apply_edits(
    name: str, data: bytes, edits: Sequence[Replacement], redact: Callable[[str], str]
) -> tuple[bytes, Diff]:
    """The new content, and a diff that went through `redact` before it was cut."""
    text, shown = data.decode("utf-8", "surrogateescape"), view(data)
    bom = int(text.startswith("\ufeff"))
    returns = [match.start() - bom - n for n, match in enumerate(re.finditer("\r\n", text))]

    def original(position: int) -> int:
        return position + bom + bisect.bisect_left(returns, position)

    matches = sorted(m for n, edit in enumerate(edits) for m in _matches(shown, edit, n, redact))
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
    edited = "".join([*parts, text[done:]]).encode("utf-8", "surrogateescape")
    return edited, _diff(name, shown, matches, redact)


def _matches(
    shown: str, edit: Replacement, number: int, redact: Callable[[str], str]
) -> list[_Match]:
    old, new = (text.replace("\r\n", "\n") for text in (edit.oldText, edit.newText))
    if old.startswith("\ufeff") and old not in shown:
        old, new = old[1:], new.removeprefix("\ufeff")
    name = f"edits[{number}].oldText"
    if not old and shown:
        raise UsageError(f"{name} is empty. Give the text beside the place to insert at.")
    if edit.replace_all and old and (count := shown.count(old)):
        if count > _MOST_REPLACED:
            raise UsageError(f"{name} matches over {_MOST_REPLACED:,} times. Use bash for that.")
        return [(found.start(), number, old, new) for found in re.finditer(re.escape(old), shown)]
    if (position := shown.find(old)) >= 0:
        second = shown.find(old, position + 1)
    elif spans := loose_matches(shown, old):
        position, second = spans[0].start, spans[1].start if spans[1:] else -1
        found = shown[position : spans[0].end]
        old, new = found, in_the_style_of(found, old, new)
    else:
        raise UsageError(f"{name} was not found. {_hint(shown, old, new, redact)}")
    if second >= 0:
        lines = " and ".join(str(shown.count("\n", 0, at) + 1) for at in (position, second))
        raise UsageError(f"{name} matches more than once (lines {lines}). Add text around it.")
    return [(position, number, old, new)]


def _hint(shown: str, old: str, new: str, redact: Callable[[str], str]) -> str:
    if MARK in old:
        return f"{MARK} stands for a key that you cannot see. Edit around it."
    if len(new.strip()) > 20 and new not in old and (position := shown.find(new)) >= 0:
        line = shown.count("\n", 0, position) + 1
        return f"Its newText is at line {line}, so this edit may have been made already."
    return nearest_lines(shown, old, redact) or "Read the file again and copy the text exactly."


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


def diff_of(name: str, old: bytes, new: bytes, redact: Callable[[str], str]) -> Diff:
    """The diff for a file that was replaced whole."""
    before, after = _LINE.findall(view(old)), _LINE.findall(view(new))
    head, tail = _common_ends(before, after)
    removed, added = ("".join(lines[head : len(lines) - tail]) for lines in (before, after))
    match = (sum(map(len, before[:head])), 0, removed, added)
    return _diff(name, "".join(before), [match], redact) if removed or added else Diff("")


def _diff(name: str, shown: str, matches: list[_Match], redact: Callable[[str], str]) -> Diff:
    """A unified diff. Only the lines around the matches are compared, since difflib is slow."""
    parts = [f"--- a/{name}\n+++ b/{name}\n"]
    room, done, line, growth = MAX_DIFF, 0, 0, 0
    for start, end, replaced in _regions(shown, matches):
        line, done = line + shown.count("\n", done, start), start
        old, new = (_LINE.findall(redact(text)) for text in (shown[start:end], replaced))
        lines = difflib.unified_diff(old[:_MOST_COMPARED], new[:_MOST_COMPARED])
        for text in itertools.islice(lines, 2, None):
            if hunk := _HUNK.match(text):
                before, after = int(hunk[1]) + line, int(hunk[3]) + line + growth
                text = f"@@ -{before}{hunk[2]} +{after}{hunk[4]} @@\n"
            parts.append(text if text.endswith("\n") else f"{text}\n{_NO_NEWLINE}\n")
            room -= len(text)
        growth += len(new) - len(old)
        if room < 0 or max(len(old), len(new)) > _MOST_COMPARED:
            start_of_diff = "".join(parts)[:MAX_DIFF].removesuffix("\n")
            return Diff(f"{start_of_diff}\n[diff cut]\n", cut=True)
    return Diff("".join(parts))


def _regions(shown: str, matches: list[_Match]) -> Iterator[tuple[int, int, str]]:
    """Runs of whole lines that hold the matches and their context, each with its new text."""
    parts: list[str] = []
    start = end = done = 0
    for position, _, old, new in matches:
        first, last = position, position + len(old)
        for _ in range(_CONTEXT + 1):
            first = max(shown.rfind("\n", 0, first), 0)
            last = shown.find("\n", last) + 1 or len(shown)
        first += first > 0
        if parts and first > end:
            yield start, end, "".join([*parts, shown[done:end]])
            parts = []
        if not parts:
            start = done = first
        parts += shown[done:position], new
        done, end = position + len(old), last
    yield start, end, "".join([*parts, shown[done:end]])
