"""Shows the cards that the parent is sent, and the ends of runs, as a person wants to read them."""

from collections import Counter

from rich.console import Group, RenderableType
from rich.text import Text

from coordinator import Entry
from coordinator.text import counted, one_line
from coordinator.ui import Gutter, markdown, more_lines, plain, with_key
from subagents.reports.cards import Card
from subagents.state import entries
from subagents.state.children import Report
from subagents.ui import labels
from subagents.ui.saved import doubt_about, parts_in

_IN_TITLE = ("id", "name", "status", "turns", "cost", "commands_run", "run", "check", "body")
_ALARMING = ("commands_failed", "left_failing", "held", "warning")
_MOST_CARDS, _MOST_PROBLEMS = 3, 5
_WORST_FIRST = ("failed", "limited", "asking", "stopped", "interrupted")
_FOLDED_LINES, _FOLDED_CHARACTERS = 6, 800


def render_entry(entry: Entry, unfolded: bool) -> RenderableType | None:
    if report := entries.report_in(entry):
        return _run_end(report)
    if entries.details_of(entry).get("onlyResumes"):
        return Gutter(Text("Resumed, with no new task", "dim"), "·", "dim")
    parts = parts_in(entry)
    if not (cards := [part for part in parts if not isinstance(part, str)]):
        return None
    if len(cards) > _MOST_CARDS:
        cards.sort(key=_rank)
        if not unfolded:
            return _summary(cards)
    shown = [_card(card, unfolded) for card in cards]
    if unfolded and (for_the_model := [part for part in parts if isinstance(part, str)]):
        shown.append(plain("\n".join(for_the_model), "dim"))
    return Group(*shown)


def _rank(card: Card) -> int:
    if (status := card.get("status")) in _WORST_FIRST:
        return _WORST_FIRST.index(status)
    return len(_WORST_FIRST) + (not doubt_about(card))


def _summary(cards: list[Card]) -> RenderableType:
    """The worst of `cards` comes first."""
    counts = Counter(card.get("status", "") for card in cards)
    tally = (Text(f"{n:,} {one_line(s)}", labels.look_of(s)[1]) for s, n in counts.items())
    lines = [Text.assemble((f"{len(cards):,} subagents  ", "bold"), Text(" · ").join(tally))]
    problems = [card for card in cards if _rank(card) <= len(_WORST_FIRST)][:_MOST_PROBLEMS]
    for card in problems:
        status = card.get("status", "")
        said = doubt_about(card) if status == "done" else card["body"].strip().partition("\n")[0]
        style = "yellow" if status == "done" else labels.look_of(status)[1]
        name = plain(_name_of(card), "bold")
        lines.append(Text.assemble(labels.mark(status), " ", name, " ", (one_line(said), style)))
    rest = one_line(", ".join(map(_name_of, cards[len(problems) :])), 60)
    lines.append(Text(with_key(f"… {rest}".rstrip()), "dim italic"))
    return Gutter(Group(*lines), *labels.look_of(cards[0].get("status", "")), "│")


def _name_of(card: Card) -> str:
    return card.get("name") or card.get("id", "")


def _card(card: Card, unfolded: bool) -> RenderableType:
    status, body = card.get("status", ""), card["body"].strip()
    facts = [
        "name" in card and card.get("id"),
        "check" in card and f"check {card['check']}",
        "run" in card and f"run {card['run']}",
        "turns" in card and counted(card["turns"], "turn"),
        "commands_run" in card and counted(card["commands_run"], "command"),
        card.get("cost"),
    ]
    # A call's result says how things stood when it returned, which soon stops being true.
    word = Text("started", "dim") if status in ("queued", "running") and not body else None
    title = Text.assemble(
        plain(_name_of(card), "bold"),
        " ",
        word or labels.status_word(status),
        plain("".join(f" · {fact}" for fact in facts if fact), "dim"),
    )
    lines: list[RenderableType] = []
    if body:
        shown = body if unfolded else "\n".join(body.split("\n")[:_FOLDED_LINES])
        hidden = body.count("\n") - shown.count("\n")
        if not unfolded and len(shown) > _FOLDED_CHARACTERS:
            cut = shown[:_FOLDED_CHARACTERS]
            shown = cut.rpartition("\n")[0] if "\n" in cut[len(cut) // 2 :] else f"{cut}…"
            hidden = max(1, body.count("\n") - shown.count("\n"))
        lines += filter(None, [markdown(shown), more_lines(hidden)])
    lines += [
        plain(f"{key.replace('_', ' ')}: {value}", "yellow" if key in _ALARMING else "dim")
        for key, value in card.items()
        if key not in _IN_TITLE and (unfolded or not _says_little(key, card))
    ]
    symbol, style = labels.look_of(status)
    return Gutter(Group(title, *lines), symbol, style, "│")


def _says_little(key: str, card: Card) -> bool:
    return key == "check_command" or (key == "files_changed" and "diffstat" in card)


def _run_end(report: Report) -> RenderableType:
    title = Text.assemble((f"Run {report['run']}: ", "dim"), labels.status_word(report["status"]))
    # A batch has no replies, so its text is nowhere else.
    text = "" if report["evidence"].get("turns") else report["text"]
    if (check := report.get("check")) and check["status"] == "passed":
        command = f": {check['command']}" if check["command"] else ""
        title += plain(f" · check passed{command}", "dim")
    parts = [report.get("error"), text, report["evidence"].get("diffstat")]
    body = Group(title, *(plain(part) for part in parts if part))
    return Gutter(body, *labels.look_of(report["status"]))
