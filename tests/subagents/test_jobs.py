"""Detaching, watching and stopping `subagents run`, with real processes."""

import json
import os
import pty
import re
import signal
import subprocess
import threading
import time

import anyio
import pytest

from coordinator.modes import stopping
from coordinator.modes.background import notifying, tracking
from coordinator.modes.background.records import list_jobs
from coordinator.modes.background.tracking import TrackedWork
from coordinator.transcript.usage import format_dollars
from tests.support.default_model import make_default
from tests.support.detached import ending_jobs, job_in, notices, until
from tests.support.model_server import ModelServer, Reply

JOB = ("subagents", "run", "{item}", "--items", "items.txt", "--out", "out.jsonl")


@pytest.fixture
def hold():
    return threading.Event()


@pytest.fixture
def server(place, hold):
    with ModelServer(lambda r: Reply(f"did {r.prompts[0]}", hold=hold)) as server:
        make_default(server, place.home, maxTokens=1024)
        place.write("items.txt", "a\nb\nc")
        with ending_jobs(place):
            yield server


def reports(place):
    lines = (place.cwd / "out.jsonl").read_text().splitlines()
    return sorted(json.loads(line)["report"] for line in lines)


def counted_cost(place):
    listed = json.loads(place.run("subagents", "list", "--json").stdout)
    return listed["usage"]["combined"]["cost"]


def test_a_detached_job_goes_on_tells_of_its_end_and_leaves_nothing(place, server, hold):
    told = notices(place)
    started = place.run(*JOB[:4], "-", *JOB[5:], "--detach", "--max-cost", 5, input="$(x)\nb")
    assert started.returncode == 0 and "Detached as" in started.stderr
    server.wait_for_requests(2)
    (job,) = json.loads(place.run("subagents", "jobs", "--json", cwd=place.root).stdout)
    assert (job["state"], job["done"], job["total"], job["maxCost"]) == ("running", 0, 2, 5)
    assert os.getsid(job["pid"]) == job["pid"]
    with place.start("subagents", "attach") as left:
        assert "running · 0/2" in left.stderr.readline()
        left.send_signal(signal.SIGINT)
        assert "It goes on" in left.stderr.read()
    with place.start("subagents", "attach", "out.jsonl") as watching:
        watching.stderr.readline()
        hold.set()
        assert "2 items: 2 done" in watching.stderr.read() and watching.wait() == 0
    assert reports(place) == ["did $(x)", "did b"]
    (notice,) = until(told)
    assert (notice["event"], notice["state"], notice["output"]) == ("ended", "done", job["output"])
    until(lambda: {path.suffix for path in (place.home / "jobs").iterdir()} == {".json", ".log"})
    until(lambda: not is_running(job["pid"]))


def is_running(pid):
    listed = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return listed.stdout.strip()[:1] not in ("", "Z")


def test_the_notify_command_can_continue_the_job_that_has_ended(place, server, hold):
    hold.set()
    settings = json.loads((place.home / "settings.json").read_text())
    go_on = f"grep -q limited && cd {place.cwd} && subagents run -c || true"
    place.write(place.home / "settings.json", settings | {"notify": go_on})
    assert "warning" not in place.run(*JOB, "--limit", 1).stderr.lower()
    assert reports(place) == ["did a", "did b", "did c"] and len(server.requests) == 3


@pytest.mark.parametrize(
    "command",
    [
        (*JOB[:4], "-", *JOB[5:]),
        (*JOB[:4], "/dev/stdin", *JOB[5:]),
        ("coordinator", "-p", "Sum it up"),
    ],
)
def test_endless_stdin_is_refused(place, server, command):
    with subprocess.Popen(["yes"], stdout=subprocess.PIPE) as endless:
        done = place.run(*command, input=None, stdin=endless.stdout)
    assert done.returncode and re.search(r"stdin is over \d+ MB", done.stderr)
    assert not server.requests


def test_a_job_that_cannot_start_does_not_detach(place, server):
    refused = place.run(*JOB, "--detach", "--agent", "nobody")
    assert refused.returncode == 2 and "nobody" in refused.stderr
    assert not list_jobs(place.home) and not server.requests


def test_ctrl_c_lets_16_replies_arrive_and_starts_nothing(place, server, hold):
    place.write("items.txt", "\n".join(map(str, range(40))))
    with place.start(*JOB, "--max-cost", 10, "--max-active", 16) as process:
        server.wait_for_requests(16)
        process.send_signal(signal.SIGINT)
        assert "Waiting for 16 replies and calls in flight" in process.stderr.readline()
        hold.set()
        said = process.stderr.read()
    assert process.returncode == 130 and len(server.requests) == len(reports(place)) == 16
    cost = counted_cost(place)["total"]
    lines = (place.cwd / "out.jsonl").read_text().splitlines()
    assert cost == pytest.approx(sum(json.loads(line)["cost"] for line in lines))
    assert f"Interrupted. Cost: {format_dollars(cost)}." in said
    assert place.run(*JOB, "-c").returncode == 0 and len(server.requests) == 40


def test_a_second_ctrl_c_ends_them_and_prints_what_is_counted(place, server):
    with place.start(*JOB, "--max-cost", 10) as process:
        server.wait_for_requests(3)
        process.send_signal(signal.SIGINT)
        process.stderr.readline()
        process.send_signal(signal.SIGINT)
        said = process.stderr.read()
    cost = counted_cost(place)["total"]
    assert cost and f"{format_dollars(cost)}." in said and process.returncode == 130


def test_stop_awaits_a_call_in_flight_and_keeps_one_that_had_not_begun(place, server, hold):
    def script(request):
        item = request.prompts[0]
        if request.results:
            return f"{item} {request.results[0].text.strip()}"
        wait = "until [ -e go ]; do sleep 0.02; done; " if item == "a" else ""
        command = f"echo {item} >> ran; {wait}echo out"
        return Reply(calls=[("bash", {"command": command})], hold=hold if item == "b" else None)

    server.script = script
    place.write("items.txt", "a\nb")
    told, ran = notices(place), place.write("ran", "")
    place.run(*JOB, "--detach")
    server.wait_for_requests(2)
    until(ran.read_text)
    with place.start("subagents", "stop") as stopping:
        assert "2 replies and calls" in job_in(place, "stopping")["text"]
        hold.set()
        place.write("go", "")
        assert "To go on: subagents run -c" in stopping.stderr.read() and stopping.wait() == 0
    assert (ran.read_text(), len(server.requests), told()) == ("a\n", 2, [])
    assert place.run(*JOB, "-c").returncode == 0
    assert (ran.read_text(), len(server.requests)) == ("a\nb\n", 4)
    assert reports(place) == ["a out", "b out"]


def test_a_closed_terminal_wastes_no_reply(place, server, hold):
    ours, theirs = pty.openpty()
    with place.start(*JOB, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        server.wait_for_requests(3)
        os.close(ours)
        process.send_signal(signal.SIGHUP)
        job_in(place, "stopping")
        process.send_signal(signal.SIGHUP)
        hold.set()
    assert process.returncode == 129 and len(reports(place)) == 3


def test_a_dead_job_is_listed_and_the_process_that_has_its_id_is_spared(place, server):
    place.run(*JOB, "--detach", "--max-cost", 5)
    server.wait_for_requests(3)
    os.kill(job_in(place, "running")["pid"], signal.SIGKILL)
    job = job_in(place, "died")
    with subprocess.Popen(["sleep", "60"]) as other:
        record = place.home / "jobs" / f"{job['id']}.json"
        place.write(record, json.loads(record.read_text()) | {"pid": other.pid})
        assert "is not running: died" in place.run("subagents", "stop", job["id"][:4]).stderr
        assert other.poll() is None
        other.kill()
    listed = place.run("subagents", "jobs").stdout
    assert format_dollars(counted_cost(place)["total"]) in listed and "run -c --out" in listed


def test_of_jobs_that_start_together_with_one_output_one_pays(place, server, hold):
    (elsewhere := place.root / "elsewhere").mkdir()
    job = (*JOB[:4], place.cwd / "items.txt", "--out", place.cwd / "out.jsonl", "--detach")
    starts = [place.start(*job, cwd=cwd) for cwd in (place.cwd, place.cwd, elsewhere)]
    said = sorted(process.communicate()[1][:15] for process in starts)
    assert said[:2] == ["Another process"] * 2 and said[2].startswith("Detached")
    hold.set()
    job_in(place, "done")
    assert len(server.requests) == 3


def test_what_arrived_while_the_machine_slept_is_used(place, server, hold):
    def script(request):
        if request.results:
            return request.results[0].text.strip()
        if request.prompts[0] == "reply":
            return Reply("arrived", hold=hold)
        command = "touch began; until [ -e go ]; do sleep 0.02; done; echo finished"
        return Reply(calls=[("bash", {"command": command, "timeout": 2.5})])

    server.script = script
    place.write("items.txt", "reply\ncommand")
    settings = json.loads((place.home / "settings.json").read_text())
    place.write(place.home / "settings.json", settings | {"httpIdleTimeoutMs": 2500})
    with place.start(*JOB) as process:
        server.wait_for_requests(2)
        until((place.cwd / "began").exists)
        process.send_signal(signal.SIGSTOP)
        place.write("go", "")
        hold.set()
        time.sleep(3)  # the sleep is the input
        process.send_signal(signal.SIGCONT)
        process.communicate()
    assert reports(place) == ["arrived", "finished"] and len(server.requests) == 3


def test_a_job_runs_although_it_cannot_be_listed_and_then_does_not_detach(place, server, hold):
    hold.set()
    place.write(place.home / "jobs", "not a folder")
    ran = place.run(*JOB)
    assert ran.returncode == 0 and "will not find this job" in ran.stderr
    assert place.run(*JOB, "-c", "--detach").returncode == 1


def test_ctrl_c_in_print_mode_lets_the_childrens_replies_arrive(place, server, hold):
    def script(request):
        if "subagent" not in request.tools:
            return Reply("did it", hold=hold)
        return Reply(calls=[("subagent", {"action": "start", "task": "t"})] * 2)

    server.script = script
    with place.start("coordinator", "-p", "go", "--max-cost", 10) as process:
        server.wait_for_requests(3)
        process.send_signal(signal.SIGINT)
        assert "Waiting for 2 replies" in process.stderr.readline()
        hold.set()
        assert "Interrupted. Cost: $" in process.stderr.read()
    listed = json.loads(place.run("subagents", "list", "--json").stdout)
    assert [child["status"] for child in listed["children"]] == ["done", "done"]
    assert process.returncode == 130 and len(server.requests) == 3


def test_a_project_cannot_set_the_notify_command(place, server, hold):
    hold.set()
    place.write(".coordinator/settings.json", {"notify": f"touch {place.root}/told"})
    assert "ignored notify" in place.run(*JOB, "--approve").stderr
    assert not (place.root / "told").exists()


@pytest.mark.anyio
async def test_stuck_work_is_told_once_and_a_stop_waits_only_so_long(place, monkeypatch):
    monkeypatch.setattr(notifying, "STUCK_SECONDS", 0)
    monkeypatch.setattr(stopping, "STOP_SECONDS", 0)
    monkeypatch.setattr(tracking, "_REFRESH_SECONDS", 0.01)
    told = notices(place)

    async def work():
        with session.host.providers.drain.busy():
            await anyio.to_thread.run_sync(until, told)
            assert job_in(place, "stuck")
            await anyio.to_thread.run_sync(
                lambda: place.run("subagents", "stop"), abandon_on_cancel=True
            )

    async with place.session(lambda request: "hi") as session:
        await session.prompt("go")
        assert await TrackedWork(session.host, session, "job", "title").run(work) == 143
    assert [notice["event"] for notice in told()] == ["stuck"]
    assert list_jobs(place.home)[0]["state"] == "stopped"
