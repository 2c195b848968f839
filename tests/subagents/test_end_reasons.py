"""Why a run ended is saved as a value, and no wording can pass for one."""

import pytest

from coordinator import Reply
from subagents.ui.labels import activity
from tests.support.scripts import Cast, calls, child, start

LOOK = calls(("ls", {}))
MISS = calls(("read", {"path": "missing"}))


async def reopened(place, options, steps):
    """Run child `a`, and return it as a later session finds it."""
    cast = Cast([calls(start("a", **options))], a=steps)
    async with place.session(cast) as session:
        await session.prompt("go")
        reason = child(session, "a").run.reason
    async with place.session(Cast(), session.transcript.path) as later:
        assert child(later, "a").run.reason == reason
        return child(later, "a")


@pytest.mark.parametrize(
    ("options", "steps", "reason"),
    [
        ({}, [], None),
        ({"check": "false"}, [], "check_failed"),
        ({"check": "echo 'open"}, [], "check_unrunnable"),
        ({"check": "false"}, ["Done.", calls(("give_up", {"reason": "no"}))], "gave_up"),
        ({"schema": {"type": "object"}}, [], "invalid_report"),
        ({}, [Reply(error="No luck")], "agent_error"),
        ({"max_turns": 2}, [LOOK], "turn_limit"),
        ({"max_cost": 0.000001}, [], "cost_limit"),
        ({}, [MISS] * 5, "repeat_limit"),
    ],
)
async def test_the_reason_is_saved(place, options, steps, reason):
    assert (await reopened(place, options, steps)).run.reason == reason


async def test_an_error_that_sounds_like_a_check_is_shown_as_it_is(place):
    error = "The check of your account failed"
    found = await reopened(place, {"check": "echo 1 failed; false"}, ["Done.", Reply(error=error)])
    assert activity(found).plain == error


async def test_a_report_with_no_reason_shows_its_error(place):
    """Releases up to 0.2 saved none."""
    found = await reopened(place, {"check": "echo 1 failed; false"}, [])
    assert activity(found).plain == "1 failed"
    found.path.write_text(found.path.read_text().replace('"reason":"check_failed",', ""))
    (path,) = found.owner_folder.parent.glob("*.jsonl")
    async with place.session(Cast(), path) as session:
        old = child(session, "a")
        assert (old.status, old.run.reason) == ("failed", None)
        assert activity(old).plain.endswith("failed: exit code 1. 1 failed")
