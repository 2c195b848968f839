"""A batch of writing children works in private copies, and is merged when it ends."""

import json

import anyio
import pytest

from subagents.run import merge_checks
from subagents.run.team import team_of
from subagents.ui.labels import badges
from tests.support.default_model import make_default
from tests.support.model_server import ModelServer, Reply
from tests.support.repositories import commit, must, sh
from tests.support.scripts import Cast, calls, child

LINES = "".join(f"{number}\n" for number in range(20))


def use(tool, **arguments):
    return calls((tool, arguments))


async def test_only_done_items_reach_the_files_and_no_edit_is_lost(place):
    commit(place, {"f": LINES, "g": "good\n", ".gitignore": "out\nnode_modules\n"})
    install = "mkdir -p node_modules/x; touch node_modules/x/package.json"
    cast = Cast(
        a=[sh("cp f t; sleep 0.2; sed 's/^1$/a/' t > f; rm t")],
        b=[sh(f"sed -i 's/^15$/b/' f; {install}")],
        c=[sh("echo broken > g"), use("give_up", reason="Too hard")],
        d=[sh("touch out")],
    )
    async with place.session(cast) as session:
        report = await must(session, "start", task="{item}", items=[*"abcd"])
    assert (place.cwd / "f").read_text() == LINES.replace("\n1\n", "\na\n").replace("15", "b")
    assert (place.cwd / "g").read_text() == "good\n"
    assert (
        "Merged 2 of 4" in report and "2 items left some" in report and "--isolation none" in report
    )


@pytest.mark.parametrize("fields", [{"items": ["a"], "isolation": "none"}, {}])
async def test_a_single_child_and_a_batch_with_isolation_none_share_the_folder(place, fields):
    commit(place, {"f": ""})
    cast = Cast(a=[sh("touch half"), use("give_up", reason="Too hard")])
    async with place.session(cast) as session:
        await must(session, "start", task="{item}" if fields else "a", **fields)
    assert (place.cwd / "half").exists()


async def test_a_copy_is_made_at_the_first_write_and_knows_what_was_read(place):
    commit(place, {"f": "old\n", "g": "old\n"})
    copies = []

    def look(request):
        copies.append(list(place.home.glob("worktrees/*/copies-*/*")))
        place.write("g", "the user's\n")
        return use("read", path="g")

    write = use("write", path=str(place.cwd / "f"), content="new\n")
    cast = Cast(
        a=[use("read", path=str(place.cwd / "f")), use("grep", pattern="old"), look, write, write]
    )
    async with place.session(cast) as session:
        await must(session, "start", task="{item}", name="x", items=["a"])
        assert child(session, "x-1").merge == "merged"
    assert copies == [[]] and "differ from what you read: g." in cast.requests["a"][-2]
    assert [(place.cwd / name).read_text() for name in "fg"] == ["new\n", "the user's\n"]


async def test_a_stopped_batch_says_that_its_done_work_is_not_merged_yet(place):
    commit(place, {"f": ""})
    cast = Cast(a=[sh("touch a")], b=[lambda request: anyio.sleep_forever()])
    async with place.session(cast) as session:
        await must(session, "start", task="{item}", name="x", items=[*"ab"], wait=False)
        await must(session, "wait", id="x-1")
        report = await must(session, "stop", id="x")
    assert "of 1 item are still in private copies" in report and "ignored files" not in report


async def test_the_overlay_shows_what_is_merged_and_what_is_being_tested(place, monkeypatch):
    commit(place, {"f": ""})
    place.write(place.home / "settings.json", {"subagents": {"mergeCheck": "test ! -e wrong"}})
    shown, run_check = [], merge_checks.run_check_for_findings

    async def watched(*arguments):
        shown.append(badges(team_of(session), child(session, "x")).plain)
        return await run_check(*arguments)

    monkeypatch.setattr(merge_checks, "run_check_for_findings", watched)
    cast = Cast(a=[sh("touch a")], b=[sh("touch wrong"), "Done", sh("mv wrong b")])
    async with place.session(cast) as session:
        await must(session, "start", task="{item}", name="x", items=[*"ab"])
    assert shown[0].startswith("testing 2 items for ")
    assert shown[-1].startswith("testing 1 item for ") and shown[-1].endswith("1 merged")


def test_a_plain_job_needs_no_output_file(place):
    def script(request):
        name = request.prompts[0].split()[1]
        return "Done" if request.results else Reply(calls=[("bash", {"command": f"touch {name}"})])

    commit(place, {"f": ""})
    with ModelServer(script) as server:
        make_default(server, place.home)
        job = ("subagents", "run", "Make {item}", "--items", "-")
        assert place.run(*job, "--limit", 1, input="a\nb").returncode == 0
        done = place.run("subagents", "run", "-c")
    assert done.returncode == 0, done.stderr
    assert (place.cwd / "a").exists() and (place.cwd / "b").exists()
    (results,) = place.home.glob("sessions/*/*/results.jsonl")
    assert [json.loads(line)["merged"] for line in results.read_text().splitlines()] == [True, True]
    place.run("subagents", "prune", "--older-than", 0)
    assert not list(place.home.glob("sessions/*/*"))
