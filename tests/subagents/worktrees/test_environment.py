"""With no setup, a child's commands run its own code in the user's environment."""

import subprocess
from pathlib import Path

import pytest

from subagents.copies import environment
from tests.support.place import need_program
from tests.support.projects import BROKEN, cargo_crate, npm_workspace, python_project
from tests.support.repositories import commit, contents, git, isolated, must, sh
from tests.support.scripts import Cast, calls

ONLY_THE_POOL = pytest.mark.parametrize("way", ["pool"], indirect=True)


async def breaks_only_its_copy(place, test, damage, *others):
    subprocess.run(test, shell=True, cwd=place.cwd, env=place.env, check=True, capture_output=True)
    before = [contents(folder) for folder in (place.cwd, *others)]
    cast = Cast(a=[sh(f"{damage}; {test}")], b=[sh(test)])
    async with place.session(cast) as session:
        assert "commands_failed" in await isolated(session, "a")
        assert "commands_failed" not in await isolated(session, "b"), cast.requests["b"][-1]
    assert BROKEN in cast.requests["a"][-1].rpartition(test)[2]
    assert [contents(folder) for folder in (place.cwd, *others)] == before


@pytest.mark.parametrize("active", [True, False])
@pytest.mark.parametrize(
    ("where", "finder"), [("project", False), ("project", True), (".", False), (".", True)]
)
async def test_a_python_project(place, where, finder, active):
    venv = (place.root / where).resolve() / ".venv"
    test, damage = python_project(place, venv, active=active, finder=finder)
    await breaks_only_its_copy(place, test, damage, venv)


async def test_a_home_with_a_space_in_its_path(place):
    place.home = place.root / "my home"
    place.env["COORDINATOR_HOME"] = str(place.home)
    await breaks_only_its_copy(place, *python_project(place, place.cwd / ".venv"))


async def test_a_project_that_the_user_reaches_through_a_link(place):
    (link := place.root / "link").symlink_to(place.cwd)
    place.cwd, place.env["PWD"] = link, str(link)
    await breaks_only_its_copy(place, *python_project(place, link / ".venv", active=True))


@pytest.mark.parametrize("target", ["../elsewhere", "project/built"])
async def test_builds_share_no_server_and_no_output_with_the_user(place, target):
    commit(place, {"f": ""})
    place.env["CARGO_TARGET_DIR"] = target if target.startswith(".") else str(place.root / target)
    place.env["GRADLE_OPTS"] = "-Xmx1g"
    build = "mkdir -p $CARGO_TARGET_DIR && touch $CARGO_TARGET_DIR/x $SCCACHE_SERVER_UDS"
    cast = Cast(a=[sh(f'{build} && echo "$GRADLE_OPTS" | sed "s,$TMPDIR,OWN,"')])
    async with place.session(cast) as session:
        report = await isolated(session, "a")
    assert '\n-Xmx1g "-Dorg.gradle.daemon.registry.base=OWN/' in cast.requests["a"][-1]
    assert ("built/x" in report) == (target == "project/built")


async def test_a_file_that_the_child_makes_unreadable_is_saved(place):
    commit(place, {"f": "old\n", ".gitignore": "log\n"})
    cast = Cast(a=[sh("echo new | tee f log; chmod 0 f log")])
    async with place.session(cast) as session:
        await isolated(session, "a")
        await must(session, "merge", id="a")
    (kept,) = place.home.glob("worktrees/*/kept/*/log")
    assert (place.cwd / "f").read_text() == "new\n" and kept.stat().st_mode & 0o400


async def test_a_venv_that_no_rule_ignores_is_not_work_but_committed_dependencies_are(place):
    commit(place, {"node_modules/vendored.js": "old\n"})
    test, damage = python_project(place, venv := place.cwd / "venv", active=True)
    await breaks_only_its_copy(place, test, damage)
    before = contents(venv)
    install = "git status -s; touch venv/installed.py; echo new > node_modules/vendored.js"
    cast = Cast(a=[sh(install)])
    async with place.session(cast) as session:
        assert "1 file changed" in await isolated(session, "a")
        await must(session, "merge", id="a")
    assert cast.requests["a"][-1].endswith("\n?? venv/\n") and contents(venv) == before


async def test_an_npm_workspace(place):
    await breaks_only_its_copy(place, *npm_workspace(place))


async def test_a_cargo_crate(place):
    await breaks_only_its_copy(place, *cargo_crate(place))


@pytest.mark.parametrize(
    "where", ["project/.venv", "venv", "home/.cache/pypoetry/virtualenvs/x", "home/.cache/uv/x"]
)
async def test_nothing_reaches_the_users_venv_or_the_next_child(place, where):
    venv = place.root / where
    test, _ = python_project(place, venv, active=True)
    before = contents(venv)
    damage = "cd $VIRTUAL_ENV/lib/*/site-packages && echo 1/0 | tee dependency.py > lib.py"
    async with place.session(Cast(a=[sh(damage)], b=[sh(test)])) as session:
        assert "kept" not in await isolated(session, "a")
        assert "commands_failed" not in await isolated(session, "b")
    assert contents(venv) == before


async def test_a_venv_in_a_package_cache_is_spared_though_not_active(place, way):
    commit(place, {"f": ""})
    venv = place.write(place.root / "home/.cache/uv/environments/x/pyvenv.cfg", "old\n")
    fill = "cache=${UV_CACHE_DIR:-~/.cache/uv}; mkdir -p $cache/wheels"
    cast = Cast(a=[sh(f"echo new > {venv}; {fill} && cat {venv}")])
    async with place.session(cast) as session:
        assert "commands_failed" not in await isolated(session, "a")
    assert venv.read_text() == "old\n"
    assert cast.requests["a"][-1].endswith("\nnew\n") == (way == "namespace")


@ONLY_THE_POOL
@pytest.mark.parametrize("kind", ["python", "npm"])
async def test_dependencies_past_the_limit_are_read_in_place(place, monkeypatch, kind):
    monkeypatch.setattr(environment, "MOST_FILES", 2)
    if kind == "npm":
        test, damage = npm_workspace(place)
        file = place.write("node_modules/big/index.js", "")
    else:
        test, damage = python_project(place, place.cwd / ".venv", active=True)
        (file,) = place.cwd.glob(".venv/lib/*/site-packages/dependency.py")
    name = file.relative_to(place.cwd)
    await breaks_only_its_copy(place, f"cat {name} && {test}", f"echo x > {name}; {damage}")


@ONLY_THE_POOL
async def test_what_still_points_at_the_original_fails(place):
    commit(place, {"f": "the original\n"})
    cast = Cast(a=[sh(f"git log --format=%s; cat {place.cwd}/f")])
    async with place.session(cast) as session:
        assert "commands_failed" in await isolated(session, "a")
    assert "Add files" in cast.requests["a"][-1] and "the original\n" not in cast.requests["a"][-1]


async def test_each_child_gets_the_ignored_files_as_they_are_then(place):
    commit(place, {".gitignore": ".env\ndata/\n", ".env": "A=1\n", "data/old": ""})
    look = sh("cat .env; ls data")
    cast = Cast(a=[look], b=[look])
    async with place.session(cast) as session:
        await isolated(session, "a")
        place.write(".env", "A=2\n")
        (place.cwd / "data/old").rename(place.cwd / "data/new")
        await isolated(session, "b")
    assert cast.requests["a"][-1].endswith("\nA=1\nold\n")
    assert cast.requests["b"][-1].endswith("\nA=2\nnew\n")


async def test_the_users_ignored_files_are_no_change_even_without_their_rule(place):
    commit(place, {".gitignore": ".env\n", ".env": "mine\n"})
    async with place.session(Cast(a=[sh("rm .gitignore; echo theirs >> .env")])) as session:
        assert "1 file changed" in await isolated(session, "a")
        await must(session, "merge", id="a")
    assert (place.cwd / ".env").read_text() == "mine\n"


async def test_ignored_output_is_kept_and_named_and_by_products_are_not(place):
    commit(place, {".gitignore": "build/\ntarget/\n__pycache__/\n"})
    work = "mkdir build target __pycache__; echo found > build/report.md; "
    work += "touch target/CACHEDIR.TAG target/binary __pycache__/x.pyc"
    note = calls(("write", {"path": "target/note", "content": "noted"}))
    cast = Cast(a=[sh(work), note, "done", sh("cat build/report.md; touch f")], b=[sh("ls")])
    async with place.session(cast) as session:
        report = await isolated(session, "a")
        (kept,) = place.home.glob("worktrees/*/kept/*")
        assert f"{kept}/build/report.md" in report and "target/note" in report
        assert str(kept) in await must(session, "merge", id="a")
        await isolated(session, "b")
        await must(session, "resume", id="a")
        await must(session, "merge", id="a")
    place.run("subagents", "prune")
    assert cast.requests["b"][-1].endswith("(no output)")
    assert cast.requests["a"][-1].endswith("found\n")
    assert sorted(contents(kept)) == ["build/report.md", "target/note"]
    assert sorted(contents(place.cwd)) == [".gitignore", "f"]


@pytest.mark.parametrize("kind", ["autocrlf", "sparse", "filter", "submodule", "split index"])
async def test_git_shows_the_child_what_it_shows_the_user(place, kind):
    commit(place, {"in/a": "one\ntwo\n", "out/b": "b\n", "edited": "old\n"}, "-b", "main")
    if kind == "autocrlf":
        git(place, "config", "core.autocrlf", "true")
    elif kind == "filter":
        git(place, "config", "filter.big.smudge", 'tr "a-z" "A-Z"')
        git(place, "config", "filter.big.clean", 'tr "A-Z" "a-z"')
        commit(place, {".gitattributes": "in/* filter=big\n"})
    elif kind == "submodule":
        git(place, "clone", "-q", ".", "library")
        git(place, "add", "library")
        git(place, "commit", "-qm", "Add a library")
    else:
        sparse = kind == "sparse"
        git(
            place,
            *(["sparse-checkout", "set", "in"] if sparse else ["update-index", "--split-index"]),
        )
    (place.cwd / "in/a").unlink()
    git(place, "checkout", "in/a")
    place.write("edited", "new\n")
    git(place, "add", place.write("staged", "staged\n"))
    look = "(git status -sb; git diff main; git diff --cached; git log --oneline) 2>/dev/null"
    cast = Cast(a=[sh(look)])
    async with place.session(cast) as session:
        assert "diffstat" not in await isolated(session, "a")
    shown = subprocess.check_output(look, shell=True, cwd=place.cwd, env=place.env, text=True)
    assert cast.requests["a"][-1].endswith(f"\n{shown}") and "in/a" not in shown


async def test_a_child_of_an_isolated_child_has_its_environment(place):
    test, damage = python_project(place, place.root / "venv", active=True)
    start = calls(("subagent", {"action": "start", "task": "b"}))
    cast = Cast(a=[sh(damage), start], b=[sh(test)])
    async with place.session(cast, subagents={"maxDepth": 2}) as session:
        await isolated(session, "a")
    assert BROKEN in cast.requests["b"][-1]


async def test_a_ripgrep_that_is_installed_in_the_project_still_runs(place):
    commit(place, {".gitignore": "tools\n", "f": "needle\n"})
    place.write("tools/rg", Path(need_program("rg")).read_bytes()).chmod(0o755)
    place.env["PATH"] = f"{place.cwd}/tools:{place.env['PATH']}"
    cast = Cast(a=[calls(("grep", {"pattern": "needle"}))])
    async with place.session(cast) as session:
        await isolated(session, "a")
    assert "f:1" in cast.requests["a"][-1]
