import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.subagents.worktrees.conftest import ONE_WAY
from tests.support import scripts
from tests.support.repositories import act, clones, commit, contents, git, isolated, must, sh
from tests.support.scripts import Cast, calls, results, start

CHECKOUT = Path(__file__).parents[3]


async def test_it_starts_from_the_present_files_and_leaves_git_alone(place):
    commit(place, {"edited": "old\n", "staged": "old\n", "deleted": "", "kept.log": "tracked\n"})
    git(place, "tag", "v1")
    place.write("edited", "stashed\n")
    git(place, "stash")
    files = {"edited": "edited\n", "staged": "staged\n", "untracked": "untracked\n"}
    ignored = {"x.log": "", "mine": "", "personal": ""}
    rules = {".gitignore": "*.log\n", ".git/info/exclude": "mine\n"}
    for name, text in (files | ignored | rules).items():
        place.write(name, text)
    place.write(place.home.parent / ".config/git/ignore", "personal\n")
    git(place, "add", "staged")
    (place.cwd / "deleted").unlink()
    theirs = contents(place.cwd / ".git")
    status = git(place, "--no-optional-locks", "status", "-sb")
    look = "cat *; git status -sb; git describe --tags --abbrev=0; git stash list; echo end"
    work = "touch new mine; git add -A"
    cast = Cast(a=[sh(look), sh(work)])
    async with place.session(cast) as session:
        report = await isolated(session, "a")
        await must(session, "merge", id="a")
    assert cast.requests["a"][1].endswith(
        f"\nedited\ntracked\nstaged\nuntracked\n{status}v1\nend\n"
    )
    assert 'diffstat="1 file changed' in report and "commands_failed" not in report
    assert (place.cwd / "new").exists()
    assert contents(place.cwd / ".git") == theirs


async def test_a_file_that_is_ignored_later_is_no_longer_merged(place):
    commit(place, {"f": ""})
    place.write("secret", "")
    cast = Cast(b=[sh("echo changed > secret")])
    async with place.session(cast) as session:
        await isolated(session, "a")
        place.write(".gitignore", "secret\n")
        assert "diffstat" not in await isolated(session, "b")


async def test_a_rule_that_a_child_adds_after_a_save_holds_for_its_earlier_files(place):
    commit(place, {".gitignore": ""})
    cast = Cast(a=[sh("touch notes"), "Done.", sh("echo notes > .gitignore")])
    async with place.session(cast) as session:
        await isolated(session, "a", check="test -s .gitignore")
        await must(session, "merge", id="a")
    assert (place.cwd / ".gitignore").read_text() == "notes\n"
    assert not (place.cwd / "notes").exists()


@pytest.mark.parametrize("kind", ["no commit", "empty", "sha256", "shallow", "linked", "subfolder"])
async def test_other_kinds_of_repository(place, kind):
    if kind in ("no commit", "empty"):
        git(place, "init", "-q")
        if kind == "no commit":
            place.write("f", "old\n")
    else:
        commit(
            place, {"empty": "", "sub/f": "old\n"}, *["--object-format=sha256"] * (kind == "sha256")
        )
        commit(place, {"f": "old\n"})
    other = place.root / 'odd: "é"'
    if kind == "shallow":
        git(place, "clone", "-q", "--depth=1", place.cwd.as_uri(), other)
    elif kind == "linked":
        git(place, "worktree", "add", "-q", "--detach", other)
    moved = {"subfolder": place.cwd / "sub", "shallow": other, "linked": other}
    place.cwd = moved.get(kind, place.cwd)
    if kind != "empty":
        place.write("untracked", "")
    async with place.session(
        Cast(a=[sh("echo new >> f && git add f && git log --all")])
    ) as session:
        assert "commands_failed" not in await isolated(session, "a")
        place.write("meanwhile", "")
        await must(session, "merge", id="a")
    assert (place.cwd / "f").read_text() == ("new\n" if kind == "empty" else "old\nnew\n")


async def test_files_in_nested_repositories_are_carried_both_ways(place):
    commit(place, {"f": ""})
    place.write("library/code", "old\n")
    git(place, "init", "-q", "library")
    work = "echo new >> library/code; git init -q made; git init -q made/in; touch made/in/x"
    async with place.session(Cast(a=[sh(work)])) as session:
        await isolated(session, "a")
        await must(session, "merge", id="a")
    assert sorted(contents(place.cwd)) == ["f", "library/code", "made/in/x"]
    assert (place.cwd / "library/code").read_text() == "old\nnew\n"


async def test_a_home_inside_the_repository_is_not_copied(place):
    commit(place, {"f": ""})
    place.home = place.cwd / "my [home]"
    place.env["COORDINATOR_HOME"] = str(place.home)
    cast = Cast(a=[sh("ls; touch g")])
    async with place.session(cast) as session:
        await isolated(session, "a")
        await must(session, "merge", id="a")
    assert cast.requests["a"][1].endswith("\nf\n") and (place.cwd / "g").exists()


async def test_where_isolation_cannot_work_it_says_why(place):
    async with place.session(Cast()) as session:
        text, failed = await act(session, "start", task="a", isolation="worktree")
        assert failed and "needs a git repository" in text
        for make in (Path.touch, Path.mkdir):
            (place.root / ".git").unlink(missing_ok=True)
            make(place.root / ".git")
            text, failed = await act(session, "start", task="a", isolation="worktree")
            assert failed and "needs a git repository" in text
    commit(place, {".gitignore": "build\n", "build/x": ""})
    place.cwd /= "build"
    async with place.session(Cast()) as session:
        assert "ignores it" in await must(session, "start", task="a", isolation="worktree")


@pytest.mark.parametrize("ending", ["true", "rm -rf .git"])
async def test_nothing_in_the_clones_git_folder_is_run_or_needed(place, ending):
    commit(place, {"f": "old\n"})
    mark = place.root / "ran"
    work = f"""
        echo escaped > {place.cwd}/f; echo new > f; echo '* filter=x' > .gitattributes
        for key in core.fsmonitor filter.x.clean diff.external; do git config $key 'touch {mark}'
        done; {ending}"""
    async with place.session(Cast(a=[sh(work)])) as session:
        await isolated(session, "a")
        assert (place.cwd / "f").read_text() == "old\n"
        await must(session, "merge", id="a")
    assert (place.cwd / "f").read_text() == "new\n" and not mark.exists()


async def test_setup_runs_once_for_a_copy(place):
    commit(place, {".gitignore": "venv\n"})
    cast = Cast(a=[sh("touch f"), "done", sh("cat venv")], b=[sh("cat venv; touch f")])
    async with place.session(cast, subagents={"setup": "echo built >> venv"}) as session:
        report = await isolated(session, "b", readonly=True)
        assert "built" in cast.requests["b"][1] and "diffstat" not in report
        await isolated(session, "a")
        await must(session, "resume", id="a")
    assert cast.requests["a"][-1].count("built") == 1
    assert not clones(place)


async def test_a_failed_setup_fails_the_run_with_its_output(place):
    commit(place, {"f": ""})
    async with place.session(Cast(), subagents={"setup": "echo no network; false"}) as session:
        text = await must(session, "start", task="a", isolation="worktree")
    assert 'status="failed"' in text and "subagents.setup failed: no network" in text
    assert not clones(place)


async def test_a_merged_child_resumes_from_the_present_files(place):
    commit(place, {"f": "0\n"})
    async with place.session(Cast(a=[sh("echo 1 >> f"), "done", sh("echo 3 >> f")])) as session:
        await isolated(session, "a")
        await must(session, "merge", id="a")
        place.write("f", "0\n1\n2\n")
        await must(session, "resume", id="a")
        await must(session, "merge", id="a")
    assert (place.cwd / "f").read_text() == "0\n1\n2\n3\n"


async def test_work_survives_when_git_collects_what_it_started_from(place):
    commit(place, {"f": "1\n2\n3\n4\n", "g": "kept\n"})
    cast = Cast(a=[sh("echo 5 >> f")], b=[sh("cat g")])
    async with place.session(cast) as session:
        await isolated(session, "a")
        place.write("f", "2\n3\n4\n")
        git(place, "rm", "-q", "--cached", "g")
        git(place, "commit", "-qa", "--amend", "-m", "Rewritten")
        git(place, "reflog", "expire", "--expire=now", "--all")
        git(place, "gc", "-q", "--prune=now")
        await isolated(session, "b")
        await must(session, "merge", id="a")
    assert cast.requests["b"][1].endswith("kept\n")
    assert (place.cwd / "f").read_text() == "2\n3\n4\n5\n"


async def test_children_of_an_isolated_child_share_its_copy(place):
    commit(place, {"f": ""})
    cast = Cast(a=[calls(start("b"), start("c", isolation="worktree"))], b=[sh("touch by-b")])
    async with place.session(cast, subagents={"maxDepth": 2}) as session:
        await isolated(session, "a")
        assert "already work in a private copy" in cast.requests["a"][-1]
        assert not (place.cwd / "by-b").exists()
        await must(session, "merge", id="a")
    assert (place.cwd / "by-b").exists()


@ONE_WAY
def test_a_start_without_isolation_imports_none_of_it():
    code = "import sys, subagents.extension, subagents.cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    heavy = ("subagents.copies.", "subagents.isolation.lifecycle", "coordinator.vcs.store")
    assert not [module for module in loaded if module.startswith(heavy)]


async def test_twenty_children_change_this_repository_and_all_end_merged(place):
    for name in ("coordinator", "subagents", "docs", "scripts"):
        shutil.copytree(CHECKOUT / name, place.cwd / name, ignore=lambda *_: ["__pycache__"])
    commit(place, {"NOTES": "Owner: nobody\n"})
    place.write("docs/draft.md", "Not committed.\n")
    expected, theirs = contents(place.cwd), contents(place.cwd / ".git")
    modules = sorted(name for name in expected if name.startswith("coordinator/tools/"))
    modules += sorted(name for name in expected if name.startswith("subagents/"))
    names = [f"c{number}" for number in range(20)]
    steps = {}
    for name, module in zip(names, modules, strict=False):
        steps[name] = [sh(f"echo '# seen by {name}' >> {module}")]
        text, mode = expected[module]
        expected[module] = (text + f"# seen by {name}\n".encode(), mode)
    for name in ("c3", "c11"):
        edit = {"path": "NOTES", "edits": [{"oldText": "nobody", "newText": name}]}
        resolve = sh("grep -q '^=======' NOTES && echo 'Owner: c3 and c11' > NOTES")
        steps[name] += [calls(("edit", edit)), "done", resolve]
    expected["NOTES"] = (b"Owner: c3 and c11\n", expected["NOTES"][1])

    def loser():
        (text,) = [text for text in results(session) if "conflicts in NOTES" in text]
        return text.split()[2]

    parent = [
        calls(*(start(name, isolation="worktree") for name in names)),
        calls(*(scripts.act("merge", id=name) for name in names)),
        lambda _: calls(scripts.act("resume", id=loser())),
        lambda _: calls(scripts.act("merge", id=loser())),
    ]
    async with place.session(Cast(parent, **steps)) as session:
        outcome = await session.prompt("Go.")
        assert outcome.text == "parent finished", "\n".join([outcome.error, *results(session)])
        assert sum(text.startswith("Merged") for text in results(session)) == 20
    assert contents(place.cwd) == expected
    assert contents(place.cwd / ".git") == theirs
    assert not clones(place)
