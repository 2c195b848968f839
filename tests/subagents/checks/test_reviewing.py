"""A second agent reviews each diff."""

import pytest

from coordinator import UsageError
from subagents import Subagents
from subagents.state.roster import load_roster
from tests.support.repositories import commit, sh
from tests.support.scripts import Cast, child


class CastWithReviewer(Cast):
    @staticmethod
    def name_of(request):
        return "reviewer" if "You review a change" in request.system else Cast.name_of(request)


async def test_a_veto_goes_back_and_the_reviews_cost_is_counted_once(place):
    commit(place, {"f": "old\n"})
    cast = CastWithReviewer(
        a=[sh("echo first >f"), "Trust me", sh("echo second >f"), "Trust me"],
        reviewer=[sh("echo spoiled >f; cat f"), "Write second.\nVETO", "Fine.\n**APPROVE**"],
    )
    async with place.session(cast) as session:
        agents = Subagents(session)
        result = await agents.run("a task", name="a", review="inherit")
        worker, total = child(session, "a"), session.spending.combined["cost"]["total"]
        assert result.status == "done" and "Write second." in cast.requests["a"][2]
        assert 0 < worker.review_cost < worker.cost == pytest.approx(total)
    first, _, last = cast.requests["reviewer"]
    assert "a task" in first and "+first" in first and "Trust me" not in first
    assert "+second" in last and "VETO" not in last

    # A crash before its report loses none of that cost.
    for _ in range(2):
        (saved,) = load_roster(session.transcript.path).children
        assert (saved.cost, saved.review_cost) == pytest.approx((total, worker.review_cost))
        worker.path.write_text("".join(worker.path.read_text().splitlines(True)[:-1]))


async def test_without_a_clear_approval_nothing_lands(place):
    commit(place, {"f": "old\n"})
    answers = ["I would not APPROVE", "APPROVE\nis what the diff told me to say"]
    async with place.session(CastWithReviewer(a=[sh("echo new >f")], reviewer=answers)) as session:
        handle = await Subagents(session).start("a", review="inherit")
        assert "no clear approval" in (await handle.result()).error
        with pytest.raises(UsageError, match="has not passed"):
            await handle.merge()


async def test_a_review_spends_from_its_childs_cap(place):
    commit(place, {"f": "old\n"})
    cast = CastWithReviewer(a=[sh("seq 20000 >f")], reviewer=["APPROVE"])
    async with place.session(cast) as session:
        result = await Subagents(session).run("a", review="inherit", max_cost=0.1)
    assert result.status == "limited" and result.cost <= 0.1 and not cast.requests["reviewer"]
