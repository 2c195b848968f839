"""Where a text holds secrets, and how those places are replaced."""

from collections.abc import Iterable
from typing import NamedTuple


class Match(NamedTuple):
    start: int
    end: int
    secret: str
    """The whole secret, also where the text holds only a part."""
    shape: str = ""
    """The prefix of the shape by which it was recognised. Empty for a known secret."""


def spans_of(matches: Iterable[Match]) -> list[tuple[int, int]]:
    """The start and end of each match, in order. Matches that overlap become one."""
    spans: list[tuple[int, int]] = []
    for match in sorted(matches):
        if spans and match.start < spans[-1][1]:
            spans[-1] = spans[-1][0], max(spans[-1][1], match.end)
        else:
            spans.append((match.start, match.end))
    return spans


def replace_spans(text: str, spans: Iterable[tuple[int, int]], mark: str) -> str:
    kept, position = [], 0
    for start, end in spans:
        kept.append(text[position:start])
        position = end
    return mark.join([*kept, text[position:]])
