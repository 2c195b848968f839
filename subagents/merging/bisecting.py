"""Finds the changes that make a test fail, with few runs of it."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

Item = TypeVar("Item")
Failure = TypeVar("Failure")


async def find_culprits(
    items: Sequence[Item], test: Callable[[Sequence[Item]], Awaitable[Failure | None]]
) -> tuple[list[Item], dict[Item, Failure]]:
    """Split the items into those that pass together, and the culprits, each with its failure.

    `test` returns None for a pass, and must pass with no items. Of two items that fail only
    together, the later is the culprit. It takes one run, and 1 + ⌈log2 n⌉ more for each culprit.
    """
    good, rest, culprits = list[Item](), list(items), dict[Item, Failure]()
    while rest and (failure := await test([*good, *rest])) is not None:
        passing, failing = 0, len(rest)
        while failing - passing > 1:
            middle = (passing + failing) // 2
            if (found := await test([*good, *rest[:middle]])) is None:
                passing = middle
            else:
                failing, failure = middle, found
        culprits[rest[passing]] = failure
        good, rest = [*good, *rest[:passing]], rest[failing:]
    return [*good, *rest], culprits
