"""What a program may pass, checked as far as no type checker has."""

import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

from coordinator import Json, UsageError
from coordinator.files import read_text
from subagents.items.files import clean_items, parse_items
from subagents.items.templates import Item
from subagents.options import By, set_by
from subagents.run.request import refuse_empty

Items: TypeAlias = Iterable[object] | os.PathLike[str]


def check_options(options: Mapping[str, object], among: Iterable[str]) -> None:
    """Refuse an option that is empty, not in `among`, or not one that Python may set."""
    known = set_by(By.PYTHON, tuple(among))
    if unknown := options.keys() - known:
        names = ", ".join(sorted(known))
        raise UsageError(f"Unknown option: {', '.join(sorted(unknown))}; the options are {names}")
    refuse_empty(options)


def items_of(items: Items, task: str) -> list[Item]:
    if isinstance(items, os.PathLike):
        if (text := read_text(Path(items))) is None:
            raise UsageError(f"No such file: {items}")
        return parse_items(text, os.fspath(items), task)
    if isinstance(items, str | bytes):
        raise UsageError("items must be a list, another iterable or a Path, not one string")
    converted = [_record(item) if isinstance(item, Mapping) else str(item) for item in items]
    for index, item in enumerate(converted):
        if not clean_items([item]):  # the tool would skip it, and results would no longer match
            raise UsageError(f"The item at index {index} is blank")
    return converted


def _record(item: Mapping[Any, object]) -> Item:
    try:
        record: Json = json.loads(json.dumps(dict(item), default=str), parse_constant=str)
    except (TypeError, ValueError, RecursionError) as error:
        raise UsageError(f"An item cannot be saved as JSON: {error}") from error
    return record
