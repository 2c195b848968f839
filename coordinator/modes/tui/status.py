"""The lines around the editor: what is queued, what the session is doing, and what it has cost."""

import time
from pathlib import Path

from rich.text import Text
from textual.timer import Timer

from coordinator.modes.tui.branch import git_branch
from coordinator.modes.tui.facts import left_of_cap
from coordinator.session.agent import AgentSession
from coordinator.text import format_duration, one_line
from coordinator.transcript.messages import text_of
from coordinator.transcript.usage import format_cost, format_tokens
from coordinator.ui import ROOMY, Lines, next_frame, spread

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_SPIN_SECONDS = 0.2


class SessionLines(Lines):
    session: AgentSession | None = None

    def changed(self) -> None:
        next_frame(self, self._paint)

    def on_resize(self) -> None:
        self.changed()

    def _paint(self) -> None:
        self.show(self.draw(self.session) if self.session else [])

    def draw(self, session: AgentSession) -> list[Text]:
        raise NotImplementedError


class Queued(SessionLines):
    def draw(self, session: AgentSession) -> list[Text]:
        queues = {"Steering": session.queues.steering, "Follow-up": session.queues.follow_up}
        lines = [
            Text.assemble((f"{kind}: ", "cyan"), (one_line(text_of(message["content"])), "dim"))
            for kind, queue in queues.items()
            for message in queue
        ]
        most = 4 if self.app.size.height >= ROOMY else 1
        if len(lines) > most:
            more = Text(f"+{len(lines) - most} queued", "cyan")
            lines[most - 1 :] = [spread(lines[most - 1], more, self.columns)]
        return lines


class Status(SessionLines):
    """The rule above the editor. It ticks only while there is work, so idling costs nothing."""

    DEFAULT_CSS = "Status { padding: 0; }"
    doing = ""
    hint = ""
    _since = 0.0
    _ticker: Timer | None = None

    def set_doing(self, doing: str) -> None:
        if doing and self._ticker is None and self.is_running:
            self._since = time.monotonic()
            self._ticker = self.set_interval(_SPIN_SECONDS, self.changed)
        elif not doing and self._ticker:
            self._ticker.stop()
            self._ticker = None
        self.doing = doing
        self.changed()

    def set_hint(self, hint: str) -> None:
        self.hint = hint
        self.changed()

    def draw(self, session: AgentSession) -> list[Text]:
        width, line = self.columns, Text.assemble(("─", "bright_black"))
        if self.hint:
            line.append(f" {self.hint} ", "yellow")
        elif self.doing:
            seconds = time.monotonic() - self._since
            ending = f" {format_duration(seconds)} · Esc aborts "
            doing = Text(self.doing)
            doing.truncate(max(8, width - len(ending) - 5), overflow="ellipsis")
            spinner = _SPINNER[int(seconds / _SPIN_SECONDS) % len(_SPINNER)]
            line += Text.assemble((f" {spinner} ", "blue"), doing, (ending, "dim"))
        return [line.append("─" * (width - line.cell_len), "bright_black")]


class Footer(SessionLines):
    session_name: str | None = None
    _branch = ""

    def follow(self, session: AgentSession) -> None:
        """Call it again after a change of name, which takes a search to find."""
        self.session, self.session_name = session, session.transcript.name
        self.find_branch()

    def find_branch(self) -> None:
        self._branch = git_branch(self.session.workspace.root) if self.session else ""
        self.changed()

    def draw(self, session: AgentSession) -> list[Text]:
        width, model = self.columns, session.model
        facts = Text.assemble((f" · {session.thinking}", "dim"))
        if session.planning:
            facts.append(" · ", "dim").append("plan mode", "yellow")
        if model:
            share = session.context_tokens / model.context_window
            style = "red" if share > 0.9 else "yellow" if share > 0.7 else "dim"
            facts.append(" · ", "dim")
            facts.append(f"{share:.0%} of {_round(model.context_window)}", style)
        left = Text(one_line(model.ref)) if model else Text("no model: /login or /model", "yellow")
        left.truncate(max(8, width - facts.cell_len), overflow="ellipsis")
        left += facts
        low = session.budget.spent() > 0.8 * (session.budget.cap or 0)
        cap = Text.assemble((left_of_cap(session), "yellow" if low else "dim"))
        roomy = self.app.size.height >= ROOMY
        costs = _costs(session, width, Text() if roomy else cap)
        fits = left.cell_len + costs.cell_len + 2 <= width
        lines = [spread(left, costs, width)] if fits else [left, costs]
        if roomy:
            lines.append(spread(self._location(session, width - cap.cell_len - 2), cap, width))
        elif not fits and left.cell_len + len(self._branch) + 2 <= width:
            lines[0] = spread(left, Text.assemble((one_line(self._branch), "cyan")), width)
        return lines

    def _location(self, session: AgentSession, width: int) -> Text:
        """The folder loses its start first, since its end and the branch say more."""
        rest = Text()
        for part, style in ((self._branch, "cyan"), (self.session_name, "dim")):
            if part:
                rest.append(" · ", "dim").append(one_line(part), style)
        folder, room = one_line(_short_path(session.workspace.root)), max(8, width - rest.cell_len)
        return Text.assemble(
            (folder if len(folder) <= room else f"…{folder[1 - room :]}", "dim"), rest
        )


def _round(tokens: int) -> str:
    return format_tokens(tokens).replace(".0", "")


def _costs(session: AgentSession, width: int, cap: Text) -> Text:
    spending = session.spending
    own, children = format_cost(spending.own), format_cost(spending.children)
    combined = Text.assemble((format_cost(spending.combined), "bold"))
    if cap:
        combined.append(" · ", "dim").append(cap)
    parts = f"own {own} + children {children} = "
    if len(parts) + combined.cell_len > width:
        parts = f"{own} + {children} = "
    if len(parts) + combined.cell_len > width:
        parts = ""
    return Text.assemble((parts, "dim"), combined)


def _short_path(folder: str) -> str:
    path, home = Path(folder), Path.home()
    return str("~" / path.relative_to(home)) if path.is_relative_to(home) else folder
