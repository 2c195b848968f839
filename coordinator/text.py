"""Small formatters shared by every surface that shows text to a person."""

import re
from typing import TYPE_CHECKING, Literal, TypeAlias

if TYPE_CHECKING:
    from pydantic import ValidationError

_VISIBLE = {
    **{code: chr(0x2400 + code) for code in range(0x20) if chr(code) not in "\n\t"},
    0x7F: "\u2421",
    **dict.fromkeys([*range(0x80, 0xA0), *range(0xD800, 0xE000)], "\ufffd"),
}

_HUNK = r"@@ -(\d{1,9})(?:,(\d{1,9}))? \+(\d{1,9})(?:,(\d{1,9}))? @@ ?(.*)"
_COLOUR = r"\x1b\[[0-9;:]*m"
_MOVES = (
    r"(\r|\n|\x08|\x1b\[[\d;]*[A-K]|\x1b\[\?(?:7|25|2026)[hl]|\x1b\(B|\x1b[78]"
    r"|\x1b\]8;[^\x07\x1b\n]*(?:\x07|\x1b\\))"
)

DiffLine: TypeAlias = tuple[
    Literal["added", "removed", "same", "hunk", "heading", "note"], int | None, str
]
"""Its kind, its number (in the old file if it was removed, else in the new one) and its text."""


def printable(text: str) -> str:
    """Replace control characters with visible ones, so that a terminal obeys none of them."""
    return text.replace("\r\n", "\n").translate(_VISIBLE)


def one_line(text: str, width: int = 200) -> str:
    """The start of `text` as one printable line of at most `width` characters."""
    line = printable(" ".join(text[: width * 4].split()))
    return line if len(line) <= width and len(text) <= width * 4 else line[: width - 1] + "…"


def end_of_path(text: str, width: int) -> str:
    """`text` as one line of at most `width` characters. A path loses its folders first."""
    line = one_line(text, 4000)
    if len(line) <= width or "/" not in line or " " in line:
        return one_line(line, max(1, width))
    end = line[len(line) - max(0, width - 1) :]
    return "…" + end[max(0, end.find("/")) :]


def last_state(output: str, *, colours: bool = False) -> str:
    """What a program's output leaves on a screen: of a line that it drew again, the last."""
    if not ("\r" in output or "\x1b" in output or "\x08" in output):
        return output
    lines, row, redrawing = [""], 0, False
    for index, part in enumerate(re.split(_MOVES, output)):
        if index % 2 == 0:
            if redrawing and re.sub(_COLOUR, "", part):
                lines[row], redrawing = "", False
            lines[row] += part
        elif part == "\n":
            row, redrawing = row + 1, True
            lines += [""] * (row == len(lines))
        elif part == "\x08":
            lines[row] = lines[row][:-1]
        elif part in ("\r", "\x1b[G", "\x1b[0G", "\x1b[1G"):
            redrawing = True
        elif part == "\x1b[2K" or (redrawing and part in ("\x1b[K", "\x1b[0K")):
            lines[row] = ""
        elif up := re.fullmatch(r"\x1b\[(\d{0,4})[AF]", part):
            row, redrawing = max(0, row - int(up[1] or 1)), True
    text = "\n".join(lines)
    return text if colours else re.sub(_COLOUR, "", text)


def diff_lines(diff: str) -> list[DiffLine]:
    """A hunk's counts say where it ends, so a removed `-- a/b` is not taken for a heading."""
    lines: list[DiffLine] = []
    old = new = old_end = new_end = 0
    for text in diff.removesuffix("\n").split("\n"):
        sign = text[:1] if old < old_end or new < new_end else None
        if sign == "-":
            lines.append(("removed", old, text))
            old += 1
        elif sign == "+":
            lines.append(("added", new, text))
            new += 1
        elif sign in (" ", ""):
            lines.append(("same", new, text))
            old, new = old + 1, new + 1
        elif hunk := re.match(_HUNK, text):
            old, new = int(hunk[1]), int(hunk[3])
            old_end, new_end = old + int(hunk[2] or 1), new + int(hunk[4] or 1)
            lines.append(("hunk", None, hunk[5]))
        elif text.startswith(("diff --git ", "--- ", "+++ ")):
            lines.append(("heading", None, text))
        elif text.startswith(("+", "-")):  # Pi's diffs have no hunks, and hold their own numbers
            lines.append(("added" if text[0] == "+" else "removed", None, text))
        else:
            lines.append(("note", None, text))
    return lines


def loose_name(name: object) -> str:
    """A name without its case, dashes and underscores, so that all its spellings are equal."""
    return str(name).replace("_", "").replace("-", "").lower()


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def explain_invalid(error: "ValidationError") -> str:
    """What pydantic refused, as one line of `field: cause` parts."""
    parts = []
    for problem in error.errors(include_url=False)[:5]:
        field = ".".join(map(str, problem["loc"]))
        cause = problem["msg"].removeprefix("Value error, ")
        parts.append(f"{field}: {cause}" if field else cause)
    return "; ".join(parts)


def table(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def format_duration(seconds: float) -> str:
    minutes, seconds = divmod(int(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours}h{minutes:02}m"
    return f"{minutes}m{seconds:02}s" if minutes else f"{seconds}s"
