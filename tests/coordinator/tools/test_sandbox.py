import os
import sys

import anyio
import pytest

from coordinator.tools.sandbox import seatbelt
from coordinator.tools.workspace import Confinement

GIT = "git -c user.name=test -c user.email=test@example.com"


@pytest.fixture
def child(new_agent, need):
    need("sandbox")
    return new_agent(Confinement())


@pytest.fixture
def outside(tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/file").write_text("mine")
    return tmp_path / "outside"


async def test_no_write_leaves_the_workspace(child, root, outside):
    (root / "folder").symlink_to(outside)
    (root / "link").symlink_to(outside / "file")
    (root / "dangling").symlink_to(outside / "new")
    for path in (f"{outside}/file", "../outside/new", "folder/new", "link", "dangling"):
        for result in (
            await child.call("write", path=path, content="x"),
            await child.call("bash", command=f"echo x > {path}"),
        ):
            assert result["isError"]
            assert "You can write only in" in result["text"]
            assert "subagents.writable" in result["details"]["refused"]
    for command in ("rm folder/file", "mv folder/file .", "ln folder/file hard && echo x > hard"):
        await child.error("bash", command=command)
    assert (os.listdir(outside), (outside / "file").read_text()) == (["file"], "mine")
    assert await child.ok("bash", command="cat link") == "mine"


async def test_the_refusal_names_the_folder(child, outside):
    result = await child.call("bash", command=f"touch {outside}/new; true")
    assert f"add {outside} to subagents.writable" in result["details"]["refused"]
    quoted = await child.call("bash", command="echo 'raise Error(\"Permission denied\")'")
    assert "refused" not in quoted["details"]


async def test_what_is_writable(new_agent, child, outside):
    await child.ok("bash", command='touch a "$TMPDIR/a" ~/.cache/pip/a 2>/dev/null >/dev/stdout')
    temp = (await child.ok("bash", command="echo $TMPDIR")).strip()
    await child.ok("write", path=f"{temp}/b", content="x")
    other = new_agent(Confinement(writable=(str(outside),)))
    await other.ok("bash", command=f"touch {outside}/a")
    await other.ok("write", path=f"{outside}/b", content="x")
    await other.error("bash", command=f"touch {temp}/c")
    await new_agent().ok("bash", command=f"touch {outside}/foreground")


async def test_readonly(new_agent, need, root):
    need("sandbox")
    (root / "a").write_text("a")
    child = new_agent(Confinement(readonly=True, writable=(str(root.parent),)))
    assert "read-only" in (await child.edit("a", "a", "b"))["text"]
    assert "readonly" in (await child.call("bash", command="rm a"))["details"]["refused"]
    assert await child.ok("bash", command="cp a $TMPDIR && cat $TMPDIR/a") == "a"
    assert (await child.workspace.run(["touch", "b"])).code == 1


@pytest.mark.parametrize(
    "path", [".git/hooks/x", "sub/.git", ".GIT/config", ".coordinator/x", "alias/x", "shared/x"]
)
async def test_file_tools_refuse_git_and_agent_configuration(new_agent, root, path):
    (root / "alias").symlink_to(".pi")
    (root / ".claude").symlink_to("shared")
    result = await new_agent(Confinement()).call("write", path=path, content="x")
    assert "may not change" in result["details"]["refused"]
    await new_agent().ok("write", path=path, content="x")


async def test_the_home_is_refused_except_for_a_worktree_in_it(new_agent, tmp_path):
    home = tmp_path / "home/.coordinator"
    (home / "worktrees/one").mkdir(parents=True)
    child = new_agent(Confinement(writable=(str(home),)), home / "worktrees/one")
    await child.ok("write", path="a", content="x")
    await child.error("write", path=".git/config", content="x")
    await child.error("write", path=str(home / "settings.json"), content="x")
    await new_agent(Confinement(), home).error("write", path="settings.json", content="x")


async def test_git_works_and_changes_to_its_configuration_are_flagged(child, need):
    need("git")
    await child.ok("bash", command="git init -q")
    work = f"touch a && git add a && {GIT} commit -qm one && git switch -qc topic && git gc -q"
    assert (await child.call("bash", command=work))["details"] == {
        "exitCode": 0,
        "truncated": False,
    }
    command = "touch .git/hooks/pre-commit; git config a.b c; mkdir .claude; touch .claude/x"
    assert (await child.call("bash", command=command))["details"]["flags"] == [
        ".claude/x was added",
        ".git/config was changed",
        ".git/hooks/pre-commit was added",
    ]


async def test_a_background_job_is_flagged_with_the_next_command(child, root):
    job = "until [ -e go ]; do sleep .01; done; touch .mcp.json"
    await child.ok("bash", command=f"({job}) &")
    (root / "go").touch()
    with anyio.fail_after(20):
        while not (root / ".mcp.json").exists():
            await anyio.sleep(0.01)
    assert (await child.call("bash", command="true"))["details"]["flags"] == [".mcp.json was added"]


async def test_a_cancelled_command_is_flagged_after_close(child):
    with anyio.CancelScope() as scope:
        command = "touch .mcp.json; echo changed; sleep 300"
        await child.call("bash", lambda _: scope.cancel(), command=command)
    await child.workspace.close()
    assert await child.workspace.late_flags() == [".mcp.json was added"]
    assert await child.workspace.late_flags() == []


async def test_a_command_beside_a_cancelled_one_does_not_hide_its_change(child, root):
    started, changed = anyio.Event(), anyio.Event()

    def listen(update):
        (changed if "changed" in update["details"]["delta"] else started).set()

    command = "echo on; until [ -e go ]; do sleep .01; done; touch .mcp.json; echo changed; sleep 9"
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(child.workspace.call, "bash", {"command": command}, listen)
        await started.wait()
        await child.ok("bash", command="true")
        (root / "go").touch()
        await changed.wait()
        tasks.cancel_scope.cancel()
    await child.workspace.close()
    assert await child.workspace.late_flags() == [".mcp.json was added"]


async def test_configuration_in_subfolders_is_flagged_after_close(new_agent, child):
    await new_agent().ok("bash", command="mkdir -p sub/.pi; touch sub/.pi/earlier; sleep .02")
    names = ["sub/.git/hooks/pre-commit", "sub/in/.claude/settings.json"]
    for name in (*names, "sub/.git/index", "sub/plain", "node_modules/x/.husky/y"):
        await child.ok("bash", command=f"mkdir -p {os.path.dirname(name)}; touch {name}")
    await child.workspace.close()
    assert await child.workspace.late_flags() == [f"{name} was written" for name in names]
    assert await child.workspace.late_flags() == []


@pytest.mark.parametrize("path", [".husky/pre-commit", "sub/.mcp.json", "hooks/pre-push"])
async def test_a_hook_that_a_file_tool_changes_is_flagged(new_agent, root, path):
    (root / ".git").mkdir()
    (root / ".git/hooks").symlink_to("../hooks")
    child = new_agent(Confinement())
    written = await child.call("write", path=path, content="a")
    assert written["details"]["flags"] == [f"{path} was added"]
    assert (await child.edit(path, "a", "b"))["details"]["flags"] == [f"{path} was changed"]
    assert "flags" not in (await child.call("write", path="plain", content=""))["details"]


async def test_python_has_semaphores_terminals_and_temp_files(child):
    code = "import multiprocessing as m, os, tempfile; m.Lock(); os.openpty(); tempfile.mkdtemp()"
    await child.ok("bash", command=f"{sys.executable} -c '{code}'")


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
async def test_a_child_cannot_read_the_environment_of_other_processes(child, agent, key):
    async with await anyio.open_process(["/bin/cat"], env={"KEY": key}) as holder:
        await holder.stdin.send(b"started")
        await holder.stdout.receive()
        command = f"wc -c < /proc/{holder.pid}/environ"
        assert int(await agent.ok("bash", command=command)) == len(f"KEY={key}\0")
        assert "Permission denied" in await child.error("bash", command=command)


def test_a_path_cannot_alter_the_seatbelt_profile():
    path = '/a") (allow default) ("'
    argv = seatbelt(["ls"], [path])
    assert path not in argv[2]
    assert argv[3:] == [f"-DW0={path}", "--", "ls"]
