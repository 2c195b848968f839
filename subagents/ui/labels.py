"""How a child is put into words, wherever it is shown."""

import time
from collections import Counter
from collections.abc import Iterable

from rich.text import Text

from coordinator.text import format_duration, last_state, one_line
from coordinator.transcript.usage import format_cost, format_tokens
from subagents.checks.outcome import headline_of
from subagents.reports.unmerged import testing_line
from subagents.run.team import Team
from subagents.state.children import Batch, Child, Run, Subagent, Workflow
from subagents.state.entries import read_report
from subagents.ui.needs import STUCK_SECONDS, is_merging, silence

LOOKS = {
    "asking": ("?", "magenta"),
    "running": ("●", "blue"),
    "queued": ("○", "dim"),
    "done": ("✓", "green"),
    "failed": ("✗", "red"),
    "limited": ("!", "yellow"),
    "stopped": ("■", "yellow"),
    "interrupted": ("‖", "yellow"),
}
_MERGES = {
    "refused": ("merge refused", "red"),
    "unmerged": ("unmerged", "cyan"),
    "landed": ("landed", "green"),
    "merged": ("merged", "green"),
    "discarded": ("discarded", "dim"),
}
_CHECKS = {
    "passed": ("check ✓", "green"),
    "failed": ("check ✗", "red"),
    "unrunnable": ("check cannot run", "red"),
}
_SILENCE_SHOWN = 10
_RATE_LIMIT, _OUTAGE = ("rate-limited", "rate limit"), ("waiting for the provider", "outage")


def look_of(status: str) -> tuple[str, str]:
    """A symbol, which also works without colour, and a colour."""
    return LOOKS.get(status, ("·", "dim"))


def mark(status: str) -> Text:
    return Text.assemble(look_of(status))


def status_word(status: str) -> Text:
    return Text.assemble((one_line(status), look_of(status)[1]))


def cell(text: Text | str, width: int, style: str = "") -> Text:
    """Exactly `width` columns."""
    fitted = Text.assemble((one_line(text), style) if isinstance(text, str) else text)
    fitted.truncate(max(1, width), overflow="ellipsis", pad=True)
    return fitted


def tally(children: Iterable[Child], width: int = 200) -> Text:
    """How many have each status: in words, or in symbols if the words do not fit."""
    runs = [child.run for child in children]
    counts = Counter[str](run.status for run in runs)
    parts = [Text(f"{counts[s]:,} {s}", LOOKS[s][1]) for s in LOOKS if counts[s]]
    delays = Counter(run.delay for run in runs if run.status == "running")
    held = delays["rate_limit"] + delays["outage"]
    how, cause = _OUTAGE if delays["outage"] else _RATE_LIMIT
    if held:  # their own rows may be folded away, or have no room
        parts.insert(1 + bool(counts["asking"]), Text(f"{held:,} of them {how}", "yellow"))
    if (words := Text(" · ").join(parts)).cell_len <= width:
        return words
    marks = [Text(f"{m} {counts[s]:,}", c) for s, (m, c) in LOOKS.items() if counts[s]]
    return Text("  ").join([*marks, Text(cause, "yellow")] if held else marks)


def figures(child: Subagent, *, aligned: bool = False) -> Text:
    elapsed = format_duration(child.elapsed(time.time()))
    tokens, cost = format_tokens(child.usage["totalTokens"]), format_cost(child.usage)
    before = f"{elapsed:>6} {tokens:>6} " if aligned else f"{elapsed} {tokens} "
    return Text.assemble((before, "dim"), f"{cost:>9}" if aligned else cost)


def badges(team: Team | None, child: Subagent) -> Text:
    """How long it has been silent, how its check went, and what became of its changes."""
    run, parts = child.run, list[tuple[str, str]]()
    if (seconds := silence(team, child)) >= _SILENCE_SHOWN:
        style = "bold yellow" if seconds >= STUCK_SECONDS else "dim"
        parts.append((f"silent {format_duration(seconds)}", style))
    if run.check:
        parts.append(_CHECKS[run.check["status"]])
    elif run.left_failing:
        parts.append(("left failing", "yellow"))
    merging = team is not None and is_merging(team, child)
    if child.testing and isinstance(child, Batch):
        parts.append((testing_line(child.testing), "blue"))
    elif merging:
        parts.append(("merging", "blue"))
    if isinstance(child, Batch):
        counts = Counter[str](m.merge for m in child.members if not m.run.unfinished)
        parts += [(f"{counts[s]:,} {word}", c) for s, (word, c) in _MERGES.items() if counts[s]]
    elif child.merge != "none" and not run.unfinished and not merging:
        parts.append(_MERGES[child.merge])
    return Text(" · ", "dim").join(Text(word, f"not dim {style}") for word, style in parts)


def last_line(output: str) -> str:
    return one_line(last_state(output).rstrip().rpartition("\n")[2])


def activity(child: Subagent, width: int = 200) -> Text:
    run = child.run
    if isinstance(child, Batch):
        total, ended = len(child.members), sum(member.run.settled for member in child.members)
        filled = 10 * ended // max(1, total)
        bar = Text.assemble(("━" * filled, "green"), ("─" * (10 - filled), "dim"))
        bar += f" {ended:,}/{total:,}  "
        if not isinstance(child, Workflow):
            return bar + tally(child.members, width - bar.cell_len)
        words = Text(_last_words(run), "red" if run.status == "failed" else "dim")
        room = width - bar.cell_len - min(words.cell_len, width // 2)
        return bar + Text("  ").join(filter(None, [tally(child.members, room), words]))
    if run.question and not run.settled:
        return Text.assemble((one_line(f"asks: {run.question}"), "magenta"))
    check = run.ending_check
    if check:  # the row has no room for the command too
        said = last_line(check.get("output", "")) or one_line(headline_of(check))
    else:
        said = _last_words(run)
    if not said and not run.settled:
        said = {"queued": "waiting to start", "running": "starting"}.get(run.status, "cut off")
    style = "yellow" if run.unfinished and run.delay else "dim"
    return Text.assemble((said, "red" if run.status == "failed" else style))


def _last_words(run: Run) -> str:
    if run.activity or not run.settled:
        return run.activity
    report = read_report(run)
    return one_line(report.get("error") or report["text"])


def details(child: Subagent) -> str:
    """What a row has no room for."""
    spec, limits, check = child.spec, child.run.limits, child.run.check
    parts = [
        child.short_id,
        child.model if spec.runner else f"{child.model}:{child.thinking}",
        spec.agent and f"role {spec.agent}",
        spec.readonly and "read-only",
        spec.fork and "forked",
        "maxCost" in limits and f"max ${limits['maxCost']:g}",
        "maxTurns" in limits and f"max {limits['maxTurns']} turns",
        "timeout" in limits and f"max {format_duration(limits['timeout'])}",
        spec.check and f"check `{check['command'] if check else spec.check}`",
        spec.after and f"after {', '.join(spec.after)}",
        child.run.number > 1 and f"run {child.run.number}",
        child.run.unread and "report unread",
        spec.isolation,
        isinstance(child, Child) and child.location,
    ]
    return one_line(" · ".join(part for part in parts if isinstance(part, str) and part), 600)
