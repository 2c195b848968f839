"""`/diff`: what this session's agents have changed in the user's files."""

from coordinator.errors import UsageError
from coordinator.modes.tui.context import AppContext
from coordinator.ui import Gutter, Plain, diff_text
from coordinator.undo.wording import listed

_MOST_LINES = 3000


async def show_diff(context: AppContext, typed: str) -> None:
    if typed not in ("", "last"):
        raise UsageError("/diff shows the whole session, and /diff last the last prompt's changes")
    session, notify = context.session, context.ui.notify
    with context.sender.job("/diff"):
        root, only_last = session.workspace.root, typed == "last"
        diff = await session.checkpoints.diff(root, session.transcript, only_last=only_last)
        if diff.text:
            lines = context.host.secrets.redact(diff.text).removesuffix("\n").split("\n")
            context.app.view.feed.add(Plain(Gutter(diff_text("\n".join(lines[:_MOST_LINES])))))
            if len(lines) > _MOST_LINES:
                notify(f"Only the first {_MOST_LINES:,} of {len(lines):,} lines are shown")
            notify(diff.summary)
        if diff.mixed:
            notify(f"These diffs include edits made between two prompts: {listed(diff.mixed)}")
        if diff.unsaved:
            notify(f"Changed, with no saved copy to compare: {listed(diff.unsaved)}")
        if not diff.text and not diff.unsaved:
            notify("Agents have changed none of your files. /subagents has any unmerged work")
