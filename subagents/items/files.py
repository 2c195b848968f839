"""Reads a batch's items from lines, JSON, JSON Lines, CSV or TSV."""

import codecs
import json
import math
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import PurePath

from coordinator import UsageError
from coordinator.text import one_line
from subagents.items.templates import Item, names_in, text_of

MAX_ITEMS = 100_000
MAX_DEPTH = 50
_BY_SUFFIX = {
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), "json"),
    **dict.fromkeys((".tsv", ".tab"), "tsv"),
    ".csv": "csv",
}
_GIT_QUOTED = re.compile(r'"((?:[^"\\]|\\[abtnvfr"\\]|\\[0-3][0-7]{2})++)"')
_SPACE = re.compile(r"[\s\ufeff]*")
_PLAINLY_JSON = re.compile(r'\s*(?:[\[{][ \t]*\n|(?:\[\s*)?\{\s*"|\[\s*"[^"\n]*"\s*,)')
"""Not `[slug].tsx`, `{a}` or a line of a log."""
_AS_LINES = "for a child on each line, pass --items-format lines or a list"


def parse_items(text: str, name: str, task: str, kind: str | None = None) -> list[Item]:
    """The format is `kind`, or else goes by the extension of `name`.

    The fields that `task` names tell a table's header from its other rows.
    """
    suffix = PurePath(name).suffix.lower()
    kind = kind or _BY_SUFFIX.get(suffix)
    if "\0" in text:
        return _nul_terminated(text, name, kind)
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if kind in ("csv", "tsv"):
        from subagents.items.tables import parse_table

        return [*parse_table(text, name, names_in(task), tabs=kind == "tsv")]
    if kind in ("json", "jsonl"):
        is_lines = kind == "jsonl" or suffix in (".jsonl", ".ndjson")
        return clean_items(_json_items(text, name, is_lines=is_lines))
    if kind is None:
        if text.lstrip().startswith(("[", "{")):
            try:
                return clean_items(_json_items(text, name))  # as `jq` or `gh --json` prints it
            except _NotJson as error:
                if _PLAINLY_JSON.match(text):
                    raise UsageError(f"{error}; {_AS_LINES}") from error
        if suffix in (".yaml", ".yml"):
            raise UsageError(f"{name}: YAML is not read, so save it as JSON; {_AS_LINES}")
        _refuse_header(text, name, names_in(task))
    return clean_items(line[0] for line in re.finditer(r"[^\n]+", text))


def _nul_terminated(text: str, name: str, kind: str | None) -> list[Item]:
    """Names as `find -print0` and `git ls-files -z` print them."""
    *names, rest = text.split("\0")
    # UTF-16 has a NUL beside each ASCII character.
    is_utf16 = len(names) > 2 and sum(len(each) < 2 for each in names) > len(names) / 2
    if kind not in (None, "lines") or rest.strip() or is_utf16 or not all(names):
        raise UsageError(
            f"{name} holds a NUL character, but is no list from find -print0; save it as UTF-8 text"
        )
    return clean_items(names)


def _refuse_header(text: str, name: str, named: list[str]) -> None:
    first = text.lstrip().partition("\n")[0]
    cells = {cell.strip(' "').lower() for cell in re.split("[,;\t|]", first)}
    if "item" not in named and not cells.isdisjoint(map(str.lower, named)):
        raise UsageError(
            f"{name} starts with a table's header, {one_line(first, 60)!r}; name the file .csv or "
            f"pass --items-format csv. Or, {_AS_LINES}"
        )


def clean_items(values: Iterable[object]) -> list[Item]:
    """Records stay, blanks go, and all else becomes text."""
    items: list[Item] = []
    for number, value in enumerate(values, 1):
        if _too_deep(value, MAX_DEPTH):
            raise UsageError(f"Item {number:,} is nested more than {MAX_DEPTH} deep")
        if isinstance(value, dict):
            items += [value] if value else []
        elif value is not None and (text := text_of(value).strip()):
            items.append(_unquoted(text))
        if len(items) > MAX_ITEMS:
            raise UsageError(f"A batch takes 1 to {MAX_ITEMS:,} items, and this has more")
    return items


def _too_deep(value: object, room: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    inner = value.values() if isinstance(value, dict) else value
    return not room or any(_too_deep(part, room - 1) for part in inner)


def _unquoted(text: str) -> str:
    """git prints a path with an accent, a quote or a tab in it as a C string."""
    if "\\" in text and (quoted := _GIT_QUOTED.fullmatch(text)):
        with suppress(UnicodeError):
            path = codecs.decode(quoted[1].encode(), "unicode_escape").encode("latin-1").decode()
            if "\0" not in path and (re.search(r"\\[23]\d\d", text) or os.path.lexists(path)):
                return path
    return text


class _NotJson(UsageError):
    pass


def _json_items(text: str, name: str, *, is_lines: bool = False) -> list[object]:
    values = list(_json_values(text, name))
    if len(values) != 1:
        return values
    if isinstance(only := values[0], list):
        return only
    # One line of JSON Lines is one record, whatever it holds.
    if isinstance(only, dict) and not (is_lines and "\n" not in text.strip()):
        lists = [key for key, value in only.items() if isinstance(value, list)]
        # `jq -c` prints a single match like this. With a list in it, it may be an API's answer.
        if not lists and "\n" not in text.strip() and not name.lower().endswith(".json"):
            return values
        if len(only) == len(lists) == 1:
            return list(only[lists[0]])
        key = one_line(lists[0], 40) if lists else ""
        cure = f"take its list out, as with jq .{key}, or " if lists else ""
        raise UsageError(
            f"{name} holds one JSON object, not a list; {cure}put it in [ ] to make it one item. "
            "For one record on each line, pass --items-format jsonl"
        )
    return values


def _json_values(text: str, name: str) -> Iterator[object]:
    decoder = json.JSONDecoder(parse_float=_float, parse_int=_integer, parse_constant=str)
    at = 0
    while (space := _SPACE.match(text, at)) and space.end() < len(text):
        try:
            value, at = decoder.raw_decode(text, space.end())
        except json.JSONDecodeError as error:
            where = f"{name}, line {error.lineno}, column {error.colno}"
            raise _NotJson(f"{where}: not JSON: {error.msg}") from error
        except RecursionError as error:
            raise UsageError(f"{name} is nested more than {MAX_DEPTH} deep") from error
        yield value


def _float(digits: str) -> float | str:
    return number if math.isfinite(number := float(digits)) else digits


def _integer(digits: str) -> int | str:
    """One beyond 64 bits would come back from the transcript rounded."""
    return int(digits) if len(digits) < 21 and -(2**63) <= int(digits) < 2**64 else digits
