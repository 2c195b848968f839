"""Sessions that a release saved, with children's work in each state, and with checkpoints."""

import stat

import pytest

from coordinator import Options
from subagents import Subagents
from tests.support.repositories import git

NEW = ["old", "new"]


def test_each_state_is_shown_and_opening_changes_nothing(reopen):
    saved = reopen("0.2/session")
    files = {"b": ["user"], "c": NEW, "h": None}
    states = {
        "unmerged": "unmerged",
        "merged": "merged",
        "discarded": "discarded",
        "undone": "unmerged",
        "unchanged": "none",
        "refused": "refused",
    }
    assert saved.states() == states
    assert "echo new >> d.txt" in saved.subagents("show", "discarded")
    added = {name: saved.added(name) for name in ("undone", "refused", "merged", "discarded")}
    assert added == {"undone": ["new"], "refused": ["child"], "merged": ["new"], "discarded": []}
    saved.subagents("merge", "discarded")
    saved.subagents("prune")
    assert (saved.states(), saved.edited()) == (states, files)
    assert [path.read_text() for path in saved.place.home.rglob("build/report")] == ["kept\n"]
    assert not saved.server.requests


async def test_a_program_can_merge_undo_and_discard(reopen):
    saved = reopen("0.2/session")
    options = Options(cwd=saved.place.cwd, env=saved.place.env)
    async with Subagents.open(options, session=saved.session) as agents:
        assert (await agents.find("merged").result()).merged
        await agents.find("undone").merge()
        await agents.find("merged").undo()
        await agents.find("unmerged").discard()
        assert await agents.find("unmerged").diff() == ""
        assert "deleted file" in await agents.find("merged").diff()
    assert saved.edited() == {"b": ["user"], "e": NEW}
    assert stat.S_IMODE((saved.place.cwd / "c.txt").stat().st_mode) == 0o644


@pytest.mark.parametrize("case", ["0.1/clones", "0.2/session"])
def test_a_refused_child_is_given_its_conflict(reopen, case):
    saved = reopen(case)
    assert saved.states()["refused"] == "refused"
    saved.subagents("retry", "refused", "Run: grep -q '^<<<<<<<' b.txt && echo both > b.txt")
    assert saved.added("refused") == ["both"]
    saved.subagents("merge", "refused")
    assert saved.text("b.txt") == "both\n"


def test_a_clones_commits_are_kept_until_its_work_is_merged(reopen):
    saved = reopen("0.1/clones")
    assert saved.states()["committed"] == "unmerged"
    assert saved.states()["merged"] == "merged"
    saved.subagents("merge", "committed")
    assert saved.edited() == {"a": NEW, "b": ["user"], "c": NEW}
    saved.subagents("prune", "--older-than", 0)
    # `reverted` has no change to merge, but its clone has a commit that is nowhere else.
    (clone,) = (
        log.parents[2]
        for log in saved.place.home.rglob(".git/logs/HEAD")
        if "reset: moving to HEAD~" in log.read_text()
    )
    assert git(saved.place, "show", "HEAD@{1}:d.txt", cwd=clone) == "only here\n"


def test_work_that_builds_on_another_childs_brings_it_and_is_undone_first(reopen):
    saved = reopen("0.2/chains")
    assert saved.added("second") == ["first", "second"]
    saved.subagents("merge", "second")
    assert saved.edited()["a"] == ["old", "first", "second"]
    assert saved.states()["first"] == "merged"
    assert saved.attempt("undo", "lower").code != 0
    saved.subagents("undo", "upper")
    assert saved.edited()["b"] == ["old", "lower"]


def test_a_child_can_have_both_merged_and_unmerged_work(reopen):
    saved = reopen("0.2/chains")
    assert saved.states()["twice"] == "unmerged"
    assert saved.added("twice") == ["once", "twice"]
    saved.subagents("undo", "twice")
    assert "c" not in saved.edited()
    saved.subagents("merge", "twice")
    assert saved.edited()["c"] == ["old", "once", "twice"]


@pytest.mark.parametrize("release", ["0.1", "0.2"])
def test_what_a_prune_left_still_merges(reopen, release):
    saved = reopen(f"{release}/pruned")
    saved.subagents("merge", "unmerged")
    assert saved.edited() == {"a": NEW, "c": NEW}
    if release != "0.1":  # which noted a merge only in the record that the prune removed
        assert saved.states()["merged"] == "merged"
        saved.subagents("undo", "merged")
        assert (saved.edited(), saved.added("merged")) == ({"a": NEW}, ["new"])


AFTER_ONE_PROMPT = {"a": ["old", "early"]}, {"early": "merged", "late": "unmerged"}
AFTER_TWO_PROMPTS = (
    {"a": ["old", "early", "parent"], "b": ["old", "late"]},
    {"early": "merged", "late": "merged"},
)


def after(saved, command):
    assert saved.prompt(command).code == 0
    return saved.edited(), saved.states()


def test_each_undo_takes_back_only_the_merge_of_its_own_prompt(reopen):
    saved = reopen("0.2/checkpoints")
    assert after(saved, "/undo") == AFTER_ONE_PROMPT
    assert after(saved, "/undo") == ({}, {"early": "unmerged", "late": "unmerged"})
    assert after(saved, "/redo") == AFTER_ONE_PROMPT
    assert saved.added("late") == ["late"]


def test_an_undone_prompt_is_redone_with_its_merge(reopen):
    saved = reopen("0.2/checkpoints-undone")
    assert (saved.edited(), saved.states()) == AFTER_ONE_PROMPT
    assert after(saved, "/redo") == AFTER_TWO_PROMPTS
    saved.subagents("undo", "late")
    assert saved.edited() == {"a": ["old", "early", "parent"]}
