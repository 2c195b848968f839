"""A runner's child is a child like any other."""

import json
import signal

import anyio
import pytest

from coordinator import text_of
from subagents.run.team import team_of
from subagents.ui.labels import details
from tests.support.model_server import ModelServer, Reply
from tests.support.place import BIN, alive
from tests.support.repositories import act, commit, must
from tests.support.runners import ScriptedRunner, cost, messages_of
from tests.support.scripts import Cast, calls, child, start, until

JOB = {"task": "job", "name": "job", "runner": "other"}
WAITS = {"until": "cancelled"}


async def at(session, activity):
    await until(session, lambda: activity in child(session, "job").run.activity)


async def test_its_steps_are_saved_and_its_report_arrives_once(place):
    diff = {"type": "diff", "path": f"{place.cwd}/b.txt", "oldText": "old\n", "newText": "new\n"}
    edit = {"toolCallId": "e", "title": "Edit", "kind": "edit", "content": [diff]}
    steps = ["I will ", "look.", {"run": "echo made > a.txt"}, {"run": "echo broken; exit 3"}]
    steps += [{"update": "tool_call", "status": "completed", **edit}, "The answer."]
    runner, cast = ScriptedRunner(place, steps), Cast([calls(start("job", runner="other"))])
    async with runner.session(cast) as session:
        await session.prompt("Go")
        saved = messages_of(session, "job")
        await session.host.expand(session, "/undo")
    told = cast.requests["parent"][-1]
    assert told.count("The answer.") == 1
    for fact in ('status="done"', 'commands_run="2"', "exit 3", "a.txt", "b.txt", 'cost="unknown"'):
        assert fact in told
    assert [m["role"] for m in saved] == ["user", *["assistant", "toolResult"] * 3, "assistant"]
    assert text_of(saved[1]["content"]) == "I will look."
    assert saved[1]["content"][1]["arguments"] == {"command": "echo made > a.txt"}
    assert (text_of(saved[4]["content"]), saved[4]["isError"]) == ("broken\n", True)
    assert "+new" in saved[6]["details"]["diff"]
    assert not (place.cwd / "a.txt").exists()
    page = place.root / "page.html"
    assert place.run("coordinator", "--export", session.transcript.path, page).returncode == 0
    assert "echo made" in page.read_text() and "other · $0" not in page.read_text()


async def test_a_message_reaches_it_after_its_call_and_a_resume_loads_its_session(place):
    waiting = {"run": "until [ -e go ]; do sleep 0.02; done"}
    runner = ScriptedRunner(place, [waiting, WAITS], ["Steered."], ["Again."])
    async with runner.session() as session:
        await must(session, "start", **JOB, wait=False)
        await at(session, "until")
        await must(session, "message", id="job", task="Use tabs")
        place.write("go", "")
        assert "Steered." in await must(session, "wait")
        again = await must(session, "resume", id="job", task="/logout")
    assert "Again." in again and "replay" not in again
    assert [method.removeprefix("session/") for method in runner.methods] == [
        *["initialize", "new", "prompt", "cancel", "prompt"],
        *["initialize", "load", "prompt"],
    ]
    first, second, third = runner.prompts
    assert "You are a subagent" in first and "give_up" not in first
    assert "Use tabs" in second and "You are a subagent" not in second
    assert third == "[New messages]\n\n/logout"


@pytest.mark.parametrize("forgets", [False, True])
async def test_interrupted_work_is_loaded_or_else_told(place, forgets):
    steps = [{"run": "echo first step"}, {"run": "echo second"}, WAITS]
    runner = ScriptedRunner(place, steps, [cost(0.5), "Finished."], forgets=forgets)
    async with runner.session() as session:
        await must(session, "start", **JOB | {"task": "Paint the fence"}, wait=False)
        await at(session, "second")
    async with runner.session(source=session.transcript.path) as session:
        report = await must(session, "wait")
    assert "Finished." in report and 'cost="$0.500+unknown (reported)"' in report
    prompt = runner.prompts[1]
    assert "session/load" in runner.methods and "You were interrupted" in prompt
    assert ("Paint the fence" in prompt, "It gave: first step" in prompt) == (forgets, forgets)


async def test_a_new_session_with_an_old_id_is_told_its_task_and_counted_from_zero(place):
    turns = [cost(0.25), "Painted."], [cost(0.5), "Again."]
    runner = ScriptedRunner(place, *turns, stateless=True)
    async with runner.session() as session:
        await must(session, "start", **JOB | {"task": "Paint the fence"})
        report = await must(session, "resume", id="job", task="Once more")
    assert "Paint the fence" in runner.prompts[1] and "You are a subagent" in runner.prompts[1]
    assert "$0.500" in report


async def test_a_stop_ends_a_deaf_runner_and_all_that_it_started(place, monkeypatch):
    monkeypatch.setattr("subagents.run.runners.link._CANCEL_SECONDS", 0.05)
    monkeypatch.setattr("subagents.run.runners.process._EXIT_SECONDS", 0.05)
    leave = {"run": "setsid sleep 600 >/dev/null 2>&1 & echo $! $PPID > pids"}
    runner = ScriptedRunner(place, [leave, {"run": "echo last"}, {"until": "killed"}])
    async with runner.session() as session:
        await must(session, "start", **JOB, wait=False)
        await at(session, "last")
        pids = (place.cwd / "pids").read_text().split()
        assert all(map(alive, pids))
        assert 'status="stopped"' in await must(session, "stop", id="job")
        assert not any(map(alive, pids))


async def test_limits_end_its_run(place):
    busy = [{"run": "true"}, WAITS]
    runner = ScriptedRunner(place, busy, ["So far, so good."], [WAITS])
    async with runner.session() as session:
        turns, _ = await act(session, "start", **JOB, max_turns=2)
        time, _ = await act(session, "start", task="slow", runner="other", timeout=0.5)
    assert 'status="limited"' in turns and "So far, so good." in turns
    assert "You must stop now" in runner.prompts[1]
    assert 'status="limited"' in time and "time limit" in time


async def test_a_report_must_match_its_schema_and_a_warning_is_no_part_of_it(place):
    text = {"type": "text", "text": '{"n": 1}'}
    answer = {"update": "agent_message_chunk", "content": text, "messageId": "m"}
    runner = ScriptedRunner(place, ["One."], ["Warning: slow", answer])
    async with runner.session() as session:
        report = await must(session, "start", **JOB, schema={"required": ["n"]})
    assert 'status="done"' in report and '{"n":1}' in report
    assert "does not match the schema" in runner.prompts[1]


@pytest.mark.parametrize("namespaces", [True, False])
async def test_its_copy_is_checked_and_merged(place, namespaces):
    commit(place, {"a.txt": "old\n"})
    wrong, right = ({"run": f"echo {word} > a.txt"} for word in ("wrong", "right"))
    runner = ScriptedRunner(place, [wrong, "Done."], [right, "Mended."])
    # The check is the project's code, so it gets none of the runner's folders.
    check = "! touch ~/.codex/by-check && grep -x right a.txt"
    async with runner.session(subagents={"namespaces": namespaces}) as session:
        report = await must(session, "start", **JOB, isolation="worktree", check=check)
        assert 'check="passed"' in report and "Mended." in report
        assert (place.cwd / "a.txt").read_text() == "old\n"
        await must(session, "merge", id="job")
    assert (place.cwd / "a.txt").read_text() == "right\n"
    assert "was not accepted" in runner.prompts[1]
    assert all("GIVE UP:" in prompt and "give_up" not in prompt for prompt in runner.prompts)


async def test_a_call_that_never_ends_holds_up_no_other(place, monkeypatch):
    monkeypatch.setattr("subagents.run.runners.runner._OVERTAKEN_SECONDS", 0.01)
    server = {"toolCallId": "s", "title": "serve", "kind": "execute", "status": "in_progress"}
    runner = ScriptedRunner(place, [{"update": "tool_call", **server}, {"run": "echo on"}, WAITS])
    async with runner.session() as session:
        await must(session, "start", **JOB, wait=False)
        await at(session, "echo on")
        assert "Still running" in text_of(messages_of(session, "job")[2]["content"])


async def test_runners_have_a_limit_of_their_own(place):
    runner = ScriptedRunner(place, [{"run": "echo began"}, WAITS], ["Second."])
    async with runner.session(subagents={"maxRunners": 1, "maxActive": 2}) as session:
        await must(session, "start", **JOB, wait=False)
        await must(session, "start", task="next", name="next", runner="other", wait=False)
        await at(session, "began")
        assert "ours finished" in await must(session, "start", task="ours")
        assert child(session, "next").status == "queued"
        await must(session, "stop", id="job")
        assert "Second." in await must(session, "wait", id="next")


CODEX_TROUBLE = {"codex": {"threadStatus": {"type": "systemError"}}}
NOISE = ["Welcome!", "[1]", '{"id": []}', '{"method": "session/update", "params": 3}', '{"id": 99}']


@pytest.mark.parametrize(
    ("steps", "status", "said"),
    [
        ([*({"print": line} for line in NOISE), {"update": "newer"}, "Fine."], "done", "Fine."),
        (["Half", {"exit": "out of memory"}], "failed", "exited with code 1: out of memory"),
        ([{"error": {"code": -32000, "message": "Who are you"}}], "failed", "Sign in with its own"),
        ([{"error": "plain words"}], "failed", "plain words"),
        ([{"result": None}], "failed", "Runner other failed"),
        (["No.", {"result": {"stopReason": "refusal"}}], "failed", "refused"),
        (["Some.", {"result": {"stopReason": "max_turn_requests"}}], "limited", "own turn limit"),
        ([{"update": "session_info_update", "_meta": CODEX_TROUBLE}, "402"], "failed", "402"),
        (["GIVE UP: no database"], "failed", "It gave up: no database"),
        (["**GIVE UP:** no database"], "failed", "It gave up: no database"),
        (["I looked.\n\n## GIVE UP\nNo database."], "failed", "It gave up: I looked."),
        (["It prints GIVE UP: and exits."], "done", "It prints"),
        (["Cut \ud83d"], "done", "Cut"),
        ([], "failed", "no final answer"),
    ],
)
async def test_only_an_answer_counts_as_done(place, capfd, steps, status, said):
    async with ScriptedRunner(place, steps).session() as session:
        report, _ = await act(session, "start", **JOB)
    assert f'status="{status}"' in report and said in report
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("entry", "cause"),
    [({"command": "no-such-agent"}, "no-such-agent: it is not on the PATH"), ({}, "Sign in")],
)
async def test_a_runner_that_cannot_start_stops_its_batch(place, entry, cause):
    runner = ScriptedRunner(place, [{"error": {"code": -32000, "message": "Who?"}}], **entry)
    async with runner.session(subagents={"maxRunners": 1}) as session:
        report, _ = await act(session, "start", task="{item}", items=list("abcd"), runner="other")
        statuses = [member.status for member in team_of(session).roster.children]
    assert cause in report
    assert statuses == ["failed", "stopped", "stopped", "stopped"]


async def test_one_failed_start_of_a_runner_that_has_worked_fails_only_its_item(place):
    runner = ScriptedRunner(place, [{"run": "touch crash"}, "First."], ["Third."])
    flaky = 'if rm crash; then exit 9; fi; exec "$@"'
    given = runner.entry
    runner.entry = given | {
        "command": "sh",
        "args": ["-c", flaky, "sh", given["command"], *given["args"]],
    }
    async with runner.session(subagents={"maxRunners": 1}) as session:
        await act(session, "start", task="{item}", items=list("abc"), runner="other")
        statuses = [member.status for member in team_of(session).roster.children]
    assert statuses == ["done", "failed", "done"]


async def test_a_session_is_not_loaded_in_another_folder(place):
    commit(place, {"a.txt": ""})
    runner = ScriptedRunner(
        place, [{"run": "touch b.txt"}, "Made b."], [{"run": "ls b.txt"}, "Yes."]
    )
    settings = {"namespaces": False, "copyCacheGigabytes": 0}  # so the next copy has another path
    async with runner.session(subagents=settings) as session:
        await must(session, "start", **JOB, isolation="worktree")
    source = session.transcript.path
    async with runner.session(source=source, subagents=settings) as session:
        assert "commands_failed" not in await must(session, "resume", id="job", task="Is it there?")
    assert "session/load" not in runner.methods and "You said: Made b." in runner.prompts[1]


async def test_a_hand_over_holds_it_after_its_call_and_it_can_go_on(place):
    waiting = {"run": "until [ -e go ]; do sleep 0.02; done"}
    runner = ScriptedRunner(place, [waiting, WAITS], ["Went on."])
    async with runner.session() as session:
        await must(session, "start", **JOB, wait=False)
        await at(session, "until")
        (drain := session.host.providers.drain).begin("hand_over")
        place.write("go", "")
        await drain.wait()
        assert runner.methods[-1] == "session/cancel"
        drain.cancel()
        assert "Went on." in await must(session, "wait")


async def test_the_viewer_claims_no_thinking_level_for_it(place):
    async with ScriptedRunner(place, ["Done."]).session() as session:
        await must(session, "start", **JOB)
        assert details(child(session, "job")).endswith("runner/other")


def test_a_workflow_on_runners_needs_no_key(place):
    runner = ScriptedRunner(place, ["From the runner."])
    place.write(place.home / "settings.json", {"subagents": {"runners": {"other": runner.entry}}})
    place.write("flow.py", 'result = await run("job", runner="other")\n[result.text, result.cost]')
    done = place.run("subagents", "workflow", "flow.py")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == ["From the runner.", None] and "unknown" in done.stderr


async def test_a_job_on_our_own_acp_mode_needs_no_key_and_survives_a_kill(place):
    commit(place, {"items.txt": "a\n", ".coordinator/APPEND_SYSTEM.md": "UNTRUSTED"})
    state, out = place.root / "runner-home", place.root / "out.jsonl"

    def model(request):
        if not request.results:
            return Reply(calls=[("bash", {"command": "echo $PPID >> a.txt"})])
        if "You were interrupted" in request.last.text:
            return "Wrote it."
        first.send_signal(signal.SIGKILL)
        return Reply("Too late.", hold=server.closing)

    with ModelServer(model) as server:
        server.write_models_json(state, cost={"input": 3, "output": 15})
        entry = {"command": str(BIN / "coordinator"), "writable": [str(state)]}
        entry |= {"args": ["--mode", "acp", "--model", "local/model"]}
        entry |= {"env": {"COORDINATOR_HOME": str(state)}}
        place.write(place.home / "settings.json", {"subagents": {"runners": {"ours": entry}}})
        job = ["run", "Write {item}.txt", "--items", "items.txt", "--out", out, "--runner", "ours"]
        with place.start("subagents", *job, "--check", "test -s {item}.txt", "--merge") as first:
            assert await anyio.to_thread.run_sync(first.wait) == -signal.SIGKILL, (
                first.stderr.read()
            )
        done = place.run("subagents", "run", "-c")
    assert done.returncode == 0, done.stderr
    line = json.loads(out.read_text())
    assert (line["report"], line["check"], line["merged"]) == ("Wrote it.", "passed", True)
    assert "reported" in line["cost_text"] and "reported" in done.stderr
    [pid] = (place.cwd / "a.txt").read_text().split()
    assert not alive(pid)
    assert "UNTRUSTED" not in server.requests[0].system and not (state / "trust.json").exists()
