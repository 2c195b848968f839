"""Looking at work, dropping it, and taking it back."""

import re
import stat

import pytest

from tests.support.place import RecordingUI
from tests.support.repositories import act, commit, contents, git, isolated, must, sh
from tests.support.scripts import Cast, calls, child, start

LINES = "".join(f"{number}\n" for number in range(20))


async def test_one_item_is_undone_and_what_it_shares_with_others_stays(place):
    commit(place, {"f": LINES})
    edits = {
        n: [sh(f"sed -i 's/^{k}$/{n}/' f; touch shared {n}")]
        for n, k in zip("abc", (1, 8, 15), strict=True)
    }
    async with place.session(Cast(**edits)) as session:
        await must(session, "start", task="{item}", name="x", items=[*"abc"], isolation="worktree")
        await must(session, "merge", id="x")
        place.write("f", (place.cwd / "f").read_text() + "user\n")
        merged = contents(place.cwd)
        assert "Undid x-2." in await must(session, "undo", id="x-2")
        assert [m.merge for m in child(session, "x").members] == ["merged", "unmerged", "merged"]
        assert sorted(contents(place.cwd)) == ["a", "c", "f", "shared"]
        assert "\n8\n" in (place.cwd / "f").read_text()
        assert "Nothing of x-2 is merged" in (await act(session, "undo", id="x-2"))[0]
        assert "Rejected earlier" in await must(session, "merge", id="x")
        assert "Merged x-2" in await must(session, "merge", id="x-2")
        assert contents(place.cwd) == merged
        assert "Undid x-2." in await must(session, "undo")
        assert "Undid x-1, x-3." in await must(session, "undo")
    assert list(contents(place.cwd)) == ["f"] and (place.cwd / "f").read_text() == LINES + "user\n"


@pytest.mark.parametrize("last", ["echo c >> f", "true"])
async def test_the_printed_undo_also_takes_back_the_work_that_came_along(place, last):
    commit(place, {"f": "0\n"})
    cast = Cast(a=[sh("echo a >> f")], b=[sh("echo b >> f")], c=[sh(last)])
    async with place.session(cast) as session:
        await isolated(session, "a")
        await isolated(session, "b", after=["a"])
        await isolated(session, "c", after=["b"])
        said = await must(session, "merge", id="c")
        assert (place.cwd / "f").read_text().startswith("0\na\nb\n")
        for id in re.findall(r"subagents undo (\w+)", said):
            await must(session, "undo", id=id)
    assert (place.cwd / "f").read_text() == "0\n"


async def test_private_and_filtered_files_come_back_as_they_were(place):
    names = ["gone", "dir/key", "edited", "tool", "a.up"]
    commit(place, dict.fromkeys(names, "one\r\ntwo\r\n") | {".gitattributes": "*.up filter=up\n"})
    git(place, "config", "filter.up.clean", "tr a-z A-Z")
    for name, mode in {"gone": 0o600, "dir/key": 0o400, "edited": 0o600, "tool": 0o744}.items():
        (place.cwd / name).chmod(mode)
    (place.cwd / "dir").chmod(0o700)
    before = contents(place.cwd)
    work = sh("rm -rf gone dir; echo x >> edited; echo x >> a.up; chmod -x tool")
    async with place.session(Cast(a=[work])) as session:
        await isolated(session, "a")
        await must(session, "merge", id="a")
        assert not (place.cwd / "dir").exists()
        await must(session, "undo", id="a")
    assert contents(place.cwd) == before
    assert stat.S_IMODE((place.cwd / "dir").stat().st_mode) == 0o700


async def test_an_undo_spans_runs_and_refuses_to_lose_an_edit(place):
    commit(place, {"f": "0\n"})
    async with place.session(
        Cast(a=[sh("echo 1 > f; touch one"), "ok", sh("echo 2 > f")])
    ) as session:
        await isolated(session, "a")
        await must(session, "merge", id="a")
        await must(session, "resume", id="a")
        await must(session, "merge", id="a")
        merged = contents(place.cwd)
        place.write("f", "user\n")
        text, failed = await act(session, "undo", id="a")
        assert failed and "changed since in f" in text and (place.cwd / "one").exists()
        place.write("f", "2\n")
        await must(session, "undo", id="a")
        assert git(place, "status", "--short") == ""
        await must(session, "merge", id="a")
    assert contents(place.cwd) == merged


async def test_the_undo_command_unmerges_and_redo_merges_again(place):
    commit(place, {"f": "0\n"})
    steps = []
    for name in "ab":
        merge = ("subagent", {"action": "merge", "id": name})
        steps += [calls(start(name, isolation="worktree")), calls(merge), "ok"]
    async with place.session(Cast(steps, a=[sh("echo a > f")], b=[sh("echo b > f")])) as session:
        await session.prompt("One")
        await session.prompt("Two")
        for command, states in [
            ("/undo", ["merged", "unmerged"]),
            ("/undo", ["unmerged", "unmerged"]),
            ("/redo", ["merged", "unmerged"]),
        ]:
            await session.host.expand(session, command)
            assert [child(session, name).merge for name in "ab"] == states
        assert "Merged b." in await must(session, "merge", id="b")
    assert (place.cwd / "f").read_text() == "b\n"


async def test_discarded_work_that_redo_brought_back_is_kept_by_an_undo(place):
    commit(place, {"f": "0\n"})
    merge = ("subagent", {"action": "merge", "id": "a"})
    steps = [calls(start("a", isolation="worktree")), calls(merge), "ok"]
    async with place.session(Cast(steps, a=[sh("echo a > f")])) as session:
        await session.prompt("One")
        await session.host.expand(session, "/undo")
        await must(session, "discard", id="a")
        await session.host.expand(session, "/redo")
        assert "unmerged again" in await must(session, "undo", id="a")
        assert child(session, "a").merge == "unmerged"
        assert "Merged a." in await must(session, "merge", id="a")
    assert (place.cwd / "f").read_text() == "a\n"


async def test_unmerged_work_is_named_until_it_is_discarded(place):
    commit(place, {"f": "0\n"})
    ui, cast = RecordingUI(), Cast(a=[sh("seq 9000 > f")])
    async with place.session(cast, ui=ui) as session:
        await isolated(session, "a")
        assert "Not merged: the work of a." in await must(session, "status")
        assert 'changes="unmerged"' in await must(session, "status", id="a")
        shown = await must(session, "diff", id="a")
        assert len(shown) < 13_000 and "more characters" in shown
        assert "+9000" in place.cwd.joinpath(shown.rpartition(" is ")[2][:-1]).read_text()
        assert "+9000" in place.run("subagents", "diff", "a").stdout
        path = session.transcript.path
    assert "Not merged: the work of a." in ui.notices[-1]
    assert "done (unmerged)" in place.run("subagents", "list").stdout
    ui.notices.clear()
    async with place.session(cast, path, ui=ui) as session:
        assert "Discarded" in await must(session, "discard", id="a")
        assert "Discarded earlier: a" in await must(session, "merge", id="a")
        await must(session, "resume", id="a")
    assert "were discarded" in cast.requests["a"][-1] and not ui.notices
    assert (place.cwd / "f").read_text() == "0\n"
