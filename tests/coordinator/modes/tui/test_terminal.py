"""The real command, in tmux."""

import os
import re
import shlex
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from coordinator.transcript.store import has_writer
from integration.terminal import EXITED, start_app
from tests.support.model_server import ModelServer, Reply, in_turn
from tests.support.place import need_program

SCRIPT = Path(__file__).parents[4] / "integration/tui_subagent.py"


@pytest.fixture(autouse=True)
def tmux():
    need_program("tmux")


def run_script(place, **env):
    env = place.env | {"SUBAGENT_TEST_OUTPUT": str(place.root / "out"), **env}
    done = subprocess.run([sys.executable, SCRIPT], env=env, capture_output=True, text=True)
    return done, {path.name: path.read_text() for path in Path(done.stdout.strip()).iterdir()}


def test_the_tmux_run(place):
    done, files = run_script(place)
    assert done.returncode == 0, done.stderr
    output = re.search(r"child-\w{8}", files["assistant-result.txt"])[0]
    assert len(files) == 5 and all(output in text for text in files.values())
    assert "<subagent" not in files["tui-visible.txt"] + files["tui-history.txt"]


def test_the_tmux_run_leaves_its_files_on_failure(place):
    done, files = run_script(place, SUBAGENT_TEST_PROVIDER="none", SUBAGENT_TEST_MODEL="such")
    assert done.returncode == 1 and len(files) == 5
    assert 'Unknown provider "none"' in files["tui-history.txt"]


def app_id(terminal):
    shell = terminal.variable("pane_pid")
    listed = subprocess.run(["ps", "-A", "-o", "pid=,ppid="], capture_output=True, text=True)
    return next(
        int(p) for p, parent in map(str.split, listed.stdout.splitlines()) if parent == shell
    )


def test_streaming_control_codes_no_color_resizing_and_a_signal(place):
    codes = r"\033[?1049l\033]0;taken\007\033]52;c;aGk=\007[/x]"
    streaming = Reply("So far \x1b[2J [/y] **bold**", hold=threading.Event())
    script = in_turn(Reply(calls=[("bash", {"command": f"printf '{codes}'"})]), streaming)
    with ModelServer(script) as server:
        server.write_models_json(place.home, cost={"input": 1, "output": 1})
        with start_app(["go"], place.cwd, place.env | {"NO_COLOR": "1"}) as terminal:
            terminal.see("␛[?1049l␛]0;taken␇␛]52;c;aGk=␇[/x]", "So far ␛[2J [/y] bold")
            assert terminal.variable("alternate_on") == "1"
            assert terminal.variable("pane_title") != "taken"
            assert not re.search(r"\x1b\[([\d;]*;)?([34][0-8]|9\d|10\d)[;m]", terminal.styled)
            terminal.pane.cmd("set-buffer", "a \x1b[31mlog\x1b[0m\nof\nthree lines")
            terminal.pane.cmd("paste-buffer", "-p")
            terminal.see("[paste #1, 3 lines]")
            assert "Steering" not in terminal.visible
            terminal.pane.cmd("resize-window", "-x", "50", "-y", "12")
            terminal.until(
                lambda: terminal.visible.split("\n")[-1].startswith(" own $"), "a redraw"
            )
            terminal.see("So far", "Esc aborts")
            os.kill(app_id(terminal), signal.SIGTERM)
            terminal.see(f"{EXITED} 143")
            state = [
                terminal.variable(v) for v in ("alternate_on", "mouse_any_flag", "cursor_flag")
            ]
            assert state == ["0", "0", "1"]
            assert "␛]0;taken" in terminal.history and "coordinator --session" in terminal.history


def test_the_demo_runs_by_itself_and_a_hang_up_ends_the_app(place):
    place.write("src/a.py", "# TODO\n")
    path = place.root / "session.jsonl"
    with start_app(["--demo", "--session", path], place.cwd, place.env) as terminal:
        terminal.see("1 of 1 subagent reported", "Scripted demo")
        terminal.send("!while :; do echo $((n += 1))th; sleep 0.01; done")
        terminal.see("0th")
        assert has_writer(path)
    terminal.until(lambda: not has_writer(path), "the app's end")
    assert '"cancelled":true' in path.read_text()


def test_an_outside_editor_the_title_and_a_light_terminal(place):
    script = 'echo "editing $(cat "$1")"; read more; echo "$more" >> "$1"'
    env = place.env | {"EDITOR": shlex.join(["sh", "-c", script, "sh"])}
    with start_app(["--demo", "--session", place.root / "s.jsonl"], place.cwd, env) as terminal:
        terminal.see("subagent reported", "Scripted demo")
        terminal.until(lambda: "Ready · " in terminal.variable("pane_title"), "the title")
        terminal.send("!seq 200 | while read n; do echo $n; sleep 0.01; done; touch ended")
        terminal.press("draft", "C-g")
        terminal.see("editing draft")
        terminal.until((place.cwd / "ended").exists, "the work to go on")
        terminal.send("-and-more")
        terminal.see("draft-and-more", "own $")
        dark = terminal.styled
        terminal.press("-l", "\x1b]11;rgb:ffff/ffff/ffff\x07")
        terminal.until(lambda: "48;5;231" in terminal.styled, "the light theme")
        assert "48;5;231" not in dark and "rgb" not in terminal.visible
        terminal.press("C-u")
        terminal.send("/exit")
        terminal.see(f"{EXITED} 0")
        assert "coordinator" not in terminal.variable("pane_title")
