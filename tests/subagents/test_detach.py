"""Detaching the app's session and taking it back: the real command, in tmux."""

import json
import threading

import pytest

from coordinator.modes.background.records import list_jobs
from integration.terminal import EXITED, start_app
from tests.support.default_model import make_default
from tests.support.detached import ending_jobs, job_in, notices, until
from tests.support.model_server import ModelServer, Reply
from tests.support.place import need_program

GUARD = """
def setup(api):
    @api.on_tool_call
    async def guard(call):
        if "risky" in str(call.arguments.get("command")):
            return None if await api.host.ui.confirm("Really?") else "declined"
"""


class Work:
    """The parent starts one child, which runs these commands. Each reply waits for its event."""

    def __init__(self, *commands):
        self.commands = commands
        self.holds = [threading.Event() for _ in range(len(commands) + 1)]
        self.child = []

    def __call__(self, request):
        if "subagent" in request.tools:
            if not request.results:
                return Reply(calls=[("subagent", {"action": "start", "task": "t", "wait": False})])
            reports = sum(message.text.count("CHILD-DONE") for message in request.messages)
            return f"Parent has {reports} reports"
        self.child.append(request)
        hold = self.holds[step := len(request.results)]
        if step == len(self.commands):
            return Reply("CHILD-DONE", hold=hold)
        return Reply(calls=[("bash", {"command": self.commands[step]})], hold=hold)


@pytest.fixture
def server(place):
    need_program("tmux")
    with ModelServer(None) as server, ending_jobs(place):
        make_default(server, place.home, maxTokens=1024)
        yield server


def app(place, *arguments):
    return start_app(arguments, place.cwd, place.env, seconds=30)


def test_a_session_goes_out_and_comes_back_and_no_reply_is_bought_twice(place, server):
    work = server.script = Work("echo 1 >> ran; sleep 600 &", "echo 2 >> ran", "echo 3 >> ran")
    work.holds[0].set()
    with app(place, "--max-cost", 3, "go") as terminal:
        terminal.see("Parent has 0")
        until(lambda: len(work.child) == 2)
        terminal.send("/detach")
        terminal.see("Waiting for 1 reply or call in flight")
        terminal.press("Escape")
        terminal.see("Not detached")
        terminal.send("/quit")
        terminal.see("d detach")
        terminal.press("d")
        terminal.see("detaching")
        work.holds[1].set()
        terminal.see(f"{EXITED} 0", "Detached:")
    until(lambda: len(work.child) == 3)
    assert job_in(place, "running")["maxCost"] == 3
    told = [message.text for message in work.child[2].messages]
    assert sum("background jobs that you had started" in text for text in told) == 1

    with app(place, "-c"):
        job_in(place, "stopping")
    job_in(place, "running")  # its taker has gone
    with app(place, "-c") as terminal:
        terminal.see("Taking the session back")
        with app(place, "-c") as second:
            second.see(f"{EXITED} 1", "Another process is taking")
        work.holds[2].set()
        work.holds[3].set()
        terminal.see("Parent has 1 reports")
    assert len(work.child) == 4 and (place.cwd / "ran").read_text() == "1\n2\n3\n"
    assert not list((place.home / "jobs").iterdir())


def test_the_terminal_may_close_during_the_hand_over_and_the_parent_finishes(place, server):
    work, told = Work("echo 1 >> ran"), notices(place)
    server.script = work
    work.holds[1].set()
    with app(place, "go") as terminal:
        terminal.see("Parent has 0")
        until(lambda: work.child)
        terminal.send("/detach")
        terminal.see("Waiting for 1 reply or call in flight")
    work.holds[0].set()
    (notice,) = until(told)
    assert (notice["state"], notice["text"]) == ("done", "Parent has 1 reports")
    assert len(work.child) == 2 and (place.cwd / "ran").read_text() == "1\n"
    attached = place.run("subagents", "attach")
    assert attached.returncode == 0 and "Parent has 1 reports" in attached.stderr


def test_a_detached_session_stops_at_the_default_limit(place, server):
    make_default(server, place.home, settings={"defaultMaxCost": 0.1})
    hold, told = threading.Event(), notices(place)
    server.script = lambda request: Reply(calls=[("ls", {})], usage={"output": 4000}, hold=hold)
    with app(place, "go") as terminal:
        server.wait_for_requests(1)
        terminal.send("/detach")
        terminal.see("Waiting for 1")
        hold.set()
        terminal.see(f"{EXITED} 0")
    (notice,) = until(told)
    assert notice["state"] == "limited" and "defaultMaxCost" in notice["text"]
    assert len(server.requests) == 3  # one in the app, and the count starts again when it detaches


def test_a_guard_goes_along_and_its_question_waits_for_the_user(place, server):
    work, told = Work("echo risky >> ran"), notices(place)
    server.script = work
    work.holds[1].set()
    guard = ("-e", place.write(place.root / "guard.py", GUARD))
    with app(place, *guard, "go") as terminal:
        terminal.see("Parent has 0")
        until(lambda: work.child)
        terminal.send("/detach")
        terminal.see("Waiting for 1")
        work.holds[0].set()
        terminal.see(f"{EXITED} 0")
    assert [(notice["event"], notice["text"]) for notice in until(told)] == [
        ("question", "Really?")
    ]
    assert job_in(place, "asking") and not (place.cwd / "ran").exists()
    with app(place, "-c") as terminal:
        terminal.see(f"{EXITED} 2", "started with -e")
    with app(place, "-c", *guard) as terminal:
        terminal.see("Really?")
        terminal.press("y")
        terminal.see("Parent has 1 reports")
        until(lambda: told()[-1]["event"] == "ended")
    assert len(work.child) == 2 and (place.cwd / "ran").read_text() == "risky\n"


def test_a_project_whose_trusted_files_have_changed_is_not_detached(place, server):
    work = server.script = Work()
    place.write(".coordinator/extensions/guard.py", GUARD)
    with app(place, "go") as terminal:
        terminal.see("Trust this project?")
        terminal.press("y")
        terminal.see("Parent has 0")
        place.write(".coordinator/extensions/guard.py", "def setup(api): pass")
        terminal.send("/detach")
        terminal.see("was not detached: the project's configuration has changed")
        work.holds[0].set()
        terminal.see("Parent has 1 reports")
    assert not list_jobs(place.home)


def test_a_batch_a_queued_message_and_a_consent_go_along_and_a_childs_question_is_left(
    place, server
):
    hold, told, parent = threading.Event(), notices(place), []
    batch = {"action": "start", "task": "t", "items": ["a", "b", "c"], "model": "local/dear"}
    later = {"action": "start", "task": "ask", "model": "local/dear", "name": "asker"}

    def script(request):
        if "subagent" in request.tools:
            parent.append(request)
            if request.last.text in ("go", "later"):
                return Reply(calls=[("subagent", batch if request.last.text == "go" else later)])
            return "Over to you"
        if request.prompts[0] == "ask":
            return Reply(calls=[("ask_parent", {"question": "Which?"})])
        return "done" if request.results else Reply(calls=[("ls", {})], hold=hold)

    server.script = script
    models = json.loads((place.home / "models.json").read_text())
    dear = {"id": "dear", "cost": {"input": 100, "output": 100}}
    models["providers"]["local"]["models"].append(dear)
    place.write(place.home / "models.json", models)
    with app(place, "go") as terminal:
        terminal.see("y yes")
        terminal.press("y")
        server.wait_for_requests(4)
        terminal.press("-l", "later")
        terminal.press("C-q")
        terminal.send("/detach")
        terminal.see("Waiting for 3")
        hold.set()
        terminal.see(f"{EXITED} 0")
    until(lambda: len(told()) == 2)
    assert sorted((n["event"], n["text"]) for n in told()) == [
        ("ended", "asker asks: Which?"),
        ("question", "asker asks: Which?"),
    ]
    assert sum("3 items: 3 done" in message.text for message in parent[-1].messages) == 1
    assert len(server.requests) - len(parent) == 7
