"""A copy's commands can use the user's caches, which never stand in for other code."""

import os
import py_compile
import subprocess
import sys
import time
from types import SimpleNamespace

import anyio
import pytest

from subagents.copies import times
from subagents.copies.environment import Environment
from tests.subagents.worktrees.test_cache import ONLY_THE_POOL, one_run
from tests.support.place import need_program
from tests.support.repositories import commit, git, isolated, must, sh
from tests.support.scripts import Cast

PYTHON = f"{sys.executable} -S"
SHOW = f"{PYTHON} -c 'import pkg.value; print(pkg.value.x)'"
COUNT_USES = f"{PYTHON} -v -c 'import pkg.value' 2>&1 | grep -c 'matches.*pkg/value.py'"


async def compiled(place, text, **options):
    """Write the module and its bytecode, as if that had happened some time ago."""
    source = place.write("pkg/value.py", text)
    then = time.time() - 100 + int(text[-2])
    os.utime(source, (then, then))
    os.utime(py_compile.compile(str(source), **options), (then, then))
    await anyio.sleep(0.03)  # so that the next snapshot begins in a later tick of the clock


@pytest.fixture(autouse=True)
def package(place):
    commit(
        place,
        {".gitignore": "__pycache__\nout\n", "pkg/__init__.py": "", "pkg/value.py": "x = 1\n"},
    )


async def test_python_uses_the_users_bytecode_in_every_run(place):
    commit(place, {"Makefile": "test:\n\tpython only_run.py\n"})
    for number in (1, 2):
        await compiled(place, f"x = {number}\n")
        assert await one_run(place, f"{COUNT_USES}; {SHOW}") == f"1\n{number}\n"


@ONLY_THE_POOL
async def test_python_uses_the_users_bytecode_after_another_childs_edit(place):
    await compiled(place, "x = 1\n")
    cast = Cast(a=[sh("echo 'x = 2' > pkg/value.py")], b=[sh(COUNT_USES)])
    async with place.session(cast) as session:
        await isolated(session, "a")
        await isolated(session, "b")
    assert cast.requests["b"][-1].endswith("\n1\n")


async def test_caches_that_could_stand_in_for_other_code_are_left_out(place, way):
    commit(place, {".gitignore": "__pycache__\n*.pyc\n"})
    for name in ("loose.pyc", "__pycache__/numba.nbi", "__pycache__/t-pytest-8.pyc"):
        os.utime(place.write(f"pkg/{name}", "old"), (time.time() - 100,) * 2)
    place.write("pkg/__pycache__/just_written.pyc", "new")
    # pytest's bytecode names the project's path, which only an overlay has.
    expected = "t-pytest-8.pyc\n" if way == "namespace" else ""
    seen = await one_run(place, "find pkg -type f ! -name '*.py' -exec basename {} ';'; echo end")
    assert seen == f"{expected}end\n"


@ONLY_THE_POOL
async def test_what_the_user_changes_after_the_snapshot_gives_no_time_and_no_bytecode(place):
    await compiled(place, "x = 1\n")
    folder, copy = "pkg/__pycache__", place.root / "copy"
    environment = Environment(place.cwd, [folder], [], place.home, {}, began=time.time_ns())
    _, bytecode = environment.survey.entries
    await compiled(place, "x = 2\n")
    (copy / folder).mkdir(parents=True)
    environment.place(bytecode, copy, 0)
    assert not (copy / bytecode).exists()
    assert environment.modified_at("pkg/value.py") is None


@ONLY_THE_POOL
async def test_a_file_is_dated_before_the_second_in_which_a_child_could_edit_it(place, monkeypatch):
    now = time.time_ns()
    monkeypatch.setattr(times, "time", SimpleNamespace(time_ns=lambda: now))
    assert int(await one_run(place, "stat -c %Y .gitignore")) < now // 10**9


@pytest.mark.parametrize("mode", py_compile.PycInvalidationMode)
async def test_an_edit_of_the_same_size_is_never_hidden(place, mode):
    await compiled(place, "x = 1\n", invalidation_mode=mode)
    assert await one_run(place, f"echo 'x = 2' > pkg/value.py; {SHOW}") == "2\n"


async def test_a_copy_of_other_work_does_not_use_the_users_bytecode(place):
    await compiled(place, "x = 1\n")
    cast = Cast(a=[sh("echo 'x = 2' > pkg/value.py")], b=[sh(SHOW)])
    async with place.session(cast) as session:
        await isolated(session, "a")
        await isolated(session, "b", after=["a"])
    assert cast.requests["b"][-1].endswith("\n2\n")


async def test_a_deleted_package_cannot_be_imported(place):
    await compiled(place, "x = 1\n")
    cast = Cast(a=[sh("rm pkg/*.py")], b=[sh(f"{PYTHON} -c 'import pkg'")])
    async with place.session(cast) as session:
        await isolated(session, "a")
        await isolated(session, "b", after=["a"])
    assert "No module named 'pkg'" in cast.requests["b"][-1]


@pytest.mark.parametrize("named", ["src/main", "src"])
async def test_make_builds_again_in_a_later_run_though_its_rule_lacks_a_source(
    place, monkeypatch, named
):
    need_program("make")
    monkeypatch.setattr(times, "_BACKDATING_NS", 0)  # or the build would have to be a second old
    commit(
        place, {"Makefile": f"out: {named}\n\t@cat header > out\n", "src/main": "", "header": "1"}
    )
    await one_run(place, "true")
    subprocess.run("make", cwd=place.cwd, check=True)
    await anyio.sleep(0.03)
    assert await one_run(place, "echo 2 > header; make -s; cat out") == "2\n"


async def test_a_build_that_was_too_new_to_trust_is_trusted_in_a_later_run(place, monkeypatch):
    built = int(place.write("out", "").stat().st_mtime)
    monkeypatch.setattr(times, "_BACKDATING_NS", 100 * 10**9)
    assert int(await one_run(place, "stat -c %Y out")) < built
    monkeypatch.setattr(times, "_BACKDATING_NS", 0)
    assert int(await one_run(place, "stat -c %Y out")) == built


async def test_what_the_user_builds_from_later_files_is_built_again(place):
    need_program("make")
    commit(place, {"Makefile": "out: pkg/value.py\n\t@cp $< out\n"})
    place.write("out", "x = 1\n")
    await compiled(place, "x = 1\n")

    def user_goes_on(_):
        place.write("pkg/value.py", "x = 2\n")
        subprocess.run(["make", "-B"], cwd=place.cwd, check=True)
        return sh("make -s -B")

    # The second item's copy has the batch's source files, and is made after the user's build.
    cast = Cast(a=[user_goes_on], b=[sh("make -s; cat out")])
    async with place.session(cast, subagents={"maxActive": 1}) as session:
        await must(session, "start", task="{item}", items=["a", "b"], isolation="worktree")
    assert cast.requests["b"][-1].endswith("\nx = 1\n")


@pytest.mark.parametrize("version", [2, 3, 4])
async def test_git_shows_the_users_changes_and_reads_no_other_file(place, version):
    commit(place, dict.fromkeys(["same", "edited", "staged", "childs", "é/" + "x" * 7], "1\n"))
    for name in ("edited", "staged", "intended"):
        place.write(name, "2\n")
    git(place, "add", "staged")
    if version > 2:
        git(place, "add", "--intent-to-add", "intended")
    git(place, "update-index", "--index-version", str(version))
    # Unlike `status`, `diff-files` lists each file whose times differ from the index's.
    seen = await one_run(place, "echo 3 > childs; git status -s; git diff-files --name-only")
    status = f" M childs\n M edited\n{'' if version == 2 else ' A intended' + chr(10)}M  staged\n"
    assert seen.startswith(status) and ("same" in seen) == (version == 4)


RULES = {
    "on a continued line": "out: \\\n\tmake_out.py",
    "in an indented variable": "ifndef X\n\tX = make_out.py\nendif\nout: $(X)",
    "by a pattern": "out: $(wildcard make_*)",
    "by a search": "out: $(shell git ls-files | grep make_)",
}


@ONLY_THE_POOL
@pytest.mark.parametrize("rule", RULES)
async def test_make_builds_again_though_its_rule_names_only_an_unchanged_python_file(place, rule):
    need_program("make")
    makefile = f"{RULES[rule]}\n\t@{PYTHON} -B $< > out\n"
    commit(place, {"Makefile": makefile, "make_out.py": "from pkg.value import x\nprint(x)\n"})
    os.utime(place.cwd / "make_out.py", (time.time() - 100,) * 2)
    os.utime(place.write("out", "1\n"), (time.time() - 50,) * 2)
    await anyio.sleep(0.03)
    assert await one_run(place, "echo 'x = 2' > pkg/value.py; make -s; cat out") == "2\n"


@ONLY_THE_POOL
async def test_git_sees_a_change_that_gets_the_second_and_inode_of_the_old_file(place, monkeypatch):
    now = time.time_ns()
    monkeypatch.setattr(times, "time", SimpleNamespace(time_ns=lambda: now))
    commit(place, {"notes": "1\n"})
    blind_to_inodes = "git -c core.checkStat=minimal -c core.trustCtime=false"
    cast = Cast(a=[sh("echo 2 > notes")], b=[sh(f"{blind_to_inodes} diff --name-only")])
    async with place.session(cast) as session:
        await isolated(session, "a")
        await isolated(session, "b", after=["a"])
    assert cast.requests["b"][-1].endswith("\nnotes\n")
