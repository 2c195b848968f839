"""A job's `--out` file says that an item is merged exactly when its work is in the files."""

import json
import shutil
import signal
import threading

import pytest

from tests.support.default_model import make_default
from tests.support.detached import job_in
from tests.support.model_server import ModelServer, Reply
from tests.support.repositories import commit

JOB = ("run", "Write {item}", "--items", "items.txt", "--out", "out.jsonl", "--merge")


class Model:
    """The item `a one` writes "one" into the file `a`. A child that is sent back must wait."""

    def __init__(self):
        self.meanwhile = lambda path: None
        self.sent_back = threading.Event()
        self.may_answer = threading.Event()

    def __call__(self, request):
        path, text = request.prompts[0].split("\n")[0].split()[1:]
        if request.last.role == "tool":
            return "Written."
        write = [("bash", {"command": f"printf {text} > {path}"})]
        if len(request.prompts) == 1:
            self.meanwhile(path)
            return Reply(calls=write)
        self.sent_back.set()
        return Reply(calls=write, hold=self.may_answer)


@pytest.fixture
def model(place):
    model = Model()
    with ModelServer(model) as server:
        make_default(server, place.home)
        commit(place, {".gitignore": "items.txt\n"})
        yield model
        model.may_answer.set()


def merged_items(place):
    """The items that `--out` calls merged. The files must agree."""
    merged = []
    for line in map(json.loads, (place.cwd / "out.jsonl").read_text().splitlines()):
        name, text = line["item"].split()
        path = place.cwd / name
        assert line["merged"] == (path.exists() and path.read_text() == text), line
        if line["merged"]:
            merged.append(line["item"])
    return merged


def type_command(place, command):
    (session,) = place.home.glob("sessions/*/*.jsonl")
    done = place.run("coordinator", "--session", session, "-p", command)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("ending", ["SIGINT", "SIGTERM", "error"])
def test_a_merge_that_ends_early_shows_the_items_that_landed(place, model, ending):
    place.write("items.txt", "a one\nb three")
    model.meanwhile = lambda path: path == "a" and commit(place, {"a": "mine"})
    with place.start("subagents", *JOB, "--merge-check", "true") as job:
        # The first item conflicts with the user's file, so it goes back once the other is there.
        assert model.sent_back.wait(60)
        if ending == "error":
            (patches,) = place.home.glob("worktrees/*/undo")
            shutil.rmtree(patches)
            patches.write_text("Not a folder, so the next landing fails")
            model.may_answer.set()
        elif ending == "SIGINT":
            job.send_signal(signal.SIGINT)
            job_in(place, "stopping")  # only a second one cuts off the child's request
            job.send_signal(signal.SIGINT)
        else:
            job.terminate()
        _, said = job.communicate(timeout=60)
    assert job.returncode != 0
    if ending == "error":
        assert str(patches) in said
    assert merged_items(place) == ["b three"]


def test_undo_and_redo_of_a_job_rewrite_its_lines(place, model):
    place.write("items.txt", "a one\nb two")
    assert place.run("subagents", *JOB).returncode == 0
    type_command(place, "/undo")
    assert merged_items(place) == []
    type_command(place, "/redo")
    assert merged_items(place) == ["a one", "b two"]
