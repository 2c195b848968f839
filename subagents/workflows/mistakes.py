"""Finds a script's mistakes before children are paid for, and names their lines."""

import ast
import re
from collections.abc import Callable, Iterator
from typing import get_args

from coordinator.text import one_line
from subagents.state.children import Ending

_STATUSES = get_args(Ending)
# CPython adds an address, so a child that quotes a traceback does not match.
_UNAWAITED = re.compile(r"<coroutine object (\w+)>|<(gather)\(\d+\)>")
_DIAGNOSTIC = re.compile(r"(?m)^.*?:(\d+):\d+: \w+\[([\w-]+)\] (.*)$")
_DOUBTS = {
    "redundant-condition": r"^(?!Function|.*Coroutine|.*Future)",
    "unused-type-ignore-comment": "",
    "unresolved-attribute": r" in union `",
    "invalid-argument-type": r"found `[^`]* \| ",
}
"""By the checker's rule, what it also says of right code: a constant is tested, or a value may be
of several types, as any from a dict of mixed values is."""


def type_errors(report: str) -> list[str]:
    """Those in the type checker's report that are certain."""
    if not (found := _DIAGNOSTIC.findall(report)):
        return [report]
    lines = (
        f"line {line}: {one_line(text, 400)}"
        for line, rule, text in found
        if not (rule in _DOUBTS and re.search(_DOUBTS[rule], text))
    )
    return list(dict.fromkeys(lines))


def loops_in(script: str) -> str:
    """The interpreter does not say where it was when its time ran out."""
    lines = sorted(node.lineno for node in _nodes(script) if isinstance(node, ast.While))
    return f" See the while at line {', '.join(map(str, lines[:10]))}" if lines else ""


def _nodes(script: str) -> list[ast.AST]:
    try:
        return list(ast.walk(ast.parse(script)))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []  # the interpreter has its own parser, and its own words for this


def mistakes_in(script: str, error_of: Callable[[str], str | None]) -> list[str]:
    """What the type checker lets through. `error_of` runs a statement in the interpreter."""
    nodes = _nodes(script)
    own_classes = any(isinstance(node, ast.ClassDef) for node in nodes)

    def mistakes_at(node: ast.AST) -> Iterator[str]:
        match node:
            case ast.Import() | ast.ImportFrom() if error := error_of(ast.unparse(node)):
                yield f"{error}. A script has few modules, and run and its like need no import"
            case ast.Call(ast.Name("gather") | ast.Attribute(attr="gather"), keywords=[_, *_]):
                yield "gather takes no keywords. A child that fails is a Result, and raises nothing"
            case ast.Compare(ast.Attribute(attr="status"), comparators=[other]) if not own_classes:
                for each in getattr(other, "elts", [other]):
                    if isinstance(each, ast.Constant) and each.value not in _STATUSES:
                        yield f"status is never {each.value!r}, but one of {', '.join(_STATUSES)}"

    placed = (node for node in nodes if isinstance(node, ast.stmt | ast.expr))
    found = {(node.lineno, text) for node in placed for text in mistakes_at(node)}
    return [f"line {line}: {text}" for line, text in sorted(found)]


def missing_await(text: str) -> str | None:
    """The complaint, if `text` holds a call where its result was meant."""
    if found := _UNAWAITED.search(text):
        return f"{found[1] or found[2]}(...) was not awaited; for several, await asyncio.gather"
    return None
