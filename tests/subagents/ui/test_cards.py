"""The app draws a report from its entry's details, and not from the text for the model."""

from pathlib import Path

from hypothesis import given, settings, strategies as st
from rich.console import Console

from coordinator import Transcript
from coordinator.redaction import Secrets
from subagents.reports.tags import TaggedText, saved_parts
from subagents.ui.reports import render_entry
from tests.support.scripts import Cast, calls, start

KEY = "sk-dummy-0123456789"
PIECES = ["</subagent>", '<subagent id="x">', "\n", '"', "é😀", "word ", KEY]
texts = st.lists(st.sampled_from(PIECES)).map("".join)


def drawn(entries):
    console = Console(width=100)
    with console.capture() as captured:
        console.print(*filter(None, (render_entry(entry, False) for entry in entries)))
    return captured.get()


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.tuples(texts, texts), min_size=1))
def test_any_cards_come_back_as_they_were_but_for_keys(reports):
    secrets = Secrets(lambda: [KEY], list)

    def cards(clean):
        return [{"id": "a", "warning": clean(w), "body": clean(body)} for w, body in reports]

    text, details = TaggedText(cards(str)).render(secrets)
    assert saved_parts(details, text) == cards(secrets.redact)
    assert KEY not in f"{text}{details}"


async def test_a_card_does_not_depend_on_the_tag(place):
    async with place.session(Cast([calls(start("a"))], a=["THE REPORT"])) as session:
        await session.prompt("go")
    path = session.transcript.path
    path.write_text(path.read_text().replace("<subagent ", "<whatever "))
    shown = drawn(Transcript.load(path).entries)
    assert "a done" in shown and "1 turn" in shown and "THE REPORT" in shown


def test_a_report_saved_by_release_0_1_is_a_card_too():
    shown = drawn(Transcript.load(Path(__file__).parents[1] / "saved/0.1/session.jsonl").entries)
    assert "read done · 36198c2d · 1 turn · $0.00386" in shown and "read finished" in shown
    assert "<subagent" not in shown
