"""Finds the test cases that a child added to an existing file.

Indentation shows where each case starts and ends.
"""

import re
from collections.abc import Callable

_CASE = re.compile(
    r"""(?mx)
    ^(?P<indent>[ \t]*+)
    (?:(?:@|\#\[(?!test\])).*\n (?:(?P=indent)[ \t)].*\n)*+ (?P=indent))*+  # its decorators
    (?P<name>
        (?:async[ ])?def[ ]test\w*\( | func[ ]Test(?!Main)\w*\( | (?:it|test)\(['"`].*?['"`],
        | \#\[test\]\s+fn[ ]\w+\(
    ).*\n
    (?:(?P=indent)(?:[ \t].*|\).*:)\n | [ \t]*\n)*+  # the rest of its signature, and its body
    (?:(?P=indent)[})]+;?[ \t]*\n)?
    """
)
_IMPORT = re.compile(r"(?m)^(?:from \S+ )?import (?P<name>[\w, {}]+?)(?: from .*)?\n")


def case_names(text: str) -> set[str]:
    return {case["name"] for case in _CASE.finditer(text + "\n")}


def edit_new_cases(old: str, new: str, edit: Callable[[str], str]) -> str:
    """Apply `edit` to each test case that is in `new` but not in `old`, and return the text."""
    return _CASE.sub(lambda case: case[0] if case["name"] in old else edit(case[0]), new + "\n")


def only_adds_cases(old: str, new: str) -> bool:
    """Whether the change adds only whole test cases, and imports of names new to the file."""
    old_words = set(re.findall(r"\w+", old))

    def drop_new_import(line: re.Match[str]) -> str:
        return "" if old_words.isdisjoint(re.findall(r"\w+", line["name"])) else line[0]

    rest = _IMPORT.sub(drop_new_import, edit_new_cases(old, new, lambda case: ""))
    return _filled_lines(new) != _filled_lines(rest) == _filled_lines(old)


def _filled_lines(text: str) -> list[str]:
    return [line for line in text.splitlines() if line.strip()]
