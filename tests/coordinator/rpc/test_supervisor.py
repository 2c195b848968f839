import os
import signal
import subprocess
import sys
import threading

import anyio
import pytest

from coordinator import SessionError, SessionInUse
from coordinator.rpc import RpcError, Supervisor, commands
from tests.support.model_server import ModelServer, Reply

MODEL = ["--model", "local/model"]


@pytest.fixture
def supervisor(place):
    return lambda: Supervisor(place.root / "fleet", env=place.env)


async def test_a_crash_touches_no_other_host_and_loses_no_report(place, supervisor):
    reopened, never = threading.Event(), threading.Event()

    def script(request):
        task = request.prompts[0]
        if task == "Fail":
            return Reply(status=400, error="No such luck")
        if "quick" in task:
            return "quick findings"
        if "slow" in task:
            return Reply("slow findings", hold=None if reopened.is_set() else never)
        if not request.results:
            starts = [{"action": "start", "task": t, "name": t} for t in ("quick", "slow")]
            return Reply(calls=[("subagent", {**start, "wait": False}) for start in starts])
        if not reopened.is_set():
            return Reply("Waiting", hold=never)
        if len(request.results) == 2:
            return Reply(calls=[("subagent", {"action": "wait"})])
        return "\n".join(message.text for message in request.messages)

    with ModelServer(script) as server, anyio.fail_after(90):
        server.write_models_json(place.home)
        async with supervisor() as fleet:
            seen, done = [], set()
            fleet.subscribe(lambda session: seen.append((session.id, session.status)))
            one, other = await fleet.spawn(place.cwd, MODEL), await fleet.spawn(place.cwd, MODEL)
            one.subscribe(lambda event: event.get("status") == "done" and done.add(event["id"]))
            await one.client.request(commands.Prompt("Delegate"))
            await one.wait_until(lambda: done and one.unfinished_children == 1)
            os.kill(one.client.pid, signal.SIGKILL)
            await one.wait_until(lambda: not one.alive)
            assert "signal 9" in one.error
            with pytest.raises(RpcError, match="reopen it"):
                await one.client.run("Anyone?")

            assert other.status == "idle"
            assert (await other.client.run("Fail")).status == "failed"
            assert other.status == "errored" and other.alive and "No such luck" in other.error

            reopened.set()
            await fleet.reopen(one.id)
            answer = (await one.client.run("Go on")).text
            assert answer.count("quick findings") == answer.count("slow findings") == 1
    lived = ["spawning", "idle", "streaming", "errored", "spawning", "idle", "streaming", "idle"]
    assert [status for id, status in seen if id == one.id] == [*lived, "stopped"]


async def test_sessions_are_found_again_where_they_moved_and_as_they_were_left(place, supervisor):
    async with supervisor() as fleet:
        with pytest.raises(SessionInUse):
            async with supervisor():
                pass
        with pytest.raises(RpcError, match="unrecognized arguments: --nonsense"):
            await fleet.spawn(place.cwd, ["--nonsense"])
        (broken,) = fleet.sessions.values()
        assert broken.status == "errored"
        await fleet.archive(broken.id)
        kept = await fleet.spawn(place.cwd, ["--demo"])
        await kept.client.request(commands.NewSession())
        await kept.client.request(commands.Bash("echo kept"))
        pid = kept.client.pid
        await fleet.archive(kept.id)
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)
    with (fleet.folder / "journal.jsonl").open("a") as journal:
        journal.write('{"type":"cus')

    async with supervisor() as fleet:
        assert [session.status for session in fleet.sessions.values()] == ["archived"] * 2
        session, statuses = fleet.sessions[kept.id], []
        fleet.subscribe(lambda session: statuses.append(session.status))
        async with anyio.create_task_group() as tasks:
            for _ in range(3):
                tasks.start_soon(fleet.reopen, kept.id)
        (message,) = (await session.client.request(commands.GetMessages()))["messages"]
        assert message["output"] == "kept\n"
        await fleet.stop(kept.id)
        assert statuses == ["stopped", "spawning", "idle", "stopped"]
        with pytest.raises(SessionError, match="Unknown session"):
            await fleet.stop("nothing")


async def test_stopping_a_session_that_is_starting(place, supervisor):
    async with supervisor() as fleet, anyio.create_task_group() as tasks:
        fleet.subscribe(lambda s: s.status == "spawning" and tasks.start_soon(fleet.stop, s.id))
        with pytest.raises(RpcError, match="stopped while it started"):
            await fleet.spawn(place.cwd, ["--demo"])
    assert [session.status for session in fleet.sessions.values()] == ["stopped"]


KILLED = """
import anyio, os, pathlib, sys
from coordinator.rpc import Supervisor, commands

async def main():
    async with Supervisor(pathlib.Path(sys.argv[1])) as fleet:
        session = await fleet.spawn(pathlib.Path.cwd(), ["--demo"])
        await session.client.request(commands.Bash("echo before"))
        os.kill(os.getpid(), 9)

anyio.run(main)
"""


async def test_a_killed_supervisor_s_hosts_end_and_their_sessions_reopen(place, supervisor):
    command = [sys.executable, "-c", KILLED, place.root / "fleet"]
    assert subprocess.run(command, cwd=place.cwd, env=place.env, timeout=60).returncode == -9
    async with supervisor() as fleet:
        (session,) = fleet.sessions.values()
        assert session.status == "stopped"
        await fleet.reopen(session.id)
        (message,) = (await session.client.request(commands.GetMessages()))["messages"]
    assert message["output"] == "before\n"
