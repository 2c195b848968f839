import os
import signal
import sys
import tracemalloc
from pathlib import Path

import anyio
import pytest

from coordinator.errors import CoordinatorError
from tests.support.place import alive, need_program

STUBBORN = "trap '' TERM; sleep 300 & echo $! $$ > pids.new; mv pids.new pids; wait"
DAEMON = f"""{sys.executable} -S -c '
import os, time
if pid := os.fork():
    print(pid)
else:
    os.setsid(), os.closerange(0, 3), time.sleep(300)
'"""
linux = pytest.mark.skipif(sys.platform != "linux", reason="needs a subreaper")


async def until(condition):
    with anyio.fail_after(20):
        while not condition():
            await anyio.sleep(0.01)


async def pids(root):
    await until((root / "pids").exists)
    return (root / "pids").read_text().split()


async def test_output_and_exit_code(agent, root):
    result = await agent.call("bash", command="pwd; echo err >&2; exit 3")
    assert (result["text"], result["isError"]) == (f"{root}\nerr\n\n[Exit code 3]", True)
    assert result["details"] == {"exitCode": 3, "truncated": False}
    assert await agent.ok("bash", command="cat") == "(no output)"
    assert await agent.ok("bash", command="yes | head -1") == "y\n"
    assert (await agent.call("bash", command="kill -9 $$"))["details"]["exitCode"] == 137


async def test_a_command_longer_than_an_argument_may_be(agent):
    command = f"wc -c <<END\n{'x' * 999_999}\nEND"
    assert (await agent.ok("bash", command=command)).strip() == "1000000"


async def test_a_background_job_lives_and_prints_until_close(agent, root):
    job = "until [ -e go ]; do sleep .01; done; seq 100000 && touch done; sleep 300"
    pid = await agent.ok("bash", command=f"({job}) & echo $!")
    (root / "go").touch()
    await until((root / "done").exists)
    assert alive(pid)
    await agent.workspace.close()
    assert not alive(pid)


async def test_close_ends_a_command_that_ignores_sigterm_and_spares_others(new_agent, root):
    agent = new_agent()
    other = await new_agent().ok("bash", command="sleep 300 & echo $!")
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(agent.workspace.call, "bash", {"command": STUBBORN})
        started = await pids(root)
        with anyio.CancelScope() as scope:
            scope.cancel()
            await agent.workspace.close()
        assert not any(map(alive, started))
    assert alive(other)


async def test_cancelling_ends_the_command(agent, root):
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(agent.workspace.call, "bash", {"command": STUBBORN.partition(";")[2]})
        started = await pids(root)
        tasks.cancel_scope.cancel()
    assert not any(map(alive, started))


async def test_cancelling_at_any_moment_leaks_no_descriptor(agent):
    await agent.ok("bash", command="true")
    await agent.workspace.close()
    before = len(os.listdir("/dev/fd"))
    for step in range(30):
        with anyio.move_on_after(step / 3000):
            await agent.call("bash", command="sleep 300")
    await agent.workspace.close()
    assert len(os.listdir("/dev/fd")) <= before


async def test_timeout_keeps_the_output(agent):
    await agent.ok("bash", command="true")
    result = await agent.call("bash", command="echo $$; sleep 300", timeout=0.5)
    assert (result["isError"], result["details"]["exitCode"]) == (True, None)
    assert "Timed out after 0.5 s" in result["text"]
    assert not alive(result["text"].split()[0])


@linux
async def test_a_daemon_is_caught(agent):
    pid = await agent.ok("bash", command=DAEMON)
    assert alive(pid)
    await agent.workspace.close()
    assert not alive(pid)


@linux
async def test_a_command_that_kills_its_keeper(agent, root):
    await agent.error("bash", command="echo $$ > pids; kill -9 $PPID; sleep 300")
    (pid,) = await pids(root)
    await until(lambda: not alive(pid))
    assert await agent.ok("bash", command="echo next") == "next\n"


async def test_a_killed_guardian_is_replaced(agent):
    need_program("ps")
    guardian = int(await agent.ok("bash", command="ps -o ppid= -p $PPID"))
    os.kill(guardian, signal.SIGKILL)
    await until(lambda: os.waitid(os.P_PID, guardian, os.WEXITED | os.WNOWAIT | os.WNOHANG))
    assert await agent.ok("bash", command="echo next") == "next\n"


async def test_nothing_survives_kill_9_of_the_coordinator(root, env):
    program = """if True:
        import anyio, os, sys
        from pathlib import Path
        from coordinator.tools.machine import Machine
        from coordinator.redaction import Secrets
        workspace = Machine(os.environ, Secrets(list, list)).workspace(Path(), Path("scratch"))
        anyio.run(workspace.call, "bash", {"command": sys.argv[1]})
    """
    command = f"{DAEMON} > daemon; {STUBBORN}"
    argv = [sys.executable, "-c", program, command]
    async with await anyio.open_process(argv, cwd=root, env=env, start_new_session=True) as process:
        try:
            started = await pids(root)
        finally:
            os.killpg(process.pid, signal.SIGKILL)
    daemon = int((root / "daemon").read_text())
    if sys.platform != "linux":
        os.kill(daemon, signal.SIGKILL)
    await until(lambda: not any(map(alive, [daemon, *started])))


async def test_100_mb_of_output_takes_little_memory(agent):
    await agent.ok("bash", command="true")
    tracemalloc.start()
    command = "head -c 100000000 /dev/zero | tr '\\0' x; echo END"
    result = await agent.call("bash", command=command, timeout=300)  # tracing makes it slow
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    path = Path(result["details"]["fullOutputPath"])
    assert peak < 5_000_000
    assert "xEND\n" in result["text"]
    assert len(result["text"].encode()) <= 50_000
    assert (path.stat().st_size, path.stat().st_mode & 0o777) == (100_000_004, 0o600)
    assert path.parent.stat().st_mode & 0o777 == 0o700
    path.unlink()


async def test_many_lines_and_binary_output(agent):
    assert not (await agent.call("bash", command="seq 2000"))["details"]["truncated"]
    result = await agent.call("bash", command="seq 2001")
    assert result["text"].startswith("2\n3\n")
    assert Path(result["details"]["fullOutputPath"]).read_text().startswith("1\n2\n")
    result = await agent.call("bash", command="head -c 40000 /dev/urandom")
    assert len(result["text"].encode()) <= 50_000
    assert Path(result["details"]["fullOutputPath"]).stat().st_size == 40000


async def test_200_commands_at_once(new_agent):
    results = {}

    async def echo(number):
        results[number] = int(await new_agent().ok("bash", command=f"echo {number}"))

    async with anyio.create_task_group() as tasks:
        for number in range(200):
            tasks.start_soon(echo, number)
    assert results == {number: number for number in range(200)}


async def test_run(agent, root):
    run, data = agent.workspace.run, os.urandom(1 << 20)
    script = 'cat; printf "$A" >&2; exit 4'
    assert await run(["sh", "-c", script], stdin=data, env={"A": "b"}) == (4, data, b"b")
    assert (await run(["sleep", "300"], timeout=0.01)).code == -9
    for program in ("no-such-program", "./no-such-program"):
        with pytest.raises(CoordinatorError, match="Cannot run"):
            await run([program])
    root.rmdir()
    assert "no longer exists" in await agent.error("bash", command="true")
