"""Small formatters shared by every surface that shows text to a person."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError

_VISIBLE = {
    **{code: chr(0x2400 + code) for code in range(0x20) if chr(code) not in "\n\t"},
    0x7F: "\u2421",
    **dict.fromkeys([*range(0x80, 0xA0), *range(0xD800, 0xE000)], "\ufffd"),
}


def printable(text: str) -> str:
    """Replace control characters with visible ones, so that a terminal obeys none of them."""
    return text.replace("\r\n", "\n").translate(_VISIBLE)


def one_line(text: str, width: int = 200) -> str:
    """The start of `text` as one printable line of at most `width` characters."""
    line = printable(" ".join(text[: width * 4].split()))
    return line if len(line) <= width and len(text) <= width * 4 else line[: width - 1] + "…"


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
