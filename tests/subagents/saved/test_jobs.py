"""Jobs and workflows that a release saved. Each of the items a, b and c adds a line to its file."""

import pytest

from tests.support.repositories import git

NEW = ["old", "new"]
ALL_NEW = {"a": NEW, "b": NEW, "c": NEW}
ALL_MERGED = {"a": "merged", "b": "merged", "c": "merged"}
ALL_UNMERGED = {"a": "unmerged", "b": "unmerged", "c": "unmerged"}


def assert_all_merged(job):
    assert job.edited() == ALL_NEW
    assert job.states() == ALL_MERGED
    assert job.merged_items() == ["a", "b", "c"]
    assert git(job.place, "ls-files", "--others") == "draft\n"


@pytest.mark.parametrize("release", ["0.1", "0.2"])
def test_unmerged_work_outlives_a_prune_and_only_the_failed_item_runs_again(reopen, release):
    job = reopen(f"{release}/job-unmerged")
    before = job.results()
    assert job.statuses() == {"a": "done", "b": "done", "c": "failed"}
    assert job.states() == {"a": "unmerged", "b": "unmerged", "c": "none"}
    job.subagents("prune", "--older-than", 0)
    job.subagents("run", "-c", "--merge")
    assert_all_merged(job)
    assert all("c.txt" in request.prompts[0] for request in job.server.requests)
    for field in ("id", "report", "cost"):
        assert job.results()["a"][field] == before["a"][field]


def test_merged_items_can_be_undone_one_at_a_time(reopen):
    job = reopen("0.2/job-merged")
    assert job.states() == ALL_MERGED
    job.subagents("undo", job.ids["b"])
    assert job.edited() == {"a": NEW, "c": NEW}
    assert job.merged_items() == ["a", "c"]
    assert job.added("b") == ["new"]
    job.subagents("undo")
    assert job.edited() == {}
    assert job.states() == ALL_UNMERGED


def test_undo_in_the_session_takes_back_a_jobs_merge(reopen):
    job = reopen("0.2/job-merged")
    assert job.prompt("/undo").code == 0
    assert job.edited() == {}
    assert job.states() == ALL_UNMERGED
    job.subagents("run", "-c")
    assert_all_merged(job)


@pytest.mark.parametrize("case", ["0.1/job-merged", "0.2/job-pruned"])
def test_merged_work_with_no_history_stays_merged(reopen, case):
    job = reopen(case)
    assert job.states() == ALL_MERGED
    job.place.write("a.txt", "the user's\n")
    job.subagents("run", "-c")
    assert job.edited() == ALL_NEW | {"a": ["the", "user's"]}
    assert job.merged_items() == ["a", "b", "c"]
    assert not job.server.requests


def test_a_job_whose_merge_left_no_trace_is_not_run_again(reopen):
    job = reopen("0.1/job-pruned")
    job.subagents("run", "-c")
    assert [line["status"] for line in job.results().values()] == ["done"] * 3
    assert job.edited() == ALL_NEW
    assert not job.server.requests


def test_an_item_that_an_old_release_undid_returns_when_the_job_is_continued(reopen):
    job = reopen("0.2/job-undone")
    assert job.states() == ALL_MERGED | {"b": "unmerged"}
    job.subagents("undo", job.ids["a"])
    assert job.edited() == {"c": NEW}
    assert job.merged_items() == ["c"]
    job.subagents("run", "-c")
    assert job.merged_items() == ["b", "c"]
    job.subagents("merge", job.ids["a"])
    assert_all_merged(job)
    assert not job.server.requests


def commits_after(job, commit):
    git(job.place, "merge-base", "--is-ancestor", commit, "work")
    return int(git(job.place, "rev-list", "--count", f"{commit}..work"))


def test_an_item_on_a_branch_is_undone_by_a_further_commit(reopen):
    job = reopen("0.2/branch")
    tip = git(job.place, "rev-parse", "work").strip()
    assert job.states() == ALL_MERGED
    job.subagents("run", "-c")
    job.subagents("undo", job.ids["b"])
    assert job.edited("work") == {"a": NEW, "c": NEW}
    assert commits_after(job, tip) == 1
    assert job.merged_items() == ["a", "c"]
    assert job.edited() == {}


def test_an_item_that_was_undone_on_a_branch_lands_there_again(reopen):
    job = reopen("0.2/branch-undone")
    tip = git(job.place, "rev-parse", "work").strip()
    assert job.states() == ALL_MERGED | {"b": "unmerged"}
    job.subagents("prune")
    job.subagents("run", "-c")
    assert job.edited("work") == ALL_NEW
    assert commits_after(job, tip) == 1
    assert job.merged_items() == ["a", "b", "c"]
    assert job.edited() == {}


@pytest.mark.parametrize(
    "case", ["0.1/job-killed", "0.2/job-killed", "0.2/job-killed-in-real-copies"]
)
def test_killed_children_keep_the_edits_that_were_only_in_their_copies(reopen, case):
    job = reopen(case)
    assert job.statuses() == {"a": "done", "b": "interrupted", "c": "interrupted"}
    job.subagents("prune")
    job.subagents("run", "-c")
    assert_all_merged(job)
    assert len(job.server.requests) == 2  # the last reply of each, and no command again


@pytest.mark.parametrize("release", ["0.1", "0.2"])
def test_a_merge_that_was_killed_half_way_is_finished(reopen, release):
    job = reopen(f"{release}/merge-killed")
    assert job.edited() == {"a": NEW}
    job.subagents("run", "-c")
    assert_all_merged(job)
    assert not job.server.requests
    if release != "0.1":  # which kept no history of its merges
        job.subagents("undo", job.ids["a"])
        assert job.edited() == {"b": NEW, "c": NEW}


def test_finishing_a_killed_merge_leaves_a_file_that_was_edited_since(reopen):
    job = reopen("0.2/merge-killed")
    job.place.write("b.txt", "mine\nold\n")
    job.subagents("run", "-c")
    assert job.edited() == ALL_NEW | {"b": ["mine", "old", "new"]}
    assert job.merged_items() == ["a", "b", "c"]


def test_an_undo_that_was_killed_half_way_is_finished(reopen):
    job = reopen("0.2/undo-killed")
    assert job.edited() == {"b": NEW, "c": NEW}
    job.subagents("merge", job.ids["c"])
    assert job.edited() == {"c": NEW}
    assert job.states() == ALL_UNMERGED | {"c": "merged"}
    assert job.merged_items() == ["c"]


def test_a_stopped_workflow_repeats_no_call(reopen):
    workflow = reopen("0.2/workflow")
    assert workflow.statuses() == {"a": "done", "b": "done", "c": "interrupted"}
    assert workflow.subagents("workflow", "-c").count("done") == 3
    assert workflow.edited() == ALL_NEW
    assert workflow.states() == ALL_MERGED
    assert len(workflow.server.requests) == 1


def test_the_output_file_follows_an_undo_in_the_session(reopen):
    job = reopen("0.2/job-merged")
    job.prompt("/undo")
    assert job.merged_items() == []


def test_pruned_work_is_not_called_merged_once_it_is_undone(reopen):
    job = reopen("0.2/job-pruned")
    job.prompt("/undo")
    assert job.edited() == {}
    assert "merged" not in job.states().values()


def test_a_prune_keeps_the_work_of_an_undo_that_was_killed(reopen):
    job = reopen("0.2/undo-killed")
    job.subagents("prune")
    job.subagents("run", "-c")
    assert_all_merged(job)


def test_an_item_on_a_branch_is_unmerged_by_an_undo_after_a_prune(reopen):
    job = reopen("0.2/branch")
    job.subagents("prune")
    job.subagents("undo", job.ids["b"])
    assert job.edited("work") == {"a": NEW, "c": NEW}
    assert job.merged_items() == ["a", "c"]
