"""What toolchains need of a copy, shown without them. `integration/private_copies.py` has them."""

import os
from base64 import urlsafe_b64encode
from hashlib import sha256

import pytest

from subagents.copies import environment
from tests.support.place import RecordingUI
from tests.support.repositories import commit, contents, isolated, must, sh
from tests.support.scripts import Cast

ONLY_THE_POOL = pytest.mark.parametrize("way", ["pool"], indirect=True)


async def output_of(place, command, **fields):
    cast = Cast(a=[sh(command)])
    async with place.session(cast) as session:
        report = await isolated(session, "a", **fields)
    assert "kept" not in report
    return cast.requests["a"][-1].rpartition(command)[2]


async def test_a_build_folder_names_the_copy_and_is_older_than_its_source(place):
    commit(place, {".gitignore": "build/\n", "src/f": "old\n"})
    place.write("build/CMakeCache.txt", "")
    script = f"option=-I{place.cwd}/src; cat ${{option#-I}}/f; echo {place.cwd}-2\n"
    place.write("build/make", script).chmod(0o555)
    place.write("build/program", f"\0{place.cwd}/src")
    before = contents(place.cwd)
    checks = f"test build/make -ot src/g -a build/make -ot .gitignore && grep -c {place.cwd}/src"
    command = f"echo new | tee src/f src/g >build/out; build/make; {checks} build/program"
    assert (await output_of(place, command)).endswith(f"new\n{place.cwd}-2\n1\n")
    assert contents(place.cwd) == before


async def test_a_kept_file_names_the_project_as_the_users_own_did(place):
    commit(place, {".gitignore": "inputs.txt\n", "f": "old\n"})
    place.write("inputs.txt", f"{place.cwd}/f\n")
    follow = sh("echo new > f; echo found $(cat $(head -1 inputs.txt))")
    cast = Cast(a=[sh("echo more >> inputs.txt"), "done", follow])
    async with place.session(cast) as session:
        await isolated(session, "a")
        await must(session, "resume", id="a", task="again", wait=True)
    assert "found new" in cast.requests["a"][-1]
    (kept,) = place.home.glob("worktrees/*/kept/*/inputs.txt")
    assert kept.read_text() == f"{place.cwd}/f\nmore\n"


async def test_a_child_in_a_subfolder_can_write_the_build_folders_beside_it(place, monkeypatch):
    monkeypatch.setattr(environment, "MOST_BYTES", 100)
    commit(place, {".gitignore": ".venv/\ntarget/\nbuild/\ndata/\n", "app/f": "", "lib/f": ""})
    for path in (".venv/pyvenv.cfg", "target/CACHEDIR.TAG", "lib/build/f", "data/f"):
        place.write(path, "")
    place.write("target/too-large", "x" * 200)
    top, place.cwd = place.cwd, place.cwd / "app"
    before = contents(top)
    folders = ". .venv data lib lib/build target"
    command = f"for f in {folders}; do (cd ../$f && touch x.o) 2>/dev/null && echo $f; done; true"
    assert (await output_of(place, command)).endswith("\n.venv\nlib/build\ntarget\n")
    assert contents(top) == before


@pytest.mark.parametrize("readonly", [False, True])
@ONLY_THE_POOL
async def test_poetry_finds_the_users_environment(place, readonly):
    commit(place, {"app/pyproject.toml": ""})
    digest = urlsafe_b64encode(sha256(bytes(place.cwd / "app")).digest()).decode()[:8]
    home = place.home.parent
    place.env["POETRY_CONFIG_DIR"] = str(home)
    place.write(home / "config.toml", '[virtualenvs]\npath = "~/envs"\n')
    place.write(home / f"envs/app-{digest}-py3.12/pyvenv.cfg", "the user's\n")
    place.write(home / "envs/envs.toml", f"[app-{digest}]\n")
    hashed = "b.urlsafe_b64encode(h.sha256(os.getcwdb()).digest()).decode()[:8]"
    name = f"app-$(python -Sc 'import os, base64 as b, hashlib as h; print({hashed})')"
    find = "grep -c $name envs.toml; cat $name-py3.12/*"
    command = f"cd app; name={name}; cd ${{POETRY_VIRTUALENVS_PATH:?}}; {find}"
    assert (await output_of(place, command, readonly=readonly)).endswith("\n1\nthe user's\n")


async def test_java_pnpm_and_pre_commit_can_write_and_the_users_hooks_stay(place, way):
    commit(place, {".pre-commit-config.yaml": ""})
    cache = place.home.parent / ".cache/pre-commit"
    place.write("node_modules/.pnpm/lock.yaml", "")
    place.write(cache / "db.db", "listed\n")
    place.write(cache / "repo1/hook", "cloned\n")
    place.env |= {"JAVA_TOOL_OPTIONS": "-Xmx1g", "PRE_COMMIT_HOME": str(cache)}
    place.env["PNPM_HOME"] = str(place.write(place.root / "pnpm/store/f", "").parents[1])
    before = contents(cache)
    options = 'echo "$JAVA_TOOL_OPTIONS ci=$npm_config_ci" | sed "s,$TMPDIR,OWN,"'
    command = f"{options}; cd $PRE_COMMIT_HOME; echo used >>db.db; cat db.db repo1/hook"
    output = await output_of(place, command)
    ci = "true" if way == "pool" else ""  # only there has pnpm's store moved
    assert output.endswith(f"\n-Xmx1g -Djava.io.tmpdir=OWN ci={ci}\nlisted\nused\ncloned\n")
    async with place.session(Cast(a=[sh(f"echo changed >{cache}/repo1/hook")])) as session:
        await isolated(session, "a", isolation="none")
    assert contents(cache) == before


@ONLY_THE_POOL
async def test_the_user_learns_once_what_a_copy_lacks_before_any_request(place, monkeypatch):
    monkeypatch.setattr(environment, "MOST_BYTES", 100)
    commit(place, {".gitignore": "meson/\ncmake/\ndata/\n"})
    place.write("meson/meson-private/coredata.dat", os.fsencode(place.cwd)[:20])
    place.write("cmake/CMakeCache.txt", "x" * 200)
    place.write("data/large", "x" * 200)
    ui, cast, known = RecordingUI(), Cast(a=[sh("ls")], b=[sh("ls")]), []

    def script(request):
        known.append(list(ui.notices))
        return cast(request)

    async with place.session(script, ui=ui) as session:
        await isolated(session, "a")
        await isolated(session, "b")
    missing, read_only = known[0]
    assert "without cmake, meson:" in missing and "private copies: data." in read_only
    assert known[-1] == known[0] and cast.requests["b"][-1].endswith("\ndata\n")
