"""Finds the diffs that make the same edit, apart from names and places.

An edit is what a block of changed lines loses and gains, token by token. So `log.warn(a)` to
`log.warning(a)` is the same edit as `self.log.warn("b")` to `self.log.warning("b")`.

Hiding every name would be simpler, but then a stray `eval` would pass for the `print` that all
the others added. So a word is hidden only if few diffs have it and its own file had it before.
"""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

_TOKEN = re.compile(r"\w+|\S")
_WORD = re.compile(r"\w+")
_FILE_EVENT = re.compile(r"new file mode.*|deleted file|new mode.*|rename from|Binary files")
_NAME = "…"
_SHORTEST_STEM = 4

Edit: TypeAlias = tuple[tuple[str, ...], tuple[str, ...]]
"""The tokens that were removed, and those that were added."""


class Block(NamedTuple):
    """Changed lines that follow each other."""

    removed: list[str]
    added: list[str]


class ParsedDiff(NamedTuple):
    blocks: list[Block]
    events: list[str]
    """What happened to whole files, such as `deleted file`."""
    old_text: str
    """The files' names, and the old lines that the diff shows."""

    @property
    def added(self) -> int:
        return sum(len(block.added) for block in self.blocks)

    @property
    def removed(self) -> int:
        return sum(len(block.removed) for block in self.blocks)


def parse_diff(diff: str) -> ParsedDiff:
    blocks, events, old_lines = list[Block](), list[str](), list[str]()
    in_hunk = in_block = False
    for line in diff.split("\n"):
        sign = line[:1]
        if in_hunk and sign in ("+", "-"):
            if not in_block:
                blocks.append(Block([], []))
            in_block = True
            if sign == "+":
                blocks[-1].added.append(line[1:])
            else:
                blocks[-1].removed.append(line[1:])
                old_lines.append(line[1:])
        elif sign != "\\":  # "\ No newline at end of file" can stand inside a block
            in_hunk, in_block = sign in ("@", " "), False
            event = _FILE_EVENT.match(line)
            if event:
                events.append(event[0])
            elif in_hunk or line.startswith("diff --git "):
                old_lines.append(line)
    return ParsedDiff(blocks, events, "\n".join(old_lines))


def shapes_of(diffs: Sequence[ParsedDiff], stems: Sequence[str]) -> list[frozenset[Edit]]:
    """Give each diff a key. Diffs that make the same edits, any number of times, get equal keys.

    `stems` has the file name of each diff's item, without its folder and its extension.
    """
    edits_of_each = [{_edit_of(block) for block in diff.blocks} for diff in diffs]
    tokens_of_each = [
        {token for removed, added in edits for token in (*removed, *added)}
        for edits in edits_of_each
    ]
    users = Counter(token for tokens in tokens_of_each for token in tokens)
    few = max(1, len(diffs) // 10)

    shapes = []
    for diff, stem, edits, tokens in zip(diffs, stems, edits_of_each, tokens_of_each, strict=True):
        old_words = set(_WORD.findall(diff.old_text))
        hidden = {}
        for token in tokens:
            if users[token] <= few and token in old_words:
                hidden[token] = _NAME
            elif users[token] <= few and len(stem) >= _SHORTEST_STEM:
                hidden[token] = token.replace(stem, _NAME)
        shape = {(_renamed(removed, hidden), _renamed(added, hidden)) for removed, added in edits}
        shapes.append(frozenset(shape | {((), (event,)) for event in diff.events}))
    return shapes


def describe_edit(diff: ParsedDiff) -> str:
    """A few words for a diff: its first changed line."""
    for block in diff.blocks:
        for sign, lines in (("+", block.added), ("-", block.removed)):
            for line in lines:
                if line.strip():
                    return f"{sign} {line.strip()}"
    return diff.events[0].lower() if diff.events else "blank lines"


def _renamed(tokens: tuple[str, ...], hidden: dict[str, str]) -> tuple[str, ...]:
    return tuple(hidden.get(token, token) for token in tokens)


def _edit_of(block: Block) -> Edit:
    old = _TOKEN.findall("\n".join(block.removed))
    new = _TOKEN.findall("\n".join(block.added))
    if old == new:
        return (), ("only white space",)
    old_counts, new_counts = Counter(old), Counter(new)

    def kept_words(tokens: list[str]) -> list[str]:
        return [t for t in tokens if old_counts[t] == new_counts[t] and _WORD.match(t)]

    # `a < b` to `b < a` loses and gains nothing, so where tokens have moved, all of them count.
    if old_counts == new_counts or kept_words(old) != kept_words(new):
        return tuple(old), tuple(new)
    return tuple(sorted(old_counts - new_counts)), tuple(sorted(new_counts - old_counts))
