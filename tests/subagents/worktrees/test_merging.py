import os
import random
import subprocess

import anyio
import pytest

from subagents.run.team import team_of
from tests.subagents.worktrees.conftest import ONE_WAY
from tests.support.place import RecordingUI
from tests.support.repositories import act, clones, commit, contents, git, isolated, must, sh
from tests.support.scripts import Cast, Hold, child, last_text

LINES = "".join(f"line {number}\n" for number in range(20))
EVERY_KIND = r"""
set -e
printf '\0\1\377' >> image.bin; printf '\0new' > new.bin
chmod +x tool.sh; chmod -x was.sh
rm gone.txt; rm -r olddir; mv moved.txt renamed.txt
printf 'one\r\nTWO\r\n' > dos.txt; printf 'a\r\nb\n' > mixed.txt
echo changed > private.txt; : > empty
rm turns; mkdir turns; echo inner > turns/inner
rm -r folder; echo flat > folder
ln -s dos.txt link; rm oldlink; echo real > oldlink
for name in 'a b' -rf 'é"q' '*' ':(top)x' 'back\slash' $'new\nline'; do echo odd > "./$name"; done
"""


def undo(place, text):
    command = text.partition("To undo it: ")[2].splitlines()[0]
    subprocess.run(command, shell=True, check=True, env=place.env, cwd=place.cwd)


@pytest.mark.parametrize("conversion", ["autocrlf", "attributes"])
async def test_every_kind_of_change_arrives_exactly_and_can_be_undone(place, conversion):
    names = ["tool.sh", "was.sh", "gone.txt", "olddir/deep/x", "private.txt", "turns", "folder/x"]
    files = {name: f"{name}\n" for name in names}
    if conversion == "attributes":
        files[".gitattributes"] = "dos.txt text eol=crlf\n"
    place.write("was.sh", "").chmod(0o755)
    place.write("private.txt", "").chmod(0o600)
    os.symlink("gone.txt", place.cwd / "oldlink")
    commit(place, files | {"image.bin": b"\0\1", "moved.txt": LINES, "dos.txt": "one\r\ntwo\r\n"})
    if conversion == "autocrlf":
        git(place, "config", "core.autocrlf", "input")
    before, theirs = contents(place.cwd), contents(place.cwd / ".git")
    expected = place.root / "expected"
    subprocess.run(["cp", "-a", place.cwd, expected], check=True)
    subprocess.run(["bash", "-c", EVERY_KIND], cwd=expected, check=True)

    async with place.session(Cast(a=[sh(EVERY_KIND)])) as session:
        assert "files changed" in await isolated(session, "a")
        assert contents(place.cwd) == before
        assert "rename to renamed.txt" in await team_of(session).diff(child(session, "a"))
        text = await must(session, "merge", id="a")
        assert "Already merged" in await must(session, "merge", id="a")

    assert contents(place.cwd) == contents(expected)
    assert not (place.cwd / "olddir").exists()
    assert contents(place.cwd / ".git") == theirs
    assert not clones(place)
    undo(place, text)
    assert contents(place.cwd) == before


def random_files(chance, folder):
    """Commands that fill a folder. With so few names, kinds of file often replace each other."""
    for path in (f"{folder}/{name}" for name in "abc"):
        kinds = ["none", "file", "program", "link", *["folder"] * 2 * (path.count("/") < 3)]
        match chance.choice(kinds):
            case "folder":
                yield f"mkdir {path}"
                yield from random_files(chance, path)
            case "link":
                yield f"ln -s {chance.choice(['a', 'b', '..', '../c'])} {path}"
            case "file" | "program" as kind:
                yield f"seq {chance.randrange(4)} > {path}"
                yield f"chmod {755 if kind == 'program' else 644} {path}"


async def test_any_files_can_become_any_others(place):
    git(place, "init", "-q")
    chance = random.Random(6)
    scripts = ["; ".join(["rm -rf a b c", *random_files(chance, ".")]) for _ in range(5)]
    expected = place.write(place.root / "expected/a", "").parent
    async with place.session(Cast(**{f"c{n}": [sh(s)] for n, s in enumerate(scripts)})) as session:
        for number, script in enumerate(scripts):
            subprocess.run(script, shell=True, cwd=expected, check=True)
            await isolated(session, f"c{number}")
            await must(session, "merge", id=f"c{number}")
            assert contents(place.cwd) == contents(expected), script


@ONE_WAY
async def test_it_merges_with_what_the_user_did_meanwhile(place):
    commit(place, {"f": LINES})
    async with place.session(Cast(a=[sh("sed -i.bak 's/line 1$/child/' f; rm f.bak")])) as session:
        await isolated(session, "a")
        git(place, "mv", "f", "g")
        place.write("g", LINES.replace("line 18", "user"))
        await must(session, "merge", id="a")
    merged = LINES.replace("line 18", "user").replace("line 1\n", "child\n")
    assert (place.cwd / "g").read_text() == merged
    assert not (place.cwd / "f").exists()


async def test_a_conflict_changes_nothing_and_the_resumed_child_resolves_it(place):
    commit(place, {"f": "old\n", ".gitignore": "cache\n"})
    seen = []

    def look(request):
        seen.append(last_text(request))
        return "looked"

    steps = [sh("echo child > f; echo new > g; touch cache"), "done", sh("cat f late; ls"), look]
    cast = Cast(a=[*steps, sh("echo both > f")])
    async with place.session(cast) as session:
        await isolated(session, "a")
        place.write("f", "user\n")
        place.write("late", "added later\n")
        before = contents(place.cwd)
        text, failed = await act(session, "merge", id="a")
        assert failed and "conflicts in f." in text
        path = session.transcript.path
    async with place.session(cast, path) as session:
        await must(session, "resume", id="a")
        assert "Resolve the conflicts in: f." in cast.requests["a"][-1]
        assert "The side marked `subagent` is yours" in cast.requests["a"][-1]
        assert "<<<<<<< subagent\nchild\n=======\nuser\n>>>>>>> parent\nadded later" in seen[0]
        assert "cache" in seen[0]
        text, failed = await act(session, "merge", id="a")
        assert failed and "markers remain in f" in text
        assert contents(place.cwd) == before
        await must(session, "resume", id="a")
        await must(session, "merge", id="a")
    assert [(place.cwd / name).read_text() for name in "fg"] == ["both\n", "new\n"]


@ONE_WAY
async def test_a_batch_says_what_merged_and_what_did_not(place):
    commit(place, {"shared": "old\n"})
    before = contents(place.cwd)
    cast = Cast(
        one=[sh("echo 1 > shared")],
        two=[sh("echo 2 > shared; touch two")],
        three=[sh("touch three")],
        broken=[sh("touch broken"), ""],
    )
    items = ["one", "two", "three", "idle", "broken"]
    async with place.session(cast) as session:
        await must(session, "start", task="{item}", name="b", items=items, isolation="worktree")
        shown = await team_of(session).diff(child(session, "b"))
        assert (
            "# b-1: one\n" in shown and "# b-5: broken (failed)\n" in shown and "b-4" not in shown
        )
        text, failed = await act(session, "merge", id="b")
    assert failed
    assert "Merged 2 of 5 items: b-1, b-3." in text
    assert "Nothing of b-2 (two) was merged: conflicts in shared" in text
    assert "No changes to merge: b-4" in text and "by its id): b-5" in text
    assert sorted(contents(place.cwd)) == ["shared", "three"]
    assert len(list(place.home.glob("worktrees/*/*/changes.patch"))) == 4
    undo(place, text)
    assert contents(place.cwd) == before


async def test_an_unfinished_child_is_refused_until_it_is_stopped(place):
    commit(place, {"f": "old\n"})
    hold = Hold()
    async with place.session(Cast(a=[sh("echo half > f"), hold])) as session:
        await isolated(session, "a", wait=False)
        await hold.reached.wait()
        assert "+half" in await team_of(session).diff(child(session, "a"))
        text, failed = await act(session, "merge", id="a")
        assert failed and "is running" in text
        path = session.transcript.path
    async with place.session(Cast(), path) as session:
        text, failed = await act(session, "merge", id="a")
        assert failed and "is interrupted" in text
        await must(session, "stop", id="a")
        await must(session, "merge", id="a")
    assert (place.cwd / "f").read_text() == "half\n"


@pytest.mark.parametrize("ignored", [True, False])
@ONE_WAY
async def test_it_never_writes_through_a_link(place, ignored):
    commit(place, {".gitignore": "out\n" if ignored else "other\n"})
    outside = place.root / "outside"
    outside.mkdir()
    async with place.session(Cast(a=[sh("rm .gitignore; mkdir out; touch out/x")])) as session:
        await isolated(session, "a")
        (place.cwd / "out").symlink_to(outside)
        text, failed = await act(session, "merge", id="a")
    assert failed and "out" in text
    assert not list(outside.iterdir()) and (place.cwd / ".gitignore").exists()


async def test_an_ignored_file_is_not_overwritten(place):
    commit(place, {".gitignore": ".env\n"})
    async with place.session(Cast(a=[sh("rm .gitignore; echo theirs >> .env")])) as session:
        await isolated(session, "a")
        place.write(".env", "mine\n")
        text, failed = await act(session, "merge", id="a")
    assert failed and "in the way of .env" in text
    assert (place.cwd / ".env").read_text() == "mine\n"


@pytest.mark.parametrize(
    ("path", "answer"),
    [(".claude/x", None), ("sub/.Coordinator/x", False), ("linked/x", None), (".husky/x", True)],
)
@ONE_WAY
async def test_configuration_is_merged_only_if_the_user_agrees(place, path, answer):
    (place.cwd / ".pi").symlink_to("linked")
    commit(place, {"linked/keep": ""})
    ui = RecordingUI(answer)
    cast = Cast(a=[sh(f"mkdir -p $(dirname {path}); touch {path} plain")])
    async with place.session(cast, ui=ui) as session:
        assert f"needs approval for {path}" in await isolated(session, "a")
        text, failed = await act(session, "merge", id="a")
    assert path in text and failed == (not answer)
    assert (place.cwd / path).exists() == (place.cwd / "plain").exists() == bool(answer)
    assert len(ui.questions) == (answer is not None)


@ONE_WAY
async def test_a_write_that_fails_takes_back_the_others(place, monkeypatch):
    commit(place, {"a": "old\n", "gone": "old\n", "z": "old\n"})
    before, real = contents(place.cwd), os.replace

    def replace(source, target, **folders):
        if str(target) == str(place.cwd / "z"):
            raise PermissionError(13, "Permission denied", target)
        real(source, target, **folders)

    async with place.session(Cast(a=[sh("echo new | tee a b z; rm gone")])) as session:
        await isolated(session, "a")
        with monkeypatch.context() as patch:
            patch.setattr(os, "replace", replace)
            text, failed = await act(session, "merge", id="a")
        assert failed and "Nothing was merged" in text
        assert contents(place.cwd) == before
        await must(session, "merge", id="a")
    assert sorted(contents(place.cwd)) == ["a", "b", "z"]


async def test_two_coordinators_merge_into_one_file_at_once(place):
    commit(place, {"f": LINES})

    async def work(number):
        command = f"sed 's/line {number}$/mine {number}/' f > g; mv g f"
        async with place.session(Cast(a=[sh(command)])) as session:
            await isolated(session, "a")
            await must(session, "merge", id="a")

    async with anyio.create_task_group() as tasks:
        for number in (2, 9, 16):
            tasks.start_soon(work, number)
    assert (place.cwd / "f").read_text().count("mine") == 3
