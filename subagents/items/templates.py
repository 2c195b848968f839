"""A batch's item, which is text or a record, and how it fills a task or a command."""

import json
import re
from collections.abc import Callable, Collection, Sequence
from functools import lru_cache
from typing import TypeAlias

from coordinator import Json, UsageError
from coordinator.text import one_line

Item: TypeAlias = str | Json

_BRACES = re.compile(r"\$\{[^{}\n]*\}|\{\{[^{}\n]*\}\}|(?P<escape>\\)?\{(?P<name>[^{}\n]{1,200})\}")
"""The first two forms, `${word}` and `{{word}}`, have no `name` and so stay text."""
_WORD = re.compile(r"[^\W\d][\w-]*(\.[\w-]+)*")
"""What looks like the name of a field, unlike `{}`, `{a,b}`, `{3}` or `{print $1}`."""
_ABSENT = object()


def text_of(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def item_text(item: Item) -> str:
    """What `{item}` stands for."""
    return text_of(_field(item, "item"))


NAME_FIELDS = ("item", "id", "name", "path", "file")


def item_name(item: Item | None) -> str:
    """What a person calls an item. For a record, that is the first of `NAME_FIELDS` that it has."""
    if not isinstance(item, dict):
        return item or ""
    return next((text_of(item[name]) for name in NAME_FIELDS if name in item), item_text(item))


def item_path(item: Item | None) -> str | None:
    """The file that an item stands for, if it is one. A linter's `a.py:12:3` stands for `a.py`."""
    if isinstance(item, dict):
        values = (item.get(name) for name in ("item", "file", "filename", "path"))
        item = next((value for value in values if isinstance(value, str)), None)
    return re.sub(r"(:\d+)+(:.*)?$|::.*", "", item) if item else None


def fill(template: str, item: Item, quote: Callable[[str], str] = str) -> str:
    """Put in `{item}` and each `{field}`, through `quote`. Other braces stay text.

    `\\{word}` becomes the text `{word}`.
    It takes one pass, so that braces inside a value stay text too.
    """

    def replace(braces: re.Match[str]) -> str:
        name = braces["name"]
        value = _field(item, name) if name else _ABSENT
        if braces["escape"]:
            is_placeholder = value is not _ABSENT or _WORD.fullmatch(name)
            return braces[0][1:] if is_placeholder else braces[0]
        return braces[0] if value is _ABSENT else quote(text_of(value))

    return _replace_braces(template, replace)


def unescape(template: str) -> str:
    """Turn each `\\{word}` into the text `{word}`, where there is no item to fill in."""
    return _replace_braces(template, lambda each: fill(each[0], "") if each["escape"] else each[0])


@lru_cache(maxsize=32)  # every item of a batch has the same task, which can be long
def _braces_in(template: str) -> tuple[re.Match[str], ...]:
    return tuple(_BRACES.finditer(template))


def _replace_braces(template: str, replace: Callable[[re.Match[str]], str]) -> str:
    parts, position = [], 0
    for braces in _braces_in(template):
        parts += [template[position : braces.start()], replace(braces)]
        position = braces.end()
    return "".join(parts) + template[position:]


def task_for(template: str, item: Item) -> str:
    if any(_field(item, name) is not _ABSENT for name in names_in(template)):
        return fill(template, item)
    return f"{unescape(template)}\n\nItem: {text_of(item)}"


def names_in(template: str) -> list[str]:
    names = (found["name"] for found in _braces_in(template) if not found["escape"])
    return list(dict.fromkeys(filter(None, names)))


def refuse_placeholders(template: str, allowed: Collection[str], problem: str) -> None:
    """Refuse each `{word}` that is not `allowed`. `problem` says what is wrong with that word."""
    for name in names_in(template):
        if name not in allowed and _WORD.fullmatch(name):
            raise UsageError(f"{{{name}}} {problem}. To keep it as text, write \\{{{name}}}")


def require_fields(template: str, items: Sequence[Item]) -> None:
    """Refuse a placeholder that some item cannot fill, since its child would get the bare name."""
    if not items:
        return
    keys = {key: None for item in items if isinstance(item, dict) for key in item} | {"item": None}
    names = names_in(template)
    unnamed = {key.lower(): key for key in keys if key != "item" and key not in names}
    filled = []
    for name in names:
        if name not in keys and name.lower() in unnamed:
            raise UsageError(f"The items have no {{{name}}}; write {{{unnamed[name.lower()]}}}")
        lacking = [n for n, item in enumerate(items, 1) if _field(item, name) is _ABSENT]
        if not lacking:
            filled.append(name)
        elif len(lacking) < len(items):
            raise UsageError(
                f"Item {lacking[0]:,} has no field {name!r}, which other items have; "
                f"add it there, or leave {{{name}}} out"
            )
    offered = one_line(", ".join(f"{{{key}}}" for key in keys), 200)
    refuse_placeholders(template, filled, f"is no field of the items, which have {offered}")


def _field(item: Item, name: str) -> object:
    if isinstance(item, dict) and name in item:
        return item[name]
    if name == "item":
        return item
    value: object = item
    for key in name.split("."):
        if isinstance(value, list) and key in map(str, range(len(value))):
            value = value[int(key)]
        elif isinstance(value, dict):
            value = value.get(key, _ABSENT)
        else:
            return _ABSENT
    return value
