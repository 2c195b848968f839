"""One child's conversation, or a workflow's script and progress, live while it runs."""

from collections.abc import Callable
from functools import partial

from rich.text import Text
from textual.app import ComposeResult

from coordinator import AgentSession, Event, Host, SessionError, Transcript
from coordinator.text import one_line
from coordinator.transcript.store import holds_entries
from coordinator.ui import (
    ROOMY,
    Feed,
    Gutter,
    Lines,
    Plain,
    SearchScreen,
    TranscriptView,
    plain,
    renderers_of,
    spread,
)
from subagents.state.children import Child, Workflow
from subagents.state.entries import read_report
from subagents.ui import labels
from subagents.ui.actions import child_actions
from subagents.ui.backlog import missed_events
from subagents.ui.base import Action, ActionScreen
from subagents.ui.needs import live_session
from subagents.ui.rows import Row


def _progress_lines(workflow: Workflow, most: int) -> list[Text]:
    """Its last progress lines; once it has ended, the start of its report has the first claim."""
    ending = []
    if workflow.run.settled:
        report = read_report(workflow.run)
        text = "\n".join(filter(None, [report.get("error"), report["text"]]))
        ending = [Text(one_line(line, 500), "bold") for line in text.splitlines()[:most]]
    return [*(Text(line, "cyan") for line in workflow.progress), *ending][-most:]


class Viewer(ActionScreen):
    def __init__(self, host: Host, row: Row) -> None:
        super().__init__(host)
        self._team, self._child = row.team, row.child
        self._view = TranscriptView(fold_keys=("o", "t"))
        self._waiting = Lines()
        self._view.renderers = renderers_of(host)
        self._feed = Feed(reports=host.extensions.related_reports)
        self._transcript: Transcript | None = None
        self._session: AgentSession | None = None
        self._leave_session: Callable[[], None] = lambda: None

    def compose(self) -> ComposeResult:
        yield from (self.top, self._view, self._waiting, self.hints)

    def on_mount(self) -> None:
        if self._team and self._team.session.owner:
            self.listen_to(self._team.session)
        if isinstance(self._child, Workflow):
            self._view.show(self._feed)
            self._feed.add(Plain(Gutter(plain(self._child.script["text"].strip("\n")))))
            return
        if self.app.size.height < ROOMY:  # the heading has no line for them
            self._feed.add(Plain(Gutter(plain(labels.details(self._child), "dim"))))
        task = f"Not begun. Its task:\n{self._child.task}"
        self._view.show(Feed(Plain(Gutter(plain(task, "dim")))))
        self._follow()
        try:
            if self._transcript is None and holds_entries(self._child.path):
                self._take(Transcript.load(self._child.path))
        except SessionError as error:
            self._view.show(Feed(Plain(plain(str(error), "red"))))

    def on_unmount(self) -> None:
        self._leave_session()

    def changed(self, event: Event | None = None) -> None:
        if not isinstance(self._child, Workflow):
            self._follow()
        super().changed()

    def _follow(self) -> None:
        """Each run has a session of its own."""
        execution = self._team and self._team.scheduler.executions.get(self._child.run)
        if transcript := (execution and execution.transcript) or self._transcript:
            self._take(transcript)
        if (session := live_session(self._team, self._child)) is not self._session:
            self._leave_session()
            self._session = session
            if session:
                on_event = partial(self._feed.on_event, session.transcript)
                for event in missed_events(session):
                    on_event(event)
                self._leave_session = session.subscribe(on_event)

    def _take(self, transcript: Transcript) -> None:
        self._transcript = transcript
        self._feed.catch_up(transcript)
        if transcript.saved and self._view.feed is not self._feed:
            self._view.show(self._feed)

    def draw(self) -> None:
        child, width = self._child, self.app.size.width - 2
        name = Text.assemble(labels.mark(child.status), " ", (one_line(child.label), "bold"))
        state = Text.assemble(labels.status_word(child.status), "  ", labels.figures(child))
        if badges := labels.badges(self._team, child):
            name += Text("  ") + badges
        if child.run.unfinished:
            name += Text("  ") + labels.activity(child)
        details = Text(labels.details(child), "dim").wrap(self.app.console, width)
        most = 2 if self.app.size.height >= ROOMY else 0
        self.top.show([spread(name, state, width), *list(details)[:most]])
        if isinstance(child, Workflow):
            self._waiting.show(_progress_lines(child, self.app.size.height // 2))
        else:
            self._waiting.show(self._waiting_lines(max(1, most * 2), width))

    def _waiting_lines(self, most: int, width: int) -> list[Text]:
        """The messages that it has been sent, and will read at its next turn."""
        notes = self._child.inbox if isinstance(self._child, Child) else []
        lines = [
            Text.assemble(("Waiting to be read: ", "cyan"), one_line(note["text"]))
            for note in notes[-most:]
        ]
        if more := len(notes) - len(lines):
            lines[0] = spread(lines[0], Text(f"+{more} earlier", "cyan"), width)
        return lines

    def _search(self) -> None:
        self.app.push_screen(SearchScreen(self._view))

    def navigate(self, key: str) -> bool:
        if key == "slash":
            self._search()
        return self._view.navigate(key)

    def actions(self) -> dict[str, Action]:
        actions = child_actions(self.app, self._team, self._child)
        actions["t"] = Action("thinking", self._view.toggle_thinking)
        actions["o"] = Action("tools", self._view.toggle_tools)
        if self.app.size.height >= ROOMY or self.app.size.width >= 60:  # else it would cost a line
            actions["/"] = Action("search", self._search)
        return actions | {"b": Action("back", self.dismiss)}
