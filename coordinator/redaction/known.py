"""Finds known secrets in a text, whole or in part."""

import math
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache

from coordinator.redaction.matches import Match
from coordinator.redaction.recognising import looks_made_up, random_characters
from coordinator.redaction.sieve import Sieve

SHORTEST_PART = 12
_SAMPLE = 6
_STEP = SHORTEST_PART - _SAMPLE + 1
"""Any part then holds a whole sample that starts at a multiple of this, so only those are tried."""
_LEAST_RANDOM = 4
"""A part with fewer random characters, such as `sk-ant-api03`, gives nothing away."""
_LONGEST_CLUE = 24


class KnownSecrets:
    def __init__(self, secrets: Sequence[str]) -> None:
        self._secrets = secrets
        self._parts: dict[str, tuple[str, bool]] = {}
        """Each part's secret, and whether the part is a secret by itself."""
        self._samples: set[str] = set()
        clues: set[str] = set()
        for secret in secrets:
            parts, samples = _index(secret)
            self._parts |= parts
            self._samples |= samples
            clues |= _clues(secret)
        self._sieve = Sieve(list(clues))

    def find(self, text: str) -> Iterator[Match]:
        if not self._sieve.may_match(text):
            return
        for secret in self._secrets:
            start = text.find(secret)
            while start >= 0:
                yield Match(start, start + len(secret), secret)
                start = text.find(secret, start + len(secret))
        if self._samples:
            yield from self._find_parts(text)

    def unfinished_from(self, text: str) -> int:
        """Where a part may have begun that more text would complete, or else the text's length."""
        if text[-_SAMPLE:] in self._samples:
            return max(0, len(text) - SHORTEST_PART + 1)
        return len(text)

    def _find_parts(self, text: str) -> Iterator[Match]:
        samples = re.findall(f"(?s)(.{{{_SAMPLE}}}).?", text)
        if self._samples.isdisjoint(samples):
            return
        start, end, owner = 0, 0, ""
        for position in self._possible_starts(samples):
            part = self._parts.get(text[position : position + SHORTEST_PART])
            if part is None:
                continue
            if position >= end:  # it does not overlap the parts before it
                if owner:
                    yield Match(start, end, owner)
                start, owner = position, ""
            end = position + SHORTEST_PART
            secret, is_secret = part
            if is_secret:
                owner = secret
        if owner:
            yield Match(start, end, owner)

    def _possible_starts(self, samples: list[str]) -> Iterator[int]:
        for number, sample in enumerate(samples):
            if sample in self._samples:
                position = number * _STEP
                yield from range(max(0, position - _STEP + 1), position + 1)


@lru_cache(maxsize=1024)
def _clues(secret: str) -> set[str]:
    """A few pieces of the secret. Any text with the secret, or a secret part of it, holds one."""
    parts, _ = _index(secret)
    clues = {secret[:_LONGEST_CLUE]}
    for start in range(len(secret)):
        _, is_secret = parts.get(secret[start : start + SHORTEST_PART], ("", False))
        if is_secret:
            # Rounding up gives neighbouring parts the same clue.
            first = math.ceil(start / _SAMPLE) * _SAMPLE
            clues.add(secret[first : first + _STEP])
    return clues


@lru_cache(maxsize=1024)
def _index(secret: str) -> tuple[dict[str, tuple[str, bool]], set[str]]:
    """The parts and samples of one secret."""
    if "\n" in secret or "\\n" in secret:  # each line of a private key is known by itself
        return {}, set()
    random = random_characters(secret)
    parts = {}
    for start in range(len(secret) - SHORTEST_PART + 1):
        part = secret[start : start + SHORTEST_PART]
        is_random = sum(random[start : start + SHORTEST_PART]) >= _LEAST_RANDOM
        parts[part] = secret, is_random and not looks_made_up(part)
    if not any(is_secret for _, is_secret in parts.values()):
        return {}, set()
    return parts, {secret[start : start + _SAMPLE] for start in range(len(secret) - _SAMPLE + 1)}
