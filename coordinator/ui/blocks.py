"""The parts of a conversation. Each is drawn only when it comes into sight, and then kept."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TypeAlias

from rich.console import Console, Group, RenderableType
from rich.segment import Segment
from rich.text import Text
from textual.strip import Strip

from coordinator.errors import describe
from coordinator.host import Host
from coordinator.resources.undo_commands import RESTORED
from coordinator.text import counted, last_state, printable
from coordinator.transcript.context import message_of
from coordinator.transcript.entries import Entry
from coordinator.transcript.messages import AssistantMessage, BashExecutionMessage, Json, text_of
from coordinator.transcript.usage import format_tokens
from coordinator.ui.notes import gist_of_notice
from coordinator.ui.prose import markdown, split_settled
from coordinator.ui.renderables import (
    UNFOLD_KEY,
    Gutter,
    coloured,
    excerpt,
    folded,
    plain,
    with_key,
)
from coordinator.undo.checkpoints import CHANGED
from coordinator.undo.wording import listed

Renderer: TypeAlias = Callable[[Entry, bool], RenderableType | None]
# An unclosed tag matches to the end, and so is not searched for again from each later one.
_ATTACHED = re.compile(r'(?ms)^<file name="([^"\n]*)"(?: />$|>\n.*?(?:\n</file>$|(\Z)))')
_NEVER_SHOWN = ("type", "role", "parentId", "toolCallId", "timestamp", "usage", "isError")


@dataclass(frozen=True, slots=True)
class Look:
    """All that a block's lines depend on, besides the block."""

    console: Console
    width: int
    tools: bool = False
    """Tool output and other long texts are unfolded."""
    thinking: bool = False
    renderers: Sequence[Renderer] = ()
    tools_key: str = ""
    thinking_key: str = ""

    def from_extension(self, entry: Entry) -> RenderableType | None:
        return next(filter(None, (render(entry, self.tools) for render in self.renderers)), None)


@cache
def _unwrapped() -> Look:
    return Look(Console(color_system=None), 10_000)


def renderers_of(host: Host) -> tuple[Renderer, ...]:
    return tuple(host.extensions.each(lambda api: api.add_renderer))


class Block:
    joined = False
    """It continues the block before it, with no blank line between."""
    _drawn: tuple[Look, list[Strip]] | None = None

    def render(self, look: Look) -> RenderableType | None:
        raise NotImplementedError

    def source(self) -> str:
        """The words that it can show. A search draws only the blocks that have those it seeks."""
        return ""

    def changed(self) -> None:
        self._drawn = None

    def lines(self, look: Look) -> list[Strip]:
        """With a blank line first, unless there is nothing to show."""
        if self._drawn is None or self._drawn[0] != look:
            token = UNFOLD_KEY.set(look.tools_key)
            try:
                lines = self._draw(look)
            except Exception as error:  # an odd file or renderer must not end the app
                lines = Plain(plain(f"Cannot show this: {describe(error)}", "red"))._draw(look)
            finally:
                UNFOLD_KEY.reset(token)
            self._drawn = look, lines
        return self._drawn[1]

    def _draw(self, look: Look) -> list[Strip]:
        if (body := self.render(look)) is None:
            return []
        options = look.console.options.update(width=look.width, height=None)
        lines = look.console.render_lines(body, options, pad=False)
        # An extension's renderer may have passed control codes on.
        safe = [Strip([Segment(printable(s.text), s.style) for s in line]) for line in lines]
        return [Strip([]), *safe] if safe and not self.joined else safe


class Plain(Block):
    def __init__(self, body: RenderableType) -> None:
        self.body = body

    def render(self, look: Look) -> RenderableType:
        return self.body

    def source(self) -> str:
        return "\n".join(line.text for line in self.lines(_unwrapped()))


class _Prose(Block):
    def __init__(self, text: str = "", *, joined: bool = False) -> None:
        self.text, self.joined = text, joined

    def source(self) -> str:
        return self.text

    def render(self, look: Look) -> RenderableType | None:
        return Gutter(markdown(self.text)) if self.text.strip() else None


class _Thinking(_Prose):
    def render(self, look: Look) -> RenderableType | None:
        if not (text := self.text.strip()):
            return None
        gist = with_key(f"Thinking, {counted(len(text.split()), 'word')}", look.thinking_key)
        shown = text if look.thinking else gist
        return Gutter(plain(shown, "dim italic"), "∴", "dim")


class ReplyBlock(Block):
    """What the model wrote. While it streams, only its last paragraph is drawn again."""

    def __init__(self) -> None:
        self._parts: list[Block] = []
        self._open: dict[int, _Prose] = {}
        self._message: AssistantMessage | None = None

    def add(self, index: int, delta: str, *, thinking: bool) -> None:
        if index not in self._open:
            self._open[index] = _Thinking() if thinking else _Prose()
            self._parts.append(self._open[index])
        self._open[index].text += delta
        self._open[index].changed()
        self.changed()

    def finish(self, message: AssistantMessage) -> None:
        self._message, self._parts, self._open = message, [], {}
        self.changed()

    def source(self) -> str:
        parts = self._parts or (_parts_of(self._message) if self._message else [])
        return "\n".join(part.source() for part in parts)

    def _draw(self, look: Look) -> list[Strip]:
        for part in self._open.values():
            if isinstance(part, _Thinking):
                continue
            settled, part.text, in_code = split_settled(part.text)
            if settled:
                self._parts.insert(self._parts.index(part), _Prose(settled, joined=part.joined))
                part.joined = in_code
                part.changed()
        if self._message and not self._parts:
            self._parts = _parts_of(self._message)
        return [line for part in self._parts for line in part.lines(look)]


def _parts_of(message: AssistantMessage) -> list[Block]:
    parts: list[Block] = []
    for content in message["content"]:
        if content["type"] == "text":
            parts.append(_Prose(content["text"]))
        elif content["type"] == "thinking":
            parts.append(_Thinking(content["thinking"]))
    if message["stopReason"] == "error":
        parts.append(notice(message.get("errorMessage", "The request failed"), "error"))
    return parts


def notice(text: str, level: str = "info") -> Plain:
    mark, style = {"error": ("✗", "red"), "warning": ("!", "yellow")}.get(level, ("·", "dim"))
    return Plain(Gutter(plain(text, style), mark, style))


class ShellBlock(Block):
    """A command that the user ran."""

    def __init__(self, command: str) -> None:
        self.command = command
        self.output = ""
        self.ended: BashExecutionMessage | None = None

    @property
    def _printed(self) -> str:
        return self.ended.get("output", "") if self.ended else self.output

    def source(self) -> str:
        return f"{self.command}\n{last_state(self._printed)}"

    def render(self, look: Look) -> RenderableType:
        ended, output = self.ended, last_state(self._printed, colours=True)
        shown, hidden = folded(output, None if look.tools else 20, tail=True)
        parts = [plain(self.command, "bold")]
        if shown:
            parts.append(excerpt(coloured(shown), hidden, tail=True))
        if ended and ended.get("cancelled"):
            parts.append(Text("Cancelled", "yellow"))
        elif ended and (status := ended.get("exitCode")):
            parts.append(plain(f"Exit code {status}", "red"))
        if ended and (path := ended.get("fullOutputPath")) and path not in shown:
            parts.append(plain(f"The full output is in {path}", "dim"))
        if ended and ended.get("excludeFromContext"):
            parts.append(Text("Not sent to the model", "dim"))
        return Gutter(Group(*parts), "!", "bold magenta")


def words_in(value: object) -> str:
    """All the text in an entry, or in a call's arguments, without its images."""
    if isinstance(value, dict):
        shown = [part for key, part in value.items() if key not in _NEVER_SHOWN]
        return "" if value.get("type") == "image" else words_in(shown)
    return "\n".join(map(words_in, value)) if isinstance(value, list) else str(value)


def without_files(text: str) -> str:
    """A prompt as it was typed, without the files that were attached to it."""
    return _ATTACHED.sub(lambda file: "" if file[2] is None else file[0], text).strip()


def _changed_files(data: Json, look: Look) -> RenderableType:
    """The files that changed while a command ran."""
    text = f"Changed {listed(data['files'], 1000 if look.tools else 8)}"
    if data.get("overlapping"):
        text += " (another agent was at work too)"
    return Gutter(plain(text, "cyan"), "±", "cyan")


class EntryBlock(Block):
    """Any entry that is not a reply, a tool's result or a shell command."""

    def __init__(self, entry: Entry) -> None:
        self.entry = entry
        self.joined = entry.get("customType") == CHANGED

    def source(self) -> str:
        return words_in(self.entry)

    def render(self, look: Look) -> RenderableType | None:
        if own := look.from_extension(self.entry):
            return own
        if self.entry.get("customType") == CHANGED:
            return _changed_files(self.entry["data"], look)
        if (message := message_of(self.entry)) is None:
            return None
        if message["role"] == "user":
            text = text_of(message["content"])
            typed = text if look.tools else without_files(text)
            hidden = max(0, typed.count("\n") - 39) * (not look.tools)
            parts = [excerpt(plain(typed.rsplit("\n", hidden)[0], "bold"), hidden)]
            files = (file[1] for file in _ATTACHED.finditer(text) if file[2] is None)
            parts += [plain(f"Attached {name}", "dim") for name in files]
            return Gutter(Group(*filter(None, parts)), "▌", "blue", "▌")
        if message["role"] == "custom" and message["customType"] == RESTORED:
            return notice(text_of(message["content"]).partition("\n")[2]).body
        if message["role"] == "custom" and message.get("display"):
            gist = gist_of_notice(text_of(message["content"]))
            if gist and not look.tools:
                return notice(with_key(gist)).body
            shown, hidden = folded(text_of(message["content"]), None if look.tools else 5)
            return Gutter(excerpt(plain(shown, "dim"), hidden), "·", "dim")
        if summary := self.entry.get("summary"):
            tokens = self.entry.get("tokensBefore")
            title = f"Compacted from {format_tokens(tokens)} tokens" if tokens else "Branch summary"
            size = f", {counted(len(summary.splitlines()), 'line')}"
            size = size if look.tools else with_key(size)
            heading = Text.assemble((title, "magenta"), (size, "dim"))
            body = Group(heading, markdown(summary)) if look.tools else heading
            return Gutter(body, "≡", "magenta")
        return None
