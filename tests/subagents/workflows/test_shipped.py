"""The workflows that come with the product, and the manual's."""

import json
from pathlib import Path

from coordinator import Reply, text_of
from subagents.run.team import team_of
from tests.support.repositories import commit, git
from tests.support.workflows import Echo, agents_of, writes


async def test_review_reports_only_what_a_second_child_confirms(place):
    def findings(request):
        if "new file.py" in text_of(request.messages[0]["content"]):
            return Reply(error="out of order")
        return json.dumps([{"line": 1, "problem": "true"}, {"line": 2, "problem": "false"}])

    def verdict(request):
        real = "a.py:1: true" in text_of(request.messages[0]["content"])
        return json.dumps({"real": real, "reason": "I ran it"})

    commit(place, {"a.py": "1", "same.py": "1"})
    place.write("a.py", "2"), place.write("new file.py", "3")
    async with agents_of(place, Echo(Review=findings, A=verdict)) as agents:
        assert (await agents.workflow("review")).value.splitlines() == [
            "Confirmed: a.py:1: true",
            "  I ran it",
            "Not reviewed: new file.py (out of order)",
            "Files: 2. Comments: 2. Dismissed: 1.",
        ]
        assert all(child.spec.readonly for child in team_of(agents.session).roster.children)
        assert "Cannot list the changes" in (await agents.workflow("review", "nowhere")).error


async def test_review_starts_at_the_merge_base_and_fails_if_it_reviewed_nothing(place):
    commit(place, {"mine.py": "1", "theirs.py": "1"}, "-b", "main")
    git(place, "branch", "feature")
    commit(place, {"theirs.py": "2"})
    git(place, "switch", "-q", "feature")
    async with agents_of(place, Echo(Review=lambda _: Reply(error="out of order"))) as agents:
        assert "no file is new or changed" in (await agents.workflow("review", "main")).error
        commit(place, {"mine.py": "2"})
        result = await agents.workflow("review", "main")
        assert result.status == "failed"
        assert "Nothing was reviewed: mine.py (out of order)" in result.error
        assert len(team_of(agents.session).roster.children) == 1


async def test_best_of_merges_the_judges_choice_among_those_that_pass(place):
    contents = iter(["wrong", "right but long", "right"])

    def attempt(request):
        first = len(request.messages) == 1
        return writes("answer", next(contents) + "\n")(request) if first else "done"

    def judge(request):
        shown = text_of(request.messages[0]["content"])
        assert "wrong" not in shown
        best = 1 if shown.index("+right\n") < shown.index("+right but") else 2
        return json.dumps({"attempt": best, "reason": "It is shorter."})

    commit(place, {"answer": "none\n"})
    model = Echo(Answer=attempt, Each=judge)
    async with agents_of(place, model, subagents={"checkRetries": 0}) as agents:
        result = await agents.workflow("best-of", "Answer it", "grep -q right answer")
        assert result.value.startswith("2 of 3 attempts passed. It is shorter.")
        team = team_of(agents.session)
        assert not any([await team.diff(child) for child in team.roster.children])
    assert (place.cwd / "answer").read_text() == "right\n"


async def test_the_manuals_example_fixes_what_it_finds(place):
    page = (Path(__file__).parents[3] / "docs/workflows.md").read_text()
    script = page.split("```python")[1].split("```")[0].replace("pytest -q", "grep -q new a.py")
    commit(place, {"a.py": "old"})
    model = Echo(List=lambda _: '["a.py"]', Make=writes("a.py", "new"))
    async with agents_of(place, model) as agents:
        assert (await agents.workflow(script, "src/")).evidence["changed"] == ["a.py"]
    assert (place.cwd / "a.py").read_text() == "new"
