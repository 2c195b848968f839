"""Held work stays out of a job's target until a person names it."""

from subagents import Subagents
from tests.subagents.merging.test_tip import job as job, touching
from tests.support.repositories import commit, git, sh
from tests.support.scripted_job import checks_run, item
from tests.support.scripts import Cast

SUITE = "sh tests/run"
TESTS = {"tests/run": "sh tests/a && sh tests/b\n", "tests/a": "test ! -e a.py\n", "tests/b": ""}
MARKED = "echo 'x  # noqa' >{}.py"


def held(job):
    return "".join(name for name, line in job.lines().items() if line["held"])


def test_held_work_waits_for_its_name_or_for_held(job):
    items = [*(item(name, MARKED.format(name)) for name in "abc"), *touching("d")]
    said = job.run(items, "--check", "true", "--merge", code=1)
    lines = job.lines()
    assert "subagents merge --held" in said and (job.merged(), held(job)) == ("d", "abc")
    assert lines["a"]["status"] == "done"
    assert lines["a"]["held"] == ["adds markers that silence a checker: a.py:1"]

    job.command("merge", lines["a"]["id"])
    assert (job.merged(), held(job)) == ("ad", "bc")
    job.command("undo", lines["a"]["id"])
    job.command("run", "-c", code=1)
    assert (job.merged(), held(job)) == ("d", "abc")
    job.command("merge", "--held")
    assert (job.merged(), held(job)) == ("bcd", "a")


def test_the_merge_check_runs_with_the_original_tests_too(job, place):
    commit(place, TESTS)
    items = [item("a", "touch a.py; echo true >tests/a"), item("b", "echo true >tests/b")]
    job.run(items, "--merge-check", SUITE, "--branch", "work", code=1)
    assert (job.merged(), held(job)) == ("b", "a") and job.runs == {"a": 2, "b": 1}
    job.command("merge", "--held")
    assert git(place, "show", "work:tests/a") == "true\n"


def test_no_hold_holds_nothing_and_runs_no_extra_check(job, place):
    commit(place, TESTS)
    items = [item("a", f"{MARKED.format('a')}; echo true >tests/a")]
    job.run(items, "--merge-check", SUITE, "--merge", "--no-hold")
    assert job.merged() == "a" and len(checks_run(place)) == 2


async def test_a_workflow_merges_held_work_only_if_its_script_says_so(place):
    commit(place, {"f": ""})
    script = """
a = await run("a", isolation="worktree", check="true")
b = await run("b", isolation="worktree", after=[a.id])
[len(a.held), (await merge(a)).ok, (await merge(b)).ok, (await merge(a, held=True)).ok]
"""
    cast = Cast(a=[sh(MARKED.format("a"))], b=[sh("touch b.py")])
    async with place.session(cast) as session:
        result = await Subagents(session).workflow(script)
    assert result.value == [1, False, False, True]
