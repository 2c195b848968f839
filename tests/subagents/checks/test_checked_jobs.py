"""`subagents run` with a check, and `--escalate`."""

import json
import re
import threading

import pytest

from coordinator import Price
from subagents import Subagents
from tests.support.default_model import make_default
from tests.support.model_server import ModelServer, Reply
from tests.support.repositories import act, commit, git, sh
from tests.support.scripts import Cast, all_text

JOB = ("run", "Do {item}", "--items", "items.txt", "--out", "out.jsonl")


def script(request):
    """The first model does `easy` items, lies about `hard` ones and gives up on the rest."""
    item = request.prompts[0].split("\n")[0].removeprefix("Do ")
    strong = request.body["model"] == "strong"
    if request.results:
        return "All tests pass"
    if item.startswith("easy") or (strong and item != "hopeless"):
        return Reply(calls=[("bash", {"command": f"echo good >{item}"})])
    if item.startswith("hard"):
        return Reply(calls=[("bash", {"command": f"echo bad >{item}; touch mess; sh -c false"})])
    return Reply(calls=[("give_up", {"reason": "too hard"})])


@pytest.fixture
def server(place):
    with ModelServer(script) as server:
        make_default(server, place.home, maxTokens=1024)
        models = json.loads((place.home / "models.json").read_text())
        listed = models["providers"]["local"]["models"]
        listed.append(listed[0] | {"id": "strong", "cost": listed[0]["cost"] | {"output": 75}})
        place.write(place.home / "models.json", models)
        commit(place, {".gitignore": "items.txt\nout.jsonl\n"})
        yield server


def run(place, *arguments):
    done = place.run("subagents", *arguments)
    lines = (place.cwd / "out.jsonl").read_text().splitlines()
    return done, {line["item"]: line for line in map(json.loads, lines)}


def test_what_fails_is_escalated_afresh_and_only_what_passes_is_merged(place, server):
    place.write("items.txt", "easy\nhard\nother\nhopeless")
    done, lines = run(place, *JOB, "--check", "grep good {item}", "--escalate", "strong")
    assert done.returncode == 1 and "-c --merge" in done.stderr
    assert [(line["status"], line["check"]) for line in lines.values()] == [
        *[("done", "passed")] * 3,
        ("failed", None),
    ]
    assert lines["hard"]["files"] == ["hard"]
    parts = re.findall(r"local/(\w+): (\d of \d) done, \$([\d.]+)", done.stderr)
    assert [part[:2] for part in parts] == [("model", "1 of 4"), ("strong", "2 of 3")]
    total = sum(line["cost"] for line in lines.values())
    assert sum(float(part[2]) for part in parts) == pytest.approx(total, abs=2e-4)
    fresh = next(
        r for r in server.requests if r.body["model"] == "strong" and "Do hard" in r.prompts[0]
    )
    assert {message.role for message in fresh.messages} == {"user"}
    assert "`grep good hard` failed" in fresh.prompts[-1]

    before = len(server.requests)
    again, _ = run(place, "run", "-c", "--merge")
    assert {request.body["model"] for request in server.requests[before:]} == {"strong"}
    assert "local/model: 1 of 4 done" in again.stderr
    assert (place.cwd / "hard").read_text() == "good\n" and not (place.cwd / "mess").exists()


@pytest.mark.parametrize(("check", "tried"), [("grepp good {item}", 1), ("./chek {item}", 3)])
def test_a_check_that_cannot_run_stops_the_job_and_a_mended_one_finishes_it(
    place, server, check, tried
):
    place.write("items.txt", "\n".join(f"easy{n}" for n in range(6)))
    done, lines = run(place, *JOB, "--check", check, "--max-active", 1, "--protect", "tests")
    assert done.returncode == 1 and f"stopped early: The check `{check[:5]}" in done.stderr
    assert [line["status"] for line in lines.values()] == ["failed"] * tried + ["stopped"] * (
        6 - tried
    )
    done, lines = run(place, "run", "-c", "--check", "grep good {item}")
    assert done.returncode == 0 and {line["check"] for line in lines.values()} == {"passed"}


def test_without_a_check_the_results_and_the_terminal_show_a_failing_command(place, server):
    def lying(request):
        return "All tests pass" if request.results else Reply(calls=[("bash", {"command": "sh t"})])

    server.script = lying
    place.write("items.txt", "a")
    done, lines = run(place, *JOB)
    assert (lines["a"]["check"], lines["a"]["commands_failed"]) == (None, ["sh t"])
    assert re.search(r"Look at 1\n +1  done with a command left failing: sh t +a\n", done.stderr)


def with_strong(script, output=75):
    return lambda api: api.host.models.add_scripted(
        script, id="strong", price=Price.flat(15, output)
    )


async def test_an_escalation_keeps_to_the_cap_and_needs_the_users_word(place):
    asked = []
    async with place.session(Cast(), setup=with_strong(asked.append, 75_000)) as session:
        text, refused = await act(session, "start", task="a", check="false", escalate="strong")
        assert refused and "more expensive" in text
        result = await Subagents(session).run("a", check="false", escalate="strong", max_cost=1)
    assert result.status == "limited" and not asked and 0 < result.cost < 1


async def test_an_escalation_keeps_work_that_has_passed_and_hears_the_later_task(place):
    commit(place, {"f": ""})
    heard = []

    def strong(request):
        heard.append(all_text(request))
        return "Mended" if heard[1:] else sh("echo good >f")

    cast = Cast(a=[sh("echo good >f; touch first"), "Done", sh("echo bad >f")])
    async with place.session(cast, setup=with_strong(strong)) as session:
        options = {"check": "grep good f", "escalate": "strong", "isolation": "worktree"}
        handle = await Subagents(session).start("a is the task", **options)
        await handle.result()
        await handle.send("Now tidy up")
        assert (await handle.result()).text == "Mended"
        await handle.merge()
    assert heard[0].startswith("a is the task") and "Now tidy up" in heard[0]
    assert (place.cwd / "first").exists()


def test_the_demo_catches_a_false_claim_and_leaves_the_project_alone(place):
    shown = place.run("coordinator", "--demo", "-p").stdout
    assert "All tests pass" in shown and "FAILED: 2 + 3 gave -1" in shown
    assert "The check ran again, and passed." in shown and not list(place.cwd.iterdir())


def test_a_killed_job_goes_on_with_its_whole_command_and_a_new_limit(place, server):
    place.write("items.txt", "easy")
    job = (*JOB, "--check", "grep good {item}", "--escalate", "strong")
    server.script = lambda request: Reply("slow", hold=threading.Event())
    with place.start("subagents", *job) as process:
        server.wait_for_requests(1)
        process.kill()
    server.script = script
    done, lines = run(place, *job, "-c", "--max-turns", 9)
    assert (done.returncode, lines["easy"]["check"]) == (0, "passed"), done.stderr


def test_a_branch_job_refuses_mistakes_and_fails_a_child_that_changes_nothing(place, server):
    server.script = lambda request: "I could not do this"
    git(place, "config", "user.name", "Me")
    git(place, "config", "user.email", "me@localhost")
    commit(place, {"src/a.py": ""})
    place.write("src/new.py", "")
    for items, more, cause in (
        ("src/a.py\nsrc/new.py\nsrc\nan idea", [], "Not committed: src/new.py."),
        ("src/a.py", ["--check", "mypy {file}"], "{file} is no field"),
    ):
        place.write("items.txt", items)
        refused = place.run("subagents", *JOB, "--branch", "work", *more)
        assert refused.returncode == 2 and cause in refused.stderr
    assert not server.requests
    done, lines = run(place, *JOB, "--branch", "work")
    assert done.returncode == 1 and "It changed nothing" in lines["src/a.py"]["error"]
    assert len(server.requests) == 2
