"""The cards in a saved entry, for the app and the export. It needs no Textual."""

from coordinator import Entry, RelatedReport, text_of
from coordinator.transcript.context import message_of
from subagents.reports.cards import Card
from subagents.reports.tags import Part, saved_parts
from subagents.run.service import TOOL
from subagents.state import entries

_WITH_CARDS = (TOOL, entries.DELIVERY, entries.NOTICE, entries.INPUTS)


def parts_in(entry: Entry) -> list[Part]:
    message = message_of(entry)
    if not message or not (message["role"] == "toolResult" or message["role"] == "custom"):
        return []
    if (message.get("toolName") or message.get("customType")) not in _WITH_CARDS:
        return []
    return saved_parts(entries.details_of(entry), text_of(message["content"]))


def doubt_about(card: Card) -> str:
    """What the host saw that speaks against a report."""
    if "held" in card:
        return f"held: {card['held']}"
    left = card.get("left_failing")
    return card.get("warning") or (f"left failing: {left}" if left else "")


def reports_in(entry: Entry) -> list[RelatedReport]:
    reports = []
    for card in (part for part in parts_in(entry) if not isinstance(part, str)):
        facts = {key.replace("_", " "): str(value) for key, value in card.items()}
        name = facts.pop("name", "") or facts.pop("id", "")
        status, body = facts.pop("status", ""), facts.pop("body").strip()
        started = status in ("queued", "running") and not body
        alarming = status not in ("done", "queued", "running") or bool(doubt_about(card))
        reports.append(RelatedReport(name, "started" if started else status, body, facts, alarming))
    return reports
