"""In a namespace a copy lies at the project's own path, and holds only its changes."""

import os
import random
import shlex
import subprocess
import sys

import anyio
import pytest

from coordinator.tools.processes.overlays import Overlay
from coordinator.vcs.changes import NOTHING, Change, Version
from subagents.copies import environment
from subagents.copies.overlay import lower, mounts
from subagents.isolation.projects import Projects
from subagents.settings import SubagentSettings
from tests.subagents.worktrees.test_merging import random_files
from tests.support.place import RecordingUI
from tests.support.repositories import commit, contents, git, isolated, must, sh
from tests.support.scripts import Cast, Hold, calls

pytestmark = pytest.mark.parametrize("way", ["namespace"], indirect=True)


@pytest.fixture(autouse=True)
def needs_overlays(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trial")
    mount = (
        "mkdir l u w; unshare -rm mount -t overlay x -o lowerdir=l,upperdir=u,workdir=w,userxattr l"
    )
    if subprocess.run(f"{mount} && rmdir w/work", shell=True, cwd=folder).returncode:
        pytest.skip("this system refuses overlays")


def python(code):
    return f"{os.path.realpath(sys.executable)} -c {shlex.quote(code)}"


async def test_the_projects_path_means_the_copy_for_commands_and_file_tools(place):
    commit(place, {"f": "old\n", "gone": ""})
    edit = {"path": "link/f", "edits": [{"oldText": "command", "newText": "edited"}]}
    steps = [
        sh(f"echo command > {place.cwd}/f; rm gone; mkdir made; ln -s {place.cwd} link; pwd"),
        calls(("read", {"path": "link/f"})),
        calls(("edit", edit)),
        calls(("write", {"path": f"{place.cwd}/made/new", "content": "edited too\n"})),
        calls(("ls", {"path": "link"})),
        calls(("grep", {"pattern": "edited", "path": "link/made"})),
        calls(("find", {"pattern": "*", "path": "made"})),
        calls(("read", {"path": "gone"})),
        calls(("read", {"path": "made/neww"})),
        sh("cat f made/new"),
    ]
    cast, before = Cast(a=steps), contents(place.cwd)
    async with place.session(cast) as session:
        await isolated(session, "a")
    said = cast.requests["a"]
    assert said[1].endswith(f"\n{place.cwd}\n") and said[2].endswith("\ncommand\n")
    assert said[5].endswith(".git/\nf\nlink/\nmade/") and said[6].endswith("made/new:1:edited too")
    assert said[7].endswith("\nmade/new") and "gone: No such file" in said[8]
    assert "The nearest is made/new" in said[9] and said[10].endswith("edited\nedited too\n")
    assert contents(place.cwd) == before


async def test_nothing_that_comes_later_shows_through(place):
    commit(place, {".gitignore": "*.log\ndata/\n", "f": "old\n", "data/old": "", "old.log": ""})
    hold, look = Hold(), sh("cat f; ls . data; git log --oneline; git status -s")
    cast = Cast(b=[sh("touch merged")])

    async def look_again(request):
        await hold(request)
        return look

    cast.steps["a"] = [look, look_again]
    async with place.session(cast) as session:
        await isolated(session, "a", wait=False)
        await hold.reached.wait()
        await isolated(session, "b")
        await must(session, "merge", id="b")
        commit(place, {"f": "new\n", "added": "", "new.log": "", "data/new": ""})
        hold.release()
        assert "diffstat" not in await must(session, "wait", id="a")
    seen = cast.requests["a"][1].rpartition("\nold\n.:")[2]
    assert "old.log" in seen and cast.requests["a"][2].endswith(f"\nold\n.:{seen}")


async def test_a_folder_can_be_renamed_by_any_program(place):
    commit(place, {".gitignore": "deps*\n", "a/in/f": "f\n", "b/g": "g\n", "deps/x/y": ""})
    rename = "import os; os.rename('b/', 'c/b'); os.rename('x', 'z', src_dir_fd=(d := os.open('deps', 0)), dst_dir_fd=d)"  # noqa: E501
    cast = Cast(a=[sh(f"git mv a c && {python(rename)} && ls -A . deps/z")])
    async with place.session(cast) as session:
        assert "commands_failed" not in await isolated(session, "a"), cast.requests["a"][-1]
        await must(session, "merge", id="a")
    assert ".renaming" not in cast.requests["a"][-1]
    assert sorted(contents(place.cwd)) == [".gitignore", "c/b/g", "c/in/f", "deps/x/y"]


async def test_siblings_do_not_take_each_others_files_for_their_own(place):
    commit(place, {"f": "old\n"})
    edit, hold = {"path": "f", "edits": [{"oldText": "old", "newText": "new"}]}, Hold()
    cast = Cast(a=[calls(("edit", edit)), hold], b=[calls(("edit", edit))])
    async with place.session(cast) as session:
        await isolated(session, "a", wait=False)
        await hold.reached.wait()
        assert "1 file changed" in await isolated(session, "b")
        assert not (await session.call_tool("edit", edit)).get("isError")


async def test_the_saved_tree_is_what_git_would_save_and_a_resume_shows_it(place):
    commit(place, {"keep/f": "f\n", "a.b": "", "a-b": ""})
    chance, cast = random.Random(5), Cast()
    tree = "GIT_INDEX_FILE=$TMPDIR/i; export GIT_INDEX_FILE; git init -q $TMPDIR/r; "
    tree += "git --git-dir=$TMPDIR/r/.git add -A; git --git-dir=$TMPDIR/r/.git write-tree"
    async with place.session(cast) as session:
        for name in ("c0", "c1", "c2", "c3", "c4"):
            await anyio.run_process(
                "; ".join(["rm -rf a b c", *random_files(chance, ".")]), cwd=place.cwd
            )
            mess = "; ".join([f"rm -rf {chance.choice('abc')}", *random_files(chance, ".")])
            mess = f"touch {name}; {mess.replace('ln -s', 'ln -sn')}"
            cast.steps[name] = [sh(mess), sh(tree), "done", sh(tree)]
            await isolated(session, name)
            await must(session, "resume", id=name)
            first, again = (cast.requests[name][n].split()[-1] for n in (2, -1))
            records = "".join(p.read_text() for p in place.home.glob("ledgers/*.jsonl"))
            assert first == again and f'"tree": "{first}"' in records


async def test_a_large_ignored_folder_can_be_written_and_stays_the_users(place, monkeypatch):
    monkeypatch.setattr(environment, "MOST_FILES", 2)
    commit(place, {".gitignore": "data/\n", **{f"data/{name}": "old\n" for name in "abc"}})
    cast, before = (
        Cast(a=[sh("echo new | tee data/a data/d && rm data/b && cat data/*")]),
        contents(place.cwd),
    )
    async with place.session(cast) as session:
        report = await isolated(session, "a")
    assert cast.requests["a"][-1].endswith("new\nold\nnew\n") and "data/d" in report
    assert contents(place.cwd) == before and "diffstat" not in report


async def test_a_batch_shares_one_checkout_and_one_setup(place):
    commit(place, {"same": "", ".gitignore": "made\n"})
    log = place.write(place.root / "shared/log", "")
    settings = {"setup": f"echo once | tee made >> {log}", "writable": [str(log.parent)]}
    cast = Cast(**{item: [sh(f"cp made {item}; echo broken > made")] for item in "abc"})
    async with place.session(cast, subagents=settings) as session:
        await must(session, "start", task="{item}", name="x", items=[*"abc"], isolation="worktree")
        assert len(list(place.home.glob("worktrees/**/same"))) == 1
        await must(session, "merge", id="x")
    assert {path.read_text() for path in (log, *(place.cwd / name for name in "abc"))} == {"once\n"}


async def test_a_project_folder_that_is_replaced_is_not_written(place):
    commit(place, {"f": ""})

    def replace_it(_):
        place.cwd.rename(place.root / "moved")
        place.cwd.mkdir()
        git(place, "init", "-q")
        return calls(("write", {"path": "x", "content": ""}), ("bash", {"command": "touch y"}))

    cast = Cast(a=[sh("echo kept > f"), replace_it])
    async with place.session(cast) as session:
        report = await isolated(session, "a")
    assert cast.requests["a"][-1].count("no longer mounted") == 2 and not contents(place.cwd)
    assert "1 file changed" in report


async def test_an_isolated_child_reads_a_file_of_items_from_its_copy(place):
    commit(place, {"items": "b\n"})
    start = calls(("subagent", {"action": "start", "task": "{item}", "items": "items"}))
    cast = Cast(a=[sh("echo c > items"), start], b=["b"], c=["c"])
    async with place.session(cast, subagents={"maxDepth": 2}) as session:
        await isolated(session, "a")
    assert cast.requests["c"] and not cast.requests["b"]


async def test_where_the_mount_is_refused_the_child_gets_a_real_copy(place, monkeypatch):
    def unusable(target, lower, upper, work):
        return Overlay(target, lower, upper, upper)

    monkeypatch.setattr(mounts, "Overlay", unusable)
    commit(place, {"f": ""})
    cast = Cast(a=[sh("touch g; pwd")])
    async with place.session(cast) as session:
        assert "1 file changed" in await isolated(session, "a")
    assert f"\n{place.home}/worktrees/" in cast.requests["a"][-1]


@pytest.mark.parametrize("file", ["compose.yaml", "docker-compose.dev.yml", "build.gradle.kts"])
async def test_a_project_that_a_server_builds_gets_a_real_copy(place, file):
    commit(place, {file: ""})
    cast = Cast(a=[sh("pwd")])
    async with place.session(cast) as session:
        await isolated(session, "a")
    assert f"\n{place.home}/worktrees/" in cast.requests["a"][-1]


async def test_docker_is_not_asked_to_mount_the_projects_path(place):
    commit(place, {"src/f": ""})
    place.write(place.root / "bin/docker", '#!/bin/sh\necho "ran $1"\n').chmod(0o755)
    place.env["PATH"] = f"{place.root}/bin:{place.env['PATH']}"
    refused = [
        "run -v $PWD:/app image",
        "run -itv ./src:/app:ro image",
        "run --volume=$PWD/..:/app image",
        "run --mount type=bind,source=$PWD/src,target=/app image",
        "create --mount=type=bind,src=.,dst=/app image",
        "compose -f ci/stack.yml run tests",
    ]
    allowed = [
        "build .",
        "run -v data:/data -v $TMPDIR:/out -w $PWD image pytest -v ./tests/a.py::test_b",
        "compose config",
    ]
    cast = Cast(a=[sh(f"docker {words}") for words in [*refused, *allowed]])
    ui = RecordingUI()
    async with place.session(cast, ui=ui) as session:
        await isolated(session, "a")
    ran = ["\nran " in said.rpartition("docker ")[2] for said in cast.requests["a"][1:]]
    assert ran == [False] * len(refused) + [True] * len(allowed)
    assert "the user's own files" in cast.requests["a"][1]
    advice = "\n".join(ui.notices)
    assert '"namespaces": false' in advice and "subagents.writable" not in advice


async def test_a_tip_that_moves_writes_few_files_again_and_shows_exactly_its_own(
    place, monkeypatch
):
    commit(place, {f"d{n % 3}/old{n}": "" for n in range(9)})
    monkeypatch.setattr(lower, "_SMALL_LAYER", 2)
    chance, written = random.Random(1), set()
    async with place.host() as host:
        copies = await Projects(host, SubagentSettings()).copies(str(place.cwd))
        store = copies.repository.storage.store
        async with copies.repository.locked():
            tree = await copies.repository.snapshot()
        file = Version("100644", await store.write(""))
        for step in range(12):
            async with copies.workspace_on(tree, place.root / "scratch") as workspace:
                _, listed, _ = await workspace.run(
                    [
                        "find",
                        "(",
                        "-name",
                        ".git",
                        "-prune",
                        ")",
                        "-o",
                        "!",
                        "-type",
                        "d",
                        "-printf",
                        "%P\\n",
                    ]
                )
            assert set(listed.decode().split()) == set((await store.tree(tree)).files())
            written |= set(place.home.glob("worktrees/**/files/many/*"))
            # A file takes the place of a folder, or a folder comes back, and something is deleted.
            paths = [f"many/{n}" for n in range(100)] if step == 0 else []
            paths.append(f"d{chance.randrange(3)}" + chance.choice(["", f"/new{step}"]))
            changes = [Change(path, NOTHING, file) for path in paths]
            changes.append(Change(chance.choice([f"d{step % 3}", f"many/x{step}"]), file, NOTHING))
            tree = await store.with_changes(tree, changes)
    assert len(written) == 100
