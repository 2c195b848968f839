"""Drives the real app through tmux: the parent starts one child, which runs a printf.

With SUBAGENT_TEST_MODEL (and SUBAGENT_TEST_PROVIDER) it uses that live model and your keys;
otherwise a scripted server on loopback. SUBAGENT_TEST_OUTPUT replaces the folder that holds each
run's folder, and SUBAGENT_TEST_TIMEOUT_MS the time allowed for each step (default 120000).
"""

import os
import shutil
import sys
import tempfile
import time
import uuid
from contextlib import ExitStack
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

from coordinator import Transcript, text_of  # noqa: E402
from coordinator.transcript.store import holds_entries  # noqa: E402
from integration.terminal import EXITED, start_app  # noqa: E402
from tests.support.model_server import ModelServer, Reply  # noqa: E402
from tests.support.place import Place  # noqa: E402

FILES = (
    "main-session.jsonl",
    "child-session.jsonl",
    "assistant-result.txt",
    "tui-visible.txt",
    "tui-history.txt",
)


def script_for(command):
    def script(request):
        if "subagent" not in request.tools:
            if request.results:
                return f"It printed {request.results[-1].text}"
            return Reply(calls=[("bash", {"command": command})])
        if request.results:
            report = request.results[-1].text.partition("</subagent>")[0].rpartition(">")[2]
            return f"The child reports: {report}"
        task = f"Run {command} and report its output."
        return Reply(calls=[("subagent", {"action": "start", "name": "printer", "task": task})])

    return script


def messages_in(path):
    entries = Transcript.load(path).branch if holds_entries(path) else ()
    return [entry["message"] for entry in entries if "message" in entry]


def final_answer(path):
    """None until the parent's turn is over."""
    last = (messages_in(path) or [{}])[-1]
    if last.get("role") != "assistant" or last["stopReason"] == "toolUse":
        return None
    return None if last.get("errorKind") == "transient" else last


def children_of(path):
    return sorted(path.with_suffix("").glob("*.jsonl"))


def converse(terminal, main, command, output, out):
    terminal.see("+ children")
    terminal.send(
        f"Start exactly one subagent and wait for it. Its task: run `{command}` with bash and "
        "report the output. Do not run it yourself. Then tell me that output."
    )
    answer = terminal.until(lambda: final_answer(main), "the parent's answer")
    text = text_of(answer["content"]) or answer.get("errorMessage", "")
    (out / "assistant-result.txt").write_text(f"{text}\n")
    if output not in text:
        raise RuntimeError(f"The answer lacks {output}: {text}")
    if len(children := children_of(main)) != 1:
        raise RuntimeError(f"Expected one child, and found {len(children)}")
    results = (m for m in messages_in(children[0]) if m.get("toolName") == "bash")
    if not any(output in text_of(result["content"]) for result in results):
        raise RuntimeError(f"No command of the child printed {output}")
    terminal.see(output)
    terminal.send("/subagents")
    terminal.see("1 done", "v view")
    terminal.press("v")
    terminal.see(output, "o tools")
    terminal.press("b")
    terminal.see("v view")
    terminal.press("b")
    terminal.see("+ children", output)


def run(out, env):
    word = uuid.uuid4().hex[:8]
    # The output is not in the prompt, so only the command can have made it.
    command, output = f"printf '%s-%s' child {word}", f"child-{word}"
    seconds = int(env.get("SUBAGENT_TEST_TIMEOUT_MS") or 120_000) / 1000
    with ExitStack() as stack:
        place = Place(stack.enter_context(tempfile.TemporaryDirectory(prefix="tui-subagent-")))
        main = place.root / "sessions/main.jsonl"
        flags = {"--provider": "SUBAGENT_TEST_PROVIDER", "--model": "SUBAGENT_TEST_MODEL"}
        model = [
            part for flag, name in flags.items() if env.get(name) for part in (flag, env[name])
        ]
        if not model:
            server = stack.enter_context(ModelServer(script_for(command)))
            server.write_models_json(place.home, cost={"input": 3, "output": 15})
            env, model = place.env, ["--model", "local/model"]
        arguments = [*model, "--session", main]
        terminal = stack.enter_context(start_app(arguments, place.cwd, env, seconds=seconds))
        try:
            converse(terminal, main, command, output, out)
        finally:
            try:
                (out / "tui-visible.txt").write_text(f"{terminal.visible}\n")
                leave(terminal)
            finally:
                (out / "tui-history.txt").write_text(f"{terminal.history}\n")
                for source, name in zip([main, *children_of(main)], FILES[:2], strict=False):
                    if source.exists():
                        shutil.copyfile(source, out / name)
        for text in (output, "coordinator --session", f"{EXITED} 0"):
            if text not in terminal.history:
                raise RuntimeError(f"The scrollback lacks {text!r}")


def leave(terminal):
    """Quit from wherever a failure has left the app."""

    pressed_at = None

    def gone():
        nonlocal pressed_at
        visible = terminal.visible
        if visible != pressed_at and terminal.variable("alternate_on") == "1":
            pressed_at = visible
            if "y yes" in visible:
                terminal.press("y" if "Quit with" in visible else "n")
            elif "b back" in visible or "Esc cancel" in visible:
                terminal.press("Escape")
            elif "+ children" in visible:
                terminal.press("C-c", "C-c")
        return EXITED in visible

    terminal.until(gone, "the app to quit")


def main():
    run_id = f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:6]}"
    runs = os.environ.get("SUBAGENT_TEST_OUTPUT") or ROOT / "artifacts/subagent-integration"
    out = Path(runs, run_id).resolve()
    out.mkdir(parents=True)
    for name in FILES:
        (out / name).touch()
    try:
        run(out, os.environ)
    except (RuntimeError, TimeoutError) as error:
        print(error, file=sys.stderr)
        return 1
    finally:
        print(out)
    return 0


if __name__ == "__main__":
    sys.exit(main())
