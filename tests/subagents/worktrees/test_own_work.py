"""A merge deletes or reverts the user's uncommitted work only if they agree."""

import pytest

from tests.subagents.worktrees.conftest import ONE_WAY, WAYS
from tests.support.place import RecordingUI
from tests.support.repositories import act, commit, contents, git, isolated, must, sh
from tests.support.scripts import Cast

LINES = "".join(f"line {number}\n" for number in range(20))


@pytest.fixture(autouse=True)
def _uncommitted(place):
    git(place, "init", "-q", "-b", "main")
    git(place, "config", "filter.big.clean", "echo pointer")
    files = {"edited": LINES, "deleted": "old\n", "clean": "old\n", "large": b"\0real"}
    commit(place, files | {".gitattributes": "large filter=big\n"})
    place.write("edited", LINES.replace("line 2\n", "mine\n") + "def added(x):\n")
    place.write("untracked", "a draft\nof mine\nin three lines\n")
    (place.cwd / "deleted").unlink()
    place.write("library/code", "code\n")
    git(place, "init", "-q", "library")


@pytest.mark.parametrize(
    ("way", "command", "path"),
    [
        ("pool", "git restore edited", "edited"),
        ("namespace", "git restore edited; echo 'something else' >> edited", "edited"),
        ("pool", "sed -i.x '$d' edited; rm edited.x", "edited"),
        ("namespace", "rm untracked; echo other > new", "untracked"),
        ("pool", ": > untracked", "untracked"),
        # In these, the kind of copy may decide what is saved as the child's work.
        *[(way, "git restore deleted", "deleted") for way in WAYS],
        *[(way, "rm -r library", "library/code") for way in WAYS],
        *[(way, "git cat-file blob HEAD:large > large", "large") for way in WAYS],
    ],
    indirect=["way"],
)
async def test_it_is_refused_with_nobody_to_ask(place, command, path):
    before = contents(place.cwd)
    async with place.session(Cast(a=[sh(command)])) as session:
        assert f"uncommitted work in {path}" in await isolated(session, "a")
        text, failed = await act(session, "merge", id="a")
    assert failed and f"uncommitted work in {path}," in text
    assert contents(place.cwd) == before


@pytest.mark.parametrize("command", ["git checkout -b fix main", "git reset --hard main"])
async def test_switching_or_resetting_harms_none_of_it(place, command):
    before = contents(place.cwd)
    async with place.session(Cast(a=[sh(command)])) as session:
        await isolated(session, "a")
        await act(session, "merge", id="a")
    assert contents(place.cwd) == before


@pytest.mark.parametrize("answer", [True, False])
@ONE_WAY
async def test_the_user_decides(place, answer):
    ui = RecordingUI(answer)
    async with place.session(Cast(a=[sh("rm untracked")]), ui=ui) as session:
        await isolated(session, "a")
        await act(session, "merge", id="a")
    assert ui.questions == ["Let a delete or revert your uncommitted work?"]
    assert (place.cwd / "untracked").exists() != answer


@ONE_WAY
async def test_building_on_it_needs_no_agreement(place):
    work = "sed 's/(x)/(x: int)/; s/mine/ours/' edited > x; mv x edited; rm clean; "
    work += "mv untracked moved; echo more >> moved"
    async with place.session(Cast(a=[sh(work)])) as session:
        assert "needs approval" not in await isolated(session, "a")
        await must(session, "merge", id="a")


@ONE_WAY
async def test_what_a_merge_wrote_is_not_the_users_own_but_what_lies_under_it_is(place):
    cast = Cast(
        a=[sh("echo by a | tee new >> edited")],
        b=[sh("rm new; sed -i.x '$d' edited; rm edited.x")],
        c=[sh("git restore edited")],
    )
    for name in "abc":
        async with place.session(cast) as session:
            await isolated(session, name)
            text, failed = await act(session, "merge", id=name)
        assert failed == (name == "c"), text
