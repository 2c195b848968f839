"""A tool call with its output."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePath

from rich.console import Group, RenderableType
from rich.text import Text

from coordinator.extensions.api import RelatedReport
from coordinator.session.activity import describe_call
from coordinator.text import counted, last_state, one_line
from coordinator.transcript.context import UNKNOWN_OUTCOME
from coordinator.transcript.entries import Entry
from coordinator.transcript.messages import Json, ToolCall, ToolResultMessage, text_of
from coordinator.ui.blocks import Block, Look, words_in
from coordinator.ui.diffs import file_diff
from coordinator.ui.notes import first_sentence, with_short_notes
from coordinator.ui.prose import code
from coordinator.ui.renderables import (
    Gutter,
    coloured,
    excerpt,
    folded,
    more_lines,
    plain,
    with_key,
)

_QUIET = ("read", "ls", "find", "grep")
_NEVER_GROUPED = (*_QUIET, "bash", "edit", "write")
_MOST_UNGROUPED = 5
_OUTPUT_LINES, _DIFF_LINES = 5, 24


class CallGroup(Block):
    """One line for a reply's many calls of an extension's tool. Only the alarming ones follow."""

    def __init__(self, name: str, count: int) -> None:
        self._name = name
        self._count = self._open = count
        self._alarming, self._calm = Counter[str](), Counter[str]()

    def take(self, reports: Sequence[RelatedReport], *, failed: bool) -> bool:
        """Count a call's result, and tell whether it is alarming."""
        outcomes = [(report.status, report.alarming or failed) for report in reports]
        outcomes = outcomes or [("failed" if failed else "done", failed)]
        for status, alarming in outcomes:
            word = "done, with a warning" if alarming and status == "done" else one_line(status)
            (self._alarming if alarming else self._calm)[word] += 1
        self._open -= 1
        self.changed()
        return any(alarming for _, alarming in outcomes)

    def render(self, look: Look) -> RenderableType:
        counts = [(self._alarming, "red"), (self._calm, "green"), ({"running": self._open}, "blue")]
        parts = [Text(f"{n:,} {word}", c) for each, c in counts for word, n in each.items() if n]
        title = Text.assemble(plain(self._name, "bold"), f" {self._count:,} calls  ")
        title += Text(" · ").join(parts)
        title.append("" if look.tools else with_key(""), "dim")
        mark = ("○", "yellow") if self._open else ("✗", "red") if self._alarming else ("●", "green")
        return Gutter(title, *mark)


def groups_of(calls: Sequence[ToolCall]) -> dict[str, CallGroup]:
    counts = Counter(call["name"] for call in calls if call["name"] not in _NEVER_GROUPED)
    return {name: CallGroup(name, n) for name, n in counts.items() if n > _MOST_UNGROUPED}


class CallBlock(Block):
    def __init__(self, call: ToolCall, group: CallGroup | None = None) -> None:
        self.call = call
        self.group = group
        self.alarming = False
        self.output = ""
        """What it has printed so far."""
        self.result: tuple[Entry, ToolResultMessage] | None = None

    def source(self) -> str:
        outcome = words_in(self.result[1]) if self.result else self.output
        return f"{words_in(self.call)}\n{last_state(outcome)}"

    @property
    def _diff(self) -> str:
        diff = self.result and (self.result[1].get("details") or {}).get("diff")
        return diff if isinstance(diff, str) else ""

    def render(self, look: Look) -> RenderableType | None:
        if self.group and not (look.tools or self.alarming):
            return None
        mark, style = "○", "yellow"
        if self.result:
            mark, style = ("✗", "red") if self.result[1]["isError"] else ("●", "green")
        parts = [self._title(look), self._arguments(look), self._outcome(look)]
        return Gutter(Group(*filter(None, parts)), mark, style)

    def _title(self, look: Look) -> Text:
        name, arguments = self.call["name"], self.call["arguments"]
        if name == "bash":
            shown, hidden = folded(str(arguments.get("command", "")), None if look.tools else 3)
            return Text.assemble(("$ ", "bold"), excerpt(plain(shown), hidden))
        title = plain(describe_call(name, arguments, 2000 if look.tools else 300))
        title.stylize("bold", 0, len(name))
        if self._only_counted(look) and self.result:
            lines = text_of(self.result[1]["content"]).rstrip().split("\n")
            size = counted(len(lines), "line") + f" ({look.tools_key})" * bool(look.tools_key)
            gist = size if lines[1:] else one_line(lines[0], 60)
            title.append(f"  {gist}", "dim")
        return title

    def _only_counted(self, look: Look) -> bool:
        succeeded = self.result is not None and not self.result[1]["isError"]
        return succeeded and self.call["name"] in _QUIET and not look.tools

    def _arguments(self, look: Look) -> RenderableType | None:
        name, arguments = self.call["name"], self.call["arguments"]
        if name == "write" and self._diff:
            return None
        if name == "write" and isinstance(content := arguments.get("content"), str):
            shown, hidden = folded(content, None if look.tools else _OUTPUT_LINES)
            language = PurePath(str(arguments.get("path"))).suffix[1:] or "text"
            return Group(*filter(None, [code(shown, language), more_lines(hidden)]))
        if name in ("bash", "edit"):
            return None
        title = describe_call(name, arguments, 2000)
        rest = {k: v for k, v in arguments.items() if not (isinstance(v, str) and v in title)}
        if not rest or (name in _QUIET and not look.tools):
            return None
        if look.tools:
            return plain(_listed(rest, "\n"), "dim")
        return plain(one_line(_listed(rest, " · "), max(10, look.width - 2)), "dim")

    def _outcome(self, look: Look) -> RenderableType | None:
        text, failed = self.output, False
        if self.result:
            entry, message = self.result
            text, failed = text_of(message["content"]), message["isError"]
            if self._only_counted(look):
                return None
            if own := look.from_extension(entry):
                return own
            if self._diff:
                return file_diff(self._diff, None if look.tools else _DIFF_LINES)
            if failed and not look.tools:
                text = first_sentence(text) if text == UNKNOWN_OUTCOME else with_short_notes(text)
        most = None if look.tools else _OUTPUT_LINES
        if self.call["name"] == "bash":
            shown, hidden = folded(last_state(text, colours=True), most, tail=True)
            return excerpt(coloured(shown, "dim"), hidden, tail=True)
        shown, hidden = folded(text, most)
        return excerpt(plain(shown, "red" if failed else "dim"), hidden)


def _listed(arguments: Json, separator: str) -> str:
    return separator.join(
        f"{key}: {value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}"
        for key, value in arguments.items()
    )
