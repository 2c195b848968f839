"""Puts the page together and saves it."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from coordinator.errors import UsageError
from coordinator.export.chart import chart, moment
from coordinator.export.conversation import ConversationHtml, Reports
from coordinator.export.descendants import Descendant, descendants_of, read_child
from coordinator.export.markup import Markup
from coordinator.extensions.api import RelatedSession
from coordinator.files import write_private
from coordinator.host import Host
from coordinator.text import counted
from coordinator.transcript.entries import seconds_of
from coordinator.transcript.store import Transcript
from coordinator.transcript.usage import Spending, format_cost, format_tokens, sum_usage

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'"
_OPENING = (
    '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
    f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
    '<meta name="viewport" content="width=device-width, initial-scale=1">'
    '<meta name="referrer" content="no-referrer">'
)
"""Every release has begun its pages so, which tells them from a page of the user's."""
_MOST_UNFOLDED = 5


async def overview_of(host: Host, transcript: Transcript) -> str:
    """The HTML with which extensions want this session's page to open."""
    sources = list(host.extensions.each(lambda api: api.add_related))
    return "".join([await source.overview(transcript) for source in sources if source.overview])


def export_html(
    host: Host, transcript: Transcript, path: Path | None = None, overview: str = ""
) -> Path:
    """Write the page to `path`, or into it if it is a folder. Returns where it went."""

    sources = list(host.extensions.each(lambda api: api.add_related))

    def related(owner: Transcript) -> list[RelatedSession]:
        return [session for source in sources for session in source.sessions(owner)]

    target = host.cwd / os.path.expanduser(path or "")
    if target.is_dir():
        target /= f"session-{re.sub(r'[^0-9A-Za-z]', '', transcript.id)[:8]}.html"
    if target.exists() and not _may_replace(target):
        raise UsageError(f"{target} exists and is not an earlier export; export to another path")
    descendants = descendants_of(transcript, related)
    reports = host.extensions.related_reports
    write_private(
        target, _page(transcript, descendants, Markup(host.secrets.redact), reports, overview)
    )
    return target


def _may_replace(path: Path) -> bool:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(len(_OPENING)) in (b"", _OPENING.encode())
    return False


def page_start(title: str) -> str:
    """A page up to its first heading. `title` is escaped already."""
    style = Path(__file__).with_name("page.css").read_text(encoding="utf-8")
    return (
        f"{_OPENING}<title>{title}</title><style>\n{style}</style></head>\n<body><h1>{title}</h1>"
    )


def _page(
    transcript: Transcript,
    descendants: list[Descendant],
    markup: Markup,
    reports: Reports,
    overview: str,
) -> Iterator[str]:
    yield page_start(markup.text(transcript.name or f"Session {transcript.id[:8]}"))
    if overview:
        yield f"{overview}<h2>Session</h2>"
    yield _facts(transcript, descendants, markup)
    if descendants:
        yield f"<h2>{counted(len(descendants), 'child', 'children')}</h2>"
        yield from chart(descendants, markup)
    yield '<h2>Conversation</h2><section id="conversation">'
    yield from ConversationHtml(markup, "User", reports).render(transcript)
    yield "</section>"
    if descendants:
        yield "<h2>What each child did</h2>"
    unfolded = len(descendants) <= _MOST_UNFOLDED
    for number, descendant in enumerate(descendants):
        yield from _child(descendant.session, number, markup, reports, unfolded)
    yield "</body></html>\n"


def _facts(transcript: Transcript, descendants: list[Descendant], markup: Markup) -> str:
    children = sum_usage(
        descendant.session.usage for descendant in descendants if not descendant.depth
    )
    combined = Spending(transcript.usage, children).combined
    cost = format_cost(combined)
    if descendants:
        cost += f" ({format_cost(transcript.usage)} own, {format_cost(children)} children)"
    began = seconds_of(transcript.header)
    facts = {
        "Cost": cost,
        "Tokens": format_tokens(combined["totalTokens"]),
        "Started": began and moment(began),
        "Folder": transcript.header.get("cwd"),
        "ID": transcript.id,
    }
    rows = (f"<dt>{k}</dt><dd>{markup.text(v)}</dd>" for k, v in facts.items() if v)
    return f'<dl id="facts">{"".join(rows)}</dl>'


def _child(
    session: RelatedSession, number: int, markup: Markup, reports: Reports, unfolded: bool
) -> Iterator[str]:
    more = (f"{key}: {value}" for key, value in session.facts.items())
    facts = markup.text(
        " · ".join([session.status, *more, session.model, format_cost(session.usage)])
    )
    yield (
        f'<details class="child"{" open" if unfolded else ""}><summary>'
        f"<b>{markup.text(session.name)}</b> {facts}"
        f'<span class="note"> · {markup.line(session.task, 100)}</span></summary>'
        f'<section id="child-{number}">'
    )
    transcript = read_child(session.path)
    if isinstance(transcript, str):
        yield f'<pre>{markup.text(session.task)}</pre><p class="note">{markup.text(transcript)}</p>'
    else:
        yield from ConversationHtml(markup, "To the child", reports).render(transcript)
    yield "</section></details>\n"
