"""`/undo` leaves alone what another process wrote while this session's command ran."""

import json
from contextlib import contextmanager

import pytest

from tests.support.default_model import make_default
from tests.support.detached import until
from tests.support.model_server import ModelServer, Reply
from tests.support.repositories import commit, contents

ORIGINAL = {"edited": "old\n", "own": "old\n"}
THEIR_CALLS = [
    ("edit", {"path": "edited", "edits": [{"oldText": "old", "newText": "theirs"}]}),
    ("write", {"path": "new/folder/file", "content": "theirs\n"}),
]
WITH_THEIR_WORK = ORIGINAL | {"edited": "theirs\n", "new/folder/file": "theirs\n"}


def script(request):
    """A prompt that starts with "Run" names a command. Any other leads to `THEIR_CALLS`."""
    if request.results:
        return "Finished."
    prompt = request.prompts[0].split("\n")[0]
    if prompt.startswith("Run "):
        return Reply(calls=[("bash", {"command": prompt.removeprefix("Run ")})])
    return Reply(calls=THEIR_CALLS)


@pytest.fixture(autouse=True)
def server(place):
    with ModelServer(script) as server:
        make_default(server, place.home)
        commit(place, ORIGINAL)
        yield


def run(place, *command, **options):
    done = place.run(*command, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


def write_in_a_session(place):
    run(place, "coordinator", "-p", "Write")


def merge_a_job(place, out="../out.jsonl"):
    job = ("run", "Write {item}", "--items", "-", "--out", out, "--merge")
    run(place, "subagents", *job, input="all")


@contextmanager
def during_a_command(place, *, then="true"):
    """A session's command changes two files, waits for the block to end, and runs `then`."""
    started, go_on = place.root / "started", place.root / "go-on"
    wait = f"touch {started}; until [ -e {go_on} ]; do sleep 0.02; done"
    prompt = f"Run echo ours | tee own made; {wait}; {then}"
    with place.start("coordinator", "--session", place.root / "a.jsonl", "-p", prompt) as process:
        try:
            until(lambda: started.exists() or process.poll() is not None)
            assert started.exists(), process.stderr.read()
            yield process
        finally:
            go_on.touch()
            process.communicate(timeout=60)


def undo(place):
    """Type `/undo` in the session of `during_a_command`. Returns the files' texts."""
    run(place, "coordinator", "--session", place.root / "a.jsonl", "-p", "/undo")
    return {name: text.decode() for name, (text, _) in contents(place.cwd).items()}


def test_what_another_session_wrote_stays_and_is_its_own_to_undo(place):
    with during_a_command(place):
        write_in_a_session(place)
    assert undo(place) == WITH_THEIR_WORK
    run(place, "coordinator", "-c", "-p", "/undo")
    assert (place.cwd / "edited").read_text() == "old\n" and not (place.cwd / "new").exists()


def test_what_a_job_merged_stays_merged_and_its_output_file_stays(place):
    with during_a_command(place):
        merge_a_job(place, "out.jsonl")
    files = undo(place)
    assert json.loads(files.pop("out.jsonl"))["merged"] is True
    assert files == WITH_THEIR_WORK


@pytest.mark.parametrize("other", [write_in_a_session, merge_a_job])
def test_a_file_that_the_command_overwrote_goes_back_to_the_other_version(place, other):
    with during_a_command(place, then="echo ours | tee edited new/folder/file"):
        other(place)
    assert (place.cwd / "edited").read_text() == "ours\n"
    assert undo(place) == WITH_THEIR_WORK


@pytest.mark.parametrize("other", [write_in_a_session, merge_a_job])
def test_the_other_work_also_stays_if_the_session_is_killed_during_its_command(place, other):
    with during_a_command(place) as process:
        other(place)
        process.kill()
    assert undo(place) == WITH_THEIR_WORK
