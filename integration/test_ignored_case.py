"""Renames that change only case, with the project and the home on a file system like a Mac's.

Run it with `scripts/test integration/test_ignored_case.py`. FUSE makes it too slow for the suite.
"""

import sys
import tempfile

import pytest

from integration.caseless import CannotMount, caseless_folder
from tests.subagents.merging.test_tip import job  # noqa: F401
from tests.support.place import Place, need_program
from tests.support.repositories import commit, git
from tests.support.scripted_job import item
from tests.support.undoing import state, user_of, write

FILES = {"Button.txt": "button\n", "Lib/Sub/a.txt": "a\n", ".gitignore": "__pycache__\n"}
RENAME = "git mv Button.txt button.txt && mv Lib x && mv x lib && mv lib/Sub x && mv x lib/sub"
OLD_NAMES = ["Button.txt", "Lib/Sub/a.txt"]
NEW_NAMES = ["button.txt", "lib/sub/a.txt"]


@pytest.fixture(scope="module")
def caseless(tmp_path_factory):
    folder = tmp_path_factory.mktemp("caseless")
    if sys.platform == "darwin":
        yield folder
        return
    try:
        with caseless_folder(folder, need_program("fusermount")) as mounted:
            yield mounted
    except CannotMount:
        pytest.skip("FUSE cannot be mounted here")


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def place(caseless):
    return Place(tempfile.mkdtemp(dir=caseless))


def names(place):
    return sorted(name for name in state(place.cwd) if name.endswith(".txt"))


async def test_undo_and_redo_bring_back_each_spelling(place):
    commit(place, FILES | {"caf\u00e9": "accent\n"})
    place.write("Lib/__pycache__/a.pyc", "keeps its folder from being removed")
    before = state(place.cwd)
    async with user_of(place) as user:
        await user.ask(f"{RENAME} && mv caf\u00e9 x && mv x cafe\u0301")
        after = state(place.cwd)
        assert names(place) == NEW_NAMES
        await user.type("/undo")
        assert state(place.cwd) == before
        await user.type("/redo")
        assert state(place.cwd) == after

        await user.ask(write("BUTTON.txt", "changed\n"), write("LIB/new.txt", "new\n"))
        assert state(place.cwd) != after
        await user.type("/undo")
        assert state(place.cwd) == after

        place.write("button.txt", "edited by the user\n")
        assert "Left alone, edited since: Button.txt, button.txt" in await user.type("/undo")
        assert (place.cwd / "button.txt").read_text() == "edited by the user\n"


def test_a_merge_and_its_undo_follow_the_spelling(job, place):  # noqa: F811
    commit(place, FILES)
    place.write("Lib/__pycache__/a.pyc", "keeps its folder from being removed")
    job.run([item("a", RENAME)], "--merge")
    assert names(place) == NEW_NAMES
    job.command("undo")
    assert names(place) == OLD_NAMES


def test_a_branch_gets_only_the_new_names(job, place):  # noqa: F811
    commit(place, FILES)
    place.write("Lib/data/.gitignore", "*")  # a copy gets this folder too, and so keeps `Lib`
    items = [item("a", RENAME), item("b", "echo b >> lib/sub/a.txt") | {"needs": ["a"]}]
    job.run(items, "--branch", "renamed", "--after", "needs")
    tree = git(place, "ls-tree", "-r", "--name-only", "renamed").split()
    assert [name for name in tree if name.endswith(".txt")] == NEW_NAMES
    assert git(place, "show", "renamed:lib/sub/a.txt") == "a\nb\n"
    (place.root / "out.jsonl").unlink()
    assert "is checked out" in job.run(items, "--onto", "Main", code=2)
    assert "The branch main exists" in job.run(items, "--branch", "Main", code=2)
