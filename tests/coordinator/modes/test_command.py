"""The `coordinator` command in print and JSON modes, against a loopback server."""

import json
import os
import pty
import resource
import signal
import subprocess
import sys
import threading
from contextlib import suppress

import pytest

from coordinator import Transcript
from tests.support.model_server import APIS, ModelServer, Reply, in_turn
from tests.support.pictures import picture

MODEL = ("--model", "local/model")
PNG = picture()


def delegating(child):
    """A parent that starts one child and repeats its report."""

    def script(request):
        if "subagent" not in request.tools:
            return child(request)
        if request.last.role == "tool":
            return f"Heard: {request.last.text}"
        action = {"action": "wait"} if request.results else {"action": "start", "task": "work"}
        return Reply(calls=[("subagent", action)])

    return script


def printing(request):
    if request.results:
        return f"It printed {request.last.text}"
    return Reply(calls=[("bash", {"command": "printf 'a%s' 42"})])


@pytest.fixture
def serve(place):
    servers = []

    def serve(script, *api):
        servers.append(ModelServer(script).__enter__())
        servers[-1].write_models_json(place.home, *api)
        return servers[-1]

    yield serve
    for server in servers:
        server.__exit__(None)


@pytest.mark.parametrize("api", APIS)
def test_a_childs_command_output_reaches_the_answer(place, serve, api):
    serve(delegating(printing), api)
    done = place.run("coordinator", "-p", "go", *MODEL)
    assert (done.returncode, done.stderr) == (0, "")
    assert "It printed a42" in done.stdout


def test_json_mode_prints_the_header_and_then_events(place, serve):
    serve(delegating(printing))
    done = place.run("coordinator", "--mode", "json", "go\u2028on", *MODEL)
    header, *events = map(json.loads, done.stdout.removesuffix("\n").split("\n"))
    assert (header["type"], header["version"], header["cwd"]) == ("session", 3, str(place.cwd))
    assert (events[0]["type"], events[-2]["type"]) == ("agent_start", "agent_settled")
    listed = json.loads(place.run("subagents", "list", "--json").stdout)["usage"]
    assert (events[-1]["type"], events[-1]["status"]) == ("result", "done")
    assert events[-1]["usage"] == listed["combined"] != listed["own"]
    assert events[-1]["cost"] == listed["combined"]["cost"]["total"]
    updates = [event["status"] for event in events if event["type"] == "subagent_update"]
    assert list(dict.fromkeys(updates)) == ["queued", "running", "done"]


def test_with_a_schema_stdout_has_matching_json_or_nothing(place, serve):
    fenced = 'Here:\n```json\n{"n": 1}\n```'
    server = serve(in_turn("one", '{"m": 1}', fenced, "a", "b", "c", '{"n": 2}'))
    place.write("schema.json", {"type": "object", "required": ["n"]})
    command = ("coordinator", "count", *MODEL, "--schema")
    assert place.run(*command, "schema.json").stdout == '{"n":1}\n'
    assert '"required":["n"]' in server.requests[0].prompts[0]
    assert "'n' is a required property" in server.requests[2].prompts[-1]
    failed = place.run(*command, "schema.json")
    assert (failed.returncode, failed.stdout) == (1, "")
    events = place.run(*command, "schema.json", "--mode", "json").stdout.splitlines()
    assert json.loads(events[-1])["value"] == {"n": 2}
    assert place.run(*command, '{"type": 3}').returncode == 2
    assert len(server.requests) == 7


def test_piped_text_and_files_join_the_first_of_several_prompts(place, serve):
    server = serve(in_turn("one", "two"))
    place.write("notes.txt", "\ufeffthe notes")
    place.write("shot.png", PNG)
    arguments = ("@notes.txt", "first", "-p", "@shot.png", "second", *MODEL)
    assert place.run("coordinator", *arguments, input="piped\n").stdout == "two\n"
    first, second = server.requests[1].prompts
    assert ">\nthe notes\n</file>" in first
    assert first.endswith("piped\n\nfirst")
    assert (second, server.requests[0].last.images) == ("second", 1)


def test_sessions_are_continued_by_flag_id_or_path_or_not_kept(place, serve):
    serve(lambda request: ",".join(request.prompts))

    def ask(*arguments):
        return place.run("coordinator", "-p", *arguments).stdout.strip()

    assert ask("a", "--no-session", *MODEL) == "a"
    assert not list(place.home.rglob("*.jsonl"))
    assert ask("b", "-c", "--name", "mine", *MODEL) == "b"
    assert ask("c", "-c") == "b,c"
    saved = Transcript.load(next(place.home.rglob("*.jsonl")))
    assert saved.name == "mine"
    assert ask("d", "--session", saved.id[:6]) == "b,c,d"
    assert ask("e", "--session", saved.path) == "b,c,d,e"
    assert ask("f", "-c", "--session-dir", "kept", *MODEL) == "f"
    assert len(list((place.cwd / "kept").glob("*.jsonl"))) == 1


@pytest.mark.parametrize(
    ("flags", "tools"),
    [
        (["--tools", "read,sub*"], {"read", "subagent"}),
        (
            ["--exclude-tools", "subagent,bash,write,edit"],
            {"read", "grep", "find", "ls", "web_fetch"},
        ),
        (["--no-builtin-tools"], {"subagent"}),
        (["--no-tools"], set()),
    ],
)
def test_flags_choose_the_tools(place, serve, flags, tools):
    server = serve(in_turn("ok"))
    place.run("coordinator", "-p", "go", *MODEL, *flags)
    assert set(server.requests[0].tools) == tools


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        (["-p", "go"], 1, "set ANTHROPIC_API_KEY or OPENAI_API_KEY"),
        (["-p", "go", "--model", "claude-sonnet-5-6"], 1, "No API key found for anthropic"),
        (["-p", "go", "--model", "nope"], 1, "nope"),
        (["-p", "go", "--session", "abc"], 1, "No session matches 'abc'"),
        (["-p"], 2, "No prompt"),
        (["-p", "go", "--max-cost", "0"], 2, "above 0"),
        (["-p", "go", "--bogus"], 2, "--bogus"),
        (["-p", "go", "--tools", "fly"], 2, "Unknown tool 'fly'"),
        (["-p", "@~missing/x.txt"], 2, "x.txt"),
    ],
)
def test_a_mistake_gets_one_plain_line(place, arguments, code, cause):
    done = place.run("coordinator", *arguments)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (code, "", 1)
    assert cause in done.stderr


def test_a_failed_request_exits_1_with_the_servers_words_as_text(place, serve):
    serve(in_turn(Reply(status=400, error="bad \x1b[2J thing")))
    done = place.run("coordinator", "-p", "go", *MODEL)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert "thing" in done.stderr
    assert "\x1b" not in done.stderr


def test_the_demo_counts_what_is_really_there(place):
    for name, text in {
        "src/a.py": "# TODO one",
        "src/b.py": "",
        "my docs/c.md": "FIXME\nTODO",
    }.items():
        place.write(name, text)
    done = place.run("coordinator", "--demo", "-p")
    rows = [" ".join(line.split()) for line in done.stdout.splitlines()]
    assert "Scripted" in rows[0]
    assert {"src 2 1 .py (2)", "my docs 1 2 .md (1)"} <= set(rows)


def test_a_terminals_stderr_shows_progress_and_stdout_only_the_answer(place, serve):
    seen = threading.Event()
    serve(delegating(lambda request: Reply("report", hold=seen)))
    terminal, stderr = pty.openpty()
    env = place.env | {"TERM": "xterm"}
    with place.start("coordinator", "-p", "go", *MODEL, stderr=stderr, env=env) as process:
        os.close(stderr)
        shown = b""
        with suppress(OSError):
            while chunk := os.read(terminal, 4096):
                if b"1 running" in (shown := shown + chunk):
                    seen.set()
        assert process.stdout.read().startswith("Heard:")
    os.close(terminal)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_after_a_signal_no_process_is_left_and_the_work_continues(place, serve, number):
    os.mkfifo(place.cwd / "alive")
    sleeping = Reply(calls=[("bash", {"command": "trap '' TERM; sleep 600 > alive"})])
    serve(delegating(lambda request: "the report" if request.results else sleeping))
    with place.start("coordinator", "-p", "go", *MODEL) as process:
        with open(place.cwd / "alive") as alive:
            second = place.run("coordinator", "-c", "-p", "go")
            process.send_signal(number)
            if number in (signal.SIGINT, signal.SIGHUP):  # these first wait for the child's command
                assert "Waiting for 1 reply or call" in process.stderr.readline()
                process.send_signal(number := signal.SIGINT)
            assert alive.read() == ""  # it ends when its last writer is gone
        assert process.wait() == (-9 if number == signal.SIGKILL else 128 + number)
        assert process.stderr.read() == ""
    assert (second.returncode, "already in use" in second.stderr) == (1, True)
    assert "interrupted" in place.run("subagents", "list").stdout
    assert "the report" in place.run("coordinator", "-c", "-p", "continue").stdout


def test_a_full_disk_stops_the_run_and_what_was_saved_still_opens(place, serve):
    serve(in_turn(Reply("word " * 500, [("ls", {})])))

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))

    env = place.env | {"PYTHONDONTWRITEBYTECODE": "1"}
    done = place.run("coordinator", "-p", "go", *MODEL, preexec_fn=limit_files, env=env)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "Cannot save" in done.stderr
    saved = Transcript.load(next(place.home.rglob("*.jsonl")))
    assert (saved.damage, len(saved.entries) > 5) == (None, True)


def test_an_unwritable_folder_stops_the_run_before_anything_is_spent(place, serve):
    server = serve(in_turn("ok"))
    place.write("file", "")
    done = place.run("coordinator", "-p", "go", *MODEL, "--session-dir", "file/sessions")
    assert (done.returncode, done.stderr.count("\n"), server.requests) == (1, 1, [])
    assert "Cannot save" in done.stderr


def test_print_mode_and_help_load_only_what_they_need(place):
    def imported(*arguments):
        code = "import sys; from coordinator.cli import main; sys.exit(main())"
        command = [sys.executable, "-X", "importtime", "-c", code, *arguments]
        done = subprocess.run(
            command, cwd=place.cwd, env=place.env, input="", capture_output=True, text=True
        )
        assert done.returncode == 0
        return {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}

    heavy = {"textual", "rich", "openai", "anthropic", "mcp", "distributed", "jsonschema", "yaml"}
    assert not imported("--demo", "-p") & heavy
    assert not imported("--help") & {"pydantic", "anyio"}


def test_json_mode_ends_on_a_signal_although_its_reader_has_stalled(place, serve):
    server = serve(in_turn(Reply("word " * 5000, [("ls", {})])))
    with place.start("coordinator", "--mode", "json", "go", *MODEL) as process:
        server.wait_for_requests(2)
        process.terminate()
        assert process.wait(timeout=30) == 128 + signal.SIGTERM


def test_a_session_after_resume_is_opened_and_never_sent_as_a_prompt(place):
    with ModelServer(lambda request: "Fine.") as server:
        server.write_models_json(place.home)
        assert place.run("coordinator", "-p", "first").returncode == 0
        (path,) = place.home.glob("sessions/*/*.jsonl")
        id = Transcript.load(path).id
        for flags in (["--resume", id[:8], "-p"], ["-r", "-p", path]):
            assert place.run("coordinator", *flags, "again").returncode == 0
        for flags in (["-r", "feedbeef"], ["-r", "none.jsonl"], ["-c", id]):
            refused = place.run("coordinator", "-p", *flags, "again")
            assert refused.returncode and flags[1] in refused.stderr
        assert len(server.requests) == 3 and path.read_text().count('"again"') == 2
