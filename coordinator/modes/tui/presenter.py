"""Keeps the screen up to date with the current session."""

import time

from rich.text import Text
from textual.widget import Widget

from coordinator.errors import describe
from coordinator.host import Host
from coordinator.modes.spending import limit_spending
from coordinator.modes.switching import SessionSwitcher
from coordinator.modes.tui.app import CoordinatorApp
from coordinator.modes.tui.dialogs import AppUI
from coordinator.session.activity import activity_of
from coordinator.session.agent import AgentSession
from coordinator.session.events import AgentSettled, Event
from coordinator.text import counted, one_line
from coordinator.transcript.messages import text_of
from coordinator.ui import Feed, Gutter, Plain, next_frame, renderers_of
from coordinator.ui.blocks import notice, without_files

LONG_TURN_SECONDS = 10.0
_WELCOME = Text.assemble(
    ("coordinator", "bold blue"), ("\n/ commands · @ files · ! shell · /help keys", "dim")
)


class SessionPresenter(SessionSwitcher):
    def __init__(self, app: CoordinatorApp, host: Host, ui: AppUI) -> None:
        super().__init__(host)
        self._app, self._ui = app, ui
        self.typed: dict[str, str] = {}
        """What the user typed, by the text that was queued for it."""
        self._widgets: dict[AgentSession, list[Widget]] = {}
        self._doing = ""
        self._began = 0.0
        self._shown_error: str | None = None

    def on_leave(self) -> None:
        self.take_back_queue()

    def on_enter(self, *, first: bool) -> None:
        app, session = self._app, self.session
        limit_spending(self.host, session, ask=True)
        app.queued.session = app.status.session = session
        self.redraw()
        messages = (entry.get("message") for entry in session.transcript.branch[-2000:])
        prompts = (text_of(m["content"]) for m in messages if m and m["role"] == "user")
        app.editor.remember(map(without_files, prompts))
        self._mount_widgets(session)

    def on_close(self, session: AgentSession) -> None:
        self._app.extensions.remove_children(self._widgets.pop(session, []))

    def redraw(self) -> None:
        """Start again from the transcript, after a move to another branch or session."""
        app = self._app
        feed = Feed(Plain(Gutter(_WELCOME)), reports=self.host.extensions.related_reports)
        feed.catch_up(self.session.transcript)
        feed.blocks += self._ui.recent
        app.view.renderers = renderers_of(self.host)
        app.view.show(feed)
        app.view.navigate("end")
        app.footer.follow(self.session)
        app.queued.changed()
        self.show_activity()

    def refresh(self) -> None:
        """After a command, which may have changed anything without an event."""
        view = self._app.view
        if not view.feed.leads_to(self.session.transcript):
            self.redraw()
        view.renderers = renderers_of(self.host)
        self._app.footer.find_branch()

    def take_back_queue(self) -> None:
        if self.session.queues:
            steering, follow_up = self.session.queues.clear()
            self._app.editor.put_back(*(self.typed.get(t, t) for t in [*steering, *follow_up]))

    def show_activity(self) -> None:
        self._app.status.set_doing(self._doing or "".join(self.jobs.labels[-1:]))
        next_frame(self._app.footer, self._show_title)

    def _show_title(self) -> None:
        if self.current is None:
            return
        children = sum(each.unfinished_children for each in self.host.sessions)
        state = "Working" if self._app.status.doing else "Ready"
        if children:
            state = f"{counted(children, 'subagent')} at work"
        self._app.attention.show(state, self._app.footer.session_name or self.host.cwd.name)

    def _mount_widgets(self, session: AgentSession) -> None:
        if session not in self._widgets:
            widgets = self._widgets[session] = []
            for build in self.host.extensions.each(lambda api: api.add_widget):
                try:
                    widgets.append(build(session))
                    self._app.extensions.mount(widgets[-1])
                except Exception as error:
                    self.host.warn(f"An extension's widget failed: {describe(error)}")
        for widgets in self._widgets.values():
            for widget in widgets:
                widget.set_class(widgets is not self._widgets[session], "-earlier")

    def on_event(self, event: Event) -> None:
        app, session = self._app, self.session
        if not app.view.feed.leads_to(session.transcript):
            self.redraw()
        app.view.feed.on_event(session.transcript, event)
        doing = activity_of(event, session.history.conversation.open_calls) or self._doing
        if event["type"] == "message_update":
            stream = event["assistantMessageEvent"]
            if stream["type"] == "text_start":
                doing = "writing"
            elif stream["type"] == "toolcall_start":
                doing = one_line(f"preparing {stream.get('toolName', 'a call')}")
        else:
            app.footer.changed()
            next_frame(app.footer, self._show_title)
        if event["type"] == "agent_start":
            self._began, self._shown_error = time.monotonic(), None
        elif event["type"] == "message_end" and event["message"]["role"] == "assistant":
            self._shown_error = event["message"].get("errorMessage")
        elif event["type"] == "tool_execution_end":
            app.footer.find_branch()
        elif event["type"] == "queue_update":
            app.queued.changed()
        elif event["type"] == "session_info_changed":
            app.footer.follow(session)
        elif event["type"] == "compaction_end" and event["reason"] == "manual":
            doing = ""
        elif event["type"] == "agent_settled":
            doing = ""
            self._on_settled(event)
        if doing != self._doing:
            self._doing = doing
            self.show_activity()

    def _on_settled(self, event: AgentSettled) -> None:
        if self._app.leaving:
            return
        error, feed = event.get("errorMessage"), self._app.view.feed
        if event["status"] == "limited":
            self._ui.notify(f"Stopped: {error}", "warning")
        elif event["aborted"]:
            feed.add(notice("Aborted"))
        elif error and error != self._shown_error:
            self._ui.notify(error, "error")
        self.take_back_queue()
        self.typed.clear()
        # While children work in the background, it is their end that the user waits for.
        over = error or not self.session.unfinished_children
        if over and not event["aborted"] and time.monotonic() - self._began >= LONG_TURN_SECONDS:
            self._ui.alert(f"Stopped: {error}" if error else "The answer is ready")
