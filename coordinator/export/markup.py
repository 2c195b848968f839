"""The only ways by which a session's text enters the page."""

import html
from collections.abc import Callable

from markdown_it import MarkdownIt

from coordinator.text import diff_lines, one_line, printable

_LONGEST_MARKDOWN = 200_000


class _HtmlMarkdown(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return url.lower().startswith(("https://", "http://"))


class Markup:
    def __init__(self, redact: Callable[[str], str]) -> None:
        self._redact = redact
        # An image would be fetched, and a link definition would vanish from the text.
        self._markdown = _HtmlMarkdown("js-default", {"breaks": True}).disable(
            ["image", "reference"]
        )

    def text(self, value: object) -> str:
        """Safe in an element and in a quoted attribute."""
        return html.escape(self.clean(value))

    def line(self, text: str, width: int) -> str:
        """Like `text`, for the start only."""
        return html.escape(one_line(self._redact(text), width))

    def markdown(self, text: str) -> str:
        if len(text) > _LONGEST_MARKDOWN:
            return f"<pre>{self.text(text)}</pre>"
        return f'<div class="prose">{self._markdown.render(self.clean(text))}</div>'

    def diff(self, diff: str) -> str:
        """Of one file, whose name is shown already."""
        lines = [line for line in diff_lines(self.clean(diff)) if line[0] != "heading"]
        start = int(bool(lines) and lines[0][0] == "hunk")
        rows = (
            f'<tr class="{kind}"><td data-line="{"⋮" if kind == "hunk" else number or ""}"></td>'
            f"<td>{html.escape(text)}</td></tr>"
            for kind, number, text in lines[start:]
        )
        return f'<table class="diff">{"".join(rows)}</table>'

    def clean(self, value: object) -> str:
        """Redacted and printable, but not escaped."""
        return printable(self._redact(str(value)))
