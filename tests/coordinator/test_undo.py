import os
import random
import stat
import time

import anyio
import pytest

from coordinator import SessionError, Tool
from coordinator.disk import remove
from coordinator.transcript.store import has_writer
from coordinator.undo import backups, scanner, storage, walker
from tests.support.place import RecordingUI
from tests.support.repositories import act, commit, contents, git, isolated, must, sh
from tests.support.scripts import Cast, Hold, calls, conversation_text, results, start
from tests.support.undoing import killed_during, state, user_of, write


async def test_reset_and_clean_are_undone_to_the_byte_and_git_is_not_written(place):
    rules = {".gitignore": ".env\nbuild/\n", ".gitattributes": "* text=auto filter=shout\n"}
    commit(place, rules | {"a.txt": "committed\n", "build/kept": "committed\n"})
    git(place, "add", "-f", "build/kept")
    git(place, "commit", "-qm", "Keep one")
    git(place, "config", "filter.shout.clean", "tr a-z A-Z")
    odd = ["-n", 'q"uo\nte', "é *", os.fsdecode(b"\xff"), "deep/er/file", "nested/f", "git~1"]
    for name in ["a.txt", "build/kept", "build/output", *odd]:
        place.write(name, b"mine\r\n\0" + os.fsencode(name))
    git(place, "init", "-q", cwd=place.cwd / "nested")
    place.write(".env", "KEY=1\n").chmod(0o600)
    place.write("run", "").chmod(0o750)
    (place.cwd / "link").symlink_to("nowhere")
    (place.cwd / "empty").mkdir(0o700)
    (place.cwd / "deep/er").chmod(0o710)
    before = state(place.cwd)
    del before["build/output"]
    async with user_of(place) as user:
        await user.ask("git reset -q --hard; git clean -qffdx; echo new > made")
        after, repository = state(place.cwd), contents(place.cwd / ".git")
        assert ".env" not in after and after["build/kept"] != before["build/kept"]
        said = await user.type("/undo")
        assert state(place.cwd) == before
        assert "Removed: made" in said and ".env, a.txt" in said
        assert "Removed: made" in conversation_text(user.session)
        await user.type("/redo")
        remove(place.cwd / "nested")  # its `.git` was repaired, and stays
        assert state(place.cwd) == after
    assert contents(place.cwd / ".git") == repository
    assert stat.S_IMODE((place.home / "checkpoints").stat().st_mode) == 0o700


@pytest.mark.parametrize("linked", [False, True])
async def test_it_says_that_a_commit_and_a_stash_stay(place, linked):
    commit(place, {"f": "old\n"}, "-b", "main")
    if linked:
        main = place.cwd.rename(place.root / "main")
        git(place, "worktree", "add", "-qf", place.cwd, "main", cwd=main)
    place.write("notes", "mine\n")
    old, run = git(place, "rev-parse", "HEAD")[:10], "git -c user.name=A -c user.email=a@localhost"
    async with user_of(place) as user:
        await user.ask(f"git add -A; {run} commit -qm All", f"echo > f; {run} stash; touch made")
        await user.ask("touch later; git gc -q")
        assert " git" not in await user.type("/undo")
    new = git(place, "rev-parse", "HEAD")[:10]
    async with user_of(place, user.session.transcript.path) as user:
        moved = f"HEAD moved from main at {old} to main at {new}; the stash changed"
        assert f"Removed: made\nNot undone in git: {moved}\n" in await user.type("/undo")


@pytest.mark.parametrize("seed", range(3))
async def test_any_commands_go_back_and_forth_prompt_by_prompt(place, seed):
    rng, names = random.Random(seed), ["a", "b", "a/a", "a/b", "b/a", "a/a/a"]
    forms = ["echo $RANDOM > {}", "mkdir -p {}", "rm -rf {}", "mv {} {}", "ln -sn {} {}"]
    forms += ["chmod 700 {}", "rm -rf {0}; mkdir {0}; echo > {0}/a", "rm -rf {0}; echo > {0}"]

    def command():
        return "; ".join(rng.choice(forms).format(*rng.sample(names, 2)) for _ in range(4))

    states = [state(place.cwd)]
    async with user_of(place) as user:
        for _ in range(6):
            await user.ask(command(), command())
            if (now := state(place.cwd)) != states[-1]:
                states.append(now)
        assert len(states) > 3
        for name, expected in (("/undo", states[-2::-1]), ("/redo", states[1:])):
            for files in expected:
                assert "Left alone" not in await user.type(name)
                assert state(place.cwd) == files
            with pytest.raises(SessionError, match="nothing to"):
                await user.type(name)


async def test_the_users_edits_stay_whenever_they_came(place):
    for name in ("later", "between", "other", "plain"):
        place.write(name, "first\n")

    def meanwhile(request):
        place.write("between", "the user's\n")
        place.write("other", "the user's\n")
        return sh("echo more >> between")

    async with user_of(place) as user:
        await user.ask("mkdir new; echo agent | tee later between plain new/a", meanwhile)
        place.write("later", "the user's\n")
        place.write("new/b", "the user's\n")
        said = await user.type("/undo")
    texts = {name: data.decode() for name, (data, _) in contents(place.cwd).items()}
    mine = dict.fromkeys(["later", "between", "other", "new/b"], "the user's\n")
    assert texts == mine | {"plain": "first\n"}
    assert "edited since: later" in said and "two tool calls: between" in said


async def test_nothing_is_restored_through_a_link(place):
    place.write("folder/a", "a")
    (outside := place.root / "outside").mkdir()
    async with user_of(place) as user:
        await user.ask("rm -r folder")
        (place.cwd / "folder").symlink_to(outside)
        assert "edited since: folder/a" in await user.type("/undo")
    assert not os.listdir(outside)


async def test_an_agents_gitignore_hides_nothing_also_after_a_restart(place):
    commit(place, {".gitignore": "build/\n"})
    place.write("build/output", "generated")
    place.write("notes/a", "mine")
    before = state(place.cwd)
    async with user_of(place) as user:
        await user.ask("rm .gitignore", write(".gitignore", "notes/\nhidden/\n"))
    async with user_of(place, user.session.transcript.path) as user:
        await user.ask("rm -r notes; mkdir hidden; touch hidden/x")
        await user.type("/undo")
        await user.type("/undo")
    assert state(place.cwd) == before


async def test_dependencies_and_caches_are_left_out_though_no_rule_ignores_them(place):
    marks = ["node_modules/a", "__pycache__/a", "v/pyvenv.cfg", "c/conda-meta", "t/CACHEDIR.TAG"]
    for mark in [*marks, "build/source"]:
        place.write(mark, "old")
    async with user_of(place) as user:
        await user.ask(f"echo new | tee build/source {' '.join(marks)}")
        await user.type("/undo")
    texts = {name: data for name, (data, _) in contents(place.cwd).items()}
    assert texts == dict.fromkeys(marks, b"new\n") | {"build/source": b"old"}


async def test_what_has_no_copy_is_named_and_never_removed(place, monkeypatch):
    monkeypatch.setattr(backups, "MOST_BACKED_UP", 1 << 20)
    commit(place, {".gitignore": "*.bin\nbuild/\n"})
    place.write("data.bin", b"x" * (2 << 20))
    place.write("build/output", "generated")
    async with user_of(place) as user:
        await user.ask("mv data.bin moved.bin; rm -r build")
        assert "too large): build/, data.bin, moved.bin" in await user.type("/undo")
    assert (place.cwd / "moved.bin").exists()


async def test_a_session_in_a_subfolder_covers_its_repository(place):
    commit(place, {"a": "committed", "sub/b": ""})
    edited, place.cwd = place.write("a", "mine"), place.cwd / "sub"
    async with user_of(place) as user:
        await user.ask("git reset --hard")
        await user.type("/undo")
    assert edited.read_text() == "mine"


async def test_a_session_that_is_saved_in_the_project_is_no_change(place):
    children = {"a": [sh("seq 99999; touch notes/made")]}
    async with user_of(place, place.cwd / "notes.jsonl", children) as user:
        await user.ask(calls(start("a")))
        assert 'files_changed="notes/made"' in results(user.session)[-1]
        assert '"go".\nRemoved: notes/made\nCopies' in await user.type("/undo")


@pytest.mark.parametrize("who", ["parent", "child"])
async def test_a_command_that_removes_its_own_session_can_be_undone(place, who):
    commit(place, {"f": "x"})
    mine, path = place.write("untracked", "mine"), place.cwd / "notes.jsonl"
    async with user_of(place, path, {"a": [sh("rm -r notes* untracked")]}) as user:
        await user.ask("git clean -fdx" if who == "parent" else calls(start("a")))
        assert has_writer(path)
        entries = user.session.transcript.entries
    async with user_of(place, path) as user:
        assert [e["id"] for e in user.session.transcript.entries] == [e["id"] for e in entries]
        await user.type("/undo")
    assert mine.read_text() == "mine"


async def test_a_child_cannot_read_the_store(place):
    place.write("a", "mine")
    looks = [
        sh(f"cat {place.home}/checkpoints/*/*.json"),
        calls(("ls", {"path": "../home/.coordinator/checkpoints"})),
    ]
    async with user_of(place, children={"a": looks}) as user:
        await user.ask(looks[0], calls(start("a")))
        assert '"files"' not in results(user.session)[0]
        seen = user.cast.requests["a"][-1]
        assert '"files"' not in seen and "hidden from you" in seen


async def test_children_merges_and_extensions_tools_are_covered(place):
    async def scribble(call):
        return str(place.write("by-tool", "x"))

    commit(place, {"f": "old\n"})
    before = state(place.cwd)
    tool = Tool("scribble", "Writes", {"type": "object"}, scribble)
    children = {"a": [sh("rm f; touch by-child")], "b": [sh("touch by-merge")]}
    async with user_of(place, children=children, setup=lambda api: api.add_tool(tool)) as user:
        await user.ask(calls(("scribble", {})), calls(start("a")))
        assert 'files_changed="by-child, f"' in results(user.session)[-1]
        for action in ("diff", "merge", "discard"):
            assert "in your files already" in (await act(user.session, action, id="a"))[0]
        assert 'files_changed="by-merge"' in await isolated(user.session, "b")
        await must(user.session, "merge", id="b")
        assert "Removed: by-child, by-merge, by-tool" in await user.type("/undo")
    assert state(place.cwd) == before


async def test_changes_during_overlapping_commands_are_marked(place):
    wait = "until [ -e {} ]; do sleep 0.01; done".format
    cast = Cast(
        a=[sh("touch alone"), lambda _: began.set() or sh(f"{wait('by-b')}; touch by-a")],
        b=[write("exact", "x"), sh(f"touch by-b; {wait('by-a')}")],
    )
    began = anyio.Event()
    async with place.session(cast) as session:
        await must(session, "start", task="a", name="a", wait=False)
        await began.wait()
        b = await must(session, "start", task="b", name="b")
        a = b + await must(session, "wait", id="a")
    unsure = "by-a (or by another agent), by-b (or by another agent)"
    assert f'files_changed="alone, {unsure}"' in a and f'files_changed="exact, {unsure}"' in b


@pytest.fixture
def walks(monkeypatch):
    counted, scan = [], scanner.Scanner.scan
    monkeypatch.setattr(scanner.Scanner, "scan", lambda *a, **k: counted.append(1) or scan(*a, **k))
    return counted


async def test_reading_costs_nothing_and_siblings_share_their_scans(place, walks):
    def script(request):
        task = str(request.messages[0]["content"])
        if request.messages[-1]["role"] == "toolResult":
            return "done"
        return calls(("ls", {})) if "look" in task else sh("mktemp -p .")

    async with place.session(script, subagents={"maxActive": 40}) as session:
        await must(session, "start", task="look")
        assert not (place.home / "checkpoints").exists()
        await must(session, "start", task="make {item}", items=list(map(str, range(40))))
        assert len(os.listdir(place.cwd)) == 40 > len(walks)
        await session.host.expand(session, "/undo")
    assert not os.listdir(place.cwd)


@pytest.mark.parametrize("cause", ["home folder", "over 5 files"])
async def test_a_folder_past_the_limits_gets_a_notice_first(place, monkeypatch, cause):
    class Watcher(RecordingUI):
        def notify(self, message, level="info"):
            super().notify(f"{message} {(place.cwd / 'made').exists()}")

    if cause == "home folder":
        place.cwd = place.home.parent
    monkeypatch.setattr(walker, "MOST_FILES", 5)
    for number in range(6):
        place.write(str(number), "")
    async with user_of(place, ui=Watcher()) as user:
        await user.ask("touch made", "true", write("written", "x"))
        (notice,) = user.session.host.ui.notices
        assert "No undo for commands" in notice and cause in notice and notice.endswith("False")
        assert "Removed: written" in await user.type("/undo")


async def test_the_command_that_passes_a_limit_can_still_be_undone(place, monkeypatch):
    monkeypatch.setattr(walker, "MOST_FILES", 5)
    mine = place.write("mine", "work")
    async with user_of(place) as user:
        await user.ask("rm mine; touch {1..9}")
        await user.type("/undo")
    assert mine.read_text() == "work"


async def test_it_waits_for_agents_at_work(place):
    async with user_of(place, children={"a": [sh("touch a"), hold := Hold()]}) as user:
        await must(user.session, "start", task="a", wait=False)
        await hold.reached.wait()
        with pytest.raises(SessionError, match="at work"):
            await user.type("/undo")


async def test_an_undo_that_was_cut_off_is_finished_by_the_next(place, monkeypatch):
    for name in "abc":
        place.write(name, name)
    before, replace = state(place.cwd), os.replace

    def full_disk(source, target, **options):
        if str(target).endswith("/b"):
            raise OSError(28, "No space left on device")
        replace(source, target, **options)

    async with user_of(place) as user:
        await user.ask("rm a b c")
        with monkeypatch.context() as patch, pytest.raises(SessionError, match="again"):
            patch.setattr(os, "replace", full_disk)
            await user.type("/undo")
        assert (await user.type("/undo")).endswith("Restored: b")
    assert state(place.cwd) == before


async def test_a_file_that_can_never_be_written_does_not_bar_earlier_prompts(place, monkeypatch):
    place.write("a", "a")
    place.write("b", "b")
    replace = os.replace

    def immutable(source, target, **options):
        if str(target).endswith("/b"):
            raise OSError(1, "Operation not permitted")
        replace(source, target, **options)

    async with user_of(place) as user:
        await user.ask("rm a")
        await user.ask("rm b")
        with monkeypatch.context() as patch:
            patch.setattr(os, "replace", immutable)
            with pytest.raises(SessionError, match="again"):
                await user.type("/undo")
            assert "Could not be changed: b (" in await user.type("/undo")
            assert (await user.type("/undo")).endswith("Restored: a")
        await user.type("/redo")
        await user.type("/redo")
        assert (await user.type("/undo")).endswith("Restored: b")


async def test_a_full_folder_hides_no_other_file_from_the_list(place):
    for name in ("src/core.py", *(f"docs/{n}.md" for n in range(40))):
        place.write(name, "x")
    async with user_of(place) as user:
        await user.ask("rm -r docs src/core.py")
        assert (await user.type("/undo")).endswith("Restored: docs/ (40 files), src/core.py")


def test_a_command_that_a_crash_cut_off_is_undone_after_a_restart(place):
    lost, edited = place.write("lost", "work"), place.write("edited", "first")
    killed_during(place, "rm lost")
    time.sleep(0.6)
    edited.write_text("the user's")
    done = place.run("coordinator", "-c", "-p", "/undo")
    assert done.returncode == 0 and "Restored: lost" in done.stderr
    assert (lost.read_text(), edited.read_text()) == ("work", "the user's")
    assert place.run("coordinator", "-c", "--mode", "json", "/redo").returncode == 0
    assert not lost.exists()


@pytest.mark.parametrize("later", [("subagents", "prune"), ("coordinator", "-p", "/mcp")])
def test_a_killed_run_without_a_session_is_cleared_away(place, temp, later):
    own = {place.write(temp / name / "a", "").parent for name in ("coordinator-x", "agent-x")}
    killed_during(place, "touch $TMPDIR/left; echo $TMPDIR > temp", "--no-session")
    assert len(os.listdir(temp)) >= 3 and list(place.home.glob("checkpoints/*/store"))
    assert place.run(*later).returncode == 0
    assert not os.path.exists((place.cwd / "temp").read_text().strip())
    assert set(temp.iterdir()) == own and not list(place.home.glob("checkpoints/*/store"))


@pytest.mark.parametrize("limit", ["age", "size"])
async def test_old_checkpoints_go_and_the_others_still_work(place, monkeypatch, limit):
    paths = []
    for name, size in (("old", 500_000), ("new", 10)):
        place.write(name, random.Random(0).randbytes(size))
        async with user_of(place) as user:
            await user.ask(f"rm {name}")
            paths.append(user.session.transcript.path)
            assert await user.session.checkpoints.prune(str(place.cwd), 0, dry_run=False) == 0
    if limit == "age":
        os.utime(min(place.home.glob("checkpoints/*/*.jsonl"), key=os.path.getmtime), (0, 0))
    else:
        monkeypatch.setattr(storage, "MOST_STORED", 400_000)
    os.utime(place.home / "checkpoints/pruned", (0, 0))
    async with user_of(place, paths[1]) as user:
        assert "Restored: new" in await user.type("/undo")
    assert sum(path.stat().st_size for path in place.home.glob("checkpoints/**/pack-*")) < 9999
    async with user_of(place, paths[0]) as user:
        with pytest.raises(SessionError, match="nothing to undo"):
            await user.type("/undo")


async def test_read_only_folders_come_back_and_go_away(place):
    place.write("locked/a", "mine").chmod(0o400)
    place.write("open/a", "mine")
    (place.cwd / "locked").chmod(0o500)
    before = state(place.cwd)
    async with user_of(place) as user:
        await user.ask("chmod u+w locked; rm -rf locked; mkdir new; tee open/a new/a; chmod 500 *")
        after = state(place.cwd)
        for command, expected in (("/undo", before), ("/redo", after)):
            await user.type(command)
            assert state(place.cwd) == expected
