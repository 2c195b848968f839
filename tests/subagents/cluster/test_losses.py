"""Workers and coordinators that die, fall silent, join late or do not fit."""

import signal

import anyio
import psutil

from tests.support.dask_cluster import eventually
from tests.support.model_server import ModelServer, Reply
from tests.support.repositories import commit, isolated, must, sh
from tests.support.scripts import Cast, child, until

OLD = "Metadata-Version: 2.1\nName: subagent-coordinator\nVersion: 0.0.1\n"


def running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def hang(mark):
    """A command that says where it runs, and never ends."""
    return f"echo unsaved >> log; echo $WORKER $$ > {mark}.tmp; mv {mark}.tmp {mark}; sleep 600"


def reached(mark):
    eventually(mark.exists)
    worker, pid = mark.read_text().split()
    return worker, int(pid)


def test_a_killed_worker_and_a_killed_coordinator_lose_no_saved_edit(place, cluster):
    for name in ("one", "two"):
        cluster.add_worker(name)
    commit(place, {"log": ""})
    marks = place.write(place.root / "marks/keep", "").parent
    commands = ["echo 1 >> log", hang(marks / "1"), "echo 2 >> log", hang(marks / "2")]
    commands.append("echo 3 >> log")
    seen = []

    def script(request):
        if "subagent" not in request.tools:
            seen[:] = [result.text for result in request.results]
            if len(seen) < len(commands):
                return Reply(calls=[("bash", {"command": commands[len(seen)]})])
            return "Finished."
        steps = [
            {"action": "start", "task": "count", "name": "a", "isolation": "cluster"},
            {"action": "wait"},
            {"action": "merge", "id": "a"},
        ][len(request.results) :]
        return Reply(calls=[("subagent", steps[0])]) if steps else request.results[-1].text

    settings = {
        "cluster": {"address": cluster.address, "leaseSeconds": 4},
        "writable": [str(marks)],
    }
    place.write(place.home / "settings.json", {"subagents": settings})
    cluster.wait_for("one", "two")
    with ModelServer(script) as server:
        server.write_models_json(place.home)
        with place.start("coordinator", "-p", "--model", "local/model", "Go.") as coordinator:
            try:
                first, command = reached(marks / "1")
                cluster.kill(first)
                second, other = reached(marks / "2")
            finally:
                coordinator.kill()
        assert first != second
        eventually(lambda: not running(command) and not running(other))
        done = place.run("coordinator", "-p", "-c", "Go on.")
    assert (done.returncode, done.stderr) == (0, "") and done.stdout.startswith("Merged a")
    assert (place.cwd / "log").read_text() == "1\n2\n3\n"
    assert "outcome is unknown" in seen[1] and "rebuilt" in seen[2] and "unknown" in seen[3]


async def test_unfit_workers_a_late_one_and_a_silent_one(place, cluster):
    """One cluster for all three, since starting it takes longer than any of them."""
    place.write(place.root / "old/subagent_coordinator-0.0.1.dist-info/METADATA", OLD)
    cluster.add_worker("old", PYTHONPATH=str(place.root / "old"))
    place.write(place.root / "bare/subagents/__init__.py", "")
    cluster.add_worker("bare", PYTHONPATH=str(place.root / "bare"))
    commit(place, {"log": ""})
    mark = place.write(place.root / "marks/keep", "").with_name("1")
    cast = Cast(a=[sh("echo 1 >> log"), sh(hang(mark)), sh("echo 2 >> log")])
    lease = {"address": cluster.address, "leaseSeconds": 4}
    settings = {"cluster": lease, "writable": [str(mark.parent)]}
    async with place.session(cast, subagents=settings) as session:
        cluster.wait_for("old", "bare")
        text = await must(session, "start", task="b", isolation="cluster")
        assert "Cannot use worker" in text and 'status="failed"' in text
        notices = "\n".join(session.host.ui.notices)
        assert "it has subagent-coordinator 0.0.1" in notices and "it lacks subagent-" in notices
        cluster.add_worker("one")
        await anyio.to_thread.run_sync(cluster.wait_for, "one")

        await isolated(session, "a", "cluster", wait=False)
        _, command = await anyio.to_thread.run_sync(reached, mark)
        cluster.signal("one", signal.SIGSTOP)
        cluster.add_worker("two")
        await until(session, lambda: child(session, "a").location == "two")
        cluster.signal("one", signal.SIGCONT)
        assert 'status="done"' in await must(session, "wait", id="a")
        await anyio.to_thread.run_sync(eventually, lambda: not running(command))
        await must(session, "merge", id="a")
    assert (place.cwd / "log").read_text() == "1\n2\n"
    assert "outcome is unknown" in cast.requests["a"][2]
