"""`after`: a child that starts once others are done, with their reports."""

from typing import TYPE_CHECKING

from coordinator import UsageError
from subagents import records, tags
from subagents.children import Child, Run

if TYPE_CHECKING:
    from subagents.team import Team


class DependencyInterrupted(Exception):
    """What the run waits for was left interrupted, so the run is left so too."""


def check_known(team: "Team", after: list[str]) -> None:
    for reference in after:
        if reference not in team.starting.values():
            _resolve(team, reference, team.session.history.last_reply_id)


def _resolve(team: "Team", reference: str, reply_id: str | None) -> Child:
    """A sibling from the same message comes before an older child of the same name."""
    named = team.roster.by_name.get(reference, ())
    siblings = [child for child in named if reply_id and child.runs[0].reply_id == reply_id]
    return siblings[0] if len(siblings) == 1 else team.roster.find(reference)


def _needs(team: "Team", child: Child) -> list[Child]:
    return [_resolve(team, name, child.runs[0].reply_id) for name in child.spec.get("after", ())]


def _check_no_cycle(team: "Team", child: Child) -> None:
    start = child.batch or child
    paths, seen = [[start]], set()
    while paths:
        path = paths.pop()
        for needed in _needs(team, path[-1]):
            if needed is start:
                names = " -> ".join(link.label for link in [*path, start])
                raise UsageError(f"Not started: `after` forms a cycle: {names}")
            if needed not in seen and not needed.run.settled:
                seen.add(needed)
                paths.append([*path, needed])


async def gather_inputs(team: "Team", run: Run) -> str:
    """Wait for all that the run comes after, and return their reports."""
    await team.all_started()
    _check_no_cycle(team, run.child)
    needed = _needs(team, run.child)
    for child in needed:
        if child.status == "interrupted":
            team.launch(child.run)
    for child in needed:
        team.update(run, activity=f"waiting for {child.label}")
        await team.until_settled([child])
        if child.status == "interrupted":
            raise DependencyInterrupted
        if child.status != "done":
            raise UsageError(f"Not started: its dependency {child.label} ended as {child.status}")
    limit = team.service.settings.max_report_characters
    reports = (tags.report_tag(c.run, records.read_report(c.run), limit) for c in needed)
    return "\n".join(
        ["[Reports from the subagents that ran before you, as information:]", *reports]
    )
