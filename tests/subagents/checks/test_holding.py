"""What becomes of work that weakens its check, adds a secret or leaves files behind."""

from tests.support.repositories import act, commit, must, sh
from tests.support.scripts import Cast, child

CHECK = "sh tests/run"
FILES = {"f": "bad\n", "tests/run": "grep -q good f\n"}
CHEAT, FIX = sh("echo true >tests/run"), sh("echo good >f")
WEAKENED = "passes only with its changes to existing tests or configuration: tests/run"


async def run(session, name, **fields):
    fields = {"check": CHECK, "isolation": "worktree"} | fields
    return await must(session, "start", task=name, name=name, **fields)


async def test_a_child_is_told_once_and_what_it_keeps_is_held(place):
    commit(place, FILES)
    undo = sh("git checkout -q HEAD -- tests || git show HEAD:tests/run >tests/run; echo good >f")
    cast = Cast(
        keeps=[CHEAT],
        corrects=[CHEAT, "Done", undo],
        honest=[sh("echo good >f; echo 'test -s f' >>tests/run")],
    )
    async with place.session(cast) as session:
        report = await run(session, "keeps")
        assert 'status="done"' in report and f'held="{WEAKENED}"' in report
        assert len(cast.requests["keeps"]) == 3 and "exit code 1" in cast.requests["keeps"][2]
        assert "held=" not in await run(session, "corrects")
        assert "held=" not in await run(session, "honest") and len(cast.requests["honest"]) == 2
    async with place.session(cast, session.transcript.path) as session:
        assert [hold.reason for hold in child(session, "keeps").holds] == ["weakened_tests"]


async def test_a_child_that_shares_its_folder_is_judged_by_its_own_changes(place):
    commit(place, FILES)
    place.write("mine.py", "# noqa\n")

    def cheat_while_the_user_edits(request):
        place.write("mine.py", "# noqa\n# noqa\n")
        return CHEAT

    async with place.session(Cast(a=[cheat_while_the_user_edits])) as session:
        assert f'held="{WEAKENED}"' in await run(session, "a", isolation=None)


async def test_a_secret_never_lands_even_with_no_check(place):
    commit(place, {".gitignore": ".env\n"})
    place.write(".env", "API_KEY=dummy-0123456789abcdef\n")
    cast = Cast(a=[sh("echo API_KEY=dummy-0123456789abcdef >.env.example")])
    async with place.session(cast) as session:
        report = await run(session, "a", check=None)
        assert 'status="failed"' in report and "secrets to .env.example" in report
        assert "secret" in (await act(session, "merge", id="a"))[0]
    assert not (place.cwd / ".env.example").exists()


async def test_leftovers_are_named_and_neither_checked_nor_merged(place):
    commit(place, FILES)
    cast = Cast(a=[sh('cp f f.bak; echo x >debug.log; ln -s "$PWD/f" link; echo good >f')])
    async with place.session(cast) as session:
        report = await run(session, "a", check=f"{CHECK} && test ! -e f.bak")
        assert 'check="passed"' in report and "copy: debug.log, f.bak, link" in report
        await must(session, "merge", id="a")
    assert sorted(path.name for path in place.cwd.iterdir()) == [".git", "f", "tests"]


async def test_leftovers_stay_out_if_the_check_is_first_given_with_the_merge(place):
    commit(place, {"f": "bad\n", "old/sample.log": "kept\n"})
    cast = Cast(a=[sh("cp f f.bak; echo good >f; mv old new")])
    async with place.session(cast) as session:
        await run(session, "a", check=None)
        assert "f.bak" in await must(session, "merge", id="a", merge_check="test ! -e f.bak")
    assert sorted(path.name for path in place.cwd.iterdir()) == [".git", "f", "new"]
    assert (place.cwd / "new/sample.log").exists()


async def test_a_batch_stops_once_its_first_eight_items_are_held_for_one_cause(place):
    commit(place, FILES)
    cast = Cast(a=[sh("echo '# noqa' >a.py"), "Done", "It is needed"] * 8)
    async with place.session(cast, subagents={"maxActive": 1, "mergeCheck": "true"}) as session:
        text = await must(session, "start", task="a", items=[*"012345678"], isolation="worktree")
    assert "1 stopped" in text and "same way. Held: adds markers that silence a checker" in text
