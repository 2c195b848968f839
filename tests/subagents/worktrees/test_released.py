"""Unmerged work as release 0.1 left it: a finished child, one that stashed, and one cut off."""

import shutil

import pytest

from tests.support.place import RecordingUI
from tests.support.repositories import clones, contents, must, sh
from tests.support.saved import unpack
from tests.support.scripts import Cast


@pytest.fixture
def saved(place):
    return unpack(place, "0.1/worktrees")


def texts(place):
    return {name: text.decode() for name, (text, _) in contents(place.cwd).items()}


@pytest.mark.parametrize("clone", ["edited", "removed"])
async def test_it_still_merges(place, saved, clone):
    (files,) = [path for path in clones(place) if (path / "new").exists()]
    if clone == "edited":
        (files / "new").write_text("edited\n")
    else:
        shutil.rmtree(files)
    place.write("f", "2\n3\n4\n5\n")
    async with place.session(Cast(), saved) as session:
        await must(session, "merge", id="done")
    new = "edited\n" if clone == "edited" else "new\n"
    assert texts(place) == {
        "f": "2\n3\n4\n5\n6\n",
        "g": "old\n",
        "new": new,
        "draft": "the user's\n",
    }
    assert not files.exists()


async def test_an_interrupted_child_goes_on_from_its_files(place, saved):
    async with place.session(Cast(cut=[sh("echo whole >> g; git status")]), saved) as session:
        assert "commands_failed" not in await must(session, "wait", id="cut")
        await must(session, "merge", id="cut")
    assert texts(place)["g"] == "half\nwhole\n"


async def test_a_stash_is_never_removed(place, saved):
    assert "Kept 3 unmerged" in place.run("subagents", "prune").stdout
    ui = RecordingUI()
    async with place.session(Cast(), saved, ui=ui) as session:
        await must(session, "resume", id="stashed")
    assert "Subagent stashed stashed or committed work" in ui.notices[0]
    place.run("subagents", "prune")
    assert any((files / ".git/logs/refs/stash").exists() for files in clones(place))
