"""The message of the commit that holds a child's work.

Git and code hosts act on some text in a message: a trailer can sign for a person, and a phrase can
close an issue or skip CI. Only the user's template may do that. Text from a model or an item is
reworded, and it is redacted before anything is cut.
"""

import re
import textwrap
from collections.abc import Callable, Sequence
from typing import NamedTuple

from coordinator import Json
from coordinator.text import counted, printable
from subagents.items.templates import Item, fill, item_text, require_fields
from subagents.state.children import Child

DEFAULT_TEMPLATE = "{subject}\n\n{report}"
_WIDTH = 72
_LEAST_ROOM = 30
_BODY = 4000
_SUBJECT_LINE = re.compile(r"(?im)^[ \t>*_`#-]*Commit subject[*_`]*:[*_]*(.*)$")
"""A child that works for a branch is asked to end its report with such a line."""
_CLOSES_ISSUE = re.compile(
    r"(?i)\b(?:clos(?:e[sd]?|ing)|fix(?:e[sd]|ing)?|resolv(?:e[sd]?|ing)|implement(?:s|ed|ing)?)"
    r"(?=:?\s*(?:issues?\s+)?(?:[\w./-]*#\d|gh-\d|https?://\S+/(?:issues|pull|work_items)/\d))"
)
_SKIPS_CI = re.compile(r"(?i)\[((?:skip|no)[ _-](?:ci|actions)|(?:ci|actions)[ _-]skip)\]")
_SPEAKS_FOR_SOMEONE = re.compile(r"(?im)^[ \t]*(?:[\w-]+-by|on-behalf-of|skip-checks)[ \t]*:.*\n?")
_READ_BY_GIT = re.compile(r"(?m)^(?=[\w-]+[ \t]*:|#|---|diff -|\(cherry picked)")
"""A trailer, a comment, or the start of a patch. Git takes an indented line as plain text."""


class _Parts(NamedTuple):
    subject: str
    report: str


def commit_message(
    child: Child, report: str, paths: Sequence[str], redact: Callable[[str], str]
) -> str:
    """The message for a child's changes to these files. `report` is its final answer."""
    template, item = child.spec.commit_message or DEFAULT_TEMPLATE, child.whole_item

    def clean(text: str) -> str:
        return printable(redact(text))

    report = clean(report)
    first_line = _filled(template, item, _Parts("", ""), clean).partition("\n")[0]
    room = max(_WIDTH - len(first_line), _LEAST_ROOM)
    choices = [
        *reversed(_SUBJECT_LINE.findall(report)),
        _subject_from_task(clean(child.task), clean(child.item or "")),
        *_subjects_from_paths([clean(path) for path in paths]),
    ]
    subject = next(each for each in map(_as_subject, choices) if 0 < len(each) <= room)
    parts = _Parts(subject, _as_body(_SUBJECT_LINE.sub("", report)))
    return _filled(template, item, parts, clean)


def sample_message(template: str | None, items: Sequence[Item]) -> str:
    """A message such as the first item would get. It refuses a field that some item lacks."""
    template = template or DEFAULT_TEMPLATE
    parts = _Parts("Update the example", "The example is now up to date.")
    require_fields(template, [_fields(item, parts) for item in items or [""]])
    return _filled(template, items[0] if items else None, parts, printable)


def _fields(item: Item | None, parts: _Parts) -> Json:
    record = item if isinstance(item, dict) else {}
    return record | {"item": item_text(item) if item else ""} | parts._asdict()


def _filled(template: str, item: Item | None, parts: _Parts, clean: Callable[[str], str]) -> str:
    if ": {subject}" in template and parts.subject[1:2].islower():  # as in "fix: add a test"
        parts = parts._replace(subject=parts.subject[0].lower() + parts.subject[1:])

    def as_text(value: str) -> str:
        return value if value in parts else _inert(" ".join(clean(value).split()))

    message = fill(template, _fields(item, parts), as_text)
    return re.sub(r"\n{3,}", "\n\n", message).strip() + "\n"


def _subject_from_task(task: str, item: str) -> str:
    """The task's first sentence. Siblings' commits must differ, so it has to name the item."""
    sentence = re.split(r"\n|(?<=[.!?])\s+(?=[A-Z])", task.strip())[0]
    return sentence if item in sentence else f"{item}: {sentence}"


def _subjects_from_paths(paths: Sequence[str]) -> list[str]:
    """From the most telling one to one that always fits."""
    choices = [f"Update {', '.join(paths)}"] if paths else []
    if paths:
        others = f" and {counted(len(paths) - 1, 'other file')}" if paths[1:] else ""
        choices += [f"Update {name}{others}" for name in (paths[0], paths[0].rpartition("/")[2])]
    return [*choices, f"Update {counted(len(paths), 'file')}"]


def _as_subject(text: str) -> str:
    line = " ".join(text.split())
    if line.count("`") % 2:  # the whole line of the report was in backticks
        line = line.removesuffix("`")
    quoted = re.fullmatch(r"""([`"'])([^`"']*)\1""", line)
    return _inert((quoted[2] if quoted else line).rstrip(".:"))


def _as_body(report: str) -> str:
    lines, is_code = list[str](), False
    for line in report[: 2 * _BODY].strip().splitlines():
        if line.lstrip().startswith("```"):
            is_code = not is_code
        if is_code or len(line) <= _WIDTH:
            lines.append(line.rstrip())
        else:
            lines += textwrap.wrap(line, _WIDTH - 2, break_long_words=False, break_on_hyphens=False)
    body = _inert(_SPEAKS_FOR_SOMEONE.sub("", "\n".join(lines))).strip()
    body = _READ_BY_GIT.sub("  ", body)
    if len(body) > _BODY:
        body = body[:_BODY].rpartition("\n")[0] + "\n[…]"
    return body


def _inert(text: str) -> str:
    """Reword what would close an issue or skip CI."""
    text = _CLOSES_ISSUE.sub(lambda word: "Refs" if word[0][0].isupper() else "refs", text)
    return _SKIPS_CI.sub(r"(\1)", text)
