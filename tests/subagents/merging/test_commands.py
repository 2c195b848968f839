"""A job's work from a shell: on a branch, and one item at a time."""

import json

import pytest

from integration.terminal import EXITED, start_app
from tests.support.default_model import make_default
from tests.support.model_server import ModelServer, Reply
from tests.support.place import need_program
from tests.support.repositories import commit, contents, git

JOB = ("run", "Write {item}", "--items", "-", "--out", "out.jsonl")


def script(request):
    if "subagent" in request.tools:
        start = {"action": "start", "task": "Write a one", "name": "a", "isolation": "worktree"}
        return "Parent finished" if request.results else Reply(calls=[("subagent", start)])
    path, text = request.prompts[0].split("\n")[0].split()[1:]
    if request.last.role == "tool":
        return f"Wrote {text}."
    text = "mended" if len(request.prompts) > 1 else text
    return Reply(calls=[("bash", {"command": f"echo {text} > {path}"})])


@pytest.fixture
def run(place):
    def run(*arguments, code=0, items=""):
        done = place.run("subagents", *arguments, input=items)
        assert done.returncode == code, done.stderr
        return done.stdout + done.stderr

    with ModelServer(script) as server:
        make_default(server, place.home)
        commit(place, {".gitignore": "out.jsonl\n", "f": "old\n"}, "-b", "main")
        place.write(place.root / "home/.gitconfig", "[user]\nname = Me\nemail = me@localhost\n")
        yield run


def lines(place):
    return [json.loads(line) for line in (place.cwd / "out.jsonl").read_text().splitlines()]


def test_one_item_is_undone_retried_and_merged(place, run):
    said = run(*JOB, "--merge", items="a one\nb two\nc three")
    assert "To undo it: subagents undo" in said
    b, c = (line["id"] for line in lines(place)[1:])
    assert "undo that first" in run("discard", b, code=2)
    run("undo", b)
    assert [line["merged"] for line in lines(place)] == [True, False, True]
    assert "applies its changes" in run("retry", b, "Do it better")
    assert "+mended" in run("diff", b) and not (place.cwd / "b").exists()
    run("undo", c)
    run("discard", c)
    assert "Rejected earlier" in run("run", "-c")  # also after its retry
    run("merge", b)
    assert [line["merged"] for line in lines(place)] == [True, True, False]
    assert (place.cwd / "b").read_text() == "mended\n" and not (place.cwd / "c").exists()


def test_a_refusal_in_a_job_names_commands_that_mend_it(place, run):
    place.write("f", "mine\n")
    said = run(*JOB, "--merge", items="f old", code=1)
    id = lines(place)[0]["id"][:8]
    assert f"`subagents discard {id}` and `subagents retry {id}`" in said and "Resume" not in said
    git(place, "commit", "-qam", "Mine")
    run("merge", id)
    assert (place.cwd / "f").read_text() == "old\n"


def test_print_mode_and_the_app_name_unmerged_work_as_they_end(place, run):
    assert "Not merged: the work of a." in place.run("coordinator", "-p", "Go").stderr
    need_program("tmux")
    with start_app(["-c"], place.cwd, place.env, seconds=30) as terminal:
        terminal.see("Parent finished")
        terminal.send("/quit")
        terminal.see(f"{EXITED} 0", "Not merged: the work of a.")
    assert "Merged a." in run("merge", "a") and (place.cwd / "a").read_text() == "one\n"
    assert "Not merged" not in place.run("coordinator", "-c", "-p", "Go on").stderr


def test_a_branch_gets_a_commit_for_each_item_and_nothing_of_the_users(place, run):
    place.write("f", "staged\n")
    git(place, "add", "f")
    place.write("untracked", "bad\n")
    place.write(".git/hooks/reference-transaction", "#!/bin/sh\ntouch ran\n").chmod(0o755)
    before, index = contents(place.cwd), (place.cwd / ".git/index").read_bytes()
    options = ("--branch", "work", "--merge-check", "! grep -qs bad ? untracked")
    run(*JOB, *options, items="a one\na two\nb bad\nc three")
    log = git(place, "log", "--reverse", "--format=%an|%s|%b", "main..work").split("\n\n")
    items = ("a one", "a two", "b bad", "c three")
    assert sorted(log) == ["", *(f"Me|Write {item}|Wrote {item[2:]}." for item in items)]
    shown = [git(place, "show", f"work:{name}") for name in "abcf"]
    assert shown == ["mended\n", "mended\n", "three\n", "old\n"]
    tip = git(place, "rev-parse", "work")

    # As after a kill between the note of the commits and the move of the branch.
    (place.cwd / ".git/refs/heads/work").write_text(git(place, "rev-parse", "work~1"))
    assert "Merged 1 of 4" in run("run", "-c")
    assert git(place, "diff", tip.strip(), "work") == ""
    run("undo", lines(place)[3]["id"])
    assert git(place, "diff", "--name-only", "main", "work") == "a\nb\n"
    assert [line["merged"] for line in lines(place)] == [True, True, True, False]
    (place.cwd / "out.jsonl").unlink()
    assert contents(place.cwd) == before and (place.cwd / ".git/index").read_bytes() == index
    git(place, "fsck", "--strict")
    git(place, "-c", "core.hooksPath=/dev/null", "switch", "-q", "work")
    assert "is checked out" in run("merge", "c three", code=2)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--branch", "main"], "main exists"),
        (["--branch", "main/sub"], "main exists"),
        (["--branch", "a..b"], "not a valid name"),
        (["--merge-check", "cat {item}"], "cannot have {item}"),
    ],
)
def test_what_could_not_land_is_refused_before_any_work(place, run, options, cause):
    assert cause in run(*JOB, *options, items="a one", code=2)
    assert not (place.cwd / "out.jsonl").exists()
