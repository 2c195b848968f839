"""When each child ran, and what it cost."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from coordinator.export.descendants import Descendant
from coordinator.export.markup import Markup
from coordinator.text import format_duration
from coordinator.transcript.usage import format_cost


def moment(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S} UTC"


def _duration(seconds: float) -> str:
    return f"{seconds:.2f}s" if seconds < 10 else format_duration(seconds)


def chart(descendants: Sequence[Descendant], markup: Markup) -> Iterator[str]:
    times = [time for descendant in descendants for period in descendant.periods for time in period]
    first = min(times, default=0)
    span = max(times, default=0) - first or 1
    dearest = max(descendant.session.usage["cost"]["total"] for descendant in descendants) or 1
    axis = f"<span>{moment(first)}</span><span>+{_duration(span)}</span>" if times else ""
    columns = sorted({key for descendant in descendants for key in descendant.session.facts})
    headings = "".join(f"<th>{markup.text(key.capitalize())}</th>" for key in columns)
    yield (
        f'<div class="wide"><table class="chart"><thead><tr><th>Child</th><th>Status</th>{headings}'
        f'<th class="when"><div class="axis">{axis}</div></th><th>Time</th><th>Cost</th>'
        "</tr></thead><tbody>"
    )
    for number, descendant in enumerate(descendants):
        session = descendant.session
        status = markup.text(session.status)
        bars = "".join(
            f'<i class="bar" title="{moment(start)}, for {_duration(end - start)}" '
            f'style="left:{(start - first) / span:.3%};width:{(end - start) / span:.3%}"></i>'
            for start, end in descendant.periods
        )
        values = (markup.text(session.facts.get(key, "")) for key in columns)
        facts = "".join(f'<td data-fact="{value}">{value}</td>' for value in values)
        worked = sum(end - start for start, end in descendant.periods)
        yield (
            f'<tr data-status="{status}"><td style="padding-left:{descendant.depth * 1.2:g}em">'
            f'<a href="#child-{number}" title="{markup.line(session.task, 300)}">'
            f"{markup.text(session.name)}</a></td>"
            f'<td class="status">{status}</td>{facts}<td><div class="track">{bars}</div></td>'
            f'<td>{_duration(worked) if bars else ""}</td><td class="cost">'
            f"{format_cost(session.usage)}"
            f'<i style="width:{session.usage["cost"]["total"] / dearest:.1%}"></i></td></tr>\n'
        )
    yield "</tbody></table></div>"
    if any(descendant.depth for descendant in descendants):
        yield '<p class="note">The cost of a child includes that of its own children.</p>'
