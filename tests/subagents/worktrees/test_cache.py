"""A later run reuses an earlier run's copies, and still shows exactly the user's files."""

import json
import os
import random
import shutil
import time
from pathlib import Path

import anyio
import pytest

from subagents.copies import environment, ignored
from tests.subagents.worktrees.test_merging import random_files
from tests.subagents.worktrees.test_reuse import LIST
from tests.support.place import RecordingUI
from tests.support.repositories import cached_copies, clones, commit, isolated, sh
from tests.support.scripts import Cast

ONLY_THE_POOL = pytest.mark.parametrize("way", ["pool"], indirect=True)


async def one_run(place, *commands, **options):
    """What the first of a child's commands prints, in a host of its own."""
    cast = Cast(a=[sh(command) for command in commands])
    async with place.session(cast, **options) as session:
        await isolated(session, "a")
    return cast.requests["a"][1].rpartition(f"{commands[0]}")[2].partition("\n")[2].lstrip("\n")


async def users_listing(place):
    return (await anyio.run_process(LIST, cwd=place.cwd, env=place.env)).stdout.decode()


def project(place):
    commit(place, {".gitignore": "node_modules\nb\n", "f": "f\n", "lib/g.py": "g\n"})
    place.write("node_modules/p/index.js", "one\n")


def files_in_cache(place, name):
    return [path for folder in cached_copies(place) for path in folder.rglob(name)]


async def test_dependencies_are_copied_once_and_that_is_said(place, monkeypatch):
    monkeypatch.setattr(ignored, "MANY_FILES", 3)
    project(place)
    look = "stat -c '%i %z' node_modules/p/index.js; cat f"
    first, second = RecordingUI(), RecordingUI()
    before = await one_run(place, look, ui=first)
    place.write("b", "another ignored file\n")
    place.write("f", "edited\n")
    assert await one_run(place, look, ui=second) == before.replace("f\n", "edited\n")
    assert "Copying 3 ignored files for private copies, mostly from node_modules." in str(
        first.notices
    )
    assert "Copying" not in str(second.notices)


async def test_whatever_happens_in_and_between_runs_a_child_sees_the_users_files(place):
    project(place)
    chance = random.Random(5)
    for number in range(5):
        edits = ["rm -rf a b c", *random_files(chance, "."), f"echo {number} > node_modules/p/x"]
        await anyio.run_process("; ".join(edits), cwd=place.cwd)
        mess = "; ".join(["rm -rf a lib node_modules/p/index.js", *random_files(chance, ".")])
        seen = await one_run(place, LIST, mess.replace("ln -s", "ln -sn"))
        assert seen == await users_listing(place)
        assert len(cached_copies(place)) == 1


DAMAGE = {
    "dependencies removed": ("node_modules", shutil.rmtree),
    "a dependency edited": ("index.js", lambda path: path.write_text("two\n")),
    "source edited": ("g.py", lambda path: path.write_text("h\n")),
    "source emptied by a power cut": ("g.py", lambda path: os.truncate(path, 0)),
    "all files removed": ("files", shutil.rmtree),
    "the state cut short": ("state", lambda path: os.truncate(path, 9)),
    "a byte of the state changed": (
        "state",
        lambda path: path.write_bytes(path.read_bytes().replace(b"tree", b"trek")),
    ),
}


@pytest.mark.parametrize("damage", DAMAGE)
async def test_a_cache_that_something_else_has_changed_is_put_right(place, damage):
    project(place)
    await one_run(place, "true")
    name, change = DAMAGE[damage]
    assert files_in_cache(place, name)
    for path in files_in_cache(place, name):
        change(path)
    assert await one_run(place, LIST) == await users_listing(place)


async def test_a_cache_that_has_outlived_the_store_is_made_again(place):
    project(place)
    await one_run(place, "true")
    shutil.rmtree(next(place.home.glob("worktrees/*/store")))
    place.write("f", "edited\n")
    assert await one_run(place, "cat f") == "edited\n"


async def test_a_copy_in_use_is_out_of_the_cache_so_that_a_crash_cannot_leave_it_there(place):
    project(place)
    await one_run(place, "true")
    cast = Cast(a=[lambda _: sh(f"echo {len(cached_copies(place))} cached")])
    async with place.session(cast) as session:
        await isolated(session, "a")
    assert cast.requests["a"][-1].endswith("\n0 cached\n")


@ONLY_THE_POOL
async def test_a_run_that_starts_meanwhile_leaves_the_copies_in_use_alone(place):
    project(place)
    cast = Cast(a=[sh("true")])
    async with place.session(cast) as session:
        await isolated(session, "a")
        in_use = clones(place)
        await one_run(place, "true")
        assert in_use and clones(place) == in_use


@ONLY_THE_POOL
async def test_a_copy_that_another_version_left_is_not_reused(place):
    project(place)
    look = "stat -c %z node_modules/p/index.js"
    before = await one_run(place, look)
    note = cached_copies(place)[0] / "cached.json"
    note.write_text(json.dumps(json.loads(note.read_text()) | {"format": 1}))
    assert await one_run(place, look) != before


async def test_nothing_that_a_child_wrote_stays_in_the_cache(place):
    project(place)
    await one_run(place, "touch litter node_modules/litter")
    assert files_in_cache(place, "index.js") and not files_in_cache(place, "litter")


async def test_the_oldest_copies_go_when_the_cache_is_full_or_a_week_old(place):
    limit = {"subagents": {"copyCacheGigabytes": 0.0025}}

    async def run_in(name):
        place.cwd = place.root / name
        place.cwd.mkdir()
        project(place)
        place.write("node_modules/large", "x" * 1_000_000)
        await one_run(place, "true", **limit)
        return sorted(folder.parent.parent.name[0] for folder in cached_copies(place))

    await run_in("a")
    assert await run_in("b") == ["a", "b"]
    assert await run_in("c") == ["b", "c"]
    for folder in cached_copies(place):
        os.utime(folder / "cached.json", (0, time.time() - 8 * 86_400))
    assert await run_in("d") == ["d"]
    await one_run(place, "true", subagents={"copyCacheGigabytes": 0})
    assert not list(place.home.glob("worktrees/**/large"))


async def test_prune_empties_the_cache(place):
    project(place)
    await one_run(place, "true")
    assert "1 cached copy" in place.run("subagents", "prune", "--dry-run").stdout
    assert cached_copies(place)
    place.run("subagents", "prune")
    assert not list(place.home.glob("worktrees/*/copies-*"))


@ONLY_THE_POOL
async def test_a_copy_is_not_reused_once_the_home_has_moved(place):
    project(place)
    place.write("node_modules/.bin/tool", f"{place.cwd}/f")
    await one_run(place, "true")
    place.home = place.home.rename(place.root / "moved")
    place.env["COORDINATOR_HOME"] = str(place.home)
    assert await one_run(place, "cat $(cat node_modules/.bin/tool)") == "f\n"


def test_a_route_that_begins_like_a_short_project_path_is_left_alone(tmp_path, way):
    top, name = Path("/", tmp_path.parts[1]), "/".join((*tmp_path.parts[2:], ".env"))
    (top / name).write_text(f"ROOT={top}\nDIR={top}/\nDATA={tmp_path}/db\nURL={top}/login\n")
    copy = tmp_path / "copy"
    (copy / name).parent.mkdir(parents=True)
    environment.Environment(top, [name], [], tmp_path / "home", {}).place(name, copy, 0)
    data = copy / tmp_path.relative_to(top) / "db"
    assert (copy / name).read_text() == f"ROOT={copy}\nDIR={copy}/\nDATA={data}\nURL={top}/login\n"
