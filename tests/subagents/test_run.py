import json
import os
import pty
import signal
import threading
from collections import Counter
from contextlib import suppress

import pytest
from hypothesis import given, settings, strategies as st

from coordinator import Price, UsageError
from coordinator.modes.background.records import list_jobs
from subagents.cli import main
from subagents.commands.jobs.output import ResultsFile
from subagents.options import StartRequest
from subagents.run.team import team_of
from tests.support.default_model import make_default
from tests.support.detached import until
from tests.support.model_server import ModelServer, Reply
from tests.support.repositories import commit
from tests.support.scripts import Cast

JOB = ("run", "Do {item}", "--items", "items.txt", "--out", "out.jsonl")


def item_of(request):
    return request.prompts[0].split("\n")[0].removeprefix("Do ")


@pytest.fixture
def server(place):
    with ModelServer(lambda request: f"did {item_of(request)}") as server:
        make_default(server, place.home, maxTokens=1024)
        yield server


@pytest.fixture
def run(place, server, monkeypatch, capfd):
    """Runs the command in this process, which saves loading the SDK each time."""

    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["subagents", *map(str, arguments)])
        return main(), capfd.readouterr().err

    monkeypatch.setattr(os, "environ", place.env)
    monkeypatch.chdir(place.cwd)
    return run


def lines(place, name="out.jsonl"):
    return [json.loads(line) for line in (place.cwd / name).read_bytes().splitlines()]


def test_each_line_of_a_file_as_people_save_it_gets_one_result(place, server, run):
    place.write("items.txt", "\ufeffa\r\n\r\n  b c \r\na\r\n[d\u2028e]")
    code, said = run(*JOB)
    assert code == 0 and "4 items: 4 done" in said
    results = lines(place)
    assert [(r["item"], r["report"]) for r in results] == [
        (item, f"did {item}") for item in ("a", "b c", "a", "[d\u2028e]")
    ]
    assert list(results[0]) == [
        *("item", "id", "status", "report", "cost"),
        *("check", "files", "commands_failed", "merged", "held"),
    ]
    listed = json.loads(place.run("subagents", "list", "--json").stdout)
    assert [c["id"] for c in listed["children"]] == [r["id"] for r in results]
    assert listed["usage"]["combined"]["cost"]["total"] == pytest.approx(
        sum(r["cost"] for r in results)
    )
    assert all("ask_parent" not in request.tools for request in server.requests)


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_c_finishes_an_interrupted_job_and_retries_its_failures(place, server, run, ending):
    def script(request):
        item = item_of(request)
        if item == "bad":
            return Reply(status=400, error="refused")
        return Reply(f"did {item}", hold=threading.Event() if item == "slow" else None)

    items = ["a", "bad", "a", "slow", "z"]
    place.write("items.txt", "\n".join(items))
    usual, server.script = server.script, script
    with place.start("subagents", *JOB, "--max-active", 1) as process:
        server.wait_for_requests(4)
        for again in ([], ["-c"]):
            code, said = run(*JOB, *again)
            assert code and ("exists" in said or "in use" in said or "Another process" in said)
        process.send_signal(ending)
        if ending == signal.SIGINT:
            assert "Ctrl+C again" in process.stderr.readline()
            process.send_signal(ending)
        assert ("Add -c" in process.stderr.read()) == (ending == signal.SIGINT)
    server.script = usual
    place.write("other.txt", "other")
    assert run("run", "Do {item}", "--items", "other.txt", "--out", "other.jsonl")[0] == 0
    for _ in range(2):
        assert run(*JOB, "-c")[0] == 0
        assert [(r["item"], r["report"]) for r in lines(place)] == [(i, f"did {i}") for i in items]
    made = Counter(map(item_of, server.requests))
    assert made == {"a": 2, "bad": 2, "slow": 2, "z": 1, "other": 1}


def test_a_cap_holds_and_a_higher_one_finishes_the_job(place, server, run):
    server.script = lambda request: Reply("ok", usage={"input": 1000, "output": 1000})
    place.write("items.txt", "\n".join(map(str, range(20))))
    for arguments in ([*JOB, "--max-cost", 0.2], ["run", "-c"]):
        code, said = run(*arguments)
        assert code == 1 and "a higher --max-cost" in said
        assert {r["status"] for r in lines(place)} == {"done", "limited"}
        assert len(lines(place)) == 20 and sum(r["cost"] for r in lines(place)) <= 0.2
    assert run("run", "-c", "--max-cost", 2)[0] == 0
    assert [(r["item"], r["status"]) for r in lines(place)] == [(str(n), "done") for n in range(20)]


def test_a_role_a_schema_and_tools_reach_the_children(place, server, run):
    server.script = lambda request: '{"n": 1}' if item_of(request) == "a" else "no"
    place.write("items.txt", "a\nb")
    place.write("schema.json", '\ufeff{"type": "object", "required": ["n"]}')
    code, said = run(*JOB, "--schema", "schema.json", "--agent", "reviewer", "-t", "read,write")
    assert code == 1 and "1  The report does not match" in said
    assert [(r["status"], r["report"]) for r in lines(place)] == [
        ("done", {"n": 1}),
        ("failed", "no"),
    ]
    assert set(server.requests[0].tools) == {"read", "report_progress", "give_up"}
    assert "what would hurt a user" in server.requests[0].system


def test_c_starts_a_job_that_never_began_and_refuses_to_become_another(place, server, run):
    place.write("items.txt", "a\nb")
    place.write("guard.py", "def setup(api): pass")
    guard = ["-e", "guard.py"]
    assert run(*JOB, "-c", *guard)[0] == 0
    before = (place.cwd / "out.jsonl").read_bytes()
    place.write("more.txt", "a\na")
    for arguments, cause in [
        (JOB, "exists"),
        (["run", "Other {item}", "--out", "out.jsonl", "-c"], "cannot change the task"),
        ([*JOB, "-c", "--isolation", "worktree"], "cannot change --isolation"),
        ([*JOB, "-c", "--tools", "read"], "cannot change --tools"),
        ([*JOB, "-c", "--merge", *guard], "nothing to merge"),
        (["run", "-c", "--items", "more.txt", *guard], "cannot add items"),
        (["run", "-c"], "started with -e guard.py"),
        (["run", "-c", "--out", "none.jsonl"], "No such job"),
    ]:
        code, said = run(*arguments)
        assert code == 2 and cause in said
    assert (place.cwd / "out.jsonl").read_bytes() == before
    place.write("items.txt", "b")
    (place.cwd / "out.jsonl").unlink()
    assert run(*JOB, "-c", *guard)[0] == 0
    assert (place.cwd / "out.jsonl").read_bytes() == before and len(server.requests) == 2


def test_merge_lands_what_fits_and_has_a_conflict_resolved(place, server, run):
    def script(request):
        if request.last.role == "tool":
            return f"did {item_of(request)}"
        path, text = item_of(request).split()
        text = "one and two" if len(request.prompts) > 1 else text
        return Reply(calls=[("bash", {"command": f"echo {text} > {path}"})])

    server.script = script
    commit(place, {"x": "old\n", "y": "old\n", "items.txt": "x one\nx two\ny new"})
    code, said = run(*JOB, "--merge")
    assert code == 0 and "conflicts in x" in said and all(r["merged"] for r in lines(place))
    assert [(place.cwd / name).read_text() for name in "xy"] == ["one and two\n", "new\n"]
    for _ in range(2):
        assert run("run", "-c")[0] == 0
        assert (place.cwd / "x").read_text() == "one and two\n"
    assert len(server.requests) == 8
    listed = json.loads(place.run("subagents", "list", "--json").stdout)["children"]
    assert [r["cost"] for r in lines(place)] == [
        round(c["usage"]["cost"]["total"], 10) for c in listed
    ]


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        (["--out", "items.txt"], "exists"),
        (["--out", "items.txt", "-c"], "exists"),
        (["--out", "."], "regular file"),
        (["--out", "-"], "regular file"),
        (["--out", "missing/out.jsonl"], "folder is missing"),
        (["--items", "missing.txt"], "No such file"),
        (["--items", "blank.txt"], "no items"),
        (["--items", "wide.txt"], "not UTF-8"),
        (["--schema", "{nope"], "not JSON"),
        (["--schema", '{"type": 3}'], "not a valid JSON Schema"),
        (["--agent", "nobody"], "Unknown agent"),
        (["--merge"], "git"),
        (["--model", "openai/gpt-5.5"], "No API key"),
    ],
)
def test_bad_input_is_named_and_costs_nothing(place, server, run, more, cause):
    place.write("items.txt", "a")
    place.write("blank.txt", "\n \n")
    place.write("wide.txt", "a".encode("utf-16"))
    code, said = run(*JOB, *more)
    assert code and cause in said and said.count("\n") == 1
    assert not server.requests and not (place.cwd / "out.jsonl").exists()
    assert (place.cwd / "items.txt").read_text() == "a"


async def test_an_output_cut_anywhere_is_mended_and_foreign_lines_are_kept(place):
    async with place.session(Cast()) as session:
        team = team_of(session)
        batch = await team.start(StartRequest(task="{item}", items=["é😀", "b", "é😀"]))
        await team.wait([batch])
    path = place.cwd / "out.jsonl"
    ResultsFile(place.home, path, batch.members).finish()
    whole = path.read_bytes()
    assert whole.count(b"\n") == 3

    @settings(max_examples=40)
    @given(st.permutations(whole.splitlines(True)), st.integers(0, len(whole)))
    def mended(order, cut):
        path.write_bytes(b"".join(order)[:cut])
        output = ResultsFile(place.home, path, batch.members)
        for member in batch.members:
            output.add(member)
        assert sorted(path.read_bytes().splitlines()) == sorted(whole.splitlines())
        output.finish()
        assert path.read_bytes() == whole

    mended()
    for foreign in (b"my notes", b'{"item":"a","id":"of another job"}', b"[1]\n"):
        path.write_bytes(whole + foreign)
        with pytest.raises(UsageError, match="line 4"):
            ResultsFile(place.home, path, batch.members)
        assert path.read_bytes() == whole + foreign


async def test_a_later_report_replaces_the_line_even_where_runs_cost_nothing(place):
    path = place.cwd / "out.jsonl"
    async with place.session(Cast(a=["first", "second"]), model={"price": Price.flat(0, 0)}) as s:
        team = team_of(s)
        batch = await team.start(StartRequest(task="{item}", items=["a"]))
        await team.wait([batch])
        ResultsFile(place.home, path, batch.members).finish()
        await team.send(batch.members[0], "Again")
        await team.wait(batch.members)
        ResultsFile(place.home, path, batch.members).finish()
    assert [(r["report"], r["cost"]) for r in lines(place)] == [("second", 0)]


def test_a_link_put_in_place_of_the_output_is_not_written_through(place, server, run):
    def script(request):
        (place.cwd / "out.jsonl").symlink_to(outside)
        return "ok"

    outside, server.script = place.write(place.root / "outside", ""), script
    place.write("items.txt", "a")
    code, said = run(*JOB)
    assert code == 1 and "Cannot write" in said
    assert run("run", "-c")[0] == 1 and outside.read_text() == ""
    (place.cwd / "out.jsonl").unlink()
    assert run("run", "-c")[0] == 0 and len(lines(place)) == len(server.requests) == 1


def test_a_terminal_gets_a_bar_with_cost_and_time_left(place, server):
    seen, shown = threading.Event(), b""
    server.script = lambda request: Reply("ok", hold=seen if item_of(request) == "b" else None)
    terminal, far_end = pty.openpty()
    items, feed = os.pipe()
    os.write(feed, b"\xef\xbb\xbfa\r\nb\r\n")
    os.close(feed)
    place.env["TERM"] = "xterm"
    arguments = (*JOB, "--items", "-", "--max-cost", 1)
    with place.start("subagents", *arguments, stdin=items, stderr=far_end) as process:
        os.close(far_end)
        os.close(items)
        with suppress(OSError), open(terminal, "rb", buffering=0) as screen:
            while chunk := screen.read(4096):
                shown += chunk
                if b" left" in shown:
                    seen.set()
    assert process.returncode == 0
    assert "1/2 · $0.00" in shown.decode() and " of $1.00 · " in shown.decode()
    assert [result["item"] for result in lines(place)] == ["a", "b"]


def test_a_table_is_a_job_whose_results_are_the_next_one(place, server, run):
    place.write("a.csv", "\ufeffitem;kind\r\na;x\r\nb;y\r\n")
    first = ("run", "Do {item}-{kind}", "--items", "a.csv", "--out", "out.jsonl")
    assert run(*first)[0] == run(*first, "-c")[0] == 0 and len(server.requests) == 2
    assert lines(place)[0]["item"] == {"item": "a", "kind": "x"}
    assert (
        run("run", "Do {item.kind}: {report}", "--items", "out.jsonl", "--out", "2.jsonl")[0] == 0
    )
    assert [r["report"] for r in lines(place, "2.jsonl")] == ["did x: did a-x", "did y: did b-y"]
    place.write("b.csv", "a.py\n")
    job = ("run", "Do {item}", "--items", "b.csv", "--out", "3.jsonl")
    assert run(*job)[0] == 2 and len(server.requests) == 4
    assert run(*job, "--items-format", "lines")[0] == 0


def add_model(place, id, **fields):
    models = json.loads((place.home / "models.json").read_text())
    listed = models["providers"]["local"]["models"]
    listed.append(listed[0] | {"id": id, **fields})
    place.write(place.home / "models.json", models)


def test_limit_runs_the_first_items_and_forecasts_the_rest_and_c_goes_on(place, server, run):
    def script(request):
        output = 1000 if item_of(request) == "1" else 250
        return Reply("did", usage={"input": 1000, "output": output})

    server.script = script
    place.write("items.txt", "\n".join(map(str, range(23))))
    code, said = run(*JOB, "--limit", 3, "--max-active", 2, "--max-cost", 0.2)
    assert code == 0 and [line["item"] for line in lines(place)] == ["0", "1", "2"]
    assert "the other 20 items, based on 3: about $0.210 ($0.00675 to $0.0180 each)" in said
    assert "with 2 at once" in said and "over the cap of $0.200" in said
    code, said = run("run", "-c", "--limit", 2, "--max-cost", 9)
    assert code == 0 and "the other 18 items, based on 2: about $0.12" in said and "cap" not in said
    assert "with 2 at once" in said
    code, said = run("run", "-c", "--limit", 18)
    assert code == 0 and "23 items: 23 done" in said and "Forecast" not in said
    assert sorted(int(item_of(request)) for request in server.requests) == list(range(23))


def test_the_total_of_a_limited_retry_leaves_out_the_failures_that_wait(place, server, run):
    place.write("items.txt", "a\nb\nc\nd")
    server.script = lambda request: "did" if item_of(request) == "a" else ""
    assert run(*JOB)[0] == 1
    totals = []

    def script(request):
        job = until(lambda: next((j for j in list_jobs(place.home) if j["running"]), None))
        totals.append(job["total"])
        return "did"

    server.script = script
    assert run("run", "-c", "--limit", 1)[0] == 0
    assert totals == [2]


def test_no_cost_is_forecast_from_failures_or_without_a_price(place, server, run):
    add_model(place, "unpriced", cost=None)
    place.write("items.txt", "a\nb\nc\nd")
    server.script = lambda request: "" if request.body["model"] == "model" else "did"
    code, said = run(*JOB, "--limit", 1)
    assert code == 1 and "Failed 1" in said and "No forecast" in said
    code, said = run("run", "-c", "--limit", 2, "--model", "local/unpriced")
    assert code == 0 and "The cost is unknown" in said
    assert [(line["item"], line["status"]) for line in lines(place)] == [(i, "done") for i in "ab"]
    assert ["Do b"] in [request.prompts for request in server.requests]


def test_c_finishes_a_job_on_another_model_after_a_quota_error(place, server, run):
    def script(request):
        if request.body["model"] == "model" and item_of(request) != "0":
            return Reply(status=429, error={"error": {"code": "insufficient_quota"}})
        return f"{request.body['model']} {request.body.get('reasoning_effort')} {item_of(request)}"

    server.script = script
    add_model(place, "other", reasoning=True, cost={"input": 30, "output": 150})
    place.write("items.txt", "\n".join(map(str, range(6))))
    code, said = run(*JOB, "--model", "local/model", "--max-active", 1)
    assert code == 1 and "stopped early" in said
    code, said = run("run", "-c", "--protect", "tests")
    assert code == 2 and "needs a private copy" in said
    assert run(*JOB, "-c", "--model", "other", "--thinking", "high", "--limit", 2)[0] == 0
    assert run("run", "-c", "--thinking", "low")[0] == 0
    assert [line["report"] for line in lines(place)] == [
        *("model None 0", "other high 1", "other high 2"),
        *("other low 3", "other low 4", "other low 5"),
    ]


def test_c_changes_the_checks_of_what_is_not_done(place, server, run):
    def script(request):
        write = ("write", {"path": item_of(request), "content": "new"})
        return "did" if request.results else Reply(calls=[write])

    server.script = script
    commit(place, {"items.txt": "a\nb\nc\nd"})
    code, said = run(*JOB, "--merge", "--check", "true", "--limit", 1)
    assert code == 0 and "and merge the work" in said and not (place.cwd / "a").exists()
    code, said = run("run", "-c", "--check", "test {item} = d -o {item} = c", "--protect", "c")
    assert code == 1 and "not checked again: 1 item" in said
    assert [line["status"] for line in lines(place)] == ["done", "failed", "failed", "done"]
    assert [name for name in "abcd" if (place.cwd / name).exists()] == ["a", "d"]
