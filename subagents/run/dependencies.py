"""`after`: which children a run needs, and their reports as its input."""

from collections.abc import Iterable, Sequence
from itertools import accumulate
from pathlib import Path

from coordinator import AgentSession, Entry, UsageError, custom_data
from coordinator.aio import Notifier
from coordinator.files import write_private
from coordinator.text import counted
from coordinator.transcript.messages import ToolCall, is_fragment, tool_calls
from subagents.reports.cards import report_card
from subagents.reports.tags import TaggedText, room_for_cards, size_of, tag
from subagents.run.service import TOOL, Service
from subagents.state.children import Child, Subagent
from subagents.state.entries import ANCHOR
from subagents.state.roster import Roster

_HEADING = "[Reports from the subagents that ran before you, as information:]"
_SHORTEST = 300
_USUAL_WINDOW = 128_000


class Dependencies:
    """Resolves the names in `after` to children.

    A name may be that of a sibling which a later call in the same reply has not started yet.
    """

    def __init__(self, roster: Roster, open_calls: Iterable[ToolCall]) -> None:
        self._roster = roster
        self._expected = _names_in(open_calls)
        """The names in the last reply's starts that are not yet children, by call ID."""
        self._resolved = Notifier()

    def observe(self, entry: Entry) -> None:
        message = entry.get("message")
        if message and message["role"] == "assistant" and not is_fragment(message):
            self._expected = _names_in(tool_calls(message))
        elif message and message["role"] == "toolResult":
            self._expected.pop(message["toolCallId"], None)
        elif (anchor := custom_data(entry, ANCHOR)) and "call" in anchor:
            self._expected.pop(anchor["call"][1], None)
        if not self._expected:
            self._resolved.notify()

    def check_known(self, after: Iterable[str], reply_id: str | None) -> None:
        for reference in after:
            if reference not in self._expected.values():
                self._resolve(reference, reply_id)

    async def of(self, child: Child) -> list[Subagent]:
        """What it comes after, once each start in the last reply has made its child or failed."""
        await self._resolved.wait_for(lambda: not self._expected)
        self._check_no_cycle(child.batch or child)
        return self._needs(child)

    def _resolve(self, reference: str, reply_id: str | None) -> Subagent:
        """A sibling from the same message comes before an older child of the same name."""
        named = self._roster.by_name.get(reference, ())
        siblings = [each for each in named if reply_id and each.runs[0].reply_id == reply_id]
        return siblings[0] if len(siblings) == 1 else self._roster.find(reference)

    def _needs(self, subagent: Subagent) -> list[Subagent]:
        reply_id = subagent.runs[0].reply_id
        return [self._resolve(name, reply_id) for name in subagent.spec.after]

    def _check_no_cycle(self, start: Subagent) -> None:
        paths, seen = [[start]], set()
        while paths:
            path = paths.pop()
            for needed in self._needs(path[-1]):
                if needed is start:
                    names = " -> ".join(link.label for link in [*path, start])
                    raise UsageError(f"Not started: `after` forms a cycle: {names}")
                if needed not in seen and not needed.run.settled:
                    seen.add(needed)
                    paths.append([*path, needed])


def inputs_for(
    child: Child, needed: Sequence[Subagent], service: Service, owner: AgentSession
) -> TaggedText:
    window = _USUAL_WINDOW  # a runner does not tell its own
    if not child.spec.runner:
        window = service.host.models.get(*child.model.split("/", 1)).context_window
    room = room_for_cards(window - owner.context_tokens * child.spec.fork)
    rest = child.path.with_suffix(".report-inputs.md")
    return _fitted(needed, service.settings.max_report_characters, room, rest)


def _fitted(needed: Sequence[Subagent], limit: int, room: float, rest: Path) -> TaggedText:
    """Their reports in `room` bytes. Each is cut alike, and names the file that has all of it.
    Those for which even that leaves no room are written to `rest`."""
    cards = [report_card(each.run, limit) for each in needed]
    while (size := sum(map(size_of, cards))) > room and limit > _SHORTEST:
        limit = max(_SHORTEST, int(limit * min(0.8, room / size)))
        cards = [report_card(each.run, limit) for each in needed]
    fitting = sum(total <= room for total in accumulate(map(size_of, cards)))
    inputs = TaggedText([*cards[:fitting]], heading=_HEADING)
    if left := cards[fitting:]:
        write_private(rest, (f"{tag(card)}\n" for card in left))
        inputs.parts.append(f"{counted(len(left), 'more report')} did not fit; read {rest}")
    return inputs


def _names_in(calls: Iterable[ToolCall]) -> dict[str, str]:
    given = {call["id"]: call["arguments"] for call in calls if call["name"] == TOOL}
    return {
        call_id: " ".join(str(arguments["name"]).split())
        for call_id, arguments in given.items()
        if arguments.get("name") and arguments.get("action") == "start" and not arguments.get("id")
    }
