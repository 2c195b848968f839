"""What each action answers. A reply delivers its reports, so it is saved before the next await."""

from pathlib import Path

from coordinator import ToolResult, text_result
from coordinator.session.callers import Caller, ProgramCaller
from coordinator.text import counted
from subagents.merging.results import MergeResult
from subagents.reports.cards import card, status_card, status_cards
from subagents.reports.tags import Part, TaggedText
from subagents.reports.unmerged import unmerged_line
from subagents.run.team import Team
from subagents.state.children import Run, Subagent, is_isolated

_NOTHING = "Nothing to wait for: no unfinished subagent, no unread report."
_EXISTS = "This call was interrupted, but the subagent exists: do not start it again. Call wait."


class Replies:
    def __init__(self, team: Team, caller: Caller) -> None:
        self._roster = team.roster
        self._delivery = team.delivery
        self._secrets = team.host.secrets
        self._room = team.settings.max_report_characters
        self._to_program = isinstance(caller, ProgramCaller)

    def queued(self, subagent: Subagent) -> ToolResult:
        return self._about(subagent, TaggedText(self._without_report(subagent)))

    def recovered(self, run: Run) -> ToolResult:
        return self._about(run.subagent, TaggedText([card(run), _EXISTS]))

    def finished(self, subagent: Subagent) -> ToolResult:
        return self._about(subagent, self._reports_of(subagent, blocking=True))

    def stopped(self, subagent: Subagent) -> ToolResult:
        return self._reports_of(subagent).result(self._secrets)

    def waited_for(self, subagent: Subagent) -> ToolResult:
        self._repeat_questions()
        if self._to_program and subagent.run.delivered:
            # A program's reply can be lost on its way, so it may ask again.
            self._make_room()
            return self._about(subagent, TaggedText(self._delivery.pack([subagent.run]).parts))
        return self._about(subagent, self._reports_of(subagent))

    def waited_for_all(self) -> ToolResult:
        self._repeat_questions()
        self._make_room()
        text = self._delivery.pack_unread()
        if active := len(self._roster.active):
            text.parts.append(f"{counted(active, 'subagent')} still unfinished.")
        text.parts = text.parts or [_NOTHING]
        return text.result(self._secrets)

    def status(self, subagent: Subagent | None) -> ToolResult:
        if subagent:
            return TaggedText([status_card(subagent, full=True)]).result(self._secrets)
        roster = self._roster
        shown = [r.subagent for r in roster.active if not r.batch_run or r.status == "asking"]
        interrupted = sum(not each.run.batch_run for each in roster.interrupted)
        counts = f"{interrupted} interrupted, {counted(len(roster.unread), 'unread report')}."
        parts = status_cards(shown) or ["No unfinished subagents."]
        unmerged = filter(None, [unmerged_line(roster.unmerged)])
        return TaggedText([*parts, counts, *unmerged]).result(self._secrets)

    def diff(self, subagent: Subagent, diff: str, patch: Path | None) -> ToolResult:
        if not is_isolated(subagent):
            return text_result(
                f"{subagent.label} is not isolated, so any changes are in your files already. "
                "Its report names them; see `git diff`."
            )
        if not diff:
            return text_result(f"{subagent.label} has no unmerged changes.")
        shown = diff if len(diff) <= self._room else diff[: diff.rfind("\n", 0, self._room) + 1]
        notes = [f"{len(diff) - len(shown):,} more characters"] * (shown != diff)
        if not subagent.run.settled:
            notes.append("It is still at work")
        elif patch:
            notes.append(f"The patch is {patch}")
        elif notes:
            notes.append("Give an item's id to see its own")
        return text_result(f"{shown}[{'. '.join(notes)}]" if notes else shown)

    def merged(self, result: MergeResult) -> ToolResult:
        details = {
            "merged": [child.id for child in result.merged],
            "conflicts": {child.id: paths for child, paths in result.refused.items()},
            "undo": result.undo,
        }
        return text_result(result.text, details=details, is_error=bool(result.refused))

    def _about(self, subagent: Subagent, text: TaggedText) -> ToolResult:
        return text.result(self._secrets, subagentId=subagent.id)

    def _make_room(self) -> None:
        if self._to_program:
            self._delivery.begin_turn(for_program=True)

    def _repeat_questions(self) -> None:
        """Only once all were shown, or the first ones would keep the others out."""
        if all(run.question_shown for run in self._roster.asking):
            for run in self._roster.asking:
                self._roster.set_question_shown(run, False)

    def _reports_of(self, subagent: Subagent, *, blocking: bool = False) -> TaggedText:
        self._make_room()
        # A member's report is part of its batch's, but asking for it by ID gets it once.
        runs = [
            r for r in subagent.runs if r.unread or (r.batch_run and r.settled and not r.delivered)
        ]
        asks_now = subagent.status == "asking" and not subagent.run.question_shown
        text = self._delivery.pack(runs, blocking=blocking)
        if subagent.run not in text.delivers and not (asks_now and subagent.run.question_shown):
            text.parts += self._without_report(subagent)
        return text

    def _without_report(self, subagent: Subagent) -> list[Part]:
        run = subagent.run
        if self._to_program:
            return [card(run), "Call wait with its id for the report."]
        if run.delivered:
            return [card(run), "Its report is already delivered."]
        if run.on_branch and not run.batch_run:
            return [card(run), "Its report will arrive by itself, or call wait."]
        return [card(run)]
