"""Finding a repository's folders gives git's own answers."""

import os
import subprocess

import pytest
from hypothesis import given, strategies as st

from coordinator.vcs.repository import common_folder, find_top, git_folder


def git(folder, *arguments):
    command = ["git", "-c", "user.name=A", "-c", "user.email=a@example.com", *arguments]
    env = {"PATH": os.environ["PATH"], "HOME": str(folder)}
    return subprocess.check_output(command, cwd=folder, env=env, text=True).splitlines()


@pytest.mark.parametrize("name", ["plain", "linked", "separate"])
def test_the_folders_are_those_that_git_names(tmp_path, name):
    git(tmp_path, "init", "-q", "plain")
    git(tmp_path / "plain", "commit", "-q", "--allow-empty", "-m", "First")
    git(tmp_path / "plain", "worktree", "add", "-q", "../linked")
    git(tmp_path, "init", "-q", "--separate-git-dir", "the data", "separate")
    inner = tmp_path / name / "inner"
    (inner / ".git").mkdir(parents=True)  # an empty one is no repository
    top = find_top(inner)
    found = [str(path.resolve()) for path in (top, git_folder(top), common_folder(top))]
    asked = ["--path-format=absolute", "--show-toplevel", "--git-dir", "--git-common-dir"]
    assert found == git(inner, "rev-parse", *asked)


@given(st.binary() | st.just(b"x" * 9000))
def test_a_link_that_leads_nowhere_is_no_repository(tmp_path_factory, target):
    top = tmp_path_factory.getbasetemp() / "broken-link"
    top.mkdir(exist_ok=True)
    (top / ".git").write_bytes(b"gitdir: missing" + target)
    assert find_top(top) != top
    assert not os.path.exists(common_folder(top))


def test_a_named_pipe_is_not_opened(tmp_path):
    os.mkfifo(tmp_path / ".git")
    assert find_top(tmp_path) != tmp_path
