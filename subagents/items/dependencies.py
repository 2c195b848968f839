"""Reads from a field of each record which other items it needs, for `--after FIELD`."""

from collections.abc import Sequence
from typing import NamedTuple

from coordinator import Json, UsageError
from coordinator.text import one_line
from subagents.items.templates import NAME_FIELDS, Item


class ItemDependencies(NamedTuple):
    """Items are named by their positions."""

    needs: dict[int, list[int]]
    """The items that each one waits for. Those in a cycle wait for what any of them needs."""
    order: list[int]
    """All items, each after those that it needs."""


def read_dependencies(items: Sequence[Item], field: str | None) -> ItemDependencies:
    if not field:
        return ItemDependencies({}, list(range(len(items))))
    records = [item for item in items if isinstance(item, dict)]
    if len(records) < len(items) or not any(field in record for record in records):
        raise UsageError(f"--after {field}: no item has a field of that name")
    position_of = _positions_by_name(records)
    named = []
    for record in records:
        names = _names_in(record.get(field))
        for name in names:
            if name not in position_of:
                raise UsageError(f"--after {field}: no item is named {one_line(name, 100)!r}")
        named.append([position for name in names for position in position_of[name]])

    needs, order = dict[int, list[int]](), list[int]()
    for group in _cycles_first_to_last(named):
        outside = {other for position in group for other in named[position]} - set(group)
        needs |= dict.fromkeys(group, sorted(outside))
        order += sorted(group)
    return ItemDependencies(needs, order)


def _positions_by_name(records: list[Json]) -> dict[str, list[int]]:
    name_field = next((f for f in NAME_FIELDS if all(f in record for record in records)), None)
    if not name_field:
        raise UsageError(f"--after needs a name for each item, in one of: {', '.join(NAME_FIELDS)}")
    positions: dict[str, list[int]] = {}
    for position, record in enumerate(records):
        positions.setdefault(str(record[name_field]), []).append(position)
    return positions


def _names_in(value: object) -> list[str]:
    """A list, or as in a CSV's cell, a text with commas between the names."""
    if isinstance(value, list):
        return [str(name) for name in value]
    text = "" if value is None else str(value)
    return [name.strip() for name in text.split(",") if name.strip()]


def _cycles_first_to_last(needs: list[list[int]]) -> list[list[int]]:
    """The graph's strongly connected components, each after those that it needs (Kosaraju)."""
    needed_by: list[list[int]] = [[] for _ in needs]
    for position, others in enumerate(needs):
        for other in others:
            needed_by[other].append(position)
    seen: set[int] = set()
    # Backwards, so that items which need nothing of each other keep their order in the end.
    finished = [n for start in reversed(range(len(needs))) for n in _walk(needed_by, start, seen)]
    seen = set()
    return [group for start in reversed(finished) if (group := _walk(needs, start, seen))]


def _walk(edges: list[list[int]], start: int, seen: set[int]) -> list[int]:
    """The nodes not yet seen that can be reached from `start`, each after its successors."""
    if start in seen:
        return []
    seen.add(start)
    finished, path = [], [(start, iter(edges[start]))]
    while path:
        node, successors = path[-1]
        following = next((each for each in successors if each not in seen), None)
        if following is None:
            finished.append(node)
            path.pop()
        else:
            seen.add(following)
            path.append((following, iter(edges[following])))
    return finished
