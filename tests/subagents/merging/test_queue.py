"""Only a tree that has passed is merged."""

import pytest
from mcp import Client

from coordinator import UsageError
from coordinator.vcs.store import Store
from subagents import Subagents
from subagents.mcp_server import build_server
from subagents.run import merge_checks
from tests.support.repositories import act, commit, contents, git, isolated, must, sh
from tests.support.scripts import Cast, calls, child, results, start

FILES = {"lib": "old\n", "use1": "old\n"}
AGREE = 'for f in use*; do cmp -s lib $f || { echo "$f is stale"; exit 1; }; done'
RENAME = "for f in lib use*; do echo new > $f; done"


@pytest.fixture
def runs(monkeypatch):
    """The commands that the queue has run. Each of `runs.during` is called during one."""

    class Runs(list):
        during = []  # noqa: RUF012

    seen, run_check = Runs(), merge_checks.run_check_for_findings

    async def watched(workspace, command, timeout):
        seen.append(command)
        if seen.during:
            seen.during.pop(0)()
        return await run_check(workspace, command, timeout)

    monkeypatch.setattr(merge_checks, "run_check_for_findings", watched)
    return seen


def sign(place):
    git(place, "config", "user.name", "Me")
    git(place, "config", "user.email", "me@localhost")


async def batch(session, items, **fields):
    await must(
        session, "start", task="{item}", name="x", items=items, isolation="worktree", **fields
    )
    return child(session, "x").members


@pytest.mark.parametrize("field", ["check", "merge_check"])
async def test_a_rename_and_a_new_caller_are_found_and_the_later_mends_it(place, field):
    commit(place, FILES)
    cast = Cast(a=[sh(RENAME)], b=[sh("cp lib use2"), "done", sh("cp lib use2")], c=[sh("touch c")])
    async with place.session(cast) as session:
        members = await batch(session, [*"abc"], **{field: AGREE})
        assert [member.merge for member in members] == ["unmerged"] * 3
        text = await must(session, "merge", id="x")
        assert [(m.merge, len(m.runs)) for m in members] == [("merged", n) for n in (1, 2, 1)]
    assert "Merged 2 of 3 items: x-1, x-3." in text and "use2 is stale" in cast.requests["b"][-1]
    assert {(place.cwd / name).read_text() for name in ("lib", "use1", "use2")} == {"new\n"}


async def test_a_child_must_keep_the_check_of_one_that_was_merged_meanwhile(place):
    commit(place, FILES)
    async with place.session(Cast(a=[sh("cp lib use2")], b=[sh(RENAME)])) as session:
        await isolated(session, "a", check="cmp lib use2")
        await isolated(session, "b", check="cmp lib use1")
        await must(session, "merge", id="a")
        text, failed = await act(session, "merge", id="b")
        assert failed and "`cmp lib use2` failed" in text and "differ" in text
        assert (child(session, "b").merge, len(child(session, "b").runs)) == ("refused", 3)
        assert (place.cwd / "lib").read_text() == "old\n"
        place.write("use2", "the user's\n")  # that check no longer holds without b either
        await must(session, "merge", id="b")


async def test_good_work_takes_one_run_also_from_a_red_start(place, runs):
    commit(place, FILES)
    cast = Cast(a=[sh("touch a")], b=[sh("touch b")])
    async with place.session(cast, subagents={"mergeCheck": "cat a b && touch litter"}) as session:
        await batch(session, [*"ab"], check="true")
        await must(session, "merge", id="x")
    assert len(runs) == 1 and sorted(contents(place.cwd)) == ["a", "b", "lib", "use1"]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"merge_check": AGREE}, "also with none"),
        ({"check": AGREE}, "also with none"),
        ({"merge_check": "pytezt -q"}, "pytezt is not on the PATH"),
    ],
)
async def test_a_failure_that_is_no_childs_merges_nothing_and_blames_nobody(place, fields, cause):
    commit(place, FILES)
    async with place.session(Cast(a=[sh("touch a")], b=[sh("touch b")])) as session:
        members = await batch(session, [*"ab"], **fields)
        place.write("use1", "broken\n")
        text, failed = await act(session, "merge", id="x")
        assert failed and cause in text and "x-1" not in text
        assert [(m.merge, len(m.runs)) for m in members] == [("unmerged", 1)] * 2
    assert sorted(contents(place.cwd)) == ["lib", "use1"]


async def test_a_culprit_is_found_by_halves_and_its_output_is_marked(place, runs):
    commit(place, FILES)
    cast = Cast(**{name: [sh(f"touch {name}")] for name in "abcdefgh"})
    check = "test ! -e f || { echo Merged all; false; }"
    async with place.session(cast, subagents={"checkRetries": 1}) as session:
        members = await batch(session, [*"abcdefgh"], merge_check=check)
        text, _ = await act(session, "merge", id="x")
        assert [member.item for member in members if member.merge != "merged"] == ["f"]
    # All twice, none, three halves and the rest. The culprit comes back unchanged, so no more.
    assert len(runs) == 7 and "\n  | Merged all\n" in text
    assert sorted(contents(place.cwd)) == [*"abcdegh", "lib", "use1"]


async def test_an_mcp_client_reviews_merges_and_undoes(place):
    commit(place, FILES)
    cast = Cast(a=[sh("echo a > f")], b=[sh("echo b > f")])
    async with place.session(cast) as session, Client(build_server(session)) as client:

        async def call(action, **fields):
            result = await client.call_tool("subagent", {"action": action, **fields})
            return result.content[0].text

        fields = (await client.list_tools()).tools[0].input_schema["properties"]
        assert {"merge_check", "branch"} <= fields.keys() and "undo" in fields["action"]["enum"]
        for name in "ab":
            await call("start", task=name, name=name, merge_check="! grep -s a f")
        assert "+a" in await call("diff", id="a")
        assert "fails with the rest" in await call("merge", id="a")
        assert "Discarded" in await call("discard", id="a")
        assert "use its own undo" in await call("merge", id="b")
        assert (place.cwd / "f").read_text() == "b\n"
        assert "Undid b" in await call("undo") and not (place.cwd / "f").exists()


async def test_a_branch_never_gets_a_file_that_git_would_have_encrypted(place):
    commit(place, {".gitattributes": "secret* filter=crypt\n", "secret-old": ""})
    sign(place)
    cast = Cast(a=[sh("echo plain > 'secret é'")], b=[sh("rm secret-old; touch b")])
    async with place.session(cast) as session:
        await batch(session, [*"ab"], branch="work")
        text, _ = await act(session, "merge", id="x")
    assert "git passes secret é through a filter" in text
    assert git(place, "ls-tree", "--name-only", "work") == ".gitattributes\nb\n"


async def test_a_conflict_with_a_culprit_is_none(place):
    commit(place, FILES)
    async with place.session(
        Cast(a=[sh("touch bad; echo a > f")], b=[sh("echo b > f")])
    ) as session:
        a, b = await batch(session, [*"ab"], merge_check="test ! -e bad")
        assert (await act(session, "merge", id="x"))[1]
        assert (a.unmerged, b.merge, len(b.runs)) == (True, "merged", 1)
    assert (place.cwd / "f").read_text() == "b\n" and not (place.cwd / "bad").exists()


async def test_an_edit_does_not_repeat_the_search_for_a_culprit(place, runs):
    commit(place, FILES)
    cast = Cast(a=[sh("touch a")], b=[sh("touch b"), "done", sh("mv b c")])
    async with place.session(cast) as session:
        await batch(session, [*"ab"], merge_check="test ! -e b")
        runs.during.append(lambda: place.write("lib", "edited\n"))
        await must(session, "merge", id="x")
    # All twice, none and a; then the mended b, on the edited files.
    assert len(runs) == 5 and sorted(contents(place.cwd)) == ["a", "c", "lib", "use1"]


async def test_a_log_that_never_rests_stops_only_the_work_that_writes_it(place, runs):
    commit(place, FILES)
    async with place.session(Cast(a=[sh("touch a")], b=[sh("sed -i 1s/^/b/ log")])) as session:
        place.write("log", "1\n2\n3\n")
        for name in "ab":
            await isolated(session, name, merge_check="true")
        runs.during += [lambda n=n: place.write("log", f"1\n2\n3\n{n}\n") for n in range(5)]
        await must(session, "merge", id="a")
        assert len(runs) == 1 and "log changed during" in (await act(session, "merge", id="b"))[0]
        await must(session, "undo", id="a")
    assert (place.cwd / "log").read_text() == "1\n2\n3\n3\n" and not (place.cwd / "a").exists()


async def test_items_in_files_of_their_own_need_no_three_way_merge_after_an_edit(
    place, monkeypatch
):
    commit(place, FILES | {"c": "1\n2\n3\n"})
    merges, merge = [], Store.merge
    monkeypatch.setattr(
        Store, "merge", lambda *given, **how: merges.append(given) or merge(*given, **how)
    )
    cast = Cast(a=[sh("rm use1")], b=[sh("echo b > lib")], c=[sh("sed -i s/1/one/ c")])
    async with place.session(cast) as session:
        await batch(session, [*"abc"])
        place.write("c", "1\n2\nmine\n")
        await must(session, "merge", id="x")
    files = {name: data for name, (data, _) in contents(place.cwd).items()}
    assert len(merges) == 1 and files == {"lib": b"b\n", "c": b"one\n2\nmine\n"}


async def test_each_that_goes_back_sees_the_branch_as_the_one_before_left_it(place):
    commit(place, FILES)
    sign(place)
    resolve = sh("sed -i '/^[<=>]/d' f")
    cast = Cast(**{name: [sh(f"echo {name} > f"), "done", resolve] for name in "abc"})
    async with place.session(cast, subagents={"checkRetries": 1}) as session:
        await batch(session, [*"abc"], branch="work", check="true")
        await must(session, "merge", id="x")
    assert sorted(git(place, "show", "work:f").split()) == [*"abc"]


@pytest.mark.parametrize("by", ["autocrlf", "attributes", None])
async def test_a_branch_gets_the_line_ends_that_git_add_gives(place, by):
    attributes = "* text=auto\n" * (by == "attributes") + "raw -text\n"
    commit(place, {"lf": "old\n", "dos": b"old\r\n"})
    commit(place, {".gitattributes": attributes})
    sign(place)
    if by == "autocrlf":
        place.write(place.root / "home/.gitconfig", "[core]\nautocrlf = true\n")
    write = r"printf 'a\r\n' | tee lf dos new raw; printf '\0\r\n' > binary"
    async with place.session(Cast(a=[sh(write)])) as session:
        await isolated(session, "a", branch="work")
        await must(session, "merge", id="a")
    kept = {
        n for n in ("lf", "dos", "new", "raw", "binary") if "\r" in git(place, "show", f"work:{n}")
    }
    assert kept == {"dos", "raw", "binary", *(() if by else ("lf", "new"))}


async def test_a_model_cannot_choose_the_merge_check_or_a_branch(place):
    commit(place, FILES)
    merge = ("subagent", {"action": "merge", "id": "a", "merge_check": "true"})
    steps = [calls(start("a", isolation="worktree")), calls(merge), calls(start("b", branch="b"))]
    async with place.session(Cast(steps, a=[sh("touch a")])) as session:
        await session.prompt("Go")
        assert ["Only the user" in text for text in results(session)] == [False, True, True]


async def test_python_compares_attempts_and_keeps_one(place):
    commit(place, FILES)
    async with place.session(Cast(a=[sh("echo a > f")], b=[sh("echo b > f")])) as session:
        agents = Subagents(session)
        a, b = [await agents.start(name, isolation="worktree") for name in "ab"]
        assert not (await a.result()).merged and not (await b.result()).merged
        assert "+a" in await a.diff() and "Discarded" in await a.discard() and not await a.diff()
        with pytest.raises(UsageError, match="fails with the rest"):
            await b.merge(merge_check="test ! -e f")
        await b.merge(merge_check="grep b f")
        assert (await b.result()).merged and "Undid" in await b.undo()
        assert not (await b.result()).merged and not (place.cwd / "f").exists()
